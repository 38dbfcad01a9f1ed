// The list of stages.

import { api } from "../app.js";
import { bytes } from "../format.js";
import * as parts from "../parts.js";
import { amount, table } from "../table.js";

const { statusOf, traffic } = parts;

export const tasksOf = (stage) =>
  parts.progress(
    statusOf(stage),
    stage.numTasks,
    stage.numCompletedIndices,
    stage.numActiveTasks,
    stage.numFailedTasks,
  );

export const STAGE_TRAFFIC = [
  traffic(
    "Input",
    (stage) => stage.inputBytes,
    (stage) => stage.inputRecords,
  ),
  traffic(
    "Output",
    (stage) => stage.outputBytes,
    (stage) => stage.outputRecords,
  ),
  traffic(
    "Shuffle read",
    (stage) => stage.shuffleReadBytes,
    (stage) => stage.shuffleReadRecords,
  ),
  traffic(
    "Shuffle write",
    (stage) => stage.shuffleWriteBytes,
    (stage) => stage.shuffleWriteRecords,
  ),
  amount("Spill", (stage) => stage.diskBytesSpilled, bytes),
];

export function stageTable(title, stages) {
  const description = (stage) => [parts.described(stage), parts.failure(stage.failureReason)];
  const columns = [
    { title: "Stage", value: (stage) => stage.stageId, cell: (stage) => parts.stageLink(stage.stageId) },
    { title: "Description", value: (stage) => stage.description ?? stage.name, cell: description, class: "wide" },
    {
      ...parts.STATUS,
      cell: (stage) => [parts.badge(statusOf(stage)), parts.cancelButton("stage", stage.stageId, statusOf(stage))],
    },
    parts.SUBMITTED,
    parts.DURATION,
    { title: "Tasks", value: (stage) => stage.numTasks, cell: tasksOf },
    ...STAGE_TRAFFIC,
  ];
  const [key, text] = [(stage) => stage.stageId, (stage) => [stage.stageId, stage.name, stage.description].join(" ")];
  return table({
    id: "stages",
    title,
    columns,
    rows: stages,
    key,
    sort: "-Stage",
    status: statusOf,
    text,
    empty: "No stages.",
  });
}

export const stages = {
  title: () => "Stages",
  load: () => api("stages", { details: false }),
  render: (stages) => [parts.heading("Stages"), stageTable("All stages", stages)],
};
