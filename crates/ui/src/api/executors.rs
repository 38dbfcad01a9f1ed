//! Executors, and the RDDs that they have cached.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use firesteel_runtime::events::BlockSize;
use firesteel_runtime::{Metric, StorageLevel};
use serde_json::{Value, json};

use super::fields::{SHUFFLE_READ, sum};
use super::{Answer, App, Parameters, date, json};
use crate::store::{CachedRdd, Store, Totals};

const DRIVER: &str = "driver";
/// The driver listens for no blocks, so it has no port to name.
const DRIVER_ADDRESS: &str = "localhost:0";

/// Where each executor is. The one with no address is inside the driver.
pub struct Hosts(BTreeMap<u64, Option<SocketAddr>>);

impl Hosts {
    pub fn of(store: &Store) -> Self {
        Self(store.executors.iter().map(|(&id, executor)| (id, executor.description.address)).collect())
    }

    fn find(&self, executor: u64) -> Option<SocketAddr> {
        self.0.get(&executor).copied().flatten()
    }

    pub fn id(&self, executor: u64) -> String {
        if self.0.get(&executor) == Some(&None) { DRIVER.into() } else { executor.to_string() }
    }

    pub fn host(&self, executor: u64) -> String {
        self.find(executor).map_or("localhost".into(), |address| address.ip().to_string())
    }

    fn address(&self, executor: u64) -> String {
        self.find(executor).map_or(DRIVER_ADDRESS.into(), |address| address.to_string())
    }
}

pub async fn active(App(app): App) -> Answer {
    json(Vec::from_iter(executors(&app.store()).into_iter().filter(|executor| executor["isActive"] == true)))
}

pub async fn all(App(app): App) -> Answer {
    json(executors(&app.store()))
}

/// As in Spark, the driver is always first, even if it runs no tasks. Dead executors are last.
pub fn executors(store: &Store) -> Vec<Value> {
    let (hosts, cached) = (Hosts::of(store), store.cached());
    let real = store.executors.iter().map(|(&id, found)| {
        let description = &found.description;
        let mut record =
            usage(description.cores, description.budget, &found.totals, cached.get(&id).copied().unwrap_or_default());
        (record["id"], record["hostPort"]) = (hosts.id(id).into(), hosts.address(id).into());
        (record["isActive"], record["addTime"]) = (found.removed.is_none().into(), date(found.added).into());
        if let Some((time, reason)) = &found.removed {
            (record["removeTime"], record["removeReason"]) = (date(*time).into(), reason.as_str().into());
        }
        record
    });
    let mut records = Vec::from_iter(real);
    if !records.iter().any(|record| record["id"] == DRIVER) {
        let mut record = usage(0, 0, &Totals::default(), Default::default());
        (record["id"], record["hostPort"]) = (DRIVER.into(), DRIVER_ADDRESS.into());
        (record["isActive"], record["addTime"]) = (true.into(), date(store.started).into());
        records.insert(0, record);
    }
    records.sort_by_key(|record| record["isActive"] == false);
    records
}

fn usage(cores: usize, budget: usize, totals: &Totals, (blocks, size): (usize, BlockSize)) -> Value {
    json!({
        "rddBlocks": blocks,
        "memoryUsed": size.memory,
        "diskUsed": size.disk,
        "totalCores": cores,
        "maxTasks": cores,
        "activeTasks": totals.active,
        "failedTasks": totals.failed,
        "completedTasks": totals.succeeded,
        "totalTasks": totals.active + totals.failed + totals.succeeded + totals.killed,
        "totalDuration": totals.duration / 1000,
        "totalGCTime": 0,
        "totalInputBytes": totals.metrics[Metric::InputBytes],
        "totalShuffleRead": sum(SHUFFLE_READ, &totals.metrics),
        "totalShuffleWrite": totals.metrics[Metric::ShuffleWriteBytes],
        "maxMemory": budget,
        "memoryMetrics": {
            "usedOnHeapStorageMemory": size.memory,
            "usedOffHeapStorageMemory": 0,
            "totalOnHeapStorageMemory": budget,
            "totalOffHeapStorageMemory": 0,
        },
        "isBlacklisted": false,
        "isExcluded": false,
        "blacklistedInStages": [],
        "excludedInStages": [],
        "executorLogs": {},
        "attributes": {},
        "resources": {},
        "resourceProfileId": 0,
    })
}

/// Only those that have a block somewhere.
pub async fn rdds(App(app): App) -> Answer {
    let store = app.store();
    let (cached, held) = (store.cached(), store.rdds.values().filter(|rdd| !rdd.blocks.is_empty()));
    json(Vec::from_iter(held.map(|rdd| storage(&store, rdd, &cached))))
}

pub async fn rdd(App(app): App, parameters: Parameters) -> Answer {
    let store = app.store();
    json(storage(&store, parameters.record("RDD", &store.rdds)?.1, &store.cached()))
}

fn total<'a>(sizes: impl IntoIterator<Item = &'a BlockSize>) -> BlockSize {
    let add =
        |sum: BlockSize, size: &BlockSize| BlockSize { memory: sum.memory + size.memory, disk: sum.disk + size.disk };
    sizes.into_iter().fold(BlockSize::default(), add)
}

fn storage(
    store: &Store,
    CachedRdd { description, blocks }: &CachedRdd,
    cached: &BTreeMap<u64, (usize, BlockSize)>,
) -> Value {
    let (hosts, level) = (Hosts::of(store), description.level.unwrap_or(StorageLevel::MEMORY_ONLY));
    let (mut by_partition, mut by_executor) = <(BTreeMap<_, BTreeMap<_, _>>, BTreeMap<_, Vec<_>>)>::default();
    for (&(partition, executor), &size) in blocks {
        by_partition.entry(partition).or_default().insert(executor, size);
        by_executor.entry(executor).or_default().push(size);
    }
    let distribution = by_executor.iter().map(|(id, sizes)| {
        let (BlockSize { memory, disk }, used) = (total(sizes), cached.get(id).map_or(0, |(_, size)| size.memory));
        let remaining = store.executors.get(id).map_or(0, |executor| executor.description.budget.saturating_sub(used));
        json!({
            "address": hosts.address(*id),
            "memoryUsed": memory,
            "memoryRemaining": remaining,
            "diskUsed": disk,
            "onHeapMemoryUsed": memory,
            "offHeapMemoryUsed": 0,
            "onHeapMemoryRemaining": remaining,
            "offHeapMemoryRemaining": 0,
        })
    });
    let partitions = by_partition.iter().map(|(partition, copies)| {
        let BlockSize { memory, disk } = total(copies.values());
        let (use_disk, replication) = (disk > 0, copies.len());
        let use_memory = memory > 0 || !use_disk;
        json!({
            "blockName": format!("rdd_{}_{partition}", description.id),
            "storageLevel": words(StorageLevel { use_disk, use_memory, replication, deserialized: level.deserialized && use_memory }),
            "memoryUsed": memory,
            "diskUsed": disk,
            "executors": Vec::from_iter(copies.keys().map(|&id| hosts.id(id))),
        })
    });
    let BlockSize { memory, disk } = total(blocks.values());
    let mut record = json!({
        "id": description.id,
        "name": description.name,
        "numPartitions": description.partitions,
        "numCachedPartitions": by_partition.len(),
        "storageLevel": words(level),
        "memoryUsed": memory,
        "diskUsed": disk,
    });
    (record["dataDistribution"], record["partitions"]) = (distribution.collect(), partitions.collect());
    record
}

fn words(StorageLevel { use_disk, use_memory, deserialized, replication }: StorageLevel) -> String {
    let (disk, memory) = (if use_disk { "Disk " } else { "" }, if use_memory { "Memory " } else { "" });
    format!("{disk}{memory}{} {replication}x Replicated", if deserialized { "Deserialized" } else { "Serialized" })
}
