//! Spark's names for what tasks count.

use firesteel_runtime::Metric::{self, *};
use firesteel_runtime::Metrics;
use serde_json::Value;

/// The kinds of record that hold metrics. Each has its own names for them.
#[derive(Clone, Copy)]
pub enum Record {
    Stage,
    Task,
    /// The quantiles of a stage's tasks.
    Summary,
    /// One executor's part of a stage.
    Executor,
    Prometheus,
}

/// The metrics that it is the sum of, its group within a task or a summary, and its name in each kind of record.
///
/// The names are in the order of [`Record`]. `-` is none, and `=` is the first again.
pub struct Field(&'static [Metric], &'static str, &'static str);

const READ: &str = "shuffleReadMetrics";
const WRITE: &str = "shuffleWriteMetrics";

pub const FIELDS: &[Field] = &[
    Field(&[RunTime], "", "executorRunTime = = - runTime"),
    Field(&[CpuTime], "", "executorCpuTime = = - cpuTime"),
    Field(&[ResultSize], "", "resultSize = = - ="),
    Field(&[PeakMemory], "", "peakExecutionMemory = = - -"),
    Field(&[MemorySpilled], "", "memoryBytesSpilled = = = ="),
    Field(&[DiskSpilled], "", "diskBytesSpilled = = = ="),
    Field(&[InputBytes], "inputMetrics", "inputBytes bytesRead bytesRead = bytesRead"),
    Field(&[InputRecords], "inputMetrics", "inputRecords recordsRead recordsRead = recordsRead"),
    Field(&[OutputBytes], "outputMetrics", "outputBytes bytesWritten bytesWritten = bytesWritten"),
    Field(&[OutputRecords], "outputMetrics", "outputRecords recordsWritten recordsWritten = recordsWritten"),
    Field(&[LocalShuffleBlocks], READ, "shuffleLocalBlocksFetched localBlocksFetched localBlocksFetched - ="),
    Field(&[RemoteShuffleBlocks], READ, "shuffleRemoteBlocksFetched remoteBlocksFetched remoteBlocksFetched - ="),
    Field(&[LocalShuffleBlocks, RemoteShuffleBlocks], READ, "- - totalBlocksFetched - -"),
    Field(&[LocalShuffleBytes], READ, "shuffleLocalBytesRead localBytesRead - - ="),
    Field(&[RemoteShuffleBytes], READ, "shuffleRemoteBytesRead remoteBytesRead remoteBytesRead - ="),
    Field(SHUFFLE_READ, READ, "shuffleReadBytes - readBytes shuffleRead shuffleTotalBytesRead"),
    Field(&[ShuffleReadRecords], READ, "shuffleReadRecords recordsRead readRecords = shuffleRecordsRead"),
    Field(&[FetchWaitTime], READ, "shuffleFetchWaitTime fetchWaitTime fetchWaitTime - ="),
    Field(&[ShuffleWriteBytes], WRITE, "shuffleWriteBytes bytesWritten writeBytes shuffleWrite shuffleBytesWritten"),
    Field(&[ShuffleWriteRecords], WRITE, "shuffleWriteRecords recordsWritten writeRecords = shuffleRecordsWritten"),
    Field(&[ShuffleWriteTime], WRITE, "shuffleWriteTime writeTime writeTime - ="),
    // No task has these costs, but monitoring reads them.
    Field(&[], "", "executorDeserializeTime = = - -"),
    Field(&[], "", "executorDeserializeCpuTime = = - -"),
    Field(&[], "", "resultSerializationTime = = - -"),
    Field(&[], "", "jvmGcTime = = - -"),
    Field(&[], "", "- - gettingResultTime - -"),
    Field(&[], READ, "shuffleRemoteBytesReadToDisk remoteBytesReadToDisk remoteBytesReadToDisk - -"),
    Field(&[], READ, "shuffleRemoteReqsDuration remoteReqsDuration remoteReqsDuration - -"),
];

pub const SHUFFLE_READ: &[Metric] = &[LocalShuffleBytes, RemoteShuffleBytes];

pub fn sum(parts: &[Metric], metrics: &Metrics) -> u64 {
    parts.iter().map(|&metric| metrics[metric]).sum()
}

impl Field {
    pub fn name(&self, record: Record) -> Option<&'static str> {
        match self.2.split(' ').nth(record as usize)? {
            "-" => None,
            "=" => self.name(Record::Stage),
            name => Some(name),
        }
    }

    /// In the unit that tasks count in, which may be finer than Spark's.
    pub fn exact(&self, metrics: &Metrics) -> u64 {
        sum(self.0, metrics)
    }

    /// Spark gives two times in milliseconds, and the rest in nanoseconds.
    pub fn amount(&self, metrics: &Metrics) -> u64 {
        self.exact(metrics) / if matches!(self.0, [RunTime | FetchWaitTime]) { 1_000_000 } else { 1 }
    }
}

/// Adds every field that this kind of record has.
pub fn with_fields<T: Into<Value>>(mut object: Value, record: Record, value: impl Fn(&Field) -> T) -> Value {
    for field in FIELDS {
        let Some(name) = field.name(record) else { continue };
        let is_nested = matches!(record, Record::Task | Record::Summary) && !field.1.is_empty();
        let group = if is_nested { &mut object[field.1] } else { &mut object };
        group[name] = value(field).into();
    }
    object
}
