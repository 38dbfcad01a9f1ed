//! A table's partitions, each named by its directory, as in `year=2024/month=1`.
//!
//! A managed table has those whose directories exist, so one step commits both its files and its partitions. An external
//! table has those that it has adopted, since other programs write there too.

use std::collections::BTreeSet;
use std::fs;

use firesteel_physical::from_runtime;
use firesteel_plan::{Alteration, DataType, PartitionSpec, Result, SparkError};
use firesteel_runtime::storage::{Commit, SaveMode};
use firesteel_sources::{parse_partition, partition_directory};

use crate::insert::cast;
use crate::names::QualifiedName;
use crate::query::Query;
use crate::store::{StoredTable, changing};

/// What `PARTITION (...)` says of each partition column: nothing, null, or a value as a directory spells it.
pub(crate) struct Selection(Vec<(String, Option<Option<String>>)>);

impl Selection {
    pub fn value(&self, column: &str) -> Option<Option<&str>> {
        self.0.iter().find(|(name, _)| name == column)?.1.as_ref().map(Option::as_deref)
    }

    /// If it is just one partition.
    pub fn directory(&self) -> Option<String> {
        let parts = self.0.iter().map(|(name, value)| Some(partition_directory(name, value.as_ref()?.as_deref())));
        parts.collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty()).map(|parts| parts.join("/"))
    }

    pub fn covers(&self, directory: &str) -> bool {
        let found = directory.split('/').map(|part| parse_partition(part).and_then(|(_, value)| value));
        self.0.iter().zip(found).all(|((_, wanted), found)| wanted.as_ref().is_none_or(|wanted| *wanted == found))
    }
}

impl Query<'_> {
    pub fn select_partitions(&self, table: &StoredTable, spec: &PartitionSpec) -> Result<Selection> {
        let fields = table.partition_fields();
        let mut selection: Vec<_> = fields.iter().map(|field| (field.name.clone(), None)).collect();
        for (column, value) in spec {
            let missing =
                || SparkError::analysis("PARTITIONS_NOT_FOUND", format!("`{column}` is not a partition column."));
            let at = self.position(fields, column).ok_or_else(missing)?;
            if let Some(value) = value {
                let value = cast(value.clone().cast(DataType::String), &fields[at]).cast(DataType::String);
                let text =
                    self.evaluate(value)?.0.try_as_str().flatten().filter(|text| !text.is_empty()).map(str::to_owned);
                let width = if let DataType::Char(length) = fields[at].data_type { length as usize } else { 0 };
                selection[at].1 =
                    Some(text.map(|text| text.clone() + &" ".repeat(width.saturating_sub(text.chars().count()))));
            }
        }
        Ok(Selection(selection))
    }

    /// The partitions that `spec` covers.
    pub fn matching(&self, table: &StoredTable, spec: &PartitionSpec) -> Result<Vec<String>> {
        let selection = self.select_partitions(table, spec)?;
        Ok(partitions(table)?.into_iter().filter(|partition| selection.covers(partition)).collect())
    }

    pub fn one_partition(&self, table: &StoredTable, spec: &PartitionSpec) -> Result<String> {
        self.select_partitions(table, spec)?.directory().ok_or_else(|| {
            let message = format!("Give a value for each of {}.", table.layout.partition_by.join(", "));
            SparkError::analysis("_LEGACY_ERROR_TEMP_1232", message)
        })
    }

    pub fn alter_partitions(&self, name: &QualifiedName, table: &StoredTable, change: &Alteration) -> Result<()> {
        let (known, mut added, mut removed) = (partitions(table)?, BTreeSet::new(), BTreeSet::new());
        let taken = |directory: &str| {
            SparkError::analysis("PARTITIONS_ALREADY_EXIST", format!("{name} has {directory} already."))
        };
        match change {
            Alteration::AddPartitions { partitions, if_not_exists } => {
                for (spec, location) in partitions {
                    let directory = self.one_partition(table, spec)?;
                    let location = location.as_ref().map(|location| table.location.resolve(location));
                    if location.transpose()?.is_some_and(|location| location != table.location.join(&directory)) {
                        return Err(SparkError::unsupported("a partition with a location of its own"));
                    } else if known.contains(&directory) && !if_not_exists {
                        return Err(taken(&directory));
                    }
                    added.insert(directory);
                }
                create(table, &added)?;
            }
            Alteration::DropPartitions { partitions, if_exists } => {
                for spec in partitions {
                    // Only Hive's catalog drops several partitions for one clause.
                    let is_hive = self.conf.get("spark.sql.catalogImplementation") == Some("hive");
                    let mut found = self.matching(table, spec)?;
                    found.retain(|_| is_hive || spec.len() == table.layout.partition_by.len());
                    if spec.iter().any(|(_, value)| value.is_none()) || found.is_empty() && !if_exists {
                        return Err(no_partition(name));
                    }
                    removed.extend(found);
                }
                if !table.external {
                    empty(table, SaveMode::Append, removed.iter().cloned().collect())?;
                }
            }
            Alteration::RenamePartition { from, to } => {
                let (from, to) = (self.one_partition(table, from)?, self.one_partition(table, to)?);
                if !known.contains(&from) {
                    return Err(no_partition(name));
                } else if known.contains(&to) {
                    return Err(taken(&to));
                } else if table.external {
                    return Err(SparkError::unsupported("renaming a partition of an external table"));
                }
                let root = table.location.require_local("renaming a partition")?;
                create(table, [&to])?;
                fs::rename(root.join(from), root.join(to)).map_err(changing(root))?;
            }
            _ if table.layout.partition_by.is_empty() => {
                return Err(SparkError::analysis(
                    "NOT_A_PARTITIONED_TABLE",
                    format!("{name} has no partition columns."),
                ));
            }
            &Alteration::Repair { add, drop } => {
                let existing = directories(table)?;
                added.extend(existing.difference(&known).filter(|_| add).cloned());
                removed.extend(known.difference(&existing).filter(|_| drop).cloned());
            }
            _ => return Err(SparkError::internal("an alteration has no rule")),
        }
        self.update(name, |table| {
            table.partitions.extend(added.into_iter().filter(|_| table.external));
            table.partitions.retain(|partition| !removed.contains(partition));
            table.statistics = None;
            Ok(())
        })
    }

    pub fn truncate(&self, parts: &[String], spec: &PartitionSpec) -> Result<()> {
        let (name, table) = self.table_for(parts, "TRUNCATE TABLE")?;
        if !self.is_of_files(&table.provider) {
            return Err(SparkError::unsupported(format!("TRUNCATE TABLE for the format `{}`", table.provider)));
        } else if table.external {
            let message = format!("{name} is external, so its files are not the catalog's to delete.");
            return Err(SparkError::analysis("CANNOT_TRUNCATE_EXTERNAL_TABLE", message));
        }
        let found = self.matching(&table, spec)?;
        if found.is_empty() && self.select_partitions(&table, spec)?.directory().is_some() {
            return Err(no_partition(&name));
        }
        empty(&table, if spec.is_empty() { SaveMode::Overwrite } else { SaveMode::Append }, found.clone())?;
        create(&table, &found)?;
        self.changed(&name);
        self.update(&name, |table| {
            table.statistics = None;
            Ok(())
        })
    }
}

pub(crate) fn partitions(table: &StoredTable) -> Result<BTreeSet<String>> {
    if table.external { Ok(table.partitions.clone()) } else { directories(table) }
}

/// The partitions whose directories exist.
pub(crate) fn directories(table: &StoredTable) -> Result<BTreeSet<String>> {
    let columns = &table.layout.partition_by;
    let is_partition = |level: usize, child: &str| {
        parse_partition(child).is_some_and(|(name, _)| name.eq_ignore_ascii_case(&columns[level]))
    };
    table.place()?.directories(columns.len(), is_partition)
}

pub(crate) fn no_partition(name: &QualifiedName) -> SparkError {
    SparkError::analysis("PARTITIONS_NOT_FOUND", format!("{name} has no such partition. SHOW PARTITIONS lists them."))
}

fn create<'a>(table: &StoredTable, partitions: impl IntoIterator<Item = &'a String>) -> Result<()> {
    partitions.into_iter().try_for_each(|partition| table.location.join(partition).create())
}

/// Commits a write of no files, so that all that it replaces goes at once.
fn empty(table: &StoredTable, mode: SaveMode, replaced: Vec<String>) -> Result<()> {
    let commit = Commit::begin(&table.place()?.path(), mode).map_err(from_runtime)?;
    commit.map_or(Ok(()), |commit| commit.replacing(replaced).commit(vec![]).map(drop)).map_err(from_runtime)
}
