// Marks a task as read when a person opens it or works on it. A tab that is merely left open marks nothing.

let isSending = false;

async function markTaskRead() {
  const form = document.getElementById("read-form");
  if (!form || isSending || document.hidden) return;
  isSending = true;
  const headers = JSON.parse(document.body.getAttribute("hx-headers:inherited"));
  const response = await fetch(form.action, { method: "POST", headers, body: new FormData(form) }).catch(() => null);
  if (response?.ok) form.remove();
  isSending = false;
}

for (const type of ["pointerdown", "focusin", "input"]) {
  document.addEventListener(type, ({ target }) => target.closest?.("#card") && markTaskRead());
}

const isPreview = document.querySelector("main.inbox:not(.has-open-task)"); // the inbox shows its first task unasked
if (!isPreview) markTaskRead();
