//! A stage's tasks as bars, of which there are few however many tasks there are.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::data::milliseconds;
use crate::api::Hosts;
use crate::store::{Task, TaskStatus, Time};

/// Tasks that follow each other share a bar if it stays within one of this many parts of the axis.
const PARTS: u64 = 300;
/// With many lanes, the parts are longer, so that all the lanes together have no more than this.
const ALL_PARTS: u64 = 1200;

struct Bar {
    start: Time,
    end: Time,
    first: u64,
    tasks: usize,
    /// The greatest of its tasks'.
    status: TaskStatus,
}

impl Bar {
    fn to_json(&self, lane: usize) -> Value {
        let Self { start, end, first, tasks, status } = *self;
        let (start, end) = (milliseconds(start), milliseconds(end));
        json!({"start": start, "end": end, "lane": lane, "first": first, "tasks": tasks, "status": status})
    }
}

/// Each executor has a lane for each task that it ran at once.
pub fn bars<'a>(tasks: impl Iterator<Item = &'a Task>, hosts: &Hosts, now: Time) -> Value {
    let mut tasks = Vec::from_iter(tasks);
    tasks.sort_by_key(|task| task.launched);
    let (mut executors, mut last) = (BTreeMap::<u64, Vec<Vec<Bar>>>::new(), 0);
    for task in &tasks {
        let (start, end) = (task.launched, task.launched + task.duration(now));
        let bar = Bar { start, end, first: task.description.id, tasks: 1, status: task.status() };
        let lanes = executors.entry(task.description.executor).or_default();
        match lanes.iter_mut().find(|lane| lane.last().is_some_and(|bar| bar.end <= start)) {
            Some(lane) => lane.push(bar),
            None => lanes.push(vec![bar]),
        }
        last = last.max(end);
    }
    let lanes = executors.values().map(Vec::len).sum::<usize>().max(1) as u64;
    let part = tasks.first().map_or(0, |first| last - first.launched) / (ALL_PARTS / lanes).clamp(1, PARTS);
    for lane in executors.values_mut().flatten() {
        lane.dedup_by(|next, bar| {
            let fits = next.end - bar.start <= part;
            if fits {
                (bar.end, bar.tasks, bar.status) = (next.end, bar.tasks + 1, bar.status.max(next.status));
            }
            fits
        });
    }
    let row = |(&id, lanes): (&u64, &Vec<Vec<Bar>>)| {
        let bars = lanes.iter().enumerate().flat_map(|(at, lane)| lane.iter().map(move |bar| bar.to_json(at)));
        json!({"executor": hosts.id(id), "bars": Value::from_iter(bars)})
    };
    executors.iter().map(row).collect()
}
