// Places the nodes of a graph in ranks, so that every edge runs the same way. It knows nothing of the page.

import { greatest } from "./format.js";

const RANK_GAP = 30;
const NODE_GAP = 16;

/** A node's `rank` is its greatest distance from a node that nothing reads, and its `depth` from one that reads nothing. */
function rank(places) {
  for (const place of places) for (const input of place.inputs) input.readers++;
  const ready = places.filter((place) => !place.readers);
  for (const place of ready) {
    for (const input of place.inputs) {
      input.rank = Math.max(input.rank, place.rank + 1);
      if (--input.readers === 0) ready.push(input);
    }
  }
  for (const place of ready.reverse()) place.depth = 1 + greatest(place.inputs, (input) => input.depth);
}

/** What stands for `input` in a rank: itself or, short of its own, a point that all its long edges pass through. */
function stand(input, rank) {
  if (input.rank === rank) return input;
  input.passes[rank] ??= { inputs: [input], length: 0, breadth: 0, anchor: 0, depth: 0, isPass: true };
  return input.passes[rank];
}

/**
 * A node has an `id`, the ids of its `inputs`, a `length` along the flow, a `breadth` across it, and an `anchor`, which
 * is how far across it edges meet it. Returns the places, inputs first, with `along`, `across` and `sources`.
 */
export function layOut(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, { ...node, rank: 0, readers: 0, passes: [] }]));
  for (const place of byId.values()) place.inputs = [...new Set(place.inputs)].flatMap((id) => byId.get(id) ?? []);
  rank([...byId.values()]);
  const ranks = [];
  let wishes = new Map([...byId.values()].filter((place) => place.rank === 0).map((place) => [place, 0]));
  while (wishes.size) {
    const [row, next] = [[...wishes.keys()], new Map()];
    ranks.push(row);
    let free = 0;
    for (const [place, wish] of wishes) {
      place.across = Math.max(free, wish - place.anchor);
      free = place.across + place.breadth + NODE_GAP;
      place.sources = place.inputs.map((input) => stand(input, ranks.length));
      // The longest chain comes first, which keeps it straight and in view.
      for (const source of place.sources.toSorted((a, b) => b.depth - a.depth)) {
        if (!next.has(source)) next.set(source, place.across + place.anchor);
      }
    }
    wishes = next;
  }
  let along = 0;
  for (const row of ranks.reverse()) {
    const length = greatest(row, (place) => place.length);
    for (const place of row) Object.assign(place, { along, rankEnd: along + length });
    along += length + RANK_GAP;
  }
  return ranks.flat();
}
