//! `FROM 'flights.csv'`: files as a table, in the format that their names give.

use std::collections::BTreeSet;

use firesteel_physical::from_runtime;
use firesteel_plan::{DataSource, Result, SparkError, SqlConf};
use firesteel_runtime::storage::{self, Compression, name};

const SETTING: &str = "spark.firesteel.pathsAsTables";

const CSV: &[(&str, &str)] = &[("header", "true"), ("inferschema", "true")];
const TSV: &[(&str, &str)] = &[("header", "true"), ("inferschema", "true"), ("sep", "\t")];

/// Extensions, their format, and its options.
type Kind = (&'static [&'static str], &'static str, &'static [(&'static str, &'static str)]);

const KINDS: [Kind; 7] = [
    (&["csv"], "csv", CSV),
    (&["tsv", "tab"], "csv", TSV),
    (&["json", "jsonl", "ndjson"], "json", &[]),
    (&["parquet", "parq", "pq"], "parquet", &[]),
    (&["orc"], "orc", &[]),
    (&["avro"], "avro", &[]),
    (&["txt", "log"], "text", &[]),
];

/// What reads a file, folder or glob, and the name that qualifies its columns.
pub(crate) fn source(path: &str, conf: &SqlConf) -> Result<(DataSource, String)> {
    if !conf.flag(SETTING) {
        let message = format!("Syntax error at or near '{path}': write a path as in parquet.`path`, or set {SETTING}.");
        return Err(SparkError::parse("PARSE_SYNTAX_ERROR", message));
    }
    let home = path.strip_prefix("~/").zip(std::env::home_dir());
    let path = &home.map_or_else(|| path.to_owned(), |(rest, home)| format!("{}/{rest}", home.display()));
    let shown = storage::shown(&storage::qualify(path).map_err(from_runtime)?);
    let matches = storage::find(path).map_err(from_runtime)?;
    if matches.is_empty() {
        return Err(SparkError::analysis("PATH_NOT_FOUND", format!("Path does not exist: {shown}.")));
    }
    let files = matches.iter().flat_map(|(_, files)| files);
    let kinds = files.map(|file| kind(&file.path)).collect::<Result<BTreeSet<_>>>()?;
    let (_, format, options) = match Vec::from_iter(kinds)[..] {
        [only] => only,
        [] => return Err(SparkError::analysis("UNABLE_TO_INFER_SCHEMA", format!("There are no files in {shown}."))),
        [(one, ..), (other, ..), ..] => {
            let (one, other) = (one[0], other[0]);
            return Err(unknown(format!(
                "{shown} has both {one} and {other} files. Choose by a glob, such as *.{one}."
            )));
        }
    };
    let options = options.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let source = DataSource { format: Some(format.into()), paths: vec![path.into()], options, ..DataSource::default() };
    Ok((source, name(path).split('.').next().unwrap_or_default().into()))
}

/// For a table that does not exist, and whose name looks like a file's.
pub(crate) fn suggest_quotes(parts: &[String], conf: &SqlConf) -> Result<()> {
    let name = parts.join(".");
    if conf.flag(SETTING) && kind(&name).is_ok() {
        let message = format!("There is no table or view {name}. To read a file, put its path in quotes: '{name}'.");
        return Err(SparkError::analysis("TABLE_OR_VIEW_NOT_FOUND", message));
    }
    Ok(())
}

fn kind(file: &str) -> Result<Kind> {
    let is_compressed = Compression::of(file).map_err(from_runtime)? != Compression::None;
    let extension = name(file).split('.').skip(1).collect::<Vec<_>>().into_iter().nth_back(is_compressed.into());
    let extension = extension.unwrap_or_default().to_ascii_lowercase();
    KINDS.into_iter().find(|(extensions, ..)| extensions.contains(&&*extension)).ok_or_else(|| {
        let (file, known) = (storage::shown(file), KINDS.map(|(extensions, ..)| extensions[0]).join(", "));
        unknown(format!("The extension of {file} is none of {known}. Name its format, as in csv.`path`."))
    })
}

fn unknown(message: String) -> SparkError {
    SparkError::analysis("UNSUPPORTED_DATASOURCE_FOR_DIRECT_QUERY", message)
}
