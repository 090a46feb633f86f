// One memory in a list, and the form for a review decision on it.

import { call } from "./api.js";
import { pluralize, html, quiet, formatTime } from "./dom.js";

const KINDS = { model: "lesson" };

export const memoryUrl = (id) => `#/memory/${encodeURIComponent(id)}`;

export const isRate = (rule) => ["success", "step_error"].includes(rule.target);

export const colorClass = (memory) => memory.rule?.effect ?? memory.kind;

export function formatEffect(rule, value) {
  const text = isRate(rule) ? (100 * value).toFixed(0) : value.toPrecision(3);
  return value > 0 ? `+${text}` : text;
}

// Statements mark tools and arguments with backticks.
export const statement = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

// Any writer can make up agents' names, so writers come first.
function breadth(evidence, senders) {
  if (senders.length === 1 && senders[0].id) return `all from one writer, ${senders[0].name}`;
  const agents = pluralize(evidence.agents, "agent");
  return senders.length > 1 ? `${pluralize(senders.length, "writer")}, ${agents}` : agents;
}

function details({ rule, evidence, provenance, word, ...memory }) {
  const parts = [memory.topic ?? memory.group ?? memory.topics?.join(", ")];
  const senders = (provenance.writers ?? []).filter((writer) => writer.episodes);
  if (rule && evidence.interval) {
    const [low, high] = evidence.interval.map((end) => formatEffect(rule, end));
    const unit = isRate(rule) ? "points" : rule.target;
    parts.push(`${formatEffect(rule, evidence.effect)} ${unit} (95% interval ${low} to ${high})`);
    parts.push(`${breadth(evidence, senders)}, ${pluralize(evidence.tasks, "task")}`);
  }
  if (memory.matter && senders.length) parts.push(`sent by ${senders.map((one) => one.name).join(", ")}`);
  if (provenance.disputed_by) parts.push(`${provenance.disputed_by} alone speaks against it`);
  if (memory.matter) parts.push(`since ${formatTime(memory.valid_from)}`);
  if (memory.team) parts.push(`private to ${memory.team}`);
  else if (provenance.teams) parts.push(`from ${provenance.teams.join(", ")}`);
  if (word) parts.push(`${word.action} by ${word.by}: ${word.reason}`);
  return parts.filter(Boolean).join(" · ");
}

export function card(memory, ...more) {
  const caveat = memory.warning ?? (memory.status === "candidate" && memory.doubt);
  const tags = [KINDS[memory.kind] ?? memory.kind, memory.rule && memory.evidence.grade];
  if (memory.status !== "active") tags.push(memory.status);
  return html(
    "article",
    { class: `card ${colorClass(memory)} ${memory.status}` },
    html("div", {}, tags.map((tag) => tag && html("span", { class: "tag" }, tag))),
    html("a", { class: "statement", href: memoryUrl(memory.id) }, statement(memory.statement)),
    caveat && html("p", { class: "caveat" }, `But ${caveat}.`),
    quiet(details(memory)),
    more,
  );
}

export function reviewForm(memory, actions, onReviewed) {
  const reason = html("input", { required: "", placeholder: "Why?", "aria-label": "Reason" });
  const result = html("output");
  async function submit(event) {
    event.preventDefault();
    const review = { reason: reason.value, version: memory.version };
    try {
      const reviewed = await call(`memories/${memory.id}/${event.submitter.value}`, review);
      if (reviewed.pending) result.textContent = "Sent. A worker will apply it, unless the memory changes first.";
      else onReviewed();
    } catch (error) {
      const again = html("button", { type: "button", onclick: () => onReviewed() }, "Show it as it is now");
      const refusal = html("p", { class: "caveat", role: "alert" }, error.message);
      result.replaceChildren(refusal, error.status === 409 ? again : "");
    }
  }
  const buttons = actions.map((action) => html("button", { value: action }, action));
  // Enter would press the first button, and approve what the person meant to retract.
  const onkeydown = (event) => event.key === "Enter" && event.target === reason && event.preventDefault();
  return html("form", { class: "review", onsubmit: submit, onkeydown }, reason, buttons, result);
}
