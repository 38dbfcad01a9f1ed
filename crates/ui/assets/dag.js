// The graphs of a job's stages, and of a stage's RDDs.

import { address } from "./app.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { graph } from "./graph.js";
import { badge, placeLink, stageLink, statusOf } from "./parts.js";

const RDDS_IN_A_BOX = 8;

function rddName({ id, name, isCached, isStored }) {
  const label = [h("span.muted", `${id} `), name];
  return [
    h("span.cut", { title: name }, isStored ? h("a", { href: address("storage/rdd", { id }) }, label) : label),
    isCached && h("span.tag", "cached"),
  ];
}

function stageBox({ id, status, tasks, parents, rdds }) {
  // A long chain shows its ends, and whatever is cached between them.
  const isShown = (rdd, at) => rdd.isCached || Math.min(at, rdds.length - 1 - at) < RDDS_IN_A_BOX / 2;
  const shown = rdds.filter(isShown).reverse();
  const lines = [
    h("div.line.title", stageLink(id), h("span.muted.cut", plural(tasks, "task")), badge(statusOf({ status }))),
    ...shown.map((rdd) => h("div.line", { class: rdd.isCached && "cached" }, rddName(rdd), placeLink(rdd.callSite))),
  ];
  if (shown.length < rdds.length)
    lines.push(h("div.line.muted", `and ${plural(rdds.length - shown.length, "more RDD")}`));
  return { id, inputs: parents, class: statusOf({ status }), content: lines, lines: lines.length };
}

export function stageGraph(stages) {
  const legend =
    "Each box is a stage with its RDDs, and each arrow a shuffle. A skipped stage's output existed already.";
  return graph("Graph of stages", stages.map(stageBox), { width: 264, legend });
}

export function rddGraph(rdds) {
  const box = (rdd) => ({
    id: rdd.id,
    inputs: rdd.parents,
    class: rdd.isCached && "cached",
    content: [
      h("div.line.title", rddName(rdd)),
      h("div.line", h("span.muted.cut", plural(rdd.partitions, "partition")), placeLink(rdd.callSite)),
    ],
    lines: 2,
  });
  return graph("Graph of RDDs", rdds.map(box), {
    width: 200,
    legend: "Each task computes one partition of the last RDD.",
  });
}
