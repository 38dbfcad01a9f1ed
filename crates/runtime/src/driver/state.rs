//! What the driver knows, and how it carries out the scheduler's commands.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use firesteel_scheduler::{
    BlockId, Command, Config, Event, ExecutorId, Goal, JobId, RddId, Scheduler, ShuffleId, TaskId,
};
use foldhash::{HashMap, HashSet};

use super::ShuffleStatistics;
use crate::batch::Parcel;
use crate::protocol::*;
use crate::{Error, Result, StorageLevel};

/// The batches of each partition of a job.
pub(super) type JobResults = Vec<Vec<Parcel>>;

struct RunningJob {
    results: JobResults,
    size: usize,
    properties: Properties,
    done: mpsc::Sender<Result<JobResults>>,
}

struct ExecutorLink {
    messages: mpsc::Sender<ToExecutor>,
    address: Option<SocketAddr>,
}

/// What handles refer to. Dropping an operator can drop handles, which take the lock, so removed values are returned
/// to be dropped outside it.
#[derive(Default)]
pub(super) struct Resources {
    pub definitions: HashMap<RddId, Definition>,
    pub broadcasts: HashMap<u64, Vec<Parcel>>,
    pub statistics: HashMap<ShuffleId, ShuffleStatistics>,
    /// Updates that the accumulator's owner has not taken yet.
    pub accumulators: HashMap<u64, Vec<Bytes>>,
    /// The partitions of persisted RDDs whose accumulator updates have been counted.
    counted: HashMap<RddId, HashSet<usize>>,
}

pub(super) struct State {
    scheduler: Scheduler<TaskResult, Error>,
    pub resources: Resources,
    jobs: BTreeMap<JobId, RunningJob>,
    next_job: u64,
    executors: BTreeMap<ExecutorId, ExecutorLink>,
    /// The shuffle that each running map task writes.
    map_tasks: HashMap<TaskId, ShuffleId>,
    max_result_size: usize,
    pub stopped: Option<Error>,
}

impl State {
    pub fn new(config: Config, max_result_size: usize) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            resources: Resources::default(),
            jobs: BTreeMap::new(),
            next_job: 0,
            executors: BTreeMap::new(),
            map_tasks: HashMap::default(),
            max_result_size,
            stopped: None,
        }
    }

    pub fn handle(&mut self, event: Event<TaskResult, Error>) {
        if self.stopped.is_some() {
            return;
        }
        self.scheduler.handle(event);
        while let Some(command) = self.scheduler.poll() {
            match command {
                Command::Launch(executor, task) => {
                    let properties = self.jobs.get(&task.job).map(|job| job.properties.clone()).unwrap_or_default();
                    self.map_tasks.extend(task.shuffle.map(|shuffle| (task.id, shuffle)));
                    self.send(executor, ToExecutor::Launch(task, properties));
                }
                Command::Kill(executor, task) => self.send(executor, ToExecutor::Kill(task)),
                Command::DeliverResult { job, index, result } => self.deliver(job, index, result),
                Command::RecordMapOutput { shuffle, result } => {
                    self.accumulate(result.updates);
                    let statuses = result.batches.into_iter().flat_map(Parcel::open::<MapStatus>);
                    self.resources.statistics.entry(shuffle).and_modify(|total| statuses.for_each(|s| total.add(&s)));
                }
                Command::EndJob(job, outcome) => self.end_job(job, outcome.map_err(Error::from)),
            }
        }
    }

    /// A closed channel means that the executor is lost, which is reported by the thread that reads from it.
    fn send(&self, executor: ExecutorId, message: ToExecutor) {
        self.executors.get(&executor).map(|link| link.messages.send(message));
    }

    pub fn submit(&mut self, goal: Goal, properties: Properties) -> (JobId, mpsc::Receiver<Result<JobResults>>) {
        let (id, (done, outcome)) = (JobId(self.next_job), mpsc::channel());
        self.next_job += 1;
        let partitions = if let Goal::Partitions(_, partitions) = &goal { partitions.len() } else { 0 };
        self.jobs.insert(id, RunningJob { results: vec![Vec::new(); partitions], size: 0, properties, done });
        match self.stopped.clone() {
            Some(reason) => self.end_job(id, Err(reason)),
            None => self.handle(Event::JobSubmitted(id, goal)),
        }
        (id, outcome)
    }

    fn deliver(&mut self, id: JobId, index: usize, result: TaskResult) {
        self.accumulate(result.updates);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.size += result.batches.iter().map(Parcel::size).sum::<usize>();
        job.results[index] = result.batches;
        if job.size > self.max_result_size {
            self.end_job(id, Err(Error::result_too_large(self.max_result_size)));
            self.scheduler.handle(Event::JobCancelled(id));
        }
    }

    fn end_job(&mut self, id: JobId, outcome: Result<()>) {
        if let Some(RunningJob { results, done, .. }) = self.jobs.remove(&id) {
            let _ = done.send(outcome.map(|()| results));
        }
    }

    fn accumulate(&mut self, updates: Updates) {
        for (id, update) in updates {
            self.resources.accumulators.entry(id).and_modify(|pending| pending.push(update));
        }
    }

    pub fn add_executor(
        &mut self,
        executor: ExecutorId,
        slots: usize,
        address: Option<SocketAddr>,
    ) -> mpsc::Receiver<ToExecutor> {
        let (messages, receiver) = mpsc::channel();
        if self.stopped.is_none() {
            self.executors.insert(executor, ExecutorLink { messages, address });
            self.handle(Event::ExecutorAdded { executor, slots });
        }
        receiver
    }

    pub fn remove_executor(&mut self, executor: ExecutorId) {
        self.executors.remove(&executor);
        self.handle(Event::ExecutorLost(executor));
    }

    pub fn receive(&mut self, executor: ExecutorId, message: FromExecutor) {
        // A killed task can finish, and store its output, after what it computed was dropped.
        match message {
            FromExecutor::TaskEnded(task, outcome) => {
                if let Some(shuffle) = self.map_tasks.remove(&task)
                    && !self.resources.statistics.contains_key(&shuffle)
                {
                    self.send(executor, ToExecutor::Forget(ResourceId::Shuffle(shuffle)));
                }
                self.handle(Event::TaskEnded(task, outcome.map_err(Into::into)));
            }
            FromExecutor::BlockComputed { block, .. } if self.storage_level(block.rdd).is_none() => {
                self.send(executor, ToExecutor::Forget(ResourceId::Rdd(block.rdd)));
            }
            FromExecutor::BlockComputed { block, kept, updates } => {
                if self.resources.counted.entry(block.rdd).or_default().insert(block.partition) {
                    self.accumulate(updates);
                }
                if kept {
                    self.handle(Event::BlockCached(block, executor));
                }
            }
            FromExecutor::BlockEvicted(block) => self.handle(Event::BlockEvicted(block, executor)),
        }
    }

    pub fn answer(&self, question: Question) -> Result<Answer> {
        let peer = |id| Peer { id, address: self.executors.get(&id).and_then(|link| link.address) };
        let lineage = self.scheduler.lineage();
        Ok(match question {
            // Only a task that has been killed can ask about what no longer exists.
            Question::Definition(rdd) => {
                Answer::Definition(self.resources.definitions.get(&rdd).ok_or(Error::Cancelled)?.clone())
            }
            Question::MapOutputs(shuffle) => {
                let holders =
                    lineage.map_outputs(shuffle).ok_or(Error::Cancelled)?.iter().map(|holder| holder.map(peer));
                let holders = holders.collect::<Option<_>>().ok_or(Error::FetchFailed { shuffle, executor: None })?;
                Answer::MapOutputs(Arc::new(MapOutputs { holders, epoch: lineage.epoch() }))
            }
            Question::BlockHolders(block) => {
                Answer::BlockHolders(self.holders(block).iter().copied().map(peer).collect())
            }
            Question::Broadcast(id, range) => {
                let destroyed = || Error::Invalid(format!("Attempted to use Broadcast({id}) after it was destroyed."));
                let batches = self.resources.broadcasts.get(&id).ok_or_else(destroyed)?;
                Answer::Broadcast(batches.iter().take(range.end).skip(range.start).cloned().collect())
            }
        })
    }

    fn holders(&self, block: BlockId) -> &[ExecutorId] {
        self.scheduler.lineage().block_locations(block)
    }

    pub fn storage_level(&self, rdd: RddId) -> Option<StorageLevel> {
        self.resources.definitions.get(&rdd)?.level
    }

    pub fn set_storage_level(&mut self, rdd: RddId, level: Option<StorageLevel>) {
        if let Some(definition) =
            self.resources.definitions.get_mut(&rdd).filter(|definition| definition.level != level)
        {
            definition.level = level;
            self.resources.counted.remove(&rdd);
            self.handle(Event::RddUnpersisted(rdd));
            self.forget(ResourceId::Rdd(rdd));
        }
    }

    /// Makes every executor drop its copy.
    pub fn forget(&self, resource: ResourceId) {
        self.executors.keys().for_each(|&executor| self.send(executor, ToExecutor::Forget(resource)));
    }

    pub fn remove(&mut self, resource: ResourceId) -> (Option<Definition>, Option<Vec<Parcel>>) {
        self.forget(resource);
        match resource {
            ResourceId::Rdd(rdd) => {
                self.handle(Event::RddDropped(rdd));
                self.resources.counted.remove(&rdd);
                return (self.resources.definitions.remove(&rdd), None);
            }
            ResourceId::Shuffle(shuffle) => {
                self.handle(Event::ShuffleDropped(shuffle));
                self.resources.statistics.remove(&shuffle);
            }
            ResourceId::Broadcast(id) => return (None, self.resources.broadcasts.remove(&id)),
            ResourceId::Accumulator(id) => drop(self.resources.accumulators.remove(&id)),
        }
        (None, None)
    }

    /// Accumulators stay, so that their values can still be read.
    pub fn stop(&mut self, reason: Error) -> Resources {
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.end_job(job, Err(reason.clone()));
        }
        self.stopped.get_or_insert(reason);
        self.executors.clear();
        let accumulators = std::mem::take(&mut self.resources.accumulators);
        std::mem::replace(&mut self.resources, Resources { accumulators, ..Resources::default() })
    }
}
