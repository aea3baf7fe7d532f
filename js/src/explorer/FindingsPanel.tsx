import type { ComponentChildren } from "preact";
import { plural } from "../logic/format";
import type { Failure } from "../transport/protocol";
import { useExplorer } from "./state";

const FEW_NAMES = 12;

function Section(props: { title: string; children: ComponentChildren }) {
  return (
    <section>
      <h3>{props.title}</h3>
      {props.children}
    </section>
  );
}

/** Leads to a tensor at a step, if the tensor was recorded. */
function Jump({ name, step }: { name: string; step: number }) {
  const { outline, open } = useExplorer();
  if (!outline.value.streams.some(({ names }) => names.includes(name))) {
    return <span class="fs-code fs-muted">{name}</span>;
  }
  return (
    <button type="button" class="fs-link fs-code fs-jump" onClick={() => open(name, step)}>
      {name}
    </button>
  );
}

function FailureCard({ failure }: { failure: Failure }) {
  const { op, step, iteration, source, shapes, message, tensors } = failure;
  const pass = iteration === null ? "" : `, pass ${iteration}`;
  return (
    <article class="fs-card fs-failure">
      <header>
        <span class="fs-chip">{op}</span>
        <span class="fs-code fs-grow">{shapes.join(" ")}</span>
        <span class="fs-muted">{[source, `step ${step}${pass}`].filter(Boolean).join(" · ")}</span>
      </header>
      <p>{message}</p>
      {tensors.length > 0 && (
        <div class="fs-links">
          <span class="fs-label">Led there by</span>
          {tensors.map((name) => (
            <Jump key={name} name={name} step={step} />
          ))}
        </div>
      )}
    </article>
  );
}

function Skipped({ skipped }: { skipped: [string, string][] }) {
  const byReason = new Map(skipped.map(([, reason]) => [reason, [] as string[]]));
  for (const [name, reason] of skipped) byReason.get(reason)?.push(name);
  return (
    <Section title={`${plural(skipped.length, "tensor")} not captured`}>
      {[...byReason].map(([reason, names]) => (
        <article key={reason} class="fs-card">
          <p>{reason}</p>
          <p class="fs-code fs-muted">{names.slice(0, FEW_NAMES).join(", ")}</p>
          {names.length > FEW_NAMES && (
            <details>
              <summary>{names.length - FEW_NAMES} more</summary>
              <p class="fs-code fs-muted">{names.slice(FEW_NAMES).join(", ")}</p>
            </details>
          )}
        </article>
      ))}
    </Section>
  );
}

const paragraphs = (texts: string[]) => texts.map((text) => <p key={text}>{text}</p>);

export function FindingsPanel() {
  const { status, outline } = useExplorer();
  const { findings, failure, notes, running, limit, leftOut = [] } = status.value;
  const { skipped } = outline.value;
  const unfinished = running
    ? [`Step ${running[1]} of ${running[0]} is running, or was when its process died.`]
    : [];
  return (
    <div class="fs-findings">
      {failure && (
        <Section title="Failure">
          <FailureCard failure={failure} />
        </Section>
      )}
      <Section title="Findings">
        {!findings.length && (
          <p class="fs-muted">The checks found nothing {failure && "else "}wrong.</p>
        )}
        {findings.map(({ rule, tensor, step, message }) => (
          // biome-ignore lint/a11y/useKeyWithClickEvents: the keyboard has the link inside it
          <article
            key={`${rule}/${tensor}/${step}`}
            class="fs-card fs-finding"
            onClick={({ currentTarget }) => {
              if (getSelection()?.isCollapsed) currentTarget.querySelector("button")?.click();
            }}
          >
            <header>
              <span class="fs-chip">{rule}</span>
              <span class="fs-grow">
                <Jump name={tensor} step={step} />
              </span>
              <span class="fs-muted">step {step}</span>
            </header>
            <p>{message}</p>
          </article>
        ))}
      </Section>
      {limit && (
        <Section title={leftOut.length ? "Left out of this report" : "This report"}>
          {paragraphs(leftOut)}
          <p class="fs-muted">
            A report holds up to {limit / 1e6} MB.{" "}
            {leftOut.length ? "The recording file has the rest." : "Nothing was left out."}
          </p>
        </Section>
      )}
      {notes.length + unfinished.length > 0 && (
        <Section title="Notes">{paragraphs([...notes, ...unfinished])}</Section>
      )}
      {skipped.length > 0 && <Skipped skipped={skipped} />}
    </div>
  );
}
