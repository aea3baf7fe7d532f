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
  private flying: { key: string; overdue: boolean } | null = null;

  constructor(private readonly settle: (result: Settled<T>) => void) {}

  want(key: string, load: () => Promise<T>) {
    this.wanted = key;
    this.next = { key, load };
    this.launch();
  }

  cancel() {
    this.wanted = this.next = null;
  }

  private async launch() {
    const { next, flying } = this;
    if (!next || (flying && (!flying.overdue || flying.key === next.key))) return;
    const { key, load } = next;
    const flight = { key, overdue: false };
    const timer = setTimeout(() => {
      flight.overdue = true;
      this.launch();
    }, PATIENCE_MS);
    this.next = null;
    this.flying = flight;
    const result = await load().then(
      (value) => ({ key, value }),
      (error: Error) => ({ key, error: error.message }),
    );
    clearTimeout(timer);
    if (this.flying !== flight) return;
    this.flying = null;
    if (key === this.wanted) this.settle(result);
    this.launch();
  }
}
