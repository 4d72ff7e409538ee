// The thread's runs and branches. The newest run is open, until the user picks another.

import { $, button, element, reporting, show } from "./dom.js";
import { showEventsOf } from "./events.js";
import { oneAtATime } from "./pacing.js";
import { tails } from "./scrolling.js";
import { read, request, threadPath } from "./server.js";
import { summaryOf, timelineOf } from "./timeline.js";

const PAGE = 30;

let runs = [];
let branches = [];
let shownCount = PAGE;
let picked = null;

$("branch").onchange = () =>
  reporting(async () => {
    show($("problem"), "");
    await request(threadPath(), { method: "PATCH", body: { branch: $("branch").value } }).finally(loadRuns);
  });

export const loadRuns = oneAtATime(async () => {
  try {
    [runs, { branches }] = await Promise.all([updated(runs), read(threadPath("/branches"))]);
  } catch (error) {
    if (error.status) show($("problem"), error.message); // the status line tells of an outage
  }
  drawRuns();
  drawEnding();
  $("branch").replaceChildren(...branches.map(({ id, current }) => new Option(nameOfBranch(id), id, false, current)));
  $("branch").hidden = branches.length < 2;
});

// Only the last run can have changed, unless the thread was deleted.
async function updated(known) {
  const skip = Math.max(0, known.length - 1);
  const { runs: later } = await read(threadPath(`/runs?skip=${skip}`));
  return skip && later[0]?.id !== known[skip].id ? updated([]) : [...known.slice(0, skip), ...later];
}

const nameOfBranch = (id) => `Branch ${branches.findIndex((branch) => branch.id === id) + 1}`;

// The last run that led to what the chat shows.
function newestRun() {
  const { id, parentRunId } = branches.find(({ current }) => current) ?? {};
  return runs.findLast((run) => run.branch === id) ?? runs.findLast((run) => run.id === parentRunId);
}

function drawRuns() {
  const open = runs[picked] ?? newestRun();
  const focused = $("runs").contains(document.activeElement) && document.activeElement.id;
  const first = Math.max(0, runs.length - shownCount);
  const earlier = button("Earlier runs", drawEarlierRuns, { hidden: !first, id: "earlier-runs" });
  $("runs").replaceChildren(earlier, ...runs.slice(first).map((run, index) => row(run, first + index, run === open)));
  if (focused) $(focused)?.focus();
  reporting(() => showEventsOf(open ?? {}, open ? `Events of run ${runs.indexOf(open) + 1}` : "Events"));
}

function drawEarlierRuns() {
  shownCount += PAGE;
  tails.runs.pause();
  drawRuns();
}

function row(run, index, isOpen) {
  const pick = () => {
    picked = run === newestRun() ? null : index;
    picked === null ? tails.runs.resume() : tails.runs.pause();
    drawRuns();
  };
  const title = `Run ${index + 1}${branches.length > 1 ? `, ${nameOfBranch(run.branch).toLowerCase()}` : ""}`;
  const heading = button(element("b", {}, title), pick, { id: `run-${index}`, ariaExpanded: isOpen });
  heading.append(element("small", {}, summaryOf(run)));
  return element("div", { className: `run ${run.ending ?? ""}` }, heading, isOpen && timelineOf(run));
}

function drawEnding() {
  const { ending, message, code } = newestRun() ?? {};
  show($("ending"), { stopped: "The run was stopped.", failed: `The run failed: ${message} (${code})` }[ending] ?? "");
  $("ending").className = ending === "failed" ? "bad" : "";
}
