// What happens around each `hx-post`: the busy state, errors beside their fields, and the reset after a success.
// Dispatches `request:succeeded` or `request:failed` on the form, or on the control if it has no form.
// `data-no-reset` prevents a form's reset, and `data-background` exempts a request from all of this.

const NO_RESPONSE_MESSAGE = "The server did not confirm that. Check whether it was done before you try again.";
const toasts = document.getElementById("toasts");
const senders = new WeakMap(); // by request context, whose own source htmx replaces if a live update removes it
let errorCount = 0;

const isApplicationError = (context) => context.hx?.retarget === "#toasts";

function showNoResponseError() {
  const toast = Object.assign(document.createElement("div"), { className: "toast danger" });
  const error = Object.assign(document.createElement("p"), { className: "error", role: "alert" });
  error.append(NO_RESPONSE_MESSAGE);
  toast.append(error);
  toasts.replaceChildren(toast);
}

function clearErrors(form) {
  for (const error of form.querySelectorAll(".error")) error.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

function moveErrorsToForm(form) {
  for (const error of toasts.querySelectorAll(".error")) {
    const path = error.dataset.field ?? "";
    const control = form.elements.namedItem(path) ?? form.elements.namedItem(path.split(".")[0]);
    const field = control?.closest?.(".field");
    if (!field) {
      form.lastElementChild.before(error);
      continue;
    }
    error.id = `error-${++errorCount}`;
    field.append(error);
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", error.id);
    for (let disclosure = field.closest("details"); disclosure; disclosure = disclosure.parentElement.closest("details")) disclosure.open = true;
  }
  toasts.replaceChildren();
  form.querySelector("[aria-invalid]")?.focus();
}

document.addEventListener("htmx:before:request", ({ detail: { ctx: context } }) => {
  if (context.request.method !== "POST" || context.sourceElement.matches("[data-background]")) return;
  const sender = context.request.form ?? context.sourceElement;
  senders.set(context, sender);
  sender.ariaBusy = "true";
});

// A whole error page, from Django or from a proxy, must not be swapped into the target.
document.addEventListener("htmx:response:error", ({ detail: { ctx: context } }) => {
  if (!isApplicationError(context)) context.swap = "none";
});

document.addEventListener("htmx:finally:request", ({ detail: { ctx: context } }) => {
  const sender = senders.get(context);
  if (!sender) return;
  const isForm = sender.matches("form");
  const hasSucceeded = context.response?.status < 400 && context.text !== undefined;
  sender.ariaBusy = null;
  if (isForm) clearErrors(sender);
  if (!hasSucceeded) {
    if (!isApplicationError(context)) showNoResponseError();
    if (isForm && sender.isConnected && sender.matches(":has(.field), dialog *")) moveErrorsToForm(sender);
  } else if (isForm && !sender.matches("[data-no-reset]")) {
    sender.reset();
    sender.closest("dialog")?.close();
  }
  const type = hasSucceeded ? "request:succeeded" : "request:failed";
  sender.dispatchEvent(new CustomEvent(type, { bubbles: true, detail: context }));
});

document.addEventListener("reset", ({ target: form }) => clearErrors(form));
