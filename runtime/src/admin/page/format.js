// Numbers and times, as people read them.

const exact = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayOfYear = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {number} value */
export function number(value) {
  return (value < 1e6 ? exact : compact).format(value);
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = bytes < 1024 ? 0 : Math.floor(Math.log2(bytes) / 10);
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

/** The time of day, with the date if that is not today's. @param {number} time */
export function clock(time) {
  const day = new Date(time).toDateString() === new Date().toDateString() ? "" : `${dayOfYear.format(time)} `;
  return day + timeOfDay.format(time);
}

/** @param {number} milliseconds */
export function countdown(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${minutes}:${String(seconds % 60).padStart(2, "0")}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const units = /** @type {const} */ ([["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]]);
  const [unit, length] = units.find(([, least]) => milliseconds >= least) ?? ["ms", 1];
  return `${Number((milliseconds / length).toFixed(milliseconds < 10 * length ? 1 : 0))} ${unit}`;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}
