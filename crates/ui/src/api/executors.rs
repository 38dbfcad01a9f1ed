//! Executors.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use firesteel_runtime::Metric;
use firesteel_runtime::events::BlockSize;
use serde_json::{Value, json};

use super::fields::{SHUFFLE_READ, sum};
use super::{Answer, App, date, json};
use crate::store::{Store, Totals};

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

    pub fn address(&self, executor: u64) -> String {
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
