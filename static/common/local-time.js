// <local-time datetime format>: a time in the viewer's zone. It renders in a shadow root, which live updates leave alone.

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const createFormatter = (options) => new Intl.DateTimeFormat(undefined, options);
const fullFormat = createFormatter({ dateStyle: "full", timeStyle: "long" });
const timeFormat = createFormatter({ timeStyle: "medium" });
const dateTimeFormat = createFormatter({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const dateFormat = createFormatter({ dateStyle: "medium" });

function formatDuration(milliseconds) {
  const [size, unit] = [[DAY, "d"], [HOUR, "h"], [MINUTE, "m"]].find(([size]) => milliseconds >= size) ?? [1000, "s"];
  return `${Math.round(milliseconds / size)}${unit}`;
}

const formatDeadline = (_, age) => (age > 0 ? `Late by ${formatDuration(age)}` : `Due in ${formatDuration(-age)}`);
const FORMATS = {
  relative(timestamp, age) {
    if (Math.abs(age) < MINUTE) return "just now";
    if (Math.abs(age) >= 7 * DAY) return dateFormat.format(timestamp);
    return age > 0 ? `${formatDuration(age)} ago` : `in ${formatDuration(-age)}`;
  },
  clock: (timestamp) => (timestamp.toDateString() === new Date().toDateString() ? timeFormat : dateTimeFormat).format(timestamp),
  due: formatDeadline,
  countdown: formatDeadline,
};

class LocalTime extends HTMLElement {
  static observedAttributes = ["datetime", "format"];
  #states = this.attachInternals().states;
  #text = this.attachShadow({ mode: "open" }).appendChild(document.createElement("span"));

  attributeChangedCallback() {
    this.#text.title = fullFormat.format(new Date(this.getAttribute("datetime")));
    this.render();
  }

  render() {
    const timestamp = new Date(this.getAttribute("datetime"));
    const age = Date.now() - timestamp;
    const text = FORMATS[this.getAttribute("format") ?? "relative"](timestamp, age);
    if (text !== this.#text.textContent) this.#text.textContent = text;
    this.#states[age > 0 ? "add" : "delete"]("past");
    this.#states[age > -HOUR ? "add" : "delete"]("near");
  }
}

customElements.define("local-time", LocalTime);
setInterval(() => document.hidden || document.querySelectorAll("local-time").forEach((time) => time.render()), 1000);
