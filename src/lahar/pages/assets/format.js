// Figures and times as the command line prints them. What does not exist is a dash.

const orDash = (format) => (value) => (value == null ? "-" : format(value));
const decimals = (digits) => {
  const {format} = new Intl.NumberFormat("en", {minimumFractionDigits: digits, maximumFractionDigits: digits});
  return orDash(format);
};
const count = decimals(0), tenths = decimals(1), thousandths = decimals(3);
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const some = (names, most = 4) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");

// Days, hours, minutes and seconds, from the first of them that is not 0.
function timeParts(seconds) {
  const s = Math.round(Math.abs(seconds));
  const all = [[s / 86400, "d"], [(s / 3600) % 24, "h"], [(s / 60) % 60, "m"], [s % 60, "s"]];
  const whole = all.map(([value, unit]) => [Math.floor(value), unit]);
  return whole.slice(whole.findIndex(([value]) => value));
}

function timeText(seconds, parts) {
  const last = parts.findLastIndex(([value]) => value);
  return last < 0 ? "0s" : (seconds < 0 ? "-" : "") + parts.slice(0, last + 1).flat().join("");
}

// A length of time, in its two largest units: 2d3h.
const duration = orDash((seconds) => timeText(seconds, timeParts(seconds).slice(0, 2)));
// A point in a simulation, to the second: 2d3h0m30s.
const moment = (seconds) => timeText(seconds, timeParts(seconds));

// The scheduler's messages have timestamps, as they are also kept in Events and conditions.
const withTimes = (text, format) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (stamp) => format(Date.parse(stamp) / 1000));

const CAUSES = {
  invalid: "invalid",
  pods: "lacks pods",
  "on hold": "on hold",
  rule: "queue's rule",
  never: "cannot fit",
  enqueue: "not admitted",
  quota: "over quota",
  nodes: "no room",
  held: "room is held",
  preempted: "would be evicted",
  evicting: "evicting",
  starting: "starting",
  earlier: "before the start",
  unseen: "not queued",
};

const CauseTag = {
  props: ["cause"],
  template: `<span class="tag" :class="cause">{{ label }}</span>`,
  computed: {label: ({cause}) => CAUSES[cause] ?? cause},
};

// Whether `text` has every word that was searched for, in either case.
function matcher(search) {
  const words = search.toLowerCase().split(/\s+/);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}
