import { Trouble } from "../controls/Notice";
import { shapeText } from "../logic/format";
import { Distribution, scalarText } from "./Charts";
import { useExplorer } from "./state";
import { Statistics } from "./TensorHeader";
import { useDetail } from "./TensorPanel";
import { Values } from "./Values";

/** The selected tensor in brief, so that a batch can be followed without leaving the graph. */
export function Glimpse() {
  const { open } = useExplorer();
  const answer = useDetail();
  const { about, snapshot } = answer.value ?? {};
  const arrangement = snapshot?.arrangements.at(0);
  return (
    <aside class="fs-glimpse" aria-label="Selected tensor" aria-busy={!answer.fresh}>
      {about && (
        <button type="button" class="fs-link fs-code" onClick={() => open(about.name)}>
          {about.name}
        </button>
      )}
      {about && snapshot && (
        <>
          <span class="fs-code fs-muted">
            {shapeText(snapshot.summary.shape)} {snapshot.summary.dtype}
          </span>
          {snapshot.summary.size === 1 && (
            <output class="fs-scalar">{scalarText(snapshot.summary)}</output>
          )}
          {snapshot.summary.size > 1 && (
            <>
              {arrangement && (
                <Values name={about.name} snapshot={snapshot} arrangement={arrangement} bare />
              )}
              <Statistics summary={snapshot.summary} />
              <div class="fs-charts">
                <Distribution summary={snapshot.summary} />
              </div>
            </>
          )}
        </>
      )}
      <Trouble answer={answer} />
    </aside>
  );
}
