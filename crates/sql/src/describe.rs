//! `DESCRIBE` and `SHOW CREATE TABLE`.

use firesteel_functions::padding::show_lengths;
use firesteel_plan::{PartitionSpec, Properties, Result, SparkError, StructField, quote_identifier, quote_if_needed};

use crate::Rows;
use crate::names::{CATALOG, Found, QualifiedName};
use crate::partitions::{no_partition, partitions};
use crate::query::Query;
use crate::rows::{redacted, rows};
use crate::store::StoredTable;

type Line = (String, String, Option<String>);
type Details = Vec<(&'static str, String)>;

const STATISTICS: [&str; 7] = ["min", "max", "num_nulls", "distinct_count", "avg_col_len", "max_col_len", "histogram"];

impl Query<'_> {
    pub fn describe_database(&self, name: &str, extended: bool) -> Result<Rows> {
        let mut database = self.database(name)?;
        let mut lines = vec![
            ("Catalog Name", CATALOG.to_owned()),
            ("Namespace Name", name.to_owned()),
            ("Comment", database.properties.remove("comment").unwrap_or_default()),
            ("Location", database.location.url()),
            ("Owner", std::env::var("USER").unwrap_or_default()),
        ];
        if extended {
            let pairs = join(&database.properties, ", ", |(key, value)| format!("({key},{value})"));
            lines.push(("Properties", if pairs.is_empty() { pairs } else { format!("({pairs})") }));
        }
        rows("info_name STRING!, info_value STRING", lines)
    }

    pub fn describe_table(&self, parts: &[String], partition: &PartitionSpec, extended: bool) -> Result<Rows> {
        let Found::Stored(name, table) = self.require(parts)? else { return columns(&self.schema_of(parts)?, vec![]) };
        let (fields, mut lines) = (&table.schema.fields, vec![]);
        let text =
            |first: &str, second: &str, third: &str| (first.to_owned(), second.to_owned(), Some(third.to_owned()));
        for (title, names) in [("Partition", &table.layout.partition_by), ("Clustering", &table.layout.cluster_by)] {
            if !names.is_empty() {
                lines.extend([
                    text(&format!("# {title} Information"), "", ""),
                    text("# col_name", "data_type", "comment"),
                ]);
                let keys = names.iter().filter_map(|name| fields.iter().find(|field| field.name == *name));
                lines.extend(keys.map(|field| line(field, StructField::COMMENT)));
            }
        }
        let mut section = ("Table", details(&name, &table));
        if !partition.is_empty() {
            let directory = self.one_partition(&table, partition)?;
            if !partitions(&table)?.contains(&directory) {
                return Err(no_partition(&name));
            }
            let (values, location) =
                (format!("[{}]", directory.replace('/', ", ")), table.location.join(&directory).url());
            section = (
                "Partition",
                vec![
                    ("Database", name.database),
                    ("Table", name.name),
                    ("Partition Values", values),
                    ("Location", location),
                ],
            );
        }
        if extended {
            lines.extend([text("", "", ""), text(&format!("# Detailed {} Information", section.0), "", "")]);
            lines.extend(section.1.iter().map(|(key, value)| text(key, value, "")));
        }
        let defaults: Vec<_> =
            fields.iter().map(|field| line(field, StructField::DEFAULT)).filter(|line| line.2.is_some()).collect();
        if !defaults.is_empty() {
            lines.extend([text("", "", ""), text("# Column Default Values", "", "")].into_iter().chain(defaults));
        }
        columns(fields, lines)
    }

    pub fn describe_column(&self, table: &[String], name: &str, extended: bool) -> Result<Rows> {
        let fields = self.schema_of(table)?;
        let missing = || SparkError::analysis("COLUMN_NOT_FOUND", format!("The table has no column `{name}`."));
        let field = &fields[self.position(&fields, name).ok_or_else(missing)?];
        let (name, data_type, comment) = line(field, StructField::COMMENT);
        let mut lines =
            vec![("col_name", name), ("data_type", data_type), ("comment", comment.unwrap_or("NULL".into()))];
        if extended {
            lines.extend(STATISTICS.map(|key| (key, "NULL".to_owned())));
            lines.extend(field.note(StructField::DEFAULT).map(|default| ("default", default)));
        }
        rows("info_name STRING!, info_value STRING!", lines)
    }
}

pub(crate) fn columns(fields: &[StructField], rest: Vec<Line>) -> Result<Rows> {
    let lines = fields.iter().map(|field| line(field, StructField::COMMENT)).chain(rest);
    rows("col_name STRING!, data_type STRING!, comment STRING", lines)
}

fn line(field: &StructField, note: &str) -> Line {
    (field.name.clone(), show_lengths(field.clone()).data_type.simple_string(), field.note(note))
}

fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, text: impl Fn(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(separator)
}

/// Nothing, if `text` is empty.
fn around(before: &str, text: String, after: &str) -> String {
    if text.is_empty() { text } else { format!("{before}{text}{after}") }
}

pub(crate) fn details(name: &QualifiedName, table: &StoredTable) -> Details {
    let names = |names: &[String]| around("[", join(names, ", ", |name| quote_identifier(name)), "]");
    let pairs = |pairs: &Properties| {
        around("[", join(pairs, ", ", |(key, value)| format!("{key}={}", redacted(key, value))), "]")
    };
    let created = chrono::DateTime::from_timestamp(table.created, 0).unwrap_or_default();
    let (layout, is_table) = (&table.layout, table.view.is_none());
    let mut lines = vec![
        ("Catalog", CATALOG.to_owned()),
        ("Database", name.database.clone()),
        ("Table", name.name.clone()),
        ("Created Time", created.format("%a %b %d %T UTC %Y").to_string()),
        ("Last Access", "UNKNOWN".into()),
        ("Created By", "Firesteel".into()),
        ("Type", table.kind().into()),
        ("Provider", table.provider.clone()),
        ("Num Buckets", if layout.buckets > 0 { layout.buckets.to_string() } else { String::new() }),
        ("Bucket Columns", names(&layout.bucket_by)),
        ("Sort Columns", names(&layout.sort_by)),
        ("Comment", table.properties.get("comment").cloned().unwrap_or_default()),
    ];
    if let Some(view) = &table.view {
        lines.extend([
            ("View Text", view.text.clone()),
            ("View Original Text", view.text.clone()),
            ("View Schema Mode", "COMPENSATION".into()),
            ("View Catalog and Namespace", format!("{CATALOG}.{}", view.surroundings.database)),
            ("View Query Output Columns", names(&view.columns)),
        ]);
    }
    lines.extend([
        ("Table Properties", pairs(&table.own_properties())),
        ("Statistics", table.statistics.clone().unwrap_or_default()),
        ("Location", if is_table { table.location.url() } else { String::new() }),
        ("Storage Properties", pairs(&table.options)),
        ("Partition Provider", if layout.partition_by.is_empty() { "" } else { "Catalog" }.into()),
    ]);
    lines.retain(|(_, value)| !value.is_empty());
    lines
}

pub(crate) fn create_statement(name: &QualifiedName, table: &StoredTable) -> String {
    let string = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
    let names = |clause: &str, names: &[String]| {
        around(&format!("{clause} ("), join(names, ", ", |name| quote_if_needed(name)), ")\n")
    };
    let pairs = |clause: &str, pairs: &Properties| {
        let pairs = join(pairs, ",\n  ", |(key, value)| format!("{} = {}", string(key), string(redacted(key, value))));
        around(&format!("{clause} (\n  "), pairs, ")\n")
    };
    let columns = join(&table.schema.fields, ",\n  ", |field| {
        let comment =
            around(" COMMENT ", field.note(StructField::COMMENT).as_deref().map(string).unwrap_or_default(), "");
        let default = around(" DEFAULT ", field.note(StructField::DEFAULT).unwrap_or_default(), "");
        let typed =
            if table.view.is_some() { String::new() } else { format!(" {}{default}", spelled_out(&field.data_type)) };
        format!("{}{typed}{comment}", quote_if_needed(&field.name))
    });
    let comment =
        table.properties.get("comment").map(|comment| format!("COMMENT {}\n", string(comment))).unwrap_or_default();
    let (properties, layout) = (pairs("TBLPROPERTIES", &table.own_properties()), &table.layout);
    if let Some(view) = &table.view {
        let (QualifiedName { database, name }, text) = (name, &view.text);
        return format!(
            "CREATE VIEW {database}.{name} (\n  {columns})\n{comment}{properties}WITH SCHEMA COMPENSATION\nAS {text}\n"
        );
    }
    [
        format!("CREATE TABLE {name} (\n  {columns})\nUSING {}\n", table.provider),
        pairs("OPTIONS", &table.options),
        names("PARTITIONED BY", &layout.partition_by),
        names("CLUSTER BY", &layout.cluster_by),
        names("CLUSTERED BY", &layout.bucket_by),
        names("SORTED BY", &layout.sort_by),
        if layout.buckets > 0 { format!("INTO {} BUCKETS\n", layout.buckets) } else { String::new() },
        comment,
        if table.external { format!("LOCATION {}\n", string(&table.location.url())) } else { String::new() },
        properties,
    ]
    .concat()
}

/// Spark names even the default collation here.
fn spelled_out(data_type: &firesteel_plan::DataType) -> String {
    use firesteel_plan::DataType::{Array, Char, Map, String, Struct, Varchar};
    match data_type {
        String | Char(_) | Varchar(_) => format!("{} COLLATE UTF8_BINARY", data_type.sql()),
        Array { element, .. } => format!("ARRAY<{}>", spelled_out(element)),
        Map { key, value, .. } => format!("MAP<{}, {}>", spelled_out(key), spelled_out(value)),
        Struct(inner) => {
            let field =
                |field: &StructField| format!("{}: {}", quote_if_needed(&field.name), spelled_out(&field.data_type));
            format!("STRUCT<{}>", join(&inner.fields, ", ", field))
        }
        other => other.sql(),
    }
}
