// Dialogs (`data-opens="ID"`, `data-closes`), menus (`details.menu`) and toasts.

const listOpenMenus = () => document.querySelectorAll("details.menu[open]");

document.addEventListener("click", ({ target }) => {
  for (const menu of listOpenMenus()) {
    if (!menu.contains(target) || target.closest("a, button")) menu.open = false;
  }
  target.closest("[data-closes]")?.closest("dialog").close();
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
});

document.addEventListener("keydown", (event) => {
  const [menu] = listOpenMenus();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!menu || !(step || event.key === "Escape")) return;
  event.preventDefault();
  const focusableItems = [...menu.querySelectorAll("summary, a, button")];
  focusableItems.at(step ? (focusableItems.indexOf(document.activeElement) + step) % focusableItems.length : 0).focus();
  menu.open = Boolean(step);
});

const toasts = document.getElementById("toasts");

toasts.addEventListener("click", ({ target }) => target.closest(".toast")?.remove());

new MutationObserver(() => {
  const toast = toasts.firstElementChild;
  if (toast) setTimeout(() => toast.remove(), toast.matches(".danger") ? 15000 : 5000);
}).observe(toasts, { childList: true });
