//! The job that writes a DataFrame: a task for each partition makes files, and the driver commits them together.

use std::collections::{BTreeMap, HashMap};
use std::iter::Peekable;
use std::num::NonZeroUsize;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::row::{RowConverter, SortField};
use firesteel_functions::Zone;
use firesteel_functions::text::{Style, to_strings};
use firesteel_physical::{ArrowBatch, from_runtime, to_runtime};
use firesteel_plan::{self as plan, DataType, SparkError, StructField, StructType};
use firesteel_runtime::storage::{self, Commit, Compression, Output, OutputFile, SaveMode, StagedFile};
use firesteel_runtime::{Batch, Batches, Error, Operator, RddHandle, RddRef, Result, Task};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::options::{Options, invalid};
use crate::{Context, check_unique_names, internal, partition, same_name};

const BATCH_ROWS: usize = 8192;
/// With `partitionBy`, a task holds rows back to write each directory's together: this many bytes even when memory is
/// short, and never more than the maximum.
const HELD_BYTES: std::ops::Range<usize> = 16 << 20..512 << 20;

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
    replaced: Vec<String>,
    layout: Layout,
    rows: Rows<'a>,
}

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
        check_unique_names(schema, context.conf)?;
        let mut options = Options::new(format!("{format} writer"), &write.options);
        let Some(path) = write.path.clone().or(options.text("path")) else {
            return Err(SparkError::illegal_argument("PATH_NOT_SPECIFIED", "A write needs a path, as in save(path)."));
        };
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
        let max_rows = options.parsed::<usize>("maxRecordsPerFile", "a whole number")?;
        let max_rows = max_rows.or(context.conf.count("spark.sql.files.maxRecordsPerFile")).and_then(NonZeroUsize::new);
        Ok(Self {
            schema: stored.iter().map(|&column| schema.fields[column].clone()).collect(),
            mode: save_mode(write, &mut options, context)?,
            layout: Layout {
                stored,
                partition_by,
                max_rows: max_rows.map_or(usize::MAX, NonZeroUsize::get),
                zone: Zone::parse(context.conf.time_zone())?,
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
        name.map_or(Ok(Compression::None), |name| Compression::named(&name)).map_err(from_runtime)
    }

    pub fn run(self, extension: &str, compression: Compression, encoder: impl Encoder) -> plan::Result<()> {
        self.options.finish()?;
        let target = storage::local_path(&self.path).map_err(from_runtime)?;
        if self.mode == SaveMode::ErrorIfExists && target.exists() {
            let message =
                format!("Path file:{} already exists. To replace it, set mode(\"overwrite\").", target.display());
            return Err(SparkError::analysis("PATH_ALREADY_EXISTS", message));
        }
        let Some(commit) = Commit::begin(&self.path, self.mode).map_err(from_runtime)? else { return Ok(()) };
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
        staged
            .and_then(|staged| commit.replacing(self.replaced).commit(staged.into_iter().flatten().collect()))
            .map_err(from_runtime)
    }
}

fn partition_column(schema: &StructType, name: &str, context: &Context) -> plan::Result<(usize, StructField)> {
    let is_named = |field: &StructField| same_name(&field.name, name, context.conf.case_sensitive());
    let Some(position) = schema.fields.iter().position(is_named) else {
        let message = format!("partitionBy names `{name}`, which is not a column of {schema}.");
        return Err(SparkError::analysis("PARTITION_COLUMN_NOT_FOUND_IN_SCHEMA", message));
    };
    let field = schema.fields[position].clone();
    if let DataType::Array { .. }
    | DataType::Map { .. }
    | DataType::Struct(_)
    | DataType::Binary
    | DataType::Variant
    | DataType::Collated(_)
    | DataType::Udt(_) = field.data_type
    {
        let message = format!("`{name}` cannot name directories, because its type is {}.", field.data_type.sql());
        return Err(SparkError::analysis("INVALID_PARTITION_COLUMN_DATA_TYPE", message));
    }
    Ok((position, field))
}

fn save_mode(write: &plan::Write, options: &mut Options, context: &Context) -> plan::Result<SaveMode> {
    let scope = options.text("partitionOverwriteMode");
    let scope = scope.as_deref().or(context.conf.get("spark.sql.sources.partitionOverwriteMode")).unwrap_or_default();
    Ok(match (write.mode, scope.to_ascii_lowercase().as_str()) {
        (plan::SaveMode::ErrorIfExists, _) => SaveMode::ErrorIfExists,
        (plan::SaveMode::Ignore, _) => SaveMode::Ignore,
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
        let input = task.iterator(self.rows, partition)?.map(|batch| task.check_cancelled().and(batch));
        let mut input =
            input.filter(|batch| !matches!(batch, Ok(ArrowBatch(batch)) if batch.num_rows() == 0)).peekable();
        let mut files = Vec::new();
        if self.layout.partition_by.is_empty() {
            // The first partition writes a file even without rows, to record the schema.
            if partition == 0 || input.peek().is_some() {
                self.write_directory("", &mut input.map(|batch| Ok(batch?.0)), partition, &mut files)?;
            }
            return Ok(Box::new(files.into_iter().map(Ok)));
        }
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
            let stored: Vec<&RecordBatch> = stored.iter().collect();
            for (directory, rows) in directories {
                let gather = |rows| interleave_record_batch(&stored, rows).map_err(internal);
                self.write_directory(&directory, &mut rows.chunks(BATCH_ROWS).map(gather), partition, &mut files)?;
            }
        }
        Ok(Box::new(files.into_iter().map(Ok)))
    }
}

impl<E: Encoder> WriteFiles<E> {
    /// Writes batches into at least one file, and starts another whenever one has its fill of rows.
    fn write_directory(
        &self,
        directory: &str,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
        partition: usize,
        files: &mut Vec<StagedFile>,
    ) -> Result<()> {
        let mut batches = batches.peekable();
        loop {
            let name = format!("{directory}part-{partition:05}-{}-c{:03}{}", self.job, files.len(), self.extension);
            let mut file = self.output.create(&name, self.compression)?;
            self.encoder.encode(&mut first_rows(&mut batches, self.layout.max_rows), &mut file)?;
            if let Some(Err(error)) = batches.next_if(Result::is_err) {
                return Err(error);
            }
            files.push(file.finish()?);
            if batches.peek().is_none() {
                return Ok(());
            }
        }
    }
}

/// Takes up to `room` rows, and stops short of an error.
fn first_rows(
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
    fn directories(&self, batches: &[RecordBatch]) -> Result<BTreeMap<String, Vec<(usize, usize)>>> {
        let mut groups: HashMap<Box<[u8]>, Vec<(usize, usize)>, foldhash::fast::RandomState> = HashMap::default();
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
            let mut directory = String::new();
            for (at, field) in &self.partition_by {
                let value = batches[number].column(*at).slice(row, 1);
                let text = to_strings(&value, &field.data_type, self.zone, Style::Cast).map_err(to_runtime)?;
                directory += &partition::directory(&field.name, text.iter().next().flatten());
                directory.push('/');
            }
            directories.entry(directory).or_default().extend(rows);
        }
        Ok(directories)
    }
}
