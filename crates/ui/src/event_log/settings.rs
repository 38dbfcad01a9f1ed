//! The settings under `spark.eventLog`.

use firesteel_runtime::{Error, Result, SparkConf};

pub const DEFAULT_DIRECTORY: &str = "/tmp/spark-events";

const PREFIX: &str = "spark.eventLog.";
const OBEYED: &[&str] = &[
    "enabled",
    "dir",
    "compress",
    "compression.codec",
    "rolling.enabled",
    "rolling.maxFileSize",
    "logBlockUpdates.enabled",
];
/// These tune a JVM or a buffer, or ask for what is always so.
const NEEDLESS: &[&str] = &[
    "buffer.kb",
    "gcMetrics.oldGenerationGarbageCollectors",
    "gcMetrics.youngGenerationGarbageCollectors",
    "includeTaskMetricsAccumulators",
    "longForm.enabled",
    "erasureCoding.enabled",
    "overwrite",
];
/// Refused, unless they are off or empty.
const UNSUPPORTED: &[&str] = &["excludedPatterns", "logStageExecutorMetrics", "testing"];

#[derive(Clone)]
pub struct Settings {
    pub directory: String,
    pub compresses: bool,
    /// A part ends once it has this many bytes.
    pub part_size: usize,
    pub logs_blocks: bool,
}

impl Settings {
    /// None if the log is off.
    pub fn new(conf: &SparkConf) -> Result<Option<Self>> {
        if conf.flag("spark.eventLog.enabled")? != Some(true) {
            return Ok(None);
        }
        conf.iter().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.trim()))).try_for_each(check)?;
        // Each asks for a smaller log, and zstd gives that.
        let is_codec = |name: &str| ["lz4", "lzf", "snappy", "zstd"].iter().any(|codec| name.contains(codec));
        let is_none = |name: &str| (is_codec(name) || name == "none").then_some(name == "none");
        let codecs = "zstd, lz4, lzf, snappy or none";
        let is_none = conf.parse("spark.eventLog.compression.codec", codecs, |name| is_none(&name.to_lowercase()))?;
        let part_size = conf.bytes("spark.eventLog.rolling.maxFileSize", 1)?.unwrap_or(128 << 20);
        Ok(Some(Self {
            directory: conf.get("spark.eventLog.dir").map_or(format!("file:{DEFAULT_DIRECTORY}"), String::from),
            compresses: conf.flag("spark.eventLog.compress")?.unwrap_or(is_none.is_some()) && is_none != Some(true),
            part_size: if conf.flag("spark.eventLog.rolling.enabled")?.unwrap_or(true) {
                part_size
            } else {
                usize::MAX
            },
            logs_blocks: conf.flag("spark.eventLog.logBlockUpdates.enabled")?.unwrap_or(true),
        }))
    }
}

fn check((name, value): (&str, &str)) -> Result<()> {
    if UNSUPPORTED.contains(&name) && !value.is_empty() && !value.eq_ignore_ascii_case("false") {
        return Err(Error::Unsupported(format!("{PREFIX}{name}={value}. Remove the setting.")));
    }
    let known = [OBEYED, NEEDLESS, UNSUPPORTED].concat();
    if known.contains(&name) {
        return Ok(());
    }
    let nearest = known.iter().min_by_key(|known| strsim::levenshtein(known, name)).unwrap_or(&"dir");
    Err(Error::Invalid(format!("{PREFIX}{name} is not a setting. Did you mean {PREFIX}{nearest}?")))
}
