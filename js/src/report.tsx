// The entry point of a report, which report.py puts in one page with its archive.
import { mount } from "./mount";
import { archiveHost } from "./report/archive";

const parent = document.getElementById("view") as HTMLElement;
try {
  const replies = JSON.parse(document.getElementById("archive")?.textContent ?? "");
  mount(parent, await archiveHost(replies));
} catch (error) {
  parent.textContent = `This featscope report is damaged, or the browser is too old. ${error}`;
}
