// The settings, and facts about the machine.

import { api } from "../app.js";
import { h } from "../dom.js";
import { heading } from "../parts.js";
import { table } from "../table.js";

const COLUMNS = [
  { title: "Name", value: ([name]) => name, class: "setting" },
  { title: "Value", cell: ([, value]) => h("code", value), class: "wide" },
];

const properties = (id, title, rows) =>
  rows?.length > 0 &&
  table({ id, title, columns: COLUMNS, rows, key: ([name]) => name, sort: "Name", text: (row) => row.join(" ") });

export const environment = {
  title: () => "Environment",
  load: () => api("environment"),
  render: ({ sparkProperties, hadoopProperties, systemProperties }) => [
    heading("Environment"),
    properties("spark", "Spark properties", sparkProperties),
    properties("hadoop", "Hadoop properties", hadoopProperties),
    properties("system", "System", systemProperties),
  ],
};
