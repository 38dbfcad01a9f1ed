// Tables that sort, filter and page.

import { parameter, setParameters } from "./app.js";
import { h } from "./dom.js";
import { count } from "./format.js";

const PAGE = 100;
const collator = new Intl.Collator("en", { numeric: true });

const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b ?? "") : (a ?? -1) - (b ?? -1));

/** What the reader has asked of a table. `sort` names a column, after a minus if the greatest comes first. */
export function choices(id, sort) {
  const chosen = (name) => parameter(`${id}.${name}`) ?? "";
  const page = Math.max(1, Number.parseInt(chosen("page")) || 1);
  return {
    sort: chosen("sort") || sort,
    status: chosen("status"),
    find: chosen("find"),
    offset: (page - 1) * PAGE,
    length: PAGE,
  };
}

/** A column of amounts, which is left out while all of them are zero. */
export const amount = (title, value, format, more) => ({
  title,
  value,
  cell: (row) => (value(row) ? format(value(row), row) : ""),
  numeric: true,
  optional: true,
  ...more,
});

const nameOf = (column) => column.name ?? column.title;

function select({ rows, columns, status, text }, chosen) {
  const wanted = chosen.find.toLowerCase();
  const found = rows.filter(
    (row) => (!chosen.status || status?.(row) === chosen.status) && (!text || text(row).toLowerCase().includes(wanted)),
  );
  const value = columns.find((column) => nameOf(column) === chosen.sort?.replace(/^-/, ""))?.value;
  const direction = chosen.sort?.startsWith("-") ? -1 : 1;
  return value ? found.sort((a, b) => direction * compare(value(a), value(b))) : found;
}

function heading(column, { sort }, choose) {
  const [up, down] = [nameOf(column), `-${nameOf(column)}`];
  const next = sort === down || (sort !== up && !column.numeric) ? up : down;
  return h(
    "th",
    {
      key: up,
      scope: "col",
      class: column.numeric && "number",
      "aria-sort": sort === up ? "ascending" : sort === down && "descending",
    },
    column.value ? h("button", { onclick: () => choose({ sort: next }) }, column.title) : column.title,
  );
}

function pager(title, offset, total, choose) {
  const [page, pages] = [offset / PAGE + 1, Math.ceil(total / PAGE)];
  // A disabled button would lose the focus.
  const go = (label, to) => {
    const isUseless = to === page || to < 1 || to > pages;
    return h(
      "button.control",
      { "aria-disabled": isUseless && "true", onclick: () => isUseless || choose({ page: to }) },
      label,
    );
  };
  const range = h("span", `${count(offset + 1)}–${count(Math.min(total, offset + PAGE))} of ${count(total)}`);
  return h(
    "nav.pager",
    { "aria-label": `Pages of ${title}` },
    range,
    go("First", 1),
    go("Previous", page - 1),
    go("Next", page + 1),
    go("Last", pages),
  );
}

function filters({ title, text }, statuses, chosen, choose) {
  const filter = (value, label) =>
    h(
      "button.control",
      { key: value, "aria-pressed": String(chosen.status === value), onclick: () => choose({ status: value }) },
      label,
    );
  const buttons = [...statuses].map(([status, number]) => filter(status, `${status} ${count(number)}`));
  const oninput = (event) => choose({ find: event.target.value });
  return [
    (statuses.size > 1 || chosen.status !== "") &&
      h("div.choices", { role: "group", "aria-label": "Status" }, filter("", "all"), buttons),
    text &&
      h("input.control", {
        type: "search",
        placeholder: "Filter",
        "aria-label": `Filter ${title}`,
        value: chosen.find,
        oninput,
      }),
  ];
}

/**
 * A column has a `title`, a `value(row)` to sort by, and a `cell(row)` if that is not what it shows.
 * `status(row)` and `text(row)` add filters. If the server has done the choosing, `served` has its `total` and `statuses`.
 */
export function table(options) {
  const { id, title, rows, key, status, served, empty = "None." } = options;
  const chosen = choices(id, options.sort);
  const choose = (changes) => {
    const named = Object.entries({ page: null, ...changes }).map(([name, value]) => [`${id}.${name}`, value]);
    setParameters(Object.fromEntries(named), served && "reload");
  };
  const statuses = new Map(served?.statuses);
  if (status) for (const name of rows.map(status).sort()) statuses.set(name, (statuses.get(name) ?? 0) + 1);
  const found = served ? rows : select(options, chosen);
  const total = served?.total ?? found.length;
  const offset = served || chosen.offset < total ? chosen.offset : 0;
  const columns = options.columns.filter(
    (column) => column && (!column.optional || rows.some(column.value ?? column.cell)),
  );
  const cell = (row) => (column, at) =>
    h(
      at ? "td" : "th",
      { key: nameOf(column), scope: !at && "row", class: column.numeric ? "number" : column.class },
      (column.cell ?? column.value)(row),
    );
  const body = (served ? found : found.slice(offset, offset + PAGE)).map((row) =>
    h("tr", { key: key(row) }, columns.map(cell(row))),
  );
  const head = h(
    "tr",
    columns.map((column) => heading(column, chosen, choose)),
  );
  return h(
    "section",
    { id, key: id },
    h(
      "div.bar",
      h("h2", title),
      (rows.length > 0 || served) && filters(options, statuses, chosen, choose),
      (total > PAGE || offset > 0) && pager(title, offset, total, choose),
    ),
    body.length
      ? h(
          "div.card.scrolls",
          { role: "region", "aria-label": title, tabindex: 0 },
          h("table", { "aria-label": title }, h("thead", head), h("tbody", body)),
        )
      : h("p.empty", rows.length || chosen.status ? "Nothing matches the filter." : empty),
  );
}
