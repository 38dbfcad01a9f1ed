//! What a stage's own tasks show: skew, spill, and too few or too many partitions.

use firesteel_runtime::Metric;

use super::{Finding, NOTABLE, elapsed};
use crate::store::{Stage, Store, Task, TaskStatus};
use crate::units::{seconds, size};

/// A task is out of line if it takes this many times as long as the median.
const SKEW: u64 = 3;
/// In microseconds. Starting a task is a large part of one that is shorter.
const TINY: u64 = 5_000;

/// The lower of two.
fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

fn succeeded(stage: &Stage) -> impl Iterator<Item = &Task> {
    stage.ended_tasks.iter().filter(|task| task.status() == TaskStatus::Succeeded)
}

fn finding(kind: &'static str, stage: &Stage, cost: u64, cause: String, cure: String) -> Option<Finding> {
    Some(Finding { kind, stage: Some(stage.description.id), cause, cure, cost })
}

fn reads_shuffle(stage: &Stage) -> bool {
    stage.totals.metrics[Metric::ShuffleReadRecords] > 0
}

pub fn skew(store: &Store, stage: &Stage) -> Option<Finding> {
    let duration = |task: &Task| task.duration(store.updated);
    let slowest = store.tasks(stage).max_by_key(|task| duration(task))?;
    let (longest, usual) = (duration(slowest), median(succeeded(stage).map(duration))?);
    // A Python worker that must import its libraries first also makes a task slow, but not by much.
    if longest < (SKEW * usual).max(usual + 2 * NOTABLE).max(elapsed(store, stage) / 3) {
        return None;
    }
    // A record can stand for a whole group, so the bytes count too.
    let bytes = |task: &Task| {
        [Metric::InputBytes, Metric::LocalShuffleBytes, Metric::RemoteShuffleBytes]
            .map(|metric| task.metrics[metric])
            .iter()
            .sum::<u64>()
    };
    let (most, typical) = (bytes(slowest), median(succeeded(stage).map(bytes))?);
    let is_larger = most > 2 * typical;
    let mut cause = format!(
        "The task for partition {} took {}, and the median task {}.",
        slowest.description.partition,
        seconds(longest),
        seconds(usual)
    );
    if is_larger {
        cause += &format!(" It read {}, and the median task {}.", size(most), size(typical));
    }
    let cure = match (is_larger && reads_shuffle(stage), stage.owner.execution) {
        (true, Some(_)) if has(stage, "join") => {
            "One key holds much of the data. Filter out a null or default key, join with broadcast(small), or add a \
             random salt to the key."
        }
        (true, Some(_)) => {
            "One key holds much of the data. Filter out a null or default key, or add a column to the key."
        }
        (true, None) => {
            "One key holds much of the data. Use reduceByKey or aggregateByKey in place of groupByKey, broadcast the \
             small side of a join, or add a random salt to the key."
        }
        _ => "The work is uneven across partitions. Call repartition() before the slow step to spread it.",
    };
    finding("skew", stage, longest - usual, cause, cure.into())
}

pub fn partitions(store: &Store, stage: &Stage) -> Option<Finding> {
    let (tasks, time, start) = (stage.description.tasks, elapsed(store, stage), stage.first_launch?);
    let present = store.executors.values().filter(|executor| executor.removed.as_ref().is_none_or(|end| end.0 > start));
    let present = present.filter(|executor| executor.added <= start + time);
    let cores: usize = present.map(|executor| executor.description.cores).sum();
    let count = 4 * cores;
    let or_change = || setting(store, stage).map_or(String::new(), |setting| format!(", or change {setting}"));
    // `take` reads few of the partitions on purpose.
    let is_whole = stage.description.rdds.first().is_none_or(|last| last.partitions <= tasks);
    if tasks < cores && is_whole && time >= 2 * NOTABLE && !overlaps(store, stage) {
        let (idle, plural) = (cores - tasks, if tasks == 1 { "" } else { "s" });
        let cause = format!(
            "The stage had {tasks} task{plural} for {cores} cores, which left {idle} idle for {}.",
            seconds(time)
        );
        let cure = if tasks == 1 && has(stage, "window") && exchanges(store, stage).any(|by| by == "SinglePartition") {
            "A window with no partition key runs in one task. Give it partitionBy(), or filter its input first.".into()
        } else if has(stage, "coalesce") {
            format!("coalesce({tasks}) also narrows the steps before it. Call repartition({tasks}) in its place.")
        } else {
            let note = if has(stage, "filescan") { " A gzip file is never split." } else { "" };
            format!("Call repartition({count}) before the slow step{}.{note}", or_change())
        };
        return finding("too few partitions", stage, time * idle as u64 / cores as u64, cause, cure);
    }
    let usual = median(succeeded(stage).map(|task| task.duration(store.updated)))?;
    (tasks >= 25 * count && usual < TINY && time >= NOTABLE).then_some(())?;
    let cause = format!(
        "The stage had {tasks} tasks, and the median took {}, so starting them was much of its {}.",
        seconds(usual),
        seconds(time)
    );
    finding("too many partitions", stage, time / 2, cause, format!("Call coalesce({count}){}.", or_change()))
}

/// What decided the number of tasks, if the user can set it.
fn setting(store: &Store, stage: &Stage) -> Option<&'static str> {
    let exchanged =
        |start| exchanges(store, stage).any(|by| by.ends_with(&format!("{start}{})", stage.description.tasks)));
    match (stage.owner.execution, reads_shuffle(stage)) {
        (None, true) => Some("the shuffle's numPartitions"),
        (None, false) => Some("the source's numSlices or minPartitions"),
        (_, true) if exchanged("(") => Some("the number given to repartition()"),
        (_, true) => exchanged(", ").then_some("spark.sql.shuffle.partitions, unless repartition() gave the number"),
        _ if has(stage, "filescan") => Some("spark.sql.files.maxPartitionBytes"),
        _ => (!has(stage, "localtablescan")).then_some("the source's numPartitions"),
    }
}

/// Whether the stage runs an operator with this in its name.
fn has(stage: &Stage, operator: &str) -> bool {
    stage.description.rdds.iter().any(|rdd| rdd.name.to_lowercase().contains(operator))
}

/// How each exchange of the stage's query partitions its rows.
fn exchanges<'a>(store: &'a Store, stage: &Stage) -> impl Iterator<Item = &'a str> {
    let query = stage.owner.execution.and_then(|id| store.executions.get(&id));
    let operators = query.into_iter().flat_map(|query| query.operators.values());
    operators.filter(|(operator, _)| operator.name == "Exchange").map(|(operator, _)| &*operator.details)
}

/// Whether another stage used the cores that this one left, for at least half of its time.
fn overlaps(store: &Store, stage: &Stage) -> bool {
    let span = |stage: &Stage| stage.first_launch.map(|start| (start, start + elapsed(store, stage)));
    let others = store.stages.values().filter(|other| other.description.id != stage.description.id).filter_map(span);
    span(stage).is_some_and(|(start, end)| {
        others.map(|other| other.1.min(end).saturating_sub(other.0.max(start))).sum::<u64>() > (end - start) / 2
    })
}

pub fn spill(store: &Store, stage: &Stage) -> Option<Finding> {
    let spilled = Some(stage.totals.metrics[Metric::DiskSpilled]).filter(|&bytes| bytes > 0)?;
    let is_local = store.executors.values().all(|executor| executor.description.address.is_none());
    let memory = if is_local { "spark.driver.memory" } else { "spark.executor.memory" };
    let cause = format!("Its tasks ran out of memory, and wrote {} to disk.", size(spilled));
    // More partitions split neither one key nor the output that waits for the next stage.
    let can_split = reads_shuffle(stage) && stage.description.tasks > 1 && skew(store, stage).is_none();
    let cure = match setting(store, stage).filter(|_| can_split) {
        Some(setting) => format!("Raise {memory}. Or, so that each task holds less, raise {setting}."),
        None => format!("Raise {memory}, or drop the rows and columns that you do not need before this step."),
    };
    finding("spill", stage, elapsed(store, stage) / 2, cause, cure)
}
