import { IconButton, Menu } from "../controls/Controls";
import { ARROWS } from "../draw/Canvas";
import { plural, whole } from "../logic/format";
import { countSteps } from "../logic/steps";
import { useLook } from "../theme";
import { type Tab, useExplorer } from "./state";

const TABS: Tab[] = ["Tensor", "Overview", "Graph", "Findings"];

function Tabs() {
  const { tab, status } = useExplorer();
  const { findings, failure } = status.value;
  const troubles = findings.length + Number(failure !== null);
  return (
    <div
      class="fs-tabs"
      role="tablist"
      onKeyDown={(event) => {
        const across = ARROWS[event.key]?.[0];
        if (!across) return;
        const next = (TABS.indexOf(tab.value) + across + TABS.length) % TABS.length;
        tab.value = TABS[next];
        (event.currentTarget.children[next] as HTMLElement).focus();
      }}
    >
      {TABS.map((name) => (
        <button
          key={name}
          type="button"
          role="tab"
          aria-selected={tab.value === name}
          tabIndex={tab.value === name ? 0 : -1}
          onClick={() => {
            tab.value = name;
          }}
        >
          {name}
          {name === "Findings" && troubles > 0 && (
            <span class={failure ? "fs-count fs-failed" : "fs-count"}>{troubles}</span>
          )}
        </button>
      ))}
    </div>
  );
}

function RunState() {
  const { status, progress, host, tab } = useExplorer();
  const { ended, failure, leftOut } = status.value;
  const live = !ended && !host.standalone && !host.lost.value;
  const word = failure ? "Failed" : live ? "Recording" : ended ? "" : "Unfinished";
  const [here, { total }] = [countSteps(progress.value.steps), progress.value];
  const steps = (here < total ? `${whole(here)} of ` : "") + plural(total, "step");
  return (
    <span class="fs-run-state">
      {word && <i class={failure ? "fs-failed" : live ? "fs-live" : ""} />}
      {[word, steps].filter(Boolean).join(" · ")}
      {!!leftOut?.length && (
        <button
          type="button"
          class="fs-link"
          onClick={() => {
            tab.value = "Findings";
          }}
        >
          Some data was left out
        </button>
      )}
    </span>
  );
}

export function TopBar() {
  const { outline, status, streamIndex, wantedRank, host, tensor, stream, select } = useExplorer();
  const { dark } = useLook();
  const { streams } = outline.value;
  const filled = [...streams.entries()].filter(([, { names }]) => names.length);
  const { ranks } = status.value;

  function switchStream(index: number) {
    const { names, prefix, kinds } = streams[index];
    const same = prefix + tensor.value.slice(stream.value.prefix.length);
    select(names.includes(same) ? same : names[Math.max(kinds.indexOf("activation"), 0)]);
  }

  return (
    <header class="fs-top">
      <span class="fs-brand">featscope</span>
      <Tabs />
      {filled.length > 1 && (
        <Menu
          label="Stream"
          value={streamIndex.value}
          options={filled.map(([index, { name }]) => [index, name])}
          onChange={switchStream}
        />
      )}
      {ranks.length > 1 && (
        <Menu
          label="Rank"
          value={wantedRank.value}
          options={ranks.map((rank) => [rank, String(rank)])}
          onChange={(rank) => {
            wantedRank.value = rank;
          }}
        />
      )}
      <RunState />
      {host.standalone && (
        <IconButton
          icon="theme"
          label="Switch between light and dark"
          onClick={() => {
            dark.value = !dark.value;
          }}
        />
      )}
    </header>
  );
}
