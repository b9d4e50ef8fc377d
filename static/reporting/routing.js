// The examples list and the label queue.

const examples = document.querySelector(".examples");

examples?.addEventListener("request:succeeded", ({ target: control }) => {
  if (control.matches("[data-relabel]")) {
    for (const option of control.options) option.defaultSelected = option.selected;
    return;
  }
  const deletedRow = control.closest("li");
  (deletedRow.nextElementSibling ?? deletedRow.previousElementSibling)?.querySelector("button").focus();
  deletedRow.remove();
});

examples?.addEventListener("request:failed", ({ target: control }) => {
  for (const option of control.options ?? []) option.selected = option.defaultSelected;
});

// In the label queue, the next task opens only on request, so that a repeated tap or key press can't label it.
const confirmation = document.getElementById("label-confirmation");
confirmation?.parentElement.addEventListener("request:succeeded", ({ currentTarget: panel }) => {
  for (const control of panel.querySelectorAll("form :is(button, input)")) control.disabled = true;
  confirmation.hidden = false;
  confirmation.querySelector("a").focus();
});
