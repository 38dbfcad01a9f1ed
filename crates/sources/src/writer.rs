//! The job that writes a DataFrame: a task for each partition makes files, and the driver commits them together.

use std::collections::{BTreeMap, HashMap};
use std::iter::Peekable;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::row::{RowConverter, SortField};
use firesteel_functions::Zone;
use firesteel_functions::text::{Style, to_strings};
use firesteel_physical::{ArrowBatch, BATCH_ROWS, from_runtime, to_runtime};
use firesteel_plan::{self as plan, DataType, SparkError, StructField, StructType};
use firesteel_runtime::storage::{
    self, Commit, Compression, MARKS_SUCCESS, Output, OutputFile, SaveMode, StagedFile, settings,
};
use firesteel_runtime::{Batch, Batches, Error, Metric, Operator, RddHandle, RddRef, Result, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::options::{Options, invalid};
use crate::{Context, check_unique_names, internal, partition, same_name};

/// With `partitionBy`, a task holds rows back to write each directory's together: this many bytes even when memory is
/// short, and never more than the maximum.
const HELD_BYTES: std::ops::Range<usize> = 16 << 20..512 << 20;
const THREADS: usize = 4;
const MIN_DIRECTORIES_A_THREAD: usize = 32;
/// Encoders recurse into nested values.
const STACK_BYTES: usize = 64 << 20;

/// A format's side of a write.
pub trait Encoder: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Writes one whole file. The batches' columns are those of [`WriteJob::schema`], under other names.
    fn encode(&self, batches: &mut dyn Iterator<Item = RecordBatch>, file: &mut OutputFile) -> Result<()>;
}

pub fn writing(error: std::io::Error) -> Error {
    Error::io("writing an output file", error)
}

type Rows<'a> = Box<dyn FnOnce() -> plan::Result<RddHandle<ArrowBatch>> + 'a>;

/// A write that waits for its format to choose an encoder.
pub struct WriteJob<'a> {
    /// The columns that go into the files.
    pub schema: StructType,
    pub options: Options,
    pub context: &'a Context<'a>,
    path: String,
    mode: SaveMode,
    /// Whether a target that exists, in the mode `Create`, is left in silence.
    ignores: bool,
    marks_success: Option<bool>,
    replaced: Vec<String>,
    layout: Layout,
    rows: Rows<'a>,
}

/// A batch, and a row of it.
type Position = (usize, usize);

/// Which rows and columns go into which file.
#[derive(Serialize, Deserialize)]
struct Layout {
    stored: Vec<usize>,
    partition_by: Vec<(usize, StructField)>,
    max_rows: usize,
    zone: Zone,
}

impl<'a> WriteJob<'a> {
    pub fn new(
        write: &plan::Write,
        format: &str,
        schema: &StructType,
        rows: Rows<'a>,
        replaced: Vec<String>,
        context: &'a Context<'a>,
    ) -> plan::Result<Self> {
        // CSV knows its columns by position.
        if format != "CSV" {
            check_unique_names(schema, context.conf)?;
        }
        let is_for_store = |(key, _): &(String, String)| key != MARKS_SUCCESS && settings::hadoop_key(key).is_some();
        let (for_store, own) = write.options.clone().into_iter().partition(is_for_store);
        let mut options = Options::new(format!("{format} writer"), &own);
        let path = match (write.path.clone(), options.text("path")) {
            (Some(path), None) | (None, Some(path)) => path,
            (Some(_), Some(_)) => {
                let message = "The path is given both as an option and as an argument. Leave one out.";
                return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1307", message));
            }
            (None, None) => {
                let message = "A write needs a path, as in save(path).";
                return Err(SparkError::illegal_argument("_LEGACY_ERROR_TEMP_2047", message));
            }
        };
        settings::bind(&path, &for_store).map_err(from_runtime)?;
        let partition_by = write.partition_by.iter().map(|name| partition_column(schema, name, context));
        let partition_by = partition_by.collect::<plan::Result<Vec<_>>>()?;
        check_unique_names(&partition_by.iter().map(|(_, field)| field.clone()).collect(), context.conf)?;
        let is_stored = |column: &usize| partition_by.iter().all(|(position, _)| position != column);
        let stored: Vec<usize> = (0..schema.fields.len()).filter(is_stored).collect();
        if stored.is_empty() {
            let condition = match partition_by.len() {
                0 => "EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE",
                _ => "ALL_PARTITION_COLUMNS_NOT_ALLOWED",
            };
            return Err(SparkError::analysis(condition, "No column is left to write into the files."));
        }
        let max_rows = options.parsed::<i64>("maxRecordsPerFile", "a whole number")?;
        let max_rows = max_rows.or(context.conf.size("spark.sql.files.maxRecordsPerFile"));
        // Both of Hadoop's algorithms give the same files.
        options.only("mapreduce.fileoutputcommitter.algorithm.version", &["1", "2"])?;
        // The format may want this option too.
        let zone = write.options.get("timezone").map_or(context.conf.time_zone(), String::as_str);
        Ok(Self {
            schema: stored.iter().map(|&column| schema.fields[column].clone()).collect(),
            mode: save_mode(write, &mut options, context)?,
            ignores: write.mode == plan::SaveMode::Ignore,
            marks_success: options.flag(MARKS_SUCCESS)?,
            layout: Layout {
                stored,
                partition_by,
                max_rows: max_rows.filter(|&rows| rows > 0).map_or(usize::MAX, |rows| rows as usize),
                zone: Zone::parse(zone)?,
            },
            options,
            context,
            path,
            replaced,
            rows,
        })
    }

    /// The codec for a format whose files are compressed whole.
    pub fn compression(&mut self) -> plan::Result<Compression> {
        let name = self.options.either("compression", "codec");
        let codec = name.map_or(Ok(Compression::None), |name| Compression::named(&name));
        codec.map_err(|error| crate::unknown_codec(error.to_string()))
    }

    pub fn run(mut self, extension: &str, compression: Compression, encoder: impl Encoder) -> plan::Result<()> {
        self.options.text("timeZone");
        self.options.finish()?;
        let exists = || {
            let path = storage::shown(&storage::qualify(&self.path).map_err(from_runtime)?);
            let message = format!("Path {path} already exists. To replace it, set mode(\"overwrite\").");
            if self.ignores { Ok(()) } else { Err(SparkError::analysis("PATH_ALREADY_EXISTS", message)) }
        };
        let Some(commit) = Commit::begin(&self.path, self.mode).map_err(from_runtime)? else { return exists() };
        let commit = commit.replacing(self.replaced).marking_success(self.marks_success);
        let rows = (self.rows)()?;
        let operator = WriteFiles {
            rows: rows.id(),
            output: commit.output(),
            layout: self.layout,
            job: uuid::Uuid::new_v4().to_string(),
            extension: extension.to_owned(),
            compression,
            encoder,
        };
        let files = self.context.driver.rdd("WriteFiles", rows.partitions(), vec![rows.one_to_one()], operator);
        let staged = self.context.interrupt.wait(files.run((0..files.partitions()).collect()));
        let committed = staged.and_then(|staged| commit.commit(staged.into_iter().flatten().collect()));
        if committed.map_err(from_runtime)? { Ok(()) } else { exists() }
    }
}

fn partition_column(schema: &StructType, name: &str, context: &Context) -> plan::Result<(usize, StructField)> {
    let is_named = |field: &StructField| same_name(&field.name, name, context.conf.case_sensitive());
    let Some(position) = schema.fields.iter().position(is_named) else {
        let message = format!("partitionBy names `{name}`, which is not a column of {schema}.");
        return Err(SparkError::analysis("PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA", message));
    };
    // As in Spark, directories spell the name as `partitionBy` does.
    let field = StructField { name: name.to_owned(), ..schema.fields[position].clone() };
    if let DataType::Array { .. }
    | DataType::Map { .. }
    | DataType::Struct(_)
    | DataType::Null
    | DataType::Variant
    | DataType::Collated(_)
    | DataType::Udt(_) = field.data_type
    {
        let message = format!("`{name}` cannot name directories, because its type is {}.", field.data_type.sql());
        return Err(SparkError::analysis("INVALID_PARTITION_COLUMN_DATA_TYPE", message));
    }
    if field.data_type == DataType::CalendarInterval {
        return Err(crate::unsupported_type("Partitioned", &field));
    }
    Ok((position, field))
}

fn save_mode(write: &plan::Write, options: &mut Options, context: &Context) -> plan::Result<SaveMode> {
    let scope = options.text("partitionOverwriteMode");
    let scope = scope.as_deref().or(context.conf.get("spark.sql.sources.partitionOverwriteMode")).unwrap_or_default();
    Ok(match (write.mode, scope.to_ascii_lowercase().as_str()) {
        (plan::SaveMode::ErrorIfExists | plan::SaveMode::Ignore, _) => SaveMode::Create,
        (plan::SaveMode::Append, _) => SaveMode::Append,
        (plan::SaveMode::Overwrite, "dynamic") if !write.partition_by.is_empty() => SaveMode::OverwritePartitions,
        (plan::SaveMode::Overwrite, "dynamic" | "static") => SaveMode::Overwrite,
        _ => return Err(invalid("partitionOverwriteMode", scope, "static or dynamic")),
    })
}

#[derive(Serialize, Deserialize)]
struct WriteFiles<E> {
    rows: RddRef<ArrowBatch>,
    output: Output,
    layout: Layout,
    /// Keeps the names apart from those of earlier appends.
    job: String,
    extension: String,
    compression: Compression,
    encoder: E,
}

impl<E: Encoder> Operator for WriteFiles<E> {
    type Batch = StagedFile;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<StagedFile>> {
        let input = task.count_records(Metric::OutputRecords, task.iterator(self.rows, partition)?);
        let input = input.map(|batch| task.check_cancelled().and(batch));
        let mut input =
            input.filter(|batch| !matches!(batch, Ok(ArrowBatch(batch)) if batch.num_rows() == 0)).peekable();
        let mut files = Vec::new();
        if self.layout.partition_by.is_empty() {
            // The first partition writes a file even without rows, to record the schema.
            if partition == 0 || input.peek().is_some() {
                let name = |number| format!("part-{partition:05}-{}-c{number:03}", self.job);
                files = self.write_files(&mut input.map(|batch| Ok(batch?.0)), name)?;
            }
            return Ok(Box::new(files.into_iter().map(Ok)));
        }
        let mut counts = HashMap::<String, usize>::new();
        while input.peek().is_some() {
            let mut memory = task.memory().reserve();
            let (mut held, mut bytes) = (Vec::new(), 0);
            for batch in input.by_ref() {
                let batch = batch?;
                let size = batch.size();
                held.push(batch.0);
                bytes += size;
                if bytes >= HELD_BYTES.end || (!memory.try_grow(size) && bytes >= HELD_BYTES.start) {
                    break;
                }
            }
            let directories = self.layout.directories(&held)?;
            let stored = held.iter().map(|batch| batch.project(&self.layout.stored).map_err(internal));
            let stored = stored.collect::<Result<Vec<_>>>()?;
            let write = |(directory, rows): &(String, Vec<Position>)| {
                let first = counts.get(directory).copied().unwrap_or_default();
                let name = |number| format!("{directory}/part-{partition:05}-{}.c{:03}", self.job, first + number);
                let gather = |rows| task.check_cancelled().and_then(|()| gather(&stored, rows));
                self.write_files(&mut rows.chunks(BATCH_ROWS).map(gather), name)
            };
            let written = in_threads(&directories, write)?;
            for ((directory, _), written) in directories.into_iter().zip(written) {
                *counts.entry(directory).or_default() += written.len();
                files.extend(written);
            }
        }
        Ok(Box::new(files.into_iter().map(Ok)))
    }
}

impl<E: Encoder> WriteFiles<E> {
    /// Writes batches into at least one file, and starts another whenever one has its fill of rows.
    fn write_files(
        &self,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
        name: impl Fn(usize) -> String,
    ) -> Result<Vec<StagedFile>> {
        let (mut batches, mut files) = (batches.peekable(), Vec::new());
        loop {
            let mut file = self.output.create(&(name(files.len()) + &self.extension), self.compression)?;
            self.encoder.encode(&mut first_rows(&mut batches, self.layout.max_rows), &mut file)?;
            if let Some(Err(error)) = batches.next_if(Result::is_err) {
                return Err(error);
            }
            files.push(file.finish()?);
            if batches.peek().is_none() {
                return Ok(files);
            }
        }
    }
}

/// Many small files are mostly waiting for a file system, so a task writes several at once.
fn in_threads<T: Sync, U: Send>(items: &[T], each: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let run = |items: &[T]| items.iter().map(&each).collect::<Result<Vec<U>>>();
    let share = items.len().div_ceil(THREADS).max(MIN_DIRECTORIES_A_THREAD);
    if items.len() <= share {
        return run(items);
    }
    std::thread::scope(|scope| {
        let spawn = |items| {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, Task::carry(move || run(items)))
        };
        let threads = items.chunks(share).map(spawn).collect::<std::io::Result<Vec<_>>>().map_err(writing)?;
        let mut results = Vec::with_capacity(items.len());
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}

/// Takes at least one row.
fn gather(batches: &[RecordBatch], rows: &[Position]) -> Result<RecordBatch> {
    let (first, last) = (rows[0], rows[rows.len() - 1]);
    if first.0 == last.0 && last.1 - first.1 + 1 == rows.len() {
        return Ok(batches[first.0].slice(first.1, rows.len()));
    }
    // Interleaving has a cost for each batch that it is given.
    let (mut used, mut previous) = (Vec::new(), None);
    let renumber = |&(batch, row): &Position| {
        if previous.replace(batch) != Some(batch) {
            used.push(&batches[batch]);
        }
        (used.len() - 1, row)
    };
    let rows: Vec<_> = rows.iter().map(renumber).collect();
    interleave_record_batch(&used, &rows).map_err(internal)
}

/// Takes up to `room` rows, and stops short of an error.
pub fn first_rows(
    batches: &mut Peekable<impl Iterator<Item = Result<RecordBatch>>>,
    mut room: usize,
) -> impl Iterator<Item = RecordBatch> {
    std::iter::from_fn(move || {
        let batch = batches.peek_mut().filter(|_| room > 0)?.as_mut().ok()?;
        if let Some(rest) = batch.num_rows().checked_sub(room).filter(|&rest| rest > 0) {
            let head = batch.slice(0, room);
            (*batch, room) = (batch.slice(room, rest), 0);
            return Some(head);
        }
        room -= batch.num_rows();
        batches.next()?.ok()
    })
}

impl Layout {
    /// The batch and row of everything that belongs in each directory, in the order of arrival.
    fn directories(&self, batches: &[RecordBatch]) -> Result<Vec<(String, Vec<Position>)>> {
        let mut groups: HashMap<Box<[u8]>, Vec<Position>, foldhash::fast::RandomState> = HashMap::default();
        for (number, batch) in batches.iter().enumerate() {
            let keys: Vec<ArrayRef> = self.partition_by.iter().map(|(at, _)| batch.column(*at).clone()).collect();
            let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect());
            let keys = converter.and_then(|converter| converter.convert_columns(&keys)).map_err(internal)?;
            for (row, key) in keys.iter().enumerate() {
                match groups.get_mut(key.data()) {
                    Some(rows) => rows.push((number, row)),
                    None => drop(groups.insert(key.data().into(), vec![(number, row)])),
                }
            }
        }
        let mut directories = BTreeMap::<_, Vec<_>>::new();
        for rows in groups.into_values() {
            let (number, row) = rows[0];
            let name =
                |(at, field): &(usize, StructField)| self.directory(field, &batches[number].column(*at).slice(row, 1));
            let names = self.partition_by.iter().map(name).collect::<Result<Vec<_>>>()?;
            // Null and the empty string share a directory.
            let shared = directories.entry(names.join("/")).or_default();
            shared.extend(rows);
            shared.sort();
        }
        Ok(directories.into_iter().collect())
    }

    fn directory(&self, field: &StructField, value: &ArrayRef) -> Result<String> {
        if let Some(Some(bytes)) = value.as_binary_opt::<i32>().and_then(|values| values.iter().next())
            && str::from_utf8(bytes).is_err()
        {
            let name = &field.name;
            let message =
                format!("A value of `{name}` is not UTF-8, so it cannot name a directory. Use hex(`{name}`).");
            return Err(Error::Invalid(message));
        }
        let text = to_strings(value, &field.data_type, self.zone, Style::Cast).map_err(to_runtime)?;
        Ok(partition::directory(&field.name, text.iter().next().flatten()))
    }
}
