//! Settings, under Spark's keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::log::{WARN, log};
use crate::{Error, Result};

/// An application's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SparkConf(BTreeMap<String, String>);

/// Settings whose keys start or end like this tune the JVM or its serialisers.
const JVM_PREFIXES: &[&str] = &[
    "spark.kryo",
    "spark.serializer",
    "spark.memory.offHeap",
    "spark.jars",
    "spark.cleaner.periodicGC",
    "spark.sql.codegen",
];
const JVM_SUFFIXES: &[&str] = &[
    "JavaOptions",
    "extraClassPath",
    "extraLibraryPath",
    "userClassPathFirst",
    "memoryOverhead",
    "memoryOverheadFactor",
];

/// What Python, PySpark's client and idle workers take, whatever the job.
const RESERVED_MEMORY: usize = 128 << 20;

/// Switches that promise something which we would not deliver.
const UNSUPPORTED_SWITCHES: &[&str] =
    &["spark.io.encryption.enabled", "spark.network.crypto.enabled", "spark.ssl.enabled"];

impl SparkConf {
    /// Settings whose master is `$MASTER`, if that is set.
    pub fn new() -> Self {
        std::env::var("MASTER").map_or_else(|_| Self::default(), |master| Self::default().set_master(master))
    }

    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.0.insert(key.into(), value.to_string());
        self
    }

    pub fn set_master(self, master: impl ToString) -> Self {
        self.set("spark.master", master)
    }

    pub fn set_app_name(self, name: impl ToString) -> Self {
        self.set("spark.app.name", name)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn master(&self) -> &str {
        self.get("spark.master").unwrap_or("local[*]")
    }

    pub fn parse<T>(&self, key: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |value| Error::Invalid(format!("{key} is \"{value}\", but it must be {expected}."));
        self.get(key).map(|value| parse(value.trim()).ok_or_else(|| invalid(value))).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parse(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    pub fn count<T: FromStr + Default + PartialOrd>(&self, key: &str) -> Result<Option<T>> {
        self.parse(key, "a whole number above 0", positive)
    }

    /// A bare number counts in `unit`.
    pub fn bytes(&self, key: &str, unit: usize) -> Result<Option<usize>> {
        self.parse(key, "a size such as 512m or 4g", |text| {
            let (number, suffix) = split_unit(text)?;
            let prefix = suffix.strip_suffix('b').unwrap_or(&suffix);
            let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
            usize::try_from(number).ok()?.checked_mul(if suffix.is_empty() { unit } else { 1 << (10 * power) })
        })
    }

    pub(crate) fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parse(key, "a time such as 500ms or 3s", |text| {
            let (number, suffix) = split_unit(text)?;
            let units = [("", 1), ("ms", 1), ("s", 1000), ("m", 60_000), ("min", 60_000), ("h", 3_600_000)];
            Some(Duration::from_millis(number.checked_mul(units.iter().find(|(name, _)| *name == suffix)?.1)?))
        })
    }

    pub(crate) fn local_directory(&self) -> PathBuf {
        let first = self.get("spark.local.dir").and_then(|folders| folders.split(',').next());
        first.map_or_else(std::env::temp_dir, PathBuf::from)
    }

    /// The budget within the memory that `key` gives a process. The rest is for code and data that nothing counts.
    pub(crate) fn budget(&self, key: &str, default: usize) -> Result<usize> {
        let in_range = |text: &str| text.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
        let fraction: f64 = self.parse("spark.memory.fraction", "between 0 and 1", in_range)?.unwrap_or(0.6);
        let memory = self.bytes(key, 1 << 20)?.unwrap_or(default);
        Ok(((memory - RESERVED_MEMORY.min(memory / 4)) as f64 * fraction) as usize)
    }

    /// Refuses what we cannot honour, and gives one notice for what only a JVM would use.
    pub(crate) fn check(&self) -> Result<()> {
        self.get("spark.log.level").map(crate::set_log_level).transpose()?;
        let is_on = |key: &&&str| self.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
        if let Some(key) = UNSUPPORTED_SWITCHES.iter().find(is_on) {
            return Err(Error::Unsupported(format!("{key}=true. Remove the setting.")));
        }
        let is_for_jvm = |key: &&str| {
            JVM_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
                || JVM_SUFFIXES.iter().any(|end| key.ends_with(end))
        };
        let ignored: Vec<_> = self.iter().map(|(key, _)| key).filter(is_for_jvm).collect();
        if !ignored.is_empty() {
            log(WARN, format_args!("there is no JVM, so these settings are ignored: {}", ignored.join(", ")));
        }
        Ok(())
    }
}

impl<K: Into<String>, V: ToString> FromIterator<(K, V)> for SparkConf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(settings: I) -> Self {
        settings.into_iter().fold(Self::default(), |conf, (key, value)| conf.set(key, value))
    }
}

fn positive<T: FromStr + Default + PartialOrd>(text: &str) -> Option<T> {
    text.trim().parse().ok().filter(|number| *number > T::default())
}

fn split_unit(text: &str) -> Option<(u64, String)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Where tasks run.
#[derive(Clone, Copy)]
pub(crate) enum Master {
    Local { threads: usize, max_failures: u32 },
    LocalCluster { executors: usize, cores: usize, megabytes: usize },
}

/// Far above any machine's cores, and below what would exhaust its threads or processes.
const MAX_LOCAL_SLOTS: usize = 4096;

impl FromStr for Master {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        if ["spark://", "k8s://", "mesos://", "yarn"].iter().any(|manager| url.starts_with(manager)) {
            return Err(Error::Unsupported(format!(
                "the master {url} yet. Use local[N] or local-cluster[N,cores,MB]."
            )));
        }
        let threads = |text: &str| match text.trim() {
            "*" => std::thread::available_parallelism().ok().map(usize::from),
            text => positive(text),
        };
        let parse = || {
            let (name, arguments) = if url == "local" { (url, "1") } else { url.strip_suffix(']')?.split_once('[')? };
            Some(match (name, &arguments.split(',').collect::<Vec<_>>()[..]) {
                ("local", [n]) => Self::Local { threads: threads(n)?, max_failures: 1 },
                ("local", [n, failures]) => Self::Local { threads: threads(n)?, max_failures: positive(failures)? },
                ("local-cluster", [n, cores, megabytes]) => Self::LocalCluster {
                    executors: positive(n)?,
                    cores: positive(cores)?,
                    megabytes: positive(megabytes)?,
                },
                _ => return None,
            })
        };
        parse().filter(|master| master.slots() <= MAX_LOCAL_SLOTS).ok_or_else(|| {
            Error::Invalid(format!(
                "Could not parse Master URL: '{url}'. Use local, local[N], local[*], local[N,maxFailures] or \
                 local-cluster[N,cores,MB], with 1 to {MAX_LOCAL_SLOTS} cores in all."
            ))
        })
    }
}

impl Master {
    pub fn slots(self) -> usize {
        match self {
            Self::Local { threads, .. } => threads,
            Self::LocalCluster { executors, cores, .. } => executors.saturating_mul(cores),
        }
    }
}
