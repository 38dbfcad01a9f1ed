// Draws a graph: its nodes as a list of boxes, and its edges behind them.

import { parameter, setParameters } from "./app.js";
import { h } from "./dom.js";
import { greatest } from "./format.js";
import { layOut } from "./layout.js";

/** The height of a line in a box, and of a box's padding, as in figures.css. */
const LINE = 20;
const PADDING = 14;

function edges(place, point) {
  const [end, to] = [place.along, place.across + place.anchor];
  const edge = (source) => {
    const [from, middle] = [source.across + source.anchor, (source.rankEnd + end) / 2];
    const curve = `C${point(middle, from)} ${point(middle, to)} ${point(end - (place.isPass ? 0 : 6), to)}L${point(end, to)}`;
    return `M${point(source.along + source.length, from)}L${point(source.rankEnd, from)}${curve}`;
  };
  const arrow =
    place.sources.length && !place.isPass
      ? `M${point(end - 6, to - 4)}L${point(end - 1, to)}L${point(end - 6, to + 4)}`
      : "";
  return place.sources.map(edge).join("") + arrow;
}

function zoomButtons(zoom) {
  const set = (zoom) => setParameters({ zoom: Math.min(100, Math.max(10, zoom)) });
  const button = (label, text, step) =>
    h("button.control", { "aria-label": label, onclick: () => set(zoom + step) }, text);
  return h("div.zoom", button("Zoom out", "−", -15), button("Zoom in", "+", 15));
}

/** A node has an `id`, the ids of its `inputs`, a `class`, its `content`, and the number of `lines` that this takes. */
export function graph(title, nodes, { width, isDownward, legend }) {
  if (!nodes.length) return null;
  const heightOf = (node) => node.lines * LINE + PADDING;
  const sized = (node) =>
    isDownward
      ? { ...node, length: heightOf(node), breadth: width, anchor: width / 2 }
      : { ...node, length: width, breadth: heightOf(node), anchor: (LINE + PADDING) / 2 };
  const places = layOut(nodes.map(sized));
  const point = (along, across) => (isDownward ? [across, along] : [along, across]);
  const pixels = (names, along, across) =>
    Object.fromEntries(point(along, across).map((size, at) => [names[at], `${size}px`]));
  const box = (place) => {
    const style = {
      ...pixels(["left", "top"], place.along, place.across),
      ...pixels(["width", "height"], place.length, place.breadth),
    };
    return h("li", { key: place.id, class: place.class, style }, place.content);
  };
  const size = pixels(
    ["width", "height"],
    greatest(places, (place) => place.rankEnd),
    greatest(places, (place) => place.across + place.breadth),
  );
  const zoom = Number(parameter("zoom")) || 100;
  const canvas = h(
    "div.canvas",
    { style: { ...size, zoom: `${zoom}%` } },
    h("svg", { "aria-hidden": "true" }, h("path", { d: places.map((place) => edges(place, point)).join("") })),
    h("ol", places.filter((place) => !place.isPass).map(box)),
  );
  return h(
    "div.card.graph",
    h("div.legend", legend, zoomButtons(zoom)),
    h("div.scrolls", { role: "region", "aria-label": title, tabindex: 0 }, canvas),
  );
}
