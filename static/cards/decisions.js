// On a task's page: confirms each action, and keeps a repeated tap or key press from reaching another decision.
// A decision that may have taken the position of something else is disabled until the person asks for it.
// No timer is involved, since the repeat can come at any time.
import { lastLinkPoint } from "../common/link-clicks.js";

const confirmation = document.getElementById("confirmation");
const prompt = document.getElementById("next-decision");
const getForms = () => [...document.querySelectorAll(".decision-panel form[data-task-action]")];

let renderedIds = getForms().map((form) => form.id);
let enabledIds = new Set(renderedIds);
let hasPageChanged = false; // an action was sent, or a decision has left the page
const sentIds = new Set();

const getDisabledForms = () => getForms().filter((form) => !enabledIds.has(form.id) && !sentIds.has(form.id));

function render() {
  for (const form of getForms()) {
    for (const button of form.querySelectorAll("button:not([data-forbidden])")) button.disabled = !enabledIds.has(form.id);
  }
  prompt.hidden = !getDisabledForms().length;
}

function handleUpdate() {
  const ids = getForms().map((form) => form.id);
  if (renderedIds.some((id, index) => id !== ids[index])) {
    hasPageChanged = true;
    enabledIds.clear();
  }
  if (!hasPageChanged) enabledIds = new Set([...enabledIds, ...ids.filter((id) => !renderedIds.includes(id))]);
  for (const id of sentIds) if (!ids.includes(id)) sentIds.delete(id);
  renderedIds = ids;
  render();
}

function isAtPoint(element, { x, y }) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const margin = 24; // pixels by which a second tap may miss the first
  return x >= left - margin && x <= right + margin && y >= top - margin && y <= bottom + margin;
}

// An observer runs before any input event can reach the changed page.
new MutationObserver(handleUpdate).observe(document.getElementById("main"), { childList: true, subtree: true });

function confirmAction({ target: form }) {
  if (form.isConnected) sentIds.add(form.id);
  enabledIds.clear();
  confirmation.hidden = !confirmation.querySelector("output").value;
  render();
}

document.addEventListener("htmx:before:request", ({ detail }) => {
  const { form } = detail.ctx.request;
  if (!form?.matches("[data-task-action]")) return;
  hasPageChanged = true;
  form.addEventListener("request:succeeded", confirmAction); // on the form, which a live update may detach first
});

prompt.querySelector("button").addEventListener("click", () => {
  const forms = getDisabledForms();
  for (const form of forms) enabledIds.add(form.id);
  render();
  forms[0].closest(".decision-panel").scrollIntoView({ block: "nearest" });
});

const buttons = getForms().flatMap((form) => [...form.querySelectorAll("button")]);
if (lastLinkPoint && buttons.some((button) => button.checkVisibility() && isAtPoint(button, lastLinkPoint))) {
  enabledIds.clear();
}
render();
