// Keyboard shortcuts. The key in a control's `data-key` activates it, and `data-description` lists it under “?”.

export function isShortcut(event) {
  const isTyping = event.target.matches?.("input:not([type=checkbox], [type=radio]), textarea, select");
  const isReserved = event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
  return !isTyping && !isReserved && !document.querySelector("dialog[open]");
}

const isVisible = (control) => control.closest("main > *")?.checkVisibility() ?? true; // a narrow inbox hides its task
const listShortcutControls = () => [...document.querySelectorAll("[data-key]:not(:disabled, [hidden] *)")].filter(isVisible);

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[data-no-implicit-submit]")) {
    event.preventDefault(); // a note may be meant for either button
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.form) {
    event.preventDefault();
    const buttons = event.target.form.querySelectorAll("button");
    (buttons.length === 1 ? buttons[0] : event.target.form.querySelector("button.primary"))?.click();
  } else if (event.key === "Escape" && event.target.matches("input, textarea, select") && !event.target.closest("dialog")) {
    event.preventDefault();
    event.target.blur();
  }
  const control = isShortcut(event) && !event.repeat && listShortcutControls().find((candidate) => candidate.dataset.key === event.key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input, textarea, select, summary, [data-requires-enter]")) control.focus({ focusVisible: true });
  if (!control.matches("[data-requires-enter]")) control.click(); // one stray key must not send money
});

document.querySelector("[data-opens=shortcuts]").addEventListener("click", () => {
  const list = document.querySelector("#shortcuts dl");
  const createElement = (tag, ...children) => {
    const element = document.createElement(tag);
    element.append(...children);
    return element;
  };
  list.querySelector("div")?.remove();
  const selectionControls = document.querySelectorAll("#selection[hidden] [data-key]"); // listed even while nothing is selected
  const keys = new Map([...listShortcutControls().reverse(), ...selectionControls].map((control) => [control.dataset.key, control.dataset.description]));
  const entries = createElement("div", ...[...keys].flatMap(([key, description]) => [createElement("dt", description), createElement("dd", createElement("kbd", key))]));
  entries.style.display = "contents";
  list.append(entries);
});
