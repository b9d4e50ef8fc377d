// Tells a page where the link that led to it was clicked, since a second tap would land at the same point.

const KEY = "last-link-point";
export const lastLinkPoint = JSON.parse(sessionStorage.getItem(KEY));
sessionStorage.removeItem(KEY);

document.addEventListener("click", ({ target, detail: clickCount, clientX: x, clientY: y }) => {
  if (clickCount && target.closest("a[href]")) sessionStorage.setItem(KEY, JSON.stringify({ x, y }));
});
