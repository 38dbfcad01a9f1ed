//! The state machine that moves jobs and stages along.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use crate::Lineage;
use crate::protocol::*;
use crate::stage::{Output, Stage, TaskState};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// A job is aborted when one of its tasks has failed this often.
    pub max_task_failures: u32,
    /// A job is aborted when a stage loses its input this often with no task succeeding in between.
    pub max_fetch_failures: u32,
    /// How long tasks wait for the executor that holds their cached data.
    pub locality_wait: Duration,
}

struct Attempt {
    stage: StageId,
    index: usize,
    executor: ExecutorId,
    epoch: u64,
}

pub struct Scheduler<R, E> {
    config: Config,
    now: Duration,
    lineage: Lineage,
    /// Each job's last stage.
    jobs: HashMap<JobId, StageId>,
    stages: BTreeMap<StageId, Stage>,
    map_stages: HashMap<ShuffleId, StageId>,
    /// Stages that may have a task to launch, in the order they are served.
    runnable: BTreeSet<(JobId, StageId)>,
    /// Outlives its stage, because a killed task holds its slot until it ends.
    attempts: BTreeMap<TaskId, Attempt>,
    free_slots: HashMap<ExecutorId, usize>,
    /// The executors with a free slot.
    idle: BTreeSet<ExecutorId>,
    next_stage: u64,
    next_task: u64,
    commands: VecDeque<Command<R, E>>,
}

impl<R, E: Clone> Scheduler<R, E> {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            now: Duration::ZERO,
            lineage: Lineage::default(),
            jobs: HashMap::default(),
            stages: BTreeMap::new(),
            map_stages: HashMap::default(),
            runnable: BTreeSet::new(),
            attempts: BTreeMap::new(),
            free_slots: HashMap::default(),
            idle: BTreeSet::new(),
            next_stage: 0,
            next_task: 0,
            commands: VecDeque::new(),
        }
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub fn poll(&mut self) -> Option<Command<R, E>> {
        self.commands.pop_front()
    }

    pub fn handle(&mut self, event: Event<R, E>) {
        match event {
            Event::RddCreated(rdd, info) => drop(self.lineage.rdds.insert(rdd, info)),
            Event::RddDropped(rdd) => {
                self.lineage.rdds.remove(&rdd);
                self.lineage.remove_blocks_of(rdd);
            }
            Event::RddUnpersisted(rdd) => self.lineage.remove_blocks_of(rdd),
            Event::ShuffleCreated(shuffle, rdd) => self.lineage.add_shuffle(shuffle, rdd),
            Event::ShuffleDropped(shuffle) => drop(self.lineage.shuffles.remove(&shuffle)),
            Event::BlockCached(block, executor) if self.free_slots.contains_key(&executor) => {
                self.lineage.add_block(block, executor);
            }
            Event::BlockCached(..) => {}
            Event::BlockEvicted(block, executor) => self.lineage.remove_block(block, executor),
            Event::ExecutorAdded { executor, slots } => self.add_free_slots(executor, slots),
            Event::ExecutorLost(executor) => self.executor_lost(executor),
            Event::JobSubmitted(job, goal) => self.job_submitted(job, goal),
            Event::JobCancelled(job) => self.end_job(job, Err(JobFailure::Cancelled)),
            Event::TaskEnded(task, outcome) => self.task_ended(task, outcome),
            Event::Tick(now) => self.now = now,
        }
        self.launch_tasks();
    }

    fn job_submitted(&mut self, job: JobId, goal: Goal) {
        let (rdd, partitions, shuffles) = match goal {
            Goal::Partitions(rdd, partitions) if partitions.is_empty() => (rdd, partitions, Vec::new()),
            Goal::Partitions(rdd, partitions) => (rdd, partitions, self.lineage.missing_shuffles(rdd)),
            Goal::Shuffle(shuffle) => (self.lineage.shuffles[&shuffle].rdd, Vec::new(), vec![shuffle]),
        };
        let tasks = partitions.into_iter().map(|partition| (partition, false));
        let stage = self.add_stage(Stage::new(rdd, Output::Result(job), job, tasks));
        self.jobs.insert(job, stage);
        self.submit(stage, shuffles);
    }

    fn add_stage(&mut self, stage: Stage) -> StageId {
        let id = StageId(self.next_stage);
        self.next_stage += 1;
        self.stages.insert(id, stage);
        id
    }

    /// Makes a stage wait for those of `shuffles` that are incomplete, and submits the map stages that fill them.
    fn submit(&mut self, id: StageId, shuffles: Vec<ShuffleId>) {
        let mut work = VecDeque::from([(id, shuffles)]);
        while let Some((id, mut shuffles)) = work.pop_front() {
            let Some(priority) = self.stages.get(&id).map(|stage| stage.priority) else { continue };
            shuffles.retain(|&shuffle| !self.lineage.is_complete(shuffle));
            for shuffle in shuffles {
                let parent = self.map_stages.get(&shuffle).copied().unwrap_or_else(|| {
                    let known = &self.lineage.shuffles[&shuffle];
                    let (rdd, tasks) = (known.rdd, known.outputs.iter().map(Option::is_some).enumerate());
                    let parent = self.add_stage(Stage::new(rdd, Output::Shuffle(shuffle), priority, tasks));
                    self.map_stages.insert(shuffle, parent);
                    work.push_back((parent, self.lineage.missing_shuffles(rdd)));
                    parent
                });
                self.stages.entry(parent).and_modify(|parent| _ = parent.children.insert(id));
                self.stages.entry(id).and_modify(|stage| _ = stage.parents.insert(parent));
            }
            let Some(stage) = self.stages.get_mut(&id) else { continue };
            if !stage.parents.is_empty() {
                self.runnable.remove(&(priority, id));
            } else if stage.unfinished == 0 {
                self.finish(id);
            } else {
                stage.requeue(&self.lineage, self.now);
                self.runnable.insert((priority, id));
            }
        }
    }

    /// Looks again at what a stage needs. Tasks that are running may have read their input already, so they need nothing.
    fn resubmit(&mut self, id: StageId) {
        if let Some(stage) = self.stages.get(&id) {
            let shuffles =
                if stage.has_pending_tasks() { self.lineage.missing_shuffles(stage.rdd) } else { Vec::new() };
            self.submit(id, shuffles);
        }
    }

    fn launch_tasks(&mut self) {
        let mut cursor = (JobId(0), StageId(0));
        while !self.idle.is_empty()
            && let Some(&(priority, id)) = self.runnable.range(cursor..).next()
        {
            while self.launch_round(id) {}
            if !self.stages[&id].has_queued_tasks() {
                self.runnable.remove(&(priority, id));
            }
            cursor = (priority, StageId(id.0 + 1));
        }
    }

    /// Gives each idle executor at most one task, so that a stage spreads out. Returns whether any started.
    fn launch_round(&mut self, id: StageId) -> bool {
        let Some(stage) = self.stages.get_mut(&id) else { return false };
        let (mut cursor, first_task) = (ExecutorId(0), self.next_task);
        while stage.has_queued_tasks()
            && let Some(&executor) = self.idle.range(cursor..).next()
        {
            cursor = ExecutorId(executor.0 + 1);
            let Some(index) = stage.next_task(executor, self.now, self.config.locality_wait) else { continue };
            let (task, epoch) = (&mut stage.tasks[index], self.lineage.epoch);
            let description = TaskDescription {
                id: TaskId(self.next_task),
                job: stage.priority,
                stage: id,
                rdd: stage.rdd,
                partition: task.partition,
                attempt: task.attempts,
                shuffle: if let Output::Shuffle(shuffle) = stage.output { Some(shuffle) } else { None },
                epoch,
            };
            self.next_task += 1;
            task.attempts += 1;
            task.state = TaskState::Running(description.id);
            self.attempts.insert(description.id, Attempt { stage: id, index, executor, epoch });
            self.commands.push_back(Command::Launch(executor, description));
            if *self.free_slots.entry(executor).and_modify(|slots| *slots -= 1).or_default() == 0 {
                self.idle.remove(&executor);
            }
        }
        self.next_task > first_task
    }

    fn add_free_slots(&mut self, executor: ExecutorId, slots: usize) {
        *self.free_slots.entry(executor).or_default() += slots;
        if slots > 0 {
            self.idle.insert(executor);
        }
    }

    fn task_ended(&mut self, task: TaskId, outcome: Result<R, TaskFailure<E>>) {
        let Some(attempt) = self.attempts.remove(&task) else { return };
        self.add_free_slots(attempt.executor, 1);
        match outcome {
            Ok(result) => self.task_succeeded(&attempt, result),
            Err(TaskFailure::Transient(error)) => {
                self.task_failed(&attempt, AbortCause::Task(error), self.config.max_task_failures);
                self.retry(&attempt, Vec::new());
            }
            Err(TaskFailure::Permanent(error)) => self.task_failed(&attempt, AbortCause::Task(error), 1),
            Err(TaskFailure::FetchFailed { shuffle, executor }) => self.fetch_failed(&attempt, shuffle, executor),
        }
    }

    fn task_succeeded(&mut self, attempt: &Attempt, result: R) {
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        stage.tasks[attempt.index].state = TaskState::Done;
        stage.unfinished -= 1;
        stage.fetch_failures = 0;
        match stage.output {
            Output::Result(job) => {
                self.commands.push_back(Command::DeliverResult { job, index: attempt.index, result })
            }
            Output::Shuffle(shuffle) => {
                if self.lineage.add_map_output(shuffle, attempt.index, attempt.executor) {
                    self.commands.push_back(Command::RecordMapOutput { shuffle, result });
                }
            }
        }
        if stage.unfinished == 0 {
            self.finish(attempt.stage);
        }
    }

    /// Makes the task pending again, or aborts its stage once it has failed `limit` times.
    fn task_failed(&mut self, attempt: &Attempt, cause: AbortCause<E>, limit: u32) {
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        let task = &mut stage.tasks[attempt.index];
        task.state = TaskState::Pending;
        task.failures += 1;
        if task.failures >= limit {
            let (partition, failures) = (task.partition, task.failures);
            self.abort(attempt.stage, JobFailure::Aborted { stage: attempt.stage, partition, failures, cause });
        }
    }

    /// The fault is the input's, so it does not count against the task.
    fn fetch_failed(&mut self, attempt: &Attempt, shuffle: ShuffleId, executor: Option<ExecutorId>) {
        if !self.stages.contains_key(&attempt.stage) {
            return;
        }
        let is_news = executor.is_some_and(|executor| self.discard_map_outputs(shuffle, executor, attempt.epoch));
        if is_news && let Some(&producer) = self.map_stages.get(&shuffle) {
            self.resubmit(producer);
        }
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        let task = &mut stage.tasks[attempt.index];
        task.state = TaskState::Pending;
        stage.fetch_failures += u32::from(is_news);
        if stage.fetch_failures >= self.config.max_fetch_failures {
            let (partition, failures, cause) = (task.partition, stage.fetch_failures, AbortCause::FetchFailed(shuffle));
            self.abort(attempt.stage, JobFailure::Aborted { stage: attempt.stage, partition, failures, cause });
        } else {
            // Named outright: a cached block that the task could not reach may hide this shuffle from the lineage.
            self.retry(attempt, vec![shuffle]);
        }
    }

    fn retry(&mut self, attempt: &Attempt, mut shuffles: Vec<ShuffleId>) {
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        shuffles.extend(self.lineage.missing_shuffles(stage.rdd));
        if shuffles.iter().any(|&shuffle| !self.lineage.is_complete(shuffle)) {
            self.submit(attempt.stage, shuffles);
        } else if stage.parents.is_empty() {
            stage.enqueue(attempt.index, &self.lineage);
            self.runnable.insert((stage.priority, attempt.stage));
        }
    }

    /// Returns whether any output was lost. If the shuffle's map stage is under way, the caller resubmits it.
    fn discard_map_outputs(&mut self, shuffle: ShuffleId, executor: ExecutorId, seen: u64) -> bool {
        let lost = self.lineage.discard_map_outputs(shuffle, executor, seen);
        if let Some(stage) = self.map_stages.get(&shuffle).and_then(|id| self.stages.get_mut(id)) {
            stage.unfinished += lost.len();
            lost.iter().for_each(|&map| stage.tasks[map].state = TaskState::Pending);
        }
        !lost.is_empty()
    }

    fn executor_lost(&mut self, executor: ExecutorId) {
        self.free_slots.remove(&executor);
        self.idle.remove(&executor);
        self.lineage.remove_blocks_on(executor);
        for shuffle in self.lineage.shuffles.keys().copied().collect::<Vec<_>>() {
            self.discard_map_outputs(shuffle, executor, u64::MAX);
        }
        // The task may be what killed the executor, so the loss counts against it.
        for (_, attempt) in self.attempts.extract_if(.., |_, a| a.executor == executor).collect::<Vec<_>>() {
            self.task_failed(&attempt, AbortCause::ExecutorLost(executor), self.config.max_task_failures);
        }
        for id in self.stages.keys().copied().collect::<Vec<_>>() {
            self.resubmit(id);
        }
    }

    fn finish(&mut self, id: StageId) {
        let Some(stage) = self.stages.get(&id) else { return };
        if let Output::Result(job) = stage.output {
            return self.end_job(job, Ok(()));
        }
        let children = stage.children.clone();
        self.remove(id);
        for child in children {
            if self.stages.get_mut(&child).is_some_and(|child| child.parents.remove(&id) && child.parents.is_empty()) {
                self.resubmit(child);
            }
        }
    }

    /// Fails every job that needs this stage.
    fn abort(&mut self, id: StageId, failure: JobFailure<E>) {
        let (mut jobs, mut seen, mut stack) = (Vec::new(), BTreeSet::new(), vec![id]);
        while let Some(stage) = stack.pop().and_then(|id| self.stages.get(&id)) {
            stack.extend(stage.children.iter().filter(|&&child| seen.insert(child)));
            if let Output::Result(job) = stage.output {
                jobs.push(job);
            }
        }
        for job in jobs {
            self.end_job(job, Err(failure.clone()));
        }
    }

    fn end_job(&mut self, job: JobId, outcome: Result<(), JobFailure<E>>) {
        if let Some(stage) = self.jobs.remove(&job) {
            self.remove(stage);
            self.commands.push_back(Command::EndJob(job, outcome));
        }
    }

    /// Removes a stage and the ancestors that nothing else waits for, and kills their running tasks.
    fn remove(&mut self, id: StageId) {
        let mut stack = vec![id];
        while let Some((id, stage)) = stack.pop().and_then(|id| self.stages.remove_entry(&id)) {
            self.runnable.remove(&(stage.priority, id));
            if let Output::Shuffle(shuffle) = stage.output {
                self.map_stages.remove(&shuffle);
            }
            for task in &stage.tasks {
                if let TaskState::Running(task) = task.state
                    && let Some(attempt) = self.attempts.get(&task)
                {
                    self.commands.push_back(Command::Kill(attempt.executor, task));
                }
            }
            stack.extend(stage.parents.iter().filter(|parent| {
                self.stages.get_mut(parent).is_some_and(|p| p.children.remove(&id) && p.children.is_empty())
            }));
        }
    }
}
