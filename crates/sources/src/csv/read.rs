//! The reader's options, and the way from a split to its rows.

use std::io::Read;

use firesteel_functions::formats::csv::{line_end, number_options, separator};
use firesteel_physical::from_runtime;
use firesteel_plan::{DataType, Result, SparkError, StructField, StructType};
use firesteel_runtime::storage::{Split, reading};
use firesteel_runtime::{self as runtime, Batches};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunks, Skipped};
use super::convert::State;
use super::header::Unsettled;
use super::layout::{self, Record, TOP_ROWS};
use super::syntax::{Dialect, LineEnd};
use super::{check_types, infer};
use crate::Context;
use crate::index::FileIndex;
use crate::input::{HEAD_SIZE, Text, encoding};
use crate::mode::{Mode, Policy};
use crate::notation::Notation;
use crate::options::{Options, invalid};
use crate::scan::{self, Columns, Decoder, Part};
use crate::table::Reader;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CsvDecoder {
    pub schema: StructType,
    pub policy: Policy,
    pub notation: Notation,
    pub dialect: Dialect,
    /// No option names the separator.
    pub finds_separator: bool,
    encoding: String,
    pub has_header: bool,
    /// The first file's.
    pub header: Vec<String>,
    pub header_line: Option<String>,
    /// Every file's header must be this one.
    pub expected_header: Option<Vec<String>>,
    pub case_sensitive: bool,
    /// Each row is one object.
    pub is_single_variant: bool,
    /// A row may have any number of fields if a query leaves some columns out.
    pub prunes: bool,
}

pub fn open(
    index: &FileIndex,
    given: Option<StructType>,
    mut options: Options,
    context: &Context,
) -> Result<Box<dyn Reader>> {
    let variant = options.text("singleVariantColumn");
    let separator = separator(&mut options)?;
    let trim_start = options.flag("ignoreLeadingWhiteSpace")?;
    let infers_types = options.flag("inferSchema")?.unwrap_or(false) && given.is_none();
    let unsettled = Unsettled { leading_spaces: trim_start.is_none(), types: infers_types || variant.is_some() };
    let enforce_schema = options.flag("enforceSchema")?;
    let mut csv = CsvDecoder::new(separator, index, given.as_ref(), &mut options, context)?;
    csv.dialect.trim_start = trim_start.unwrap_or(false);
    options.finish()?;

    if let Some(name) = variant {
        csv.use_single_variant(name, given.is_some())?;
    } else if given.is_none() {
        index.require_files("CSV")?;
    }
    let comment = csv.dialect.comment.as_ref().map(|comment| comment.as_bytes()[0]);
    let string = scan::first_string(index, comment, context)?;
    let (top, text) = match csv.examine_first(index, string, unsettled).map_err(from_runtime)? {
        Some((top, text)) => (top, Some(text)),
        None => (Record::default(), None),
    };
    (csv.header, csv.header_line) = (top.cells.clone(), Some(top.line.clone()).filter(|_| csv.has_header));
    let careful = enforce_schema.is_none() && csv.policy.stops() && !csv.notation.spark_defaults;
    if let Some(text) = text.as_ref().filter(|_| csv.has_header && !csv.is_single_variant) {
        if given.is_some() && enforce_schema == Some(false) {
            csv.expected_header = Some(csv.stored_fields().map(|field| field.name.clone()).collect());
        } else if careful || enforce_schema == Some(false) {
            csv.check_order(&text.path)?;
            csv.expected_header = Some(top.cells.clone());
        }
        if index.strings.is_some() {
            csv.check_header(&top, text).map_err(from_runtime)?;
        }
    }
    if given.is_none() && !csv.is_single_variant {
        let width = text.as_ref().map_or(Ok(0), |text| csv.width(&top, text)).map_err(from_runtime)?;
        let names = if csv.has_header { top.cells } else { vec![String::new(); width] };
        let names = layout::column_names(&names[..width], csv.dialect.null_value.as_deref(), csv.case_sensitive);
        csv.schema = names.into_iter().map(|name| StructField::new(name, DataType::String, true)).collect();
        if let Some(text) = text {
            index
                .leniency
                .attempt(&text.path, || csv.check_second_header(&text, top.span.end))
                .map_err(from_runtime)?;
        }
        if infers_types {
            csv.schema = infer::schema(&csv, index, context)?;
        }
    }
    Ok(Box::new(csv))
}

impl CsvDecoder {
    fn new(
        separator: Option<String>,
        index: &FileIndex,
        given: Option<&StructType>,
        options: &mut Options,
        context: &Context,
    ) -> Result<Self> {
        const PRUNING: &str = "spark.sql.csv.parser.columnPruning.enabled";
        let schema = given.cloned().unwrap_or_default();
        check_types(&schema, true)?;
        let policy = Policy::new(&schema, options, context)?;
        let mut notation = Notation { loose: policy.mode != Mode::Careful, ..context.notation(options)? };
        number_options(&mut notation, options, context.conf)?;
        // A sample would only save time, at the risk of a wrong type.
        if let Some(ratio) = options.parsed::<f64>("samplingRatio", "a number")?.filter(|&ratio| ratio <= 0.0) {
            return Err(invalid("samplingRatio", &ratio.to_string(), "greater than 0"));
        }
        options.parsed::<i32>("inputBufferSize", "a whole number")?;

        let (line_end, multi_line) = (line_end(options)?, options.flag("multiLine")?);
        let (line_end, multi_line) = match index.strings {
            Some(_) => (LineEnd::between_strings(), Some(false)),
            None => (line_end, multi_line.or(notation.spark_defaults.then_some(false))),
        };
        let finds_separator = separator.is_none();
        let mut dialect = Dialect::new(separator, line_end, multi_line, notation.spark_defaults, options)?;
        dialect.null_value = dialect.null_value.or(notation.loose.then(String::new));
        let may_prune = !dialect.is_multi_line() && (context.conf.get(PRUNING).is_none() || context.conf.flag(PRUNING));
        Ok(Self {
            encoding: encoding(options)?,
            has_header: options.flag("header")?.unwrap_or(false),
            header: Vec::new(),
            header_line: None,
            expected_header: None,
            case_sensitive: context.conf.case_sensitive(),
            is_single_variant: false,
            prunes: options.flag("columnPruning")?.unwrap_or(may_prune) && notation.loose,
            schema,
            policy,
            notation,
            dialect,
            finds_separator,
        })
    }

    fn use_single_variant(&mut self, name: String, has_schema: bool) -> Result<()> {
        self.is_single_variant = true;
        if !has_schema {
            self.schema = StructType::new(vec![StructField::new(&name, DataType::Variant, true)]);
        }
        if self.stored_fields().map(|field| (&field.name, &field.data_type)).ne([(&name, &DataType::Variant)]) {
            let message =
                format!("With singleVariantColumn, the schema can only be `{name}` VARIANT and the corrupt column.");
            return Err(SparkError::analysis("INVALID_SINGLE_VARIANT_COLUMN", message));
        }
        Ok(())
    }

    /// The columns that have a field in the files, in order.
    pub fn stored_fields(&self) -> impl Iterator<Item = &StructField> {
        let fields = self.schema.fields.iter().enumerate();
        fields.filter(|(column, _)| Some(*column) != self.policy.corrupt_column).map(|(_, field)| field)
    }

    fn text(&self, split: &Split) -> runtime::Result<Text> {
        Ok(Text::of(split, &self.encoding)?.with_line_end(self.dialect.line_end.clone()))
    }

    fn strings<'a>(&self, strings: impl Iterator<Item = &'a str>) -> Text {
        Text::of_strings(strings.map(|string| string.trim_end_matches(['\n', '\r'])), self.dialect.line_end.clone())
    }

    /// Examines the first text that has a row, and returns its top row too.
    fn examine_first(
        &mut self,
        index: &FileIndex,
        string: Option<String>,
        unsettled: Unsettled,
    ) -> runtime::Result<Option<(Record, Text)>> {
        for file in index.files.iter().filter(|file| file.size > 0) {
            let examine = || {
                let text = self.text(&Split::of(file, 0, file.size.min(HEAD_SIZE)))?;
                Ok(self.examine(&text, unsettled)?.zip(Some(text)))
            };
            if let Some(found) = index.leniency.attempt(&file.path, examine)?.flatten() {
                return Ok(Some(found));
            }
        }
        let text = self.strings(string.as_deref().into_iter());
        Ok(self.examine(&text, unsettled)?.zip(Some(text)))
    }

    /// The rows of a part, if it can have any, and what converting them must know of their file.
    pub fn chunks(&self, part: &Part) -> runtime::Result<Option<(Chunks, State)>> {
        let mut dialect = self.dialect.clone();
        let mut skipped = Skipped {
            whitespace: self.notation.spark_defaults.then(|| !dialect.is_multi_line()),
            ..Skipped::default()
        };
        let split = match part {
            Part::Split(split) => split,
            Part::Strings(strings) => {
                let mut chunks = Chunks::new(self.strings(strings.iter().flatten()), dialect, 0, 0..u64::MAX)?;
                // Strings have no files to tell apart, so every one that equals the header is one.
                chunks.skipped = Skipped { header: self.header_line.clone(), ..skipped };
                return Ok(Some((chunks, State::new(self.has_header.then(|| self.header.clone())))));
            }
        };
        let text = self.text(split)?;
        let Some(top) = self.top(&text)? else { return Ok(None) };
        // Only now, since a split of a bzip2 file has to know whether it begins above the first row.
        let Some(range) = text.range(split, false)? else { return Ok(None) };
        self.check_header(&top, &text)?;
        if dialect.is_multi_line() && !dialect.line_end.is_given() {
            dialect.folded = first_line_end(&text, if self.notation.spark_defaults { 0 } else { top.span.end })?;
        }
        if top.is_all_quoted && dialect.null_value.is_none() {
            let records = layout::records(&text, &dialect, top.span.start, TOP_ROWS)?;
            dialect.null_value = layout::quotes_everything(&records, &dialect).then(String::new);
        }
        skipped.separators = self.may_be_a_sheet(&text);
        if skipped.separators && top.may_be_names() {
            skipped.keeps_header = self.may_be_value(&top, &text)?;
            skipped.header = Some(top.line);
        }
        let state = State::new(self.has_header.then_some(top.cells));
        let mut chunks =
            Chunks::new(text, dialect, if self.has_header { top.span.end } else { top.span.start }, range)?;
        chunks.skipped = skipped;
        Ok(Some((chunks, state)))
    }
}

/// With `multiLine`, Spark takes the first line end for the file's kind, and changes those inside quotes to `\n`.
/// It garbles a file whose first is itself inside quotes, so the search may begin `from` the end of a row.
fn first_line_end(text: &Text, from: u64) -> runtime::Result<Option<String>> {
    let mut head = Vec::new();
    text.read_from(from)?
        .take(if from > 0 { 2 } else { HEAD_SIZE })
        .read_to_end(&mut head)
        .map_err(reading(&text.path))?;
    Ok(match LineEnd::default().find(&head, 0).map(|at| &head[at..]) {
        Some([b'\r', b'\n', ..]) => Some("\r\n".into()),
        Some([b'\r', ..]) => Some("\r".into()),
        _ => None,
    })
}

impl Decoder for CsvDecoder {
    fn schema(&self) -> &StructType {
        &self.schema
    }

    fn is_splittable(&self) -> bool {
        self.encoding == "UTF-8" && !self.dialect.is_multi_line() && !self.dialect.line_end.overlaps()
    }

    fn decode(&self, part: &Part, columns: &[usize]) -> runtime::Result<Batches<Columns>> {
        let (csv, columns, mut rows) = (self.clone(), columns.to_vec(), self.chunks(part)?);
        let (mut last_rows, mut is_joined) = (None, false);
        let mut next = move || {
            let Some((chunks, state)) = &mut rows else { return Ok(None) };
            let (batch, may_be_last) = match chunks.next_chunk()? {
                Some(chunk) => {
                    last_rows = csv.suspects(&chunk);
                    (csv.convert(&chunk, &columns, state).map(Some), chunk.is_near_end())
                }
                None => (Ok(None), true),
            };
            if let Some(repeat) = chunks.skipped.repeat.filter(|_| !is_joined && csv.may_be_a_sheet(&chunks.text)) {
                is_joined = true;
                csv.check_joint(chunks, repeat)?;
            }
            if let Some(rows) = last_rows.take_if(|_| may_be_last || batch.is_err()) {
                csv.check_footer(chunks, &rows)?;
            }
            batch
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}
