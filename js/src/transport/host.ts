import type { ReadonlySignal, Signal } from "@preact/signals";

/** Where a view gets its data: from a kernel, or from the archive inside a report. */
export interface Host {
  /** Rejects with a message that is fit to show. */
  ask<Reply>(kind: string, query: object): Promise<Reply>;
  /** A trait of the widget. Writing to the signal writes to the trait. */
  trait<T>(name: string): Signal<T>;
  /** The kernel is gone, so nothing will be answered. */
  lost: ReadonlySignal<boolean>;
  /** The view has a page to itself. */
  standalone: boolean;
}
