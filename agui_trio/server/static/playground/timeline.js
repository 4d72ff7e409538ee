// One run: how it ended, what it used, and a bar for each model call and tool.

import { element } from "./dom.js";

const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
const secondsOf = (time) => Date.parse(time) / 1000;
const joined = (...facts) => facts.filter(Boolean).join(" · ");

function tokens(usage) {
  const sum = (field) => usage.reduce((total, entry) => total + (entry[field] ?? 0), 0).toLocaleString("en");
  return usage.length > 0 && `${sum("inputTokens")} in, ${sum("outputTokens")} out`;
}

export function summaryOf({ ending, startedAt, endedAt, usage, attempts }) {
  const took = startedAt && endedAt && duration(secondsOf(endedAt) - secondsOf(startedAt));
  return joined(ending ?? "running", took, tokens(usage), attempts > 1 && `${attempts} attempts`);
}

export function timelineOf(run) {
  const start = secondsOf(run.startedAt);
  const ends = run.timeline.map((span) => secondsOf(span.startedAt) + span.seconds);
  const whole = Math.max(secondsOf(run.endedAt) || 0, ...ends, start + 0.001) - start;
  const rows = run.timeline.map((span) => {
    const bar = element("i", { className: span.kind });
    bar.style.marginLeft = `${Math.min(99, (100 * (secondsOf(span.startedAt) - start)) / whole)}%`;
    bar.style.width = `${(100 * span.seconds) / whole}%`;
    const name = [...span.subagents, span.name ?? span.usage[0]?.model ?? "model"].join(" › ");
    const attempt = run.attempts > 1 && `attempt ${span.attempt}`;
    const facts = joined(span.ending !== "finished" && span.ending, attempt, tokens(span.usage), duration(span.seconds));
    return element("li", { className: span.ending }, element("span", {}, name), element("small", {}, facts), element("div", {}, bar));
  });
  const error = run.code && element("li", { className: "bad" }, `${run.message} (${run.code})`);
  return element("ol", { className: "timeline" }, ...rows, error);
}
