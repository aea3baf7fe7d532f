import { batch, computed, effect, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { entriesOf, forwardName, GRAD } from "../logic/entries";
import { lastStep, nearestStep } from "../logic/steps";
import type { Host } from "../transport/host";
import { Latest } from "../transport/latest";
import type { Ask, Outline, Rows, Status, StreamOutline } from "../transport/protocol";
import { unpack } from "../transport/wire";
import { createOptions } from "./options";

export type Tab = "Tensor" | "Overview" | "Graph" | "Findings";

const NO_STREAM: StreamOutline = {
  name: "",
  prefix: "",
  names: [],
  ops: [],
  paths: [],
  kinds: [],
  inputs: [],
};
const NO_PROGRESS = { steps: [], total: 0, valueSteps: [], rows: null };
const NOT_FOLLOWING = -1;

/** What the recording holds: pushed for its own rank, and asked for for another. */
function createRecording(host: Host) {
  const pushed = <T>(name: string) => computed(() => unpack<T>(host.trait<DataView>(name).value));
  const [ownOutline, ownStatus] = [pushed<Outline>("_outline"), pushed<Status>("_status")];
  const wantedRank = signal(ownStatus.peek().rank);
  const other = signal<{ rank: number; outline: Outline; status: Status } | null>(null);
  const rankError = signal("");
  const latest = new Latest<NonNullable<typeof other.value>>(({ value, error }) => {
    rankError.value = error ?? "";
    if (value) other.value = value;
  });
  const stop = effect(() => {
    const [rank, own] = [wantedRank.value, ownStatus.value];
    if (rank === own.rank) {
      latest.cancel();
      other.value = null;
      rankError.value = "";
      return;
    }
    latest.want(String(rank), async () => {
      const [status, old] = [await host.ask<Status>("status", { rank }), other.peek()];
      const same = old?.rank === rank && old.outline.version === status.outline;
      const outline = same ? old.outline : await host.ask<Outline>("outline", { rank });
      return { rank, outline, status: { ...status, revision: own.revision } };
    });
  });
  const rank = computed(() => other.value?.rank ?? null);
  const ask: Ask = (kind, query) => host.ask(kind, { ...query, rank: rank.peek() });
  return {
    ask,
    rank,
    wantedRank,
    outline: computed(() => other.value?.outline ?? ownOutline.value),
    status: computed(() => other.value?.status ?? ownStatus.value),
    problem: computed(() => host.trait<string>("_problem").value || rankError.value),
    stop,
  };
}

export function createState(host: Host) {
  const recording = createRecording(host);
  const { outline, status } = recording;
  const tensorTrait = host.trait<string>("tensor");
  const stepTrait = host.trait<number>("step");
  const followed = host.trait<number>("_followed");

  const tensor = computed(() => tensorTrait.value || outline.value.start);
  const streamIndex = computed(() => {
    const [name, { streams }] = [tensor.value, outline.value];
    const listed = streams.findIndex(({ names }) => names.includes(name));
    const prefixed = streams.findLastIndex(({ prefix }) => name.startsWith(prefix));
    return Math.max(listed >= 0 ? listed : prefixed, 0);
  });
  const stream = computed(() => outline.value.streams[streamIndex.value] ?? NO_STREAM);
  const progress = computed(() => status.value.streams[streamIndex.value] ?? NO_PROGRESS);
  const entries = computed(() => entriesOf(stream.value));
  const entry = computed(() => {
    const names = [tensor.value, forwardName(tensor.value)];
    return entries.value.find(({ name }) => names.includes(name));
  });
  const following = computed(() => stepTrait.value === followed.value);
  const step = computed(() => {
    const { steps } = progress.value;
    return following.value ? lastStep(steps) : nearestStep(steps, stepTrait.value);
  });
  const tab = signal<Tab>(status.peek().failure ? "Findings" : "Tensor");
  const onScreen = signal(true);
  /** The run's revision, which stands still while nobody can see the view. */
  const revision = signal(0);
  const options = createOptions();

  const stops = [
    recording.stop,
    effect(() => {
      if (onScreen.value) revision.value = status.value.revision;
    }),
    effect(() => {
      // What the view chooses for itself is in the traits too, for Python to read.
      tensorTrait.value = tensor.value;
      if (following.value && step.value !== null) stepTrait.value = followed.value = step.value;
    }),
  ];
  const shownTensor = computed(() => forwardName(tensor.value));
  const failed = computed(() => status.value.failure !== null);
  stops.push(
    shownTensor.subscribe(options.reset),
    failed.subscribe((now) => {
      if (now) tab.value = "Findings";
    }),
  );

  function goTo(wanted: number) {
    batch(() => {
      followed.value = NOT_FOLLOWING;
      stepTrait.value = nearestStep(progress.peek().steps, wanted) ?? 0;
    });
  }

  return {
    ...recording,
    host,
    tensor,
    streamIndex,
    stream,
    progress,
    entries,
    entry,
    following,
    step,
    tab,
    onScreen,
    revision,
    options,
    /** What the list shows, once it belongs to the present outline. */
    rows: signal<Rows | null>(null),
    /** The step in the tensor panel, whose values the kernel still holds. Null while it loads. */
    paintedStep: signal<number | null>(null),
    goTo,
    follow() {
      followed.value = stepTrait.peek();
    },
    /** Select a tensor, or its gradient if gradients are being looked at. */
    select(name: string) {
      const gradients = tensor.peek().endsWith(GRAD) && stream.peek().names.includes(name + GRAD);
      tensorTrait.value = gradients ? name + GRAD : name;
    },
    /** Show exactly this tensor in the tensor panel. */
    open(name: string, at?: number) {
      batch(() => {
        tensorTrait.value = name;
        tab.value = "Tensor";
        if (at !== undefined) goTo(at);
      });
    },
    stop() {
      for (const stop of stops) stop();
    },
  };
}

export type State = ReturnType<typeof createState>;

export const StateContext = createContext<State>(null as never);
export const useExplorer = () => useContext(StateContext);
