// The list of queries, and one query with its plan.

import { api, app, data, parameter, subject } from "../app.js";
import { h } from "../dom.js";
import { bytes, count, duration, greatest, nanoseconds, percent, plural, time } from "../format.js";
import { graph } from "../graph.js";
import * as parts from "../parts.js";
import { amount, table } from "../table.js";
import { stageTable } from "./stages.js";

const { statusOf } = parts;

/** About how many characters of an operator's details fit in a line of its box. */
const LINE_LENGTH = 44;

const jobsOf = (query) => [...query.runningJobIds, ...query.successJobIds, ...query.failedJobIds].sort((a, b) => a - b);

export const executions = {
  title: () => "SQL",
  load: () => api("sql", { details: false, planDescription: false, length: 1_000_000 }),
  render(rows) {
    const description = (query) => [
      h("div.clamped", { title: query.description }, parts.siteLink(query.description)),
      parts.failure(query.errorMessage),
    ];
    const columns = [
      { title: "Query", value: (query) => query.id, cell: (query) => parts.queryLink(query.id) },
      { title: "Description", value: (query) => query.description, cell: description, class: "wide" },
      parts.STATUS,
      parts.SUBMITTED,
      { title: "Duration", value: (query) => query.duration, cell: (query) => duration(query.duration), numeric: true },
      { title: "Jobs", cell: (query) => parts.links(jobsOf(query), parts.jobLink, 4) },
    ];
    const [key, text] = [(query) => query.id, (query) => `${query.id} ${query.description}`];
    return [
      parts.heading("SQL"),
      table({
        id: "queries",
        title: "All queries",
        columns,
        rows,
        key,
        text,
        sort: "-Query",
        status: statusOf,
        empty: "No queries.",
      }),
    ];
  },
};

function planGraph(operators) {
  const longest = greatest(operators, (operator) => operator.time);
  const box = ({ id, name, details, inputs, rows, time, spill }) => {
    const detailLines = Math.min(2, Math.ceil(details.length / LINE_LENGTH));
    const content = [
      h("div.line.title", h("span.cut", name), h("span.muted", `#${id}`)),
      details && h("div.details", { title: details, style: { webkitLineClamp: detailLines } }, details),
      h(
        "div.line.measures",
        h("span", plural(rows, "row")),
        spill > 0 && h("span.bad", `${bytes(spill)} spilled`),
        h("span", nanoseconds(time)),
      ),
      h("div.heat", { style: { width: percent(time, longest) } }),
    ];
    return { id, inputs, content, lines: 2 + detailLines };
  };
  const legend =
    "Rows flow downward. Time is summed over tasks, without that of the inputs, and the orange bars compare it.";
  return graph("Graph of the plan", operators.map(box), { width: 320, isDownward: true, legend });
}

function operatorTable(rows) {
  const columns = [
    { title: "Operator", value: (row) => row.id, cell: (row) => [row.name, h("span.muted", ` #${row.id}`)] },
    { title: "Details", cell: (row) => h("code", row.details), class: "wide" },
    { title: "Inputs", cell: (row) => parts.links(row.inputs, (id) => `#${id}`, 4) },
    amount("Rows", (row) => row.rows, count),
    amount("Time", (row) => row.time, nanoseconds),
    amount("Spill", (row) => row.spill, bytes),
  ];
  const text = (row) => `${row.name} #${row.id} ${row.details}`;
  return table({ id: "operators", title: "Operators", columns, rows, key: (row) => row.id, sort: "-Time", text });
}

export const execution = {
  title: () => `Query ${parameter("id")}`,
  async load() {
    const query = await data(`execution/${subject()}`);
    return { ...query, source: await parts.loadSource(query.callSite) };
  },
  render(query) {
    return [
      parts.heading(this.title(), parts.badge(statusOf(query))),
      h("div.subtitle", parts.described({ name: query.callSite, description: query.description })),
      parts.facts({
        Submitted: time(query.submitted),
        Duration: duration((query.ended ?? app.now) - query.submitted),
        Jobs: parts.links(query.jobs, parts.jobLink),
      }),
      parts.failure(query.error, { open: true }),
      parts.diagnosis(query.findings),
      parts.excerpt(query.callSite, query.source),
      parts.panel("Physical plan", planGraph(query.operators)),
      query.operators.length > 0 && operatorTable(query.operators),
      stageTable("Stages", query.stages),
    ];
  },
};
