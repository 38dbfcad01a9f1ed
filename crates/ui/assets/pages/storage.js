// The cached RDDs, and the partitions of one.

import { address, api, parameter, subject } from "../app.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { executorLink, facts, heading, links, meter } from "../parts.js";
import { amount, table } from "../table.js";

const SIZES = [amount("In memory", (row) => row.memoryUsed, bytes), amount("On disk", (row) => row.diskUsed, bytes)];

const cached = ({ numCachedPartitions: part, numPartitions: all }) =>
  meter("Partitions cached", part, all, { text: `${count(part)}/${count(all)}` });

export const storage = {
  title: () => "Storage",
  load: () => api("storage/rdd"),
  render(rows) {
    const columns = [
      {
        title: "RDD",
        value: (rdd) => rdd.id,
        cell: ({ id }) => h("a", { href: address("storage/rdd", { id }) }, `RDD ${id}`),
      },
      {
        title: "Name",
        value: (rdd) => rdd.name,
        cell: (rdd) => h("div.clamped", { title: rdd.name }, rdd.name),
        class: "wide",
      },
      { title: "Storage level", value: (rdd) => rdd.storageLevel },
      { title: "Cached partitions", value: (rdd) => rdd.numCachedPartitions, cell: cached },
      ...SIZES,
    ];
    const empty =
      "Nothing is cached. An RDD or a DataFrame shows here after cache() or persist(), once a job has computed it.";
    return [
      heading("Storage"),
      table({ id: "rdds", title: "Cached RDDs", columns, rows, key: (rdd) => rdd.id, sort: "RDD", empty }),
    ];
  },
};

export const rdd = {
  title: () => `RDD ${parameter("id")}`,
  load: () => api(`storage/rdd/${subject()}`),
  render(rdd) {
    const [host, block] = [(row) => row.address, (row) => row.blockName];
    const holders = [
      { title: "Address", value: host },
      ...SIZES,
      amount("Memory left", (row) => row.memoryRemaining, bytes),
    ];
    const columns = [
      { title: "Block", value: block },
      { title: "Storage level", value: (row) => row.storageLevel },
      { title: "Executors", cell: (row) => links(row.executors, executorLink) },
      ...SIZES,
    ];
    return [
      heading(this.title()),
      h("div.subtitle", rdd.name),
      facts({
        "Storage level": rdd.storageLevel,
        "Cached partitions": cached(rdd),
        "In memory": bytes(rdd.memoryUsed),
        "On disk": bytes(rdd.diskUsed),
      }),
      table({ id: "executors", title: "By executor", columns: holders, rows: rdd.dataDistribution, key: host }),
      table({ id: "partitions", title: "Partitions", columns, rows: rdd.partitions, key: block }),
    ];
  },
};
