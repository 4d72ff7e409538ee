// Approvals and questions. The run goes on once each has an answer, and until then no card moves.

import { $, button, element, ignoreSecondClicks, onSubmit, pretty, returnToComposer, setChildren } from "./dom.js";
import { fieldFor } from "./fields.js";
import { newId } from "./place.js";
import { startRun } from "./sending.js";

let cards = new Map();
const lastFields = new Map(); // a question that a validator asks again keeps what was typed

ignoreSecondClicks($("interrupts"));

export function drawInterrupts(thread) {
  cards = new Map(thread.interrupts.map((open) => [open.id, cards.get(open.id) ?? new Card(open, thread)]));
  setChildren($("interrupts"), [...cards.values()].map(({ node }) => node));
}

async function resumeIfAllAnswered() {
  const open = [...cards.values()];
  if (!open.every(({ answer }) => answer)) return;
  try {
    await startRun({ runId: newId(), resume: open.map(({ answer }) => answer) });
    returnToComposer();
  } catch (error) {
    for (const card of open) card.reopen();
    throw error;
  }
}

class Card {
  node = element("form");
  answer = null;
  #id;
  #controls = element("fieldset");
  #verdict = element("small");

  constructor(interrupt, thread) {
    this.#id = interrupt.id;
    const isApproval = interrupt.reason === "tool_call";
    const [body, buttons] = isApproval ? this.#approval(thread.call(interrupt.toolCallId)) : this.#question(interrupt);
    this.#controls.append(body, element("div", { className: "buttons" }, ...buttons, this.#verdict));
    const problem = interrupt.metadata?.problem && element("div", { className: "bad", role: "alert" }, interrupt.metadata.problem);
    this.node.append(element("p", {}, interrupt.message ?? interrupt.reason), problem || "", this.#controls);
  }

  reopen() {
    [this.answer, this.#controls.disabled, this.#verdict.textContent] = [null, false, ""];
  }

  #approval(call) {
    onSubmit(this.node, () => this.#settle("You chose to approve.", "resolved", { approved: true }));
    const decline = button("Decline", () => this.#settle("You chose to decline.", "resolved", { approved: false }));
    return [element("pre", {}, call && laidOut(call.content)), [element("button", { className: "primary" }, "Approve"), decline]];
  }

  #question({ toolCallId, message, metadata, responseSchema }) {
    const asked = JSON.stringify([toolCallId, message]);
    const field = (metadata?.problem && lastFields.get(asked)) || fieldFor(responseSchema ?? { type: "string" });
    lastFields.set(asked, field);
    onSubmit(this.node, () => this.#settle("You have answered.", "resolved", field.value()));
    const cancel = button("Cancel", () => this.#settle("You chose to cancel.", "cancelled"));
    return [field.node, [element("button", { className: "primary" }, "Answer"), cancel]];
  }

  #settle(verdict, status, payload) {
    this.answer = { interruptId: this.#id, status, payload };
    [this.#controls.disabled, this.#verdict.textContent] = [true, verdict];
    return resumeIfAllAnswered();
  }
}

// The arguments as they were written, if laying them out would round a number.
function laidOut(json) {
  try {
    return /\d{16}/.test(json) ? json : pretty(JSON.parse(json));
  } catch {
    return json;
  }
}
