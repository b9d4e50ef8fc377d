// Offers colleagues' addresses after an @ in a note.

const MAX_CHOICES = 6;

export function enableMentions(textarea, listbox) {
  const addresses = [...document.getElementById("colleagues").options].map((option) => option.value);
  const getTypedName = () => textarea.value.slice(0, textarea.selectionStart).match(/(?:^|[\s(])@(\S*)$/)?.[1];

  function selectChoice(index) {
    [...listbox.children].forEach((choice, choiceIndex) => (choice.ariaSelected = String(choiceIndex === index)));
    if (listbox.children[index]) textarea.setAttribute("aria-activedescendant", listbox.children[index].id);
    else textarea.removeAttribute("aria-activedescendant");
  }

  function showChoices(matches) {
    const createChoice = (address, index) => Object.assign(document.createElement("div"), { id: `mention-${index}`, role: "option", textContent: address });
    listbox.replaceChildren(...matches.slice(0, MAX_CHOICES).map(createChoice));
    listbox.hidden = !matches.length;
    selectChoice(0);
  }

  function insertAddress(address) {
    const name = getTypedName();
    if (name !== undefined) textarea.setRangeText(`${address} `, textarea.selectionStart - name.length, textarea.selectionStart, "end");
    textarea.dispatchEvent(new Event("input", { bubbles: true }));
  }

  textarea.addEventListener("input", () => {
    const name = getTypedName()?.toLowerCase();
    showChoices(name === undefined ? [] : addresses.filter((address) => address.includes(name)));
  });
  textarea.addEventListener("blur", () => showChoices([]));
  textarea.form.addEventListener("reset", () => showChoices([]));

  textarea.addEventListener("keydown", (event) => {
    if (listbox.hidden || event.ctrlKey || event.metaKey || event.isComposing) return;
    const choices = [...listbox.children];
    const index = choices.findIndex((choice) => choice.ariaSelected === "true");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) selectChoice((index + step + choices.length) % choices.length);
    else if (event.key === "Enter" || event.key === "Tab") insertAddress(choices[index].textContent);
    else if (event.key === "Escape") showChoices([]);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });

  listbox.addEventListener("mousedown", (event) => {
    event.preventDefault(); // the textarea keeps the focus
    if (event.target.role === "option") insertAddress(event.target.textContent);
  });
}
