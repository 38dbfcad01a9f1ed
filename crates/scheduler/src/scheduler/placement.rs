//! Which stage gets the next free slot, and on which executor.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Scheduler;
use crate::protocol::*;
use crate::stage::TaskState;

pub(super) struct Attempt {
    pub stage: StageId,
    pub index: usize,
    pub executor: ExecutorId,
    pub epoch: u64,
}

#[derive(Default)]
pub(super) struct Slots {
    free: HashMap<ExecutorId, usize>,
    /// The executors with a free slot.
    idle: BTreeSet<ExecutorId>,
    /// Executors take turns, starting from this id, so that a stage spreads out.
    turn: u64,
}

impl Slots {
    pub fn has(&self, executor: ExecutorId) -> bool {
        self.free.contains_key(&executor)
    }

    pub fn add(&mut self, executor: ExecutorId, slots: usize) {
        *self.free.entry(executor).or_default() += slots;
        if slots > 0 {
            self.idle.insert(executor);
        }
    }

    pub fn remove(&mut self, executor: ExecutorId) {
        self.free.remove(&executor);
        self.idle.remove(&executor);
    }

    fn in_turn(&self) -> impl Iterator<Item = ExecutorId> {
        self.idle.range(ExecutorId(self.turn)..).chain(self.idle.range(..ExecutorId(self.turn))).copied()
    }

    fn take(&mut self, executor: ExecutorId) {
        self.turn = executor.0 + 1;
        if *self.free.entry(executor).and_modify(|slots| *slots -= 1).or_default() == 0 {
            self.idle.remove(&executor);
        }
    }
}

impl<R, E: Clone> Scheduler<R, E> {
    pub(super) fn launch_tasks(&mut self) {
        let mut waiting = BTreeSet::new();
        while !self.slots.idle.is_empty()
            && let Some(&id) = self.runnable.difference(&waiting).min_by_key(|&&id| self.rank(id))
        {
            let stage = &self.stages[&id];
            let gang = stage.is_barrier.then_some(stage.tasks.len());
            if let Some(tasks) = gang
                && let free = self.slots.free.values().sum::<usize>()
                && free < tasks
            {
                // Slots are saved up for it, unless the whole cluster has too few.
                if free + self.attempts.len() >= tasks {
                    return;
                }
                waiting.insert(id);
            } else if !(0..gang.unwrap_or(1)).all(|_| self.launch_task(id, gang)) {
                waiting.insert(id);
            }
            if !self.stages[&id].has_queued_tasks() {
                self.runnable.remove(&id);
            }
        }
    }

    /// The lowest goes first: pools below their minimum share, then pools by their running tasks for their weight, and
    /// within a pool the oldest job or, if the pool is fair, the stage with the fewest running tasks.
    fn rank(&self, id: StageId) -> impl Ord + use<R, E> {
        let stage = &self.stages[&id];
        let (Pool { weight, min_share, is_fair }, running) = self.pools[stage.pool];
        let is_served = running >= min_share;
        let load = ((running as u64) << 32) / if is_served { weight.max(1) } else { min_share } as u64;
        (is_served, load, stage.pool, if is_fair { stage.running } else { 0 }, stage.priority, id)
    }

    fn launch_task(&mut self, id: StageId, gang: Option<usize>) -> bool {
        let Some(stage) = self.stages.get_mut(&id) else { return false };
        let wait = if gang.is_some() { Default::default() } else { self.config.locality_wait };
        let offer = |executor| Some((executor, stage.next_task(executor, self.now, wait)?));
        let Some((executor, (index, locality))) = self.slots.in_turn().find_map(offer) else { return false };
        let (shuffle, task, epoch) = (stage.shuffle(), &mut stage.tasks[index], self.lineage.epoch);
        let description = TaskDescription {
            id: TaskId(self.next_task),
            job: stage.priority,
            stage: id,
            rdd: stage.rdd,
            index,
            partition: task.partition,
            locality,
            attempt: task.attempts,
            gang,
            shuffle,
            epoch,
        };
        self.next_task += 1;
        task.attempts += 1;
        task.state = TaskState::Running(description.id);
        stage.running += 1;
        self.pools[stage.pool].1 += 1;
        self.slots.take(executor);
        self.attempts.insert(description.id, Attempt { stage: id, index, executor, epoch });
        self.commands.push_back(Command::Launch(executor, description));
        true
    }
}
