// The list of jobs, and one job.

import { api, app, data, parameter, subject } from "../app.js";
import { stageGraph } from "../dag.js";
import { h } from "../dom.js";
import { count, duration, instant, plural, time } from "../format.js";
import * as parts from "../parts.js";
import { table } from "../table.js";
import { packed, timeline } from "../timeline.js";
import { stageTable } from "./stages.js";

const { badge, cancelButton, elapsed, facts, heading, panel, statusOf } = parts;

const tasksOf = (job) =>
  parts.progress(
    statusOf(job),
    job.numTasks - job.numSkippedTasks,
    job.numCompletedIndices,
    job.numActiveTasks,
    job.numFailedTasks,
  );

const stagesOf = (job) => [
  `${count(job.numCompletedStages)}/${count(job.stageIds.length - job.numSkippedStages)}`,
  job.numSkippedStages > 0 && h("span.muted", `, ${count(job.numSkippedStages)} skipped`),
];

export function jobTable(title, jobs) {
  const columns = [
    { title: "Job", value: (job) => job.jobId, cell: (job) => parts.jobLink(job.jobId) },
    { title: "Description", value: (job) => job.description ?? job.name, cell: parts.described, class: "wide" },
    { title: "Group", value: (job) => job.jobGroup ?? "", optional: true, class: "wraps" },
    { ...parts.STATUS, cell: (job) => [badge(statusOf(job)), cancelButton("job", job.jobId, statusOf(job))] },
    parts.SUBMITTED,
    parts.DURATION,
    { title: "Stages", value: (job) => job.stageIds.length, cell: stagesOf },
    { title: "Tasks", value: (job) => job.numTasks, cell: tasksOf },
  ];
  const text = (job) => [job.jobId, job.name, job.description, job.jobGroup, job.jobTags].join(" ");
  return table({
    id: "jobs",
    title,
    columns,
    rows: jobs,
    key: (job) => job.jobId,
    sort: "-Job",
    status: statusOf,
    text,
    empty: "No jobs.",
  });
}

function bar(label, href, row) {
  const title = `${label}, ${duration(elapsed(row))}: ${row.description ?? row.name}`;
  return { ...parts.span(row), key: label, status: statusOf(row), label, href, title };
}

function executorBar({ id, addTime, removeTime, removeReason }) {
  const label = `Executor ${id}`;
  const [start, end] = [instant(addTime), instant(removeTime) ?? app.now];
  return {
    key: id,
    start,
    end,
    label,
    status: removeTime ? "killed" : "pending",
    title: removeTime ? `${label}: ${removeReason}` : label,
  };
}

export const jobs = {
  title: () => "Jobs",
  load: () => Promise.all([api("jobs"), parts.loadExecutors()]),
  render([jobs, executors]) {
    const bars = jobs.map((job) => bar(`Job ${job.jobId}`, parts.jobAddress(job.jobId), job));
    // The axis fits the jobs, so that they do not shrink away while the application is idle.
    const [from, to] = [Math.min(...bars.map((bar) => bar.start)), Math.max(...bars.map((bar) => bar.end))];
    const clipped = (bar) => ({ ...bar, start: Math.max(from, bar.start), end: Math.min(to, bar.end) });
    const lives = executors
      .map(executorBar)
      .map(clipped)
      .filter((bar) => bar.start <= bar.end);
    const rows = [
      { name: "Jobs", bars: packed(bars) },
      { name: "Executors", bars: packed(lives) },
    ];
    return [
      heading("Jobs"),
      facts({
        User: app.user,
        Started: time(app.started),
        Uptime: duration(app.now - app.started),
        Application: app.id,
      }),
      panel("Timeline", timeline(plural(jobs.length, "job"), rows)),
      jobTable("All jobs", jobs),
    ];
  },
};

export const job = {
  title: () => `Job ${parameter("id")}`,
  async load() {
    const [job, more] = await Promise.all([api(`jobs/${subject()}`), data(`job/${subject()}`)]);
    return { job, ...more, source: await parts.loadSource(job.name) };
  },
  render({ job, error, execution, findings, graph, stages, source }) {
    const bars = stages
      .filter((stage) => stage.submissionTime)
      .map((stage) => bar(`Stage ${stage.stageId}`, parts.stageAddress(stage.stageId), stage));
    return [
      heading(this.title(), badge(statusOf(job)), cancelButton("job", job.jobId, statusOf(job))),
      h("div.subtitle", parts.described(job)),
      facts({
        Submitted: time(instant(job.submissionTime)),
        Duration: duration(elapsed(job)),
        Stages: stagesOf(job),
        Tasks: tasksOf(job),
        Query: execution != null && parts.queryLink(execution),
        Group: job.jobGroup,
        Tags: job.jobTags.join(", "),
      }),
      parts.failure(error, { open: true }),
      parts.diagnosis(findings),
      parts.excerpt(job.name, source),
      panel("DAG", stageGraph(graph)),
      panel("Timeline", timeline(plural(bars.length, "stage"), [{ name: "Stages", bars: packed(bars) }])),
      stageTable("Stages", stages),
    ];
  },
};
