// The history page: filters that apply as they are typed and are kept in the URL, and arrow-key navigation.
import { isShortcut } from "../common/shortcuts.js";

const filters = document.getElementById("filters");
const results = document.getElementById("results");
const listTaskLinks = () => [...results.querySelectorAll(".request a")];
let debounceTimer, abortController;

async function applyFilters() {
  const query = `${new URLSearchParams([...new FormData(filters)].filter(([, value]) => value))}`;
  history.replaceState(null, "", location.pathname + (query && `?${query}`));
  abortController?.abort();
  abortController = new AbortController();
  results.ariaBusy = "true";
  try {
    const response = await fetch(location.href, { signal: abortController.signal, headers: { Accept: "text/html" } });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const id of ["results", "exports"]) document.getElementById(id).replaceChildren(...page.getElementById(id).childNodes);
    results.ariaBusy = null;
  } catch (error) {
    if (error.name !== "AbortError") location.reload(); // the full page shows the error
  }
}

filters.addEventListener("input", ({ target }) => {
  const { period, since, until } = filters.elements;
  if (target === period) since.value = until.value = "";
  if (target === since || target === until) period.value = "";
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(applyFilters, target.matches("select") ? 0 : 200);
});

filters.addEventListener("keydown", async (event) => {
  if (event.key !== "Enter" || !event.target.matches("[type=search]")) return;
  clearTimeout(debounceTimer);
  await applyFilters();
  listTaskLinks()[0]?.focus();
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !isShortcut(event) || event.target.closest(".menu")) return;
  event.preventDefault();
  listTaskLinks()[listTaskLinks().indexOf(document.activeElement) + step]?.focus();
});
