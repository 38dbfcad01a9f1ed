//! Work that was done before, and that a cache would have kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use firesteel_runtime::Metric;
use firesteel_runtime::events::{OperatorDescription, RddDescription};

use super::{Finding, NOTABLE, elapsed};
use crate::store::{Execution, Stage, StageStatus, Store};
use crate::units::seconds;

const KIND: &str = "recomputation";
/// How many earlier queries a plan is compared with.
const RECENT: usize = 20;

/// The RDDs that no persisted one hides, from the last back.
fn uncached(stage: &Stage) -> Vec<&RddDescription> {
    let rdds = &stage.description.rdds;
    let mut reached = BTreeSet::from_iter(rdds.first().map(|last| last.id));
    let is_computed = |rdd: &&RddDescription| {
        let is_computed = reached.contains(&rdd.id) && rdd.level.is_none();
        reached.extend(rdd.parents.iter().filter(|_| is_computed));
        is_computed
    };
    rdds.iter().filter(is_computed).collect()
}

pub fn of_rdd(store: &Store, stage: &Stage) -> Option<Finding> {
    let (id, time) = (stage.description.id, elapsed(store, stage));
    let own = Some(uncached(stage)).filter(|_| time >= NOTABLE && stage.owner.execution.is_none())?;
    // Reading a list or a shuffle again is as quick as reading a cache.
    let is_work = |rdd: &RddDescription| match &rdd.parents[..] {
        [] => stage.totals.metrics[Metric::InputBytes] > 0,
        parents => own.iter().any(|parent| parents.contains(&parent.id)),
    };
    let earlier = store.stages.range(..id).map(|(_, earlier)| earlier);
    let earlier =
        earlier.filter(|earlier| earlier.status == StageStatus::Complete && elapsed(store, earlier) >= NOTABLE);
    let mut computed: HashMap<u64, Vec<&Stage>> = HashMap::new();
    earlier
        .for_each(|earlier| uncached(earlier).iter().for_each(|rdd| computed.entry(rdd.id).or_default().push(earlier)));
    let (rdd, before) = own.iter().filter(|rdd| is_work(rdd)).find_map(|rdd| Some((rdd, computed.get(&rdd.id)?)))?;
    let cost = before.iter().map(|earlier| elapsed(store, earlier)).fold(time, u64::min);
    let place = rdd.call_site.as_ref().map_or(String::new(), |site| format!(" ({site})"));
    let cause = format!(
        "RDD {}{place} was computed again, after stage {} had computed it. That cost up to {}.",
        rdd.id,
        before.last()?.description.id,
        seconds(cost)
    );
    let cure = "Call cache() on that RDD before its first action.".into();
    Some(Finding { kind: KIND, stage: Some(id), cause, cure, cost })
}

/// What two runs of the same work have in common.
fn essence(operator: &OperatorDescription) -> Vec<&str> {
    match operator.details.split_once(", files=") {
        // Text is parsed whole, whichever columns are wanted.
        Some((files, _)) if ["CSV", "JSON", "XML"].iter().any(|format| files.starts_with(format)) => vec![files],
        // Each query numbers its columns anew, as in `id#7` and `key@0`. Quoted text counts whole.
        _ => {
            let mut parts = operator.details.split(['#', '@']);
            let first = parts.next().into_iter().chain(operator.details.split('"').skip(1).step_by(2));
            first.chain(parts.map(|part| part.trim_start_matches(char::is_numeric))).collect()
        }
    }
}

/// Whether two that look alike may differ, since a plan shows neither rows nor code.
fn is_opaque(operator: &OperatorDescription) -> bool {
    ["LocalTableScan", "Scan"].contains(&&*operator.name)
        || ["Python", "Pandas", "Arrow"].iter().any(|word| operator.name.contains(word))
}

/// Whether it is no slower than reading a cache.
fn is_quick(operator: &OperatorDescription) -> bool {
    operator.name == "Range" || ["Parquet [", "ORC ["].iter().any(|format| operator.details.starts_with(format))
}

/// For each operator, a hash of it and all that is below it, and the nanoseconds that those took.
fn subtrees(execution: &Execution) -> BTreeMap<u64, (u64, u64)> {
    let mut found = BTreeMap::<u64, (u64, u64)>::new();
    for (&id, (operator, metrics)) in &execution.operators {
        let (hashes, times): (Vec<_>, Vec<_>) =
            operator.inputs.iter().filter_map(|input| found.get(input).copied()).unzip();
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&operator.name, essence(operator), hashes));
        let own = if is_quick(operator) { 0 } else { metrics.time };
        found.insert(id, (hash, times.into_iter().fold(own, u64::saturating_add)));
    }
    found
}

pub fn of_plan(store: &Store, id: u64) -> Option<Finding> {
    let execution = store.executions.get(&id)?;
    if execution.operators.values().any(|(operator, _)| operator.name.starts_with("InMemory")) {
        return None;
    }
    let may_differ = execution.operators.values().any(|(operator, _)| is_opaque(operator));
    let earlier = store.executions.range(..id).rev().take(RECENT);
    // A loop tends to give each round its own rows or function.
    let earlier = earlier.filter(|(_, earlier)| !may_differ || earlier.call_site != execution.call_site);
    let earlier = earlier.collect::<Vec<_>>().into_iter().rev();
    let seen: HashMap<u64, u64> =
        earlier.flat_map(|(&id, earlier)| subtrees(earlier).into_values().map(move |(hash, _)| (hash, id))).collect();
    let repeated =
        subtrees(execution).into_iter().filter_map(|(id, (hash, time))| Some((time / 1000, id, *seen.get(&hash)?)));
    // A cache holds a DataFrame, which comes before its shuffle and its write.
    let is_frame = |id| !["Exchange", "AppendData", "WriteFiles"].contains(&&*execution.operators[&id].0.name);
    let (cost, operator, before) =
        repeated.filter(|found| is_frame(found.1)).max().filter(|found| found.0 >= NOTABLE)?;
    let name = &execution.operators.get(&operator)?.0.name;
    let cause = format!(
        "The plan up to {name} ran again, after query {before} had run it. That took {} of task time.",
        seconds(cost)
    );
    let cure = "If both queries use one DataFrame, call cache() on it, or run CACHE TABLE.".into();
    Some(Finding { kind: KIND, stage: None, cause, cure, cost })
}
