export interface Settled<T> {
  key: string;
  value?: T;
  error?: string;
}

interface Wish<T> {
  key: string;
  load: () => Promise<T>;
}

/** After this long a request may have been lost, and stops holding back a different one. */
const PATIENCE_MS = 3000;

/**
 * Keeps one request in flight, so that a dragged slider queues no work, and drops a reply that is
 * no longer wanted. Wanting the same key again refreshes it, and drops nothing.
 */
export class Latest<T> {
  private wanted: string | null = null;
  private next: Wish<T> | null = null;
  private flying: { key: string; since: number } | null = null;

  constructor(private readonly settle: (result: Settled<T>) => void) {}

  want(key: string, load: () => Promise<T>) {
    this.wanted = key;
    this.next = { key, load };
    const { flying } = this;
    if (!flying || (flying.key !== key && Date.now() - flying.since > PATIENCE_MS)) this.launch();
  }

  cancel() {
    this.wanted = this.next = null;
  }

  private async launch() {
    if (!this.next) return;
    const { key, load } = this.next;
    const flight = { key, since: Date.now() };
    this.next = null;
    this.flying = flight;
    const result = await load().then(
      (value) => ({ key, value }),
      (error: Error) => ({ key, error: error.message }),
    );
    if (this.flying !== flight) return;
    this.flying = null;
    if (key === this.wanted) this.settle(result);
    this.launch();
  }
}
