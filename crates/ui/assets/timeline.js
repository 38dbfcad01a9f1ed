// Bars along an axis of time. The table below a timeline holds the same facts, so the keyboard passes over it.

import { h } from "./dom.js";
import { duration, greatest, percent, time } from "./format.js";

const HEIGHT = 240;
const LANE = 20;

/** Gives each bar the first lane that is free. */
export function packed(bars) {
  const ends = [];
  const place = (bar) => {
    const free = ends.findIndex((end) => end <= bar.start);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = bar.end;
    return { ...bar, lane };
  };
  return bars.toSorted((a, b) => a.start - b.start).map(place);
}

function ticks(length) {
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 3e4, 6e4, 12e4, 3e5, 6e5, 18e5, 36e5];
  const step = steps.find((step) => length / step < 7) ?? 36e5 * Math.ceil(length / 6 / 36e5);
  return Array.from({ length: Math.ceil((0.93 * length) / step) }, (_, at) => at * step);
}

/** A row has a `name` and `bars`, each with `key`, `start`, `end`, `lane`, `status`, `title` and maybe `label` and `href`. */
export function timeline(title, rows) {
  const all = rows.flatMap((row) => row.bars);
  if (!all.length) return null;
  const from = all.reduce((first, bar) => Math.min(first, bar.start), Infinity);
  const length = Math.max(1, greatest(all, (bar) => bar.end) - from);
  const lanes = (row) => 1 + greatest(row.bars, (bar) => bar.lane);
  const height = Math.max(3, Math.min(LANE, Math.floor(HEIGHT / rows.reduce((all, row) => all + lanes(row), 0))));
  const place = (offset) => percent(offset, length);
  const bar = ({ key, start, end, lane, status, title, label, href }) => {
    const style = {
      left: place(start - from),
      width: place(end - start),
      top: `${lane * height}px`,
      height: `${height - 1}px`,
    };
    const isRoomy = height === LANE && (end - start) / length > 0.06;
    return h(href ? "a" : "span", { key, class: status, style, title, href, tabindex: href && -1 }, isRoomy && label);
  };
  const row = (row) => [
    h("div.name", row.name),
    h("div.lanes", { style: { height: `${lanes(row) * height}px` } }, row.bars.map(bar)),
  ];
  const tick = (offset) => h("span", { style: { left: place(offset) } }, offset ? `+${duration(offset)}` : time(from));
  return h(
    "div.card.timeline",
    { role: "img", "aria-label": `${title} over ${duration(length)}` },
    rows.map(row),
    h("div.axis", ticks(length).map(tick)),
  );
}
