// Numbers, sizes and times, as people read them.

const whole = new Intl.NumberFormat("en");
const clock = new Intl.DateTimeFormat("sv", { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat("sv", { dateStyle: "short" });

const rounded = (number) => Number(number.toFixed(number < 100 ? 1 : 0));

export const count = (number) => whole.format(Math.round(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
export const greatest = (rows, value) => rows.reduce((most, row) => Math.max(most, value(row)), 0);
export const percent = (part, all) => `${all > 0 ? Math.min(100, (100 * part) / all) : 0}%`;

export function bytes(size) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${rounded(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(ms) {
  if (ms == null) return "";
  if (ms > 0 && ms < 0.1) return "< 0.1 ms";
  if (ms < 1000) return `${rounded(ms)} ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toPrecision(3))} s`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

export const nanoseconds = (ns) => duration(ns / 1e6);

/** The milliseconds since 1970 of one of the REST API's dates. */
export const instant = (date) => (date ? Date.parse(date.replace("GMT", "Z")) : null);

/** In the reader's zone, with the day unless it is today. */
export function time(ms) {
  if (ms == null) return "";
  const day = calendar.format(ms);
  return day === calendar.format() ? clock.format(ms) : `${day} ${clock.format(ms)}`;
}

export const lines = (text) => text.replace(/\n$/, "").split("\n");

/** The line of an error that says most: the last of a Python traceback, and otherwise the first. */
export function gist(error) {
  const traceback = error.lastIndexOf("Traceback (most recent call last)");
  const candidates = traceback < 0 ? lines(error) : lines(error.slice(traceback)).slice(1);
  return candidates.find((line) => /^\S/.test(line)) ?? error;
}
