// Opens the dialog in which the server sends a new key, link or secret, and reloads the page when it is closed.

async function copyValue(input, button) {
  input.select();
  if (!navigator.clipboard) {
    button.textContent = "Press Ctrl+C or ⌘C"; // plain HTTP has no clipboard
    return;
  }
  await navigator.clipboard.writeText(input.value);
  button.textContent = "Copied";
}

document.addEventListener("request:succeeded", () => {
  const dialog = document.getElementById("one-time-dialog");
  if (!dialog) return;
  const input = document.getElementById("one-time-value");
  dialog.addEventListener("close", () => location.reload());
  document.getElementById("one-time-copy").addEventListener("click", ({ target }) => copyValue(input, target));
  dialog.showModal();
  input.select();
});
