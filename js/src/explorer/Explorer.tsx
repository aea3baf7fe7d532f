import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { Notice } from "../controls/Notice";
import { forwardName, GRAD } from "../logic/entries";
import { stepAfter, stepBefore } from "../logic/steps";
import type { Host } from "../transport/host";
import { useAnswer } from "../transport/useAnswer";
import { FindingsPanel } from "./FindingsPanel";
import { GraphPanel } from "./GraphPanel";
import { OverviewPanel } from "./OverviewPanel";
import { StepBar } from "./StepBar";
import { createState, type State, StateContext, useExplorer } from "./state";
import { TensorList } from "./TensorList";
import { TensorPanel } from "./TensorPanel";
import { TopBar } from "./TopBar";

const PANELS = {
  Tensor: TensorPanel,
  Overview: OverviewPanel,
  Graph: GraphPanel,
  Findings: FindingsPanel,
};

export function Explorer({ host }: { host: Host }) {
  const state = useMemo(() => createState(host), [host]);
  const frame = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const observer = new IntersectionObserver((changes) => {
      state.onScreen.value = changes[changes.length - 1].isIntersecting;
    });
    observer.observe(frame.current as HTMLElement);
    return () => {
      observer.disconnect();
      state.stop();
    };
  }, [state]);

  const problem = host.lost.value
    ? "The kernel is gone. Run the cell again to explore."
    : state.problem.value;
  return (
    <StateContext.Provider value={state}>
      <section
        class="fs-frame"
        aria-label="featscope explorer"
        tabIndex={-1}
        ref={frame}
        onKeyDown={(event) => onShortcut(event, state)}
      >
        <TopBar />
        {problem && (
          <p class="fs-banner" role="alert">
            {problem}
          </p>
        )}
        <RowsLoader />
        <Body />
      </section>
    </StateContext.Provider>
  );
}

function Body() {
  const { outline, tab } = useExplorer();
  const empty = !outline.value.start;
  const Panel = empty && tab.value !== "Findings" ? Empty : PANELS[tab.value];
  return (
    <div class={empty ? "fs-body fs-empty" : "fs-body"}>
      {!empty && <TensorList />}
      <div class="fs-main">
        <StepBar />
        <div class="fs-panel" role="tabpanel" aria-label={tab.value}>
          <Panel />
        </div>
      </div>
    </div>
  );
}

function Empty() {
  const { status, host } = useExplorer();
  const { ended, notes } = status.value;
  const over = ended || host.standalone;
  const hint = over
    ? "No model ran while it was watched, or the selectors matched nothing."
    : "Tensors appear here as soon as a model has run.";
  return (
    <Notice title={over ? "Nothing was recorded" : "Waiting for the first step"}>
      {(notes.length ? notes : [hint]).map((note) => (
        <p key={note}>{note}</p>
      ))}
    </Notice>
  );
}

/** The latest step's rows come with the status, and any other step's are asked for. */
function RowsLoader() {
  const { ask, rank, streamIndex, stream, progress, step, rows, outline } = useExplorer();
  const [pushed, at] = [progress.value.rows, step.value];
  const owner = `${rank.value}/${streamIndex.value}/${outline.value.version}`;
  const wanted = at !== null && pushed?.step !== at;
  const { value } = useAnswer(wanted ? [owner, at] : null, 0, async () => ({
    owner,
    rows: await ask("rows", { stream: streamIndex.value, step: at as number }),
  }));
  const found = wanted && value?.owner === owner ? value.rows : pushed;
  const fits = found?.shape.length === stream.value.names.length;
  useLayoutEffect(() => {
    if (fits || !found) rows.value = found;
  }, [found, fits]);
  return null;
}

function onShortcut(event: KeyboardEvent, state: State) {
  const typing = (event.target as HTMLElement).matches("input:not([type=range]), select");
  if (typing || event.ctrlKey || event.metaKey) return;
  const { steps } = state.progress.value;
  const [step, tensor] = [state.step.value ?? 0, state.tensor.value];
  const other = tensor.endsWith(GRAD) ? forwardName(tensor) : tensor + GRAD;
  const action = {
    "[": () => state.goTo(stepBefore(steps, step) ?? step),
    "]": () => state.goTo(stepAfter(steps, step) ?? step),
    g: () => state.stream.value.names.includes(other) && state.open(other),
    "/": () => (event.currentTarget as HTMLElement).querySelector("input")?.focus(),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}
