// Small pieces that several pages share.

import { address, api, app, cancel, data } from "./app.js";
import { h } from "./dom.js";
import { bytes, count, duration, gist, instant, lines, percent, plural, time } from "./format.js";
import { amount } from "./table.js";

const CALL_OR_SETTING = /(\w+\([^)]*\)|spark(?:\.\w+)+)/;
const STATUSES = { active: "running", complete: "succeeded", completed: "succeeded", success: "succeeded" };

/** Spark has several words for the same status of a job, a stage, a task and a query. */
export const statusOf = ({ status }) => STATUSES[status.toLowerCase()] ?? status.toLowerCase();
export const badge = (status) => h("span.badge", { class: status }, status);

export const jobAddress = (id) => address("jobs/job", { id });
export const stageAddress = (id) => address("stages/stage", { id, attempt: 0 });
export const jobLink = (id) => h("a", { href: jobAddress(id) }, `Job ${id}`);
export const stageLink = (id) => h("a", { href: stageAddress(id) }, `Stage ${id}`);
export const queryLink = (id) => h("a", { href: address("SQL/execution", { id }) }, `Query ${id}`);
export const executorLink = (id) => h("a", { href: address("executors/log", { id }) }, id);

export function links(ids, link, most = 20) {
  const shown = ids.slice(0, most).map((id, at) => [at > 0 && ", ", link(id)]);
  return ids.length > 0 && [shown, ids.length > most && ` and ${count(ids.length - most)} more`];
}

/** Takes `collect at /home/me/job.py:12` apart. */
export function parseSite(site) {
  const [, call, path, line] = site?.match(/^(\S+) at (.+):(\d+)$/) ?? [];
  return path && { call, path, line: Number(line), place: `${path.split("/").at(-1)}:${line}` };
}

export function placeLink(site) {
  const parsed = parseSite(site);
  return parsed && h("a.place", { href: address("source", { site }), title: site }, parsed.place);
}

export const siteLink = (site) => (parseSite(site) ? [`${parseSite(site).call} at `, placeLink(site)] : site);

/** What a job or a stage is called: the user's description, if any, and the call that made it. */
export const described = ({ name, description }) => [
  description && description !== name && h("div.clamped", { title: description }, description),
  h("div", { class: description && description !== name && "muted" }, siteLink(name)),
];

/** On a cluster the REST API also lists the driver, which runs no tasks. */
export const loadExecutors = async () => (await api("allexecutors")).filter((executor) => executor.totalCores > 0);

export const loadSource = (site) => (parseSite(site) ? data("source", { site }) : null);

/** The lines of the user's code within `reach` of a call site. */
export function excerpt(site, source, reach = 3) {
  if (!source) return null;
  const { line } = parseSite(site);
  const numbered = lines(source.text).map((text, at) => [source.first + at, text]);
  const row = ([number, text]) => h(number === line ? "mark" : "span", { "data-line": number }, `${text}\n`);
  return h(
    "figure.card.excerpt",
    h("figcaption", placeLink(site)),
    h(
      "pre.scrolls",
      { tabindex: 0 },
      h("code", numbered.filter(([number]) => Math.abs(number - line) <= reach).map(row)),
    ),
  );
}

export function diagnosis(findings) {
  const prose = (text) => text.split(CALL_OR_SETTING).map((part, at) => (at % 2 ? h("code", part) : part));
  const item = ({ kind, stage, cause, cure }) =>
    h(
      "li",
      h("p.cause", h("strong", kind, stage != null && [" in ", stageLink(stage)], ". "), cause),
      h("p", prose(cure)),
    );
  return findings.length > 0 && h("section.diagnosis", h("h2", "Diagnosis"), h("ul", findings.map(item)));
}

export const failure = (error, { open, note, key } = {}) =>
  error &&
  h("details.failure", { open, key }, h("summary", note && h("span.muted", note, " "), gist(error)), h("pre", error));

export function cancelButton(kind, id, status) {
  const onclick = () => confirm(`Cancel ${kind} ${id}?`) && cancel(kind, id).catch((error) => alert(error.message));
  const isPossible = app.canCancel && app.isReachable && status === "running";
  return isPossible && h("button.control.cancel", { "aria-label": `Cancel ${kind} ${id}`, onclick }, "Cancel");
}

export function meter(label, part, all, { running = 0, status, text }) {
  const piece = (size, name) => h("span", { class: name, style: { width: percent(size, all) } });
  const values = { role: "progressbar", "aria-label": label, "aria-valuenow": part, "aria-valuemax": all };
  return h("div.meter", { class: status }, h("div", values, piece(part), piece(running, "begun")), h("span", text));
}

export function progress(status, all, done, running, failed) {
  const text = [`${count(done)}/${count(all)}`, failed > 0 && [", ", h("span.bad", `${count(failed)} failed`)]];
  return meter("Tasks done", done, all, { running, status, text });
}

export const heading = (title, ...beside) => h("div.heading", h("h1", title), beside);

/** Those with no value are left out. */
export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

export const panel = (title, content) =>
  content && h("details.panel", { key: title, open: true }, h("summary", h("h2", title)), content);

/** When a job or a stage began and ended. One that is running ends now. */
export const span = (row) => ({ start: instant(row.submissionTime), end: instant(row.completionTime) ?? app.now });
export const elapsed = (row) => row.submissionTime && Math.max(0, span(row).end - span(row).start);

export const STATUS = { title: "Status", name: "status", value: statusOf, cell: (row) => badge(statusOf(row)) };
export const SUBMITTED = {
  title: "Submitted",
  value: (row) => span(row).start,
  cell: (row) => time(span(row).start),
  numeric: true,
};
export const DURATION = { title: "Duration", value: elapsed, cell: (row) => duration(elapsed(row)), numeric: true };

/** A column of bytes, each with its number of records. */
export function traffic(title, size, records, more) {
  const cell = (row) => [
    size(row) > 0 && bytes(size(row)),
    records(row) > 0 && h("div.muted", plural(records(row), "record")),
  ];
  return amount(title, (row) => size(row) || records(row), bytes, { cell, ...more });
}
