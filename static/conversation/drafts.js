// Keeps what is typed on a task's page in this browser, so that it outlasts a reload.
// Text whose decision has left the page, as a withdrawn approval does, moves to the note composer.

const STORAGE_PREFIX = "draft:";
const MAX_AGE_MS = 7 * 24 * 60 * 60 * 1000;
const CONTROL_SELECTOR = "#main :is(textarea, input[name=note])[id]";
const keyPrefix = `${STORAGE_PREFIX}${document.querySelector("[data-draft-scope]").dataset.draftScope}:`;
const drafts = new Map(); // by control id
const restoredControls = new WeakSet();

const listControls = (form) => [...form.elements].filter((control) => control.matches("textarea[id], input[name=note][id]"));

function loadDrafts() {
  for (const [key, json] of Object.entries(localStorage).filter(([key]) => key.startsWith(STORAGE_PREFIX))) {
    const draft = JSON.parse(json);
    if (Date.now() - draft.savedAt > MAX_AGE_MS) localStorage.removeItem(key);
    else if (key.startsWith(keyPrefix)) drafts.set(key.slice(keyPrefix.length), draft);
  }
}

function deleteDraft(controlId) {
  drafts.delete(controlId);
  localStorage.removeItem(keyPrefix + controlId);
}

function saveDraft(control) {
  if (control.value === control.defaultValue) return deleteDraft(control.id);
  const draft = { text: control.value, savedAt: Date.now(), isDecision: Boolean(control.closest(".decision-panel")) };
  drafts.set(control.id, draft);
  localStorage.setItem(keyPrefix + control.id, JSON.stringify(draft));
}

function restoreDrafts() {
  for (const control of document.querySelectorAll(CONTROL_SELECTOR)) {
    if (!restoredControls.has(control) && drafts.has(control.id)) control.value = drafts.get(control.id).text;
    restoredControls.add(control);
  }
  const note = document.getElementById("note-text");
  for (const [controlId, { text, isDecision }] of drafts) {
    if (!note || !isDecision || document.getElementById(controlId)) continue;
    deleteDraft(controlId);
    note.value = [note.value, text].filter(Boolean).join("\n\n");
    saveDraft(note);
    document.dispatchEvent(new Event("draft:moved"));
  }
}

// A decision's form leaves the page before its response arrives, and its text must not be taken for an orphan.
function releaseSubmittedDecision({ detail }) {
  const { form } = detail.ctx.request;
  if (!form?.closest(".decision-panel")) return;
  const controls = listControls(form);
  for (const control of controls) deleteDraft(control.id);
  const keepDrafts = () => {
    controls.forEach(saveDraft);
    restoreDrafts();
  };
  form.addEventListener("request:failed", keepDrafts, { once: true });
}

export function startDrafts() {
  loadDrafts();
  restoreDrafts();
  document.addEventListener("input", ({ target }) => target.matches(CONTROL_SELECTOR) && saveDraft(target));
  document.addEventListener("reset", ({ target }) => listControls(target).forEach((control) => deleteDraft(control.id)));
  document.addEventListener("htmx:before:request", releaseSubmittedDecision);
  document.addEventListener("live:updated", restoreDrafts);
}
