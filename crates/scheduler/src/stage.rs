//! A stage's tasks, and the choice of which one an executor gets next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::{ExecutorId, JobId, Lineage, Locality, RddId, ShuffleId, StageId, TaskId};

#[derive(Clone, Copy)]
pub(crate) enum Output {
    Result(JobId),
    Shuffle(ShuffleId),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskState {
    Pending,
    Running(TaskId),
    Done,
}

pub(crate) struct Task {
    pub partition: usize,
    pub state: TaskState,
    pub attempts: u32,
    pub failures: u32,
    /// Whether a result has been delivered. Only a barrier stage runs a task again after that.
    pub is_delivered: bool,
}

pub(crate) struct Stage {
    pub rdd: RddId,
    pub output: Output,
    /// The job that first needed the stage. Lower ids run first.
    pub priority: JobId,
    pub pool: usize,
    /// Its tasks start together, and if one fails they all start again.
    pub is_barrier: bool,
    pub is_submitted: bool,
    pub running: usize,
    pub tasks: Vec<Task>,
    pub unfinished: usize,
    /// The stages that must finish before any more tasks start.
    pub parents: BTreeSet<StageId>,
    pub children: BTreeSet<StageId>,
    /// Losses of input since a task last succeeded.
    pub fetch_failures: u32,
    /// Indices into `tasks`, by the executor they prefer. An entry is stale once its task is no longer pending.
    queues: BTreeMap<Option<ExecutorId>, VecDeque<usize>>,
    /// When a task last started where it preferred to.
    last_local_launch: Duration,
}

impl Stage {
    /// Takes each task's partition, and whether its output already exists.
    pub fn new(
        rdd: RddId,
        output: Output,
        (priority, pool): (JobId, usize),
        tasks: impl Iterator<Item = (usize, bool)>,
    ) -> Self {
        let state = |done| if done { TaskState::Done } else { TaskState::Pending };
        let tasks: Vec<_> = tasks
            .map(|(partition, done)| Task {
                partition,
                state: state(done),
                attempts: 0,
                failures: 0,
                is_delivered: false,
            })
            .collect();
        Self {
            rdd,
            output,
            priority,
            pool,
            is_barrier: false,
            is_submitted: false,
            running: 0,
            unfinished: tasks.iter().filter(|task| task.state == TaskState::Pending).count(),
            tasks,
            parents: BTreeSet::new(),
            children: BTreeSet::new(),
            fetch_failures: 0,
            queues: BTreeMap::new(),
            last_local_launch: Duration::ZERO,
        }
    }

    pub fn shuffle(&self) -> Option<ShuffleId> {
        if let Output::Shuffle(shuffle) = self.output { Some(shuffle) } else { None }
    }

    pub fn has_pending_tasks(&self) -> bool {
        self.tasks.iter().any(|task| task.state == TaskState::Pending)
    }

    pub fn has_queued_tasks(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Queues every pending task by where its cached data is now.
    pub fn requeue(&mut self, lineage: &Lineage, now: Duration) {
        self.queues.clear();
        self.last_local_launch = now;
        for index in 0..self.tasks.len() {
            if self.tasks[index].state == TaskState::Pending {
                self.enqueue(index, lineage);
            }
        }
    }

    pub fn enqueue(&mut self, index: usize, lineage: &Lineage) {
        let preferred = lineage.preferred_executors(self.rdd, self.tasks[index].partition);
        if preferred.is_empty() {
            self.queues.entry(None).or_default().push_back(index);
        }
        for &executor in preferred {
            self.queues.entry(Some(executor)).or_default().push_back(index);
        }
    }

    /// Delay scheduling: a task that prefers another executor comes here only after `wait` without a local launch.
    pub fn next_task(&mut self, executor: ExecutorId, now: Duration, wait: Duration) -> Option<(usize, Locality)> {
        if let Some(index) = self.pop(Some(executor)) {
            self.last_local_launch = now;
            return Some((index, Locality::Preferred));
        }
        let mut index = self.pop(None).map(|index| (index, Locality::NoPreference));
        while index.is_none() && now >= self.last_local_launch + wait {
            index = self.pop(*self.queues.keys().next()?).map(|index| (index, Locality::Elsewhere));
        }
        index
    }

    fn pop(&mut self, preferring: Option<ExecutorId>) -> Option<usize> {
        let queue = self.queues.get_mut(&preferring)?;
        let index = std::iter::from_fn(|| queue.pop_front()).find(|&i| self.tasks[i].state == TaskState::Pending);
        if queue.is_empty() {
            self.queues.remove(&preferring);
        }
        index
    }
}
