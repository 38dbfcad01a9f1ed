//! Cached RDDs.

use std::collections::BTreeMap;

use firesteel_runtime::StorageLevel;
use firesteel_runtime::events::BlockSize;
use serde_json::{Value, json};

use super::{Answer, App, Hosts, Parameters, json};
use crate::store::{CachedRdd, Store};

/// Only those that have a block somewhere.
pub async fn list(App(app): App) -> Answer {
    let store = app.store();
    let (cached, held) = (store.cached(), store.rdds.values().filter(|rdd| !rdd.blocks.is_empty()));
    json(Vec::from_iter(held.map(|rdd| storage(&store, rdd, &cached))))
}

pub async fn one(App(app): App, parameters: Parameters) -> Answer {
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
