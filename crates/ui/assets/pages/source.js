// A line of the user's code, and the jobs and stages that it made.

import { api, parameter } from "../app.js";
import { h } from "../dom.js";
import { excerpt, heading, loadSource, parseSite } from "../parts.js";
import { jobTable } from "./jobs.js";
import { stageTable } from "./stages.js";

const site = parameter("site");
const parsed = parseSite(site);

function isFromHere({ name }) {
  const other = parseSite(name);
  return other && other.path === parsed?.path && other.line === parsed.line;
}

export const source = {
  title: () => (parsed ? `${parsed.call} at ${parsed.place}` : "Source"),
  load: () => Promise.all([loadSource(site), api("jobs"), api("stages", { details: false })]),
  render([source, ...lists]) {
    const [jobs, stages] = lists.map((rows) => rows.filter(isFromHere));
    return [
      heading(this.title()),
      h("div.subtitle.muted", parsed?.path),
      excerpt(site, source, Infinity) ?? h("p.empty", "The code of this call was not recorded."),
      jobs.length > 0 && jobTable("Jobs from this line", jobs),
      stages.length > 0 && stageTable("Stages from this line", stages),
    ];
  },
};
