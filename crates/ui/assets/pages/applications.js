// The history server's list of applications.

import { request } from "../app.js";
import { h } from "../dom.js";
import { duration, time } from "../format.js";
import { STATUS, heading, statusOf } from "../parts.js";
import { table } from "../table.js";

const COLUMNS = [
  {
    title: "Application",
    value: (row) => row.id,
    cell: ({ id }) => h("a", { href: `history/${encodeURIComponent(id)}/jobs/` }, id),
  },
  { title: "Name", value: (row) => row.name, class: "wide" },
  STATUS,
  { title: "User", value: (row) => row.sparkUser },
  { title: "Started", value: (row) => row.startTimeEpoch, cell: (row) => time(row.startTimeEpoch), numeric: true },
  { title: "Duration", value: (row) => row.duration, cell: (row) => duration(row.duration), numeric: true },
];

const UNREADABLE = [
  { title: "File", value: (log) => log.name },
  { title: "Cause", value: (log) => log.cause, class: "wide" },
];

function rowOf({ id, name, attempts: [attempt] }) {
  return { id, name, ...attempt, status: attempt.crashed ? "crashed" : attempt.completed ? "finished" : "running" };
}

export const applications = {
  title: () => "History",
  load: () => Promise.all([request("api/v1/applications"), request("api/v1/unreadable")]),
  render([found, unreadable]) {
    const [key, text] = [(row) => row.id, (row) => [row.id, row.name, row.sparkUser].join(" ")];
    const empty = "This folder has no event logs yet. An application writes one with spark.eventLog.enabled=true.";
    return [
      heading("History"),
      table({
        id: "applications",
        title: "Applications",
        columns: COLUMNS,
        rows: found.map(rowOf),
        key,
        text,
        sort: "-Started",
        status: statusOf,
        empty,
      }),
      unreadable.length > 0 &&
        table({
          id: "unreadable",
          title: "Unreadable logs",
          columns: UNREADABLE,
          rows: unreadable,
          key: (log) => log.name,
        }),
    ];
  },
};
