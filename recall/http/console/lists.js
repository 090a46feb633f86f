// The search page, and the queue of candidates.

import { call, page } from "./api.js";
import { card, colorClass, reviewForm } from "./cards.js";
import { html, quiet } from "./dom.js";
import { asDataUri, imageWithRegions } from "./images.js";

const KINDS = ["model", "warning", "skill", "counterpoint", "fact", "decision"];

async function paged(filters, show, ifNone) {
  const { memories, next } = await page(filters);
  if (!memories.length) return quiet(ifNone);
  async function more({ target }) {
    target.replaceWith(await paged({ ...filters, cursor: next }, show, ifNone));
  }
  const order = (memory) => `${KINDS.indexOf(memory.kind)} ${memory.topic ?? memory.subject}`;
  memories.sort((one, other) => (other.gain ?? 0) - (one.gain ?? 0) || order(one).localeCompare(order(other)));
  return html("div", {}, memories.map(show), next && html("button", { onclick: more }, "More"));
}

function imageResults(image, memories) {
  const served = memories.filter((memory) => !memory.withheld);
  const located = served.filter((memory) => memory.look_at);
  const numberOf = (memory) => String(located.indexOf(memory) + 1);
  const regions = located.map((memory) => ({ box: memory.look_at.box, tone: colorClass(memory), label: numberOf(memory) }));
  return [
    imageWithRegions(image, regions, "The image that was searched by"),
    served.map((memory) => card(memory, memory.look_at && quiet(`Region ${numberOf(memory)} above`))),
    !served.length && quiet("No memory matches that."),
  ];
}

export async function searchPage(params) {
  const [query, topic, history] = ["query", "topic", "history"].map((name) => params.get(name) ?? "");
  function submit(event) {
    event.preventDefault();
    location.hash = `#/?${new URLSearchParams(new FormData(event.target))}`;
  }
  const hint = "A task, a question or an error";
  const form = html(
    "form",
    { class: "search", role: "search", onsubmit: submit },
    html("input", { name: "query", value: query, placeholder: hint, "aria-label": "Query" }),
    html("input", { name: "topic", value: topic, placeholder: "Topic", "aria-label": "Topic" }),
    html("label", {}, html("input", { name: "history", type: "checkbox", checked: history ? "" : null }), "History"),
    html("button", {}, "Search"),
    html("label", {}, "By image ", html("input", { type: "file", accept: "image/*", onchange: byImage })),
  );
  async function byImage({ target }) {
    const show = (...content) => form.parentNode.replaceChildren(form, html("div", {}, content));
    show(quiet("Looking…"));
    try {
      const image = await asDataUri(target.files[0]);
      const request = { image, query: form.query.value, topic: form.topic.value || null };
      show(imageResults(image, (await call("recall", request)).memories));
    } catch (error) {
      show(html("p", { class: "caveat", role: "alert" }, error.message));
    }
  }
  if (!query.trim()) {
    const filters = { topic, status: history ? "any" : "active" };
    return [form, await paged(filters, (memory) => card(memory), "There are no memories yet.")];
  }
  const request = { query, topic: topic || null, history: Boolean(history), limit: 20 };
  const { memories } = await call("recall", request);
  const served = memories.filter((memory) => !memory.withheld).map((memory) => card(memory));
  const held = memories.length - served.length;
  const note = held ? quiet(`${held} more were held out at random, as they would be from an agent.`) : null;
  return [form, memories.length ? served : quiet("No memory matches that."), note];
}

export async function queuePage(caller, reload) {
  const isAdmin = caller.role === "admin";
  const show = (memory) => card(memory, isAdmin && reviewForm(memory, ["approve", "retract"], reload));
  return [
    html("h1", {}, "Candidates"),
    quiet(`Candidates are not served to agents.${isAdmin ? "" : " Reviewing one needs an admin's key."}`),
    await paged({ status: "candidate" }, show, "Nothing is waiting."),
  ];
}
