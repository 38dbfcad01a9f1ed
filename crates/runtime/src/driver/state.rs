//! What the driver knows, and how it carries out the scheduler's commands.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use firesteel_scheduler::{
    BlockId, Command, Config, Event, ExecutorId, Goal, JobId, RddId, Scheduler, StageId, TaskDescription, TaskId,
};
use foldhash::HashMap;

use super::barrier::Barriers;
use super::pools::Pools;
use super::resources::Resources;
use super::status::{ExecutorInfo, JobInfo, JobStatus, StageInfo, Status};
use super::stream::Lanes;
use crate::batch::Parcel;
use crate::protocol::*;
use crate::storage::settings::Settings;
use crate::{Error, Result};

/// The batches of each partition of a job.
pub(super) type JobResults = Vec<Vec<Parcel>>;

struct RunningJob {
    results: JobResults,
    size: usize,
    done: mpsc::Sender<Result<JobResults>>,
}

pub(super) struct ExecutorLink {
    messages: mpsc::Sender<ToExecutor>,
    address: Option<SocketAddr>,
    tasks: HashMap<TaskId, TaskDescription>,
    /// Of the settings of file systems that it has been sent.
    settings_version: u64,
}

pub(super) struct State {
    pub scheduler: Scheduler<TaskResult, Error>,
    pub resources: Resources,
    /// What each unfinished stage keeps alive.
    pub stage_needs: HashMap<StageId, Vec<ResourceId>>,
    pub executors: BTreeMap<ExecutorId, ExecutorLink>,
    pub status: Status,
    /// Dropped once the lock is let go, because an operator can hold handles, which take the lock.
    pub garbage: Vec<Box<dyn Send>>,
    /// How many files have been added.
    pub files: usize,
    jobs: BTreeMap<JobId, RunningJob>,
    next_job: u64,
    pools: Pools,
    barriers: Barriers,
    pub lanes: Lanes,
    max_result_size: usize,
    stopped: Option<Error>,
}

impl State {
    pub fn new(config: Config, pools: Pools, max_result_size: usize) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            resources: Resources::default(),
            stage_needs: HashMap::default(),
            executors: BTreeMap::new(),
            status: Status::default(),
            garbage: Vec::new(),
            files: 0,
            jobs: BTreeMap::new(),
            next_job: 0,
            pools,
            barriers: Barriers::default(),
            lanes: Lanes::default(),
            max_result_size,
            stopped: None,
        }
    }

    pub fn handle(&mut self, event: Event<TaskResult, Error>) {
        if self.stopped.is_some() {
            return;
        }
        self.scheduler.handle(event);
        // Whatever leads to further events waits until these commands are done.
        let (mut unneeded, mut map_outputs, mut too_large) = (Vec::new(), Vec::new(), None);
        while let Some(command) = self.scheduler.poll() {
            match command {
                Command::StageStarted { job, stage, rdd, shuffle, tasks } => {
                    let needs = vec![shuffle.map_or(ResourceId::Rdd(rdd), ResourceId::Shuffle)];
                    self.retain(&needs);
                    self.stage_needs.insert(stage, needs);
                    let info = StageInfo { id: stage.0, name: self.stage_name(rdd), tasks, ..StageInfo::default() };
                    self.status.stage_started(job, info);
                }
                Command::StageEnded(stage) => {
                    unneeded.extend(self.stage_needs.remove(&stage).into_iter().flatten());
                    self.barriers.stage_ended(stage);
                }
                Command::Launch(executor, task) => self.launch(executor, task),
                Command::Kill(executor, task) => self.send(executor, ToExecutor::Kill(task)),
                Command::DeliverResult { job, index, result } => too_large = self.deliver(job, index, result),
                Command::RecordMapOutput { shuffle, result } => {
                    self.accumulate(result.updates);
                    map_outputs
                        .extend(result.batches.into_iter().flat_map(Parcel::open).map(|status| (shuffle, status)));
                }
                Command::EndJob(job, outcome) => self.end_job(job, outcome.map_err(Error::from)),
            }
        }
        map_outputs.into_iter().for_each(|(shuffle, status)| self.record_map_output(shuffle, &status));
        too_large.into_iter().for_each(|job| self.handle(Event::JobCancelled(job)));
        self.release(unneeded);
    }

    /// A closed channel means that the executor is lost, which is reported by the thread that reads from it.
    pub fn send(&self, executor: ExecutorId, message: ToExecutor) {
        self.executors.get(&executor).map(|link| link.messages.send(message));
    }

    fn launch(&mut self, executor: ExecutorId, task: TaskDescription) {
        let properties = self.status.jobs.get(&task.job).map(|job| job.properties.clone()).unwrap_or_default();
        self.status.update(task.stage, |stage| stage.active_tasks += 1);
        if let Some(link) = self.executors.get_mut(&executor) {
            link.tasks.insert(task.id, task.clone());
            let settings = Settings::current();
            if std::mem::replace(&mut link.settings_version, settings.version) != settings.version {
                self.send(executor, ToExecutor::Configure(settings));
            }
        }
        self.send(executor, ToExecutor::Launch(Launch { description: task, properties, files: self.files }));
    }

    pub fn submit(&mut self, goal: Goal, properties: Properties) -> (JobId, mpsc::Receiver<Result<JobResults>>) {
        let (id, (done, outcome)) = (JobId(self.next_job), mpsc::channel());
        self.next_job += 1;
        let partitions = if let Goal::Partitions(_, partitions) = &goal { partitions.len() } else { 0 };
        let (pool, created) = self.pools.find(&properties);
        created.into_iter().for_each(|pool| self.handle(Event::PoolCreated(pool)));
        self.jobs.insert(id, RunningJob { results: vec![Vec::new(); partitions], size: 0, done });
        self.status.jobs.insert(id, JobInfo { id: id.0, status: JobStatus::Running, stages: Vec::new(), properties });
        match self.stopped.clone() {
            Some(reason) => self.end_job(id, Err(reason)),
            None => self.handle(Event::JobSubmitted(id, goal, pool)),
        }
        (id, outcome)
    }

    /// Returns the job if its results have grown too large.
    fn deliver(&mut self, id: JobId, index: usize, result: TaskResult) -> Option<JobId> {
        self.accumulate(result.updates);
        let job = self.jobs.get_mut(&id)?;
        job.size += result.batches.iter().map(Parcel::size).sum::<usize>();
        job.results[index] = result.batches;
        (job.size > self.max_result_size)
            .then(|| self.end_job(id, Err(Error::result_too_large(self.max_result_size))))?;
        Some(id)
    }

    pub fn end_job(&mut self, id: JobId, outcome: Result<()>) {
        if let Some(RunningJob { results, done, .. }) = self.jobs.remove(&id) {
            self.status.job_ended(id, if outcome.is_ok() { JobStatus::Succeeded } else { JobStatus::Failed });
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
        id: ExecutorId,
        slots: usize,
        address: Option<SocketAddr>,
    ) -> mpsc::Receiver<ToExecutor> {
        let (messages, receiver) = mpsc::channel();
        if self.stopped.is_none() {
            self.executors
                .insert(id, ExecutorLink { messages, address, tasks: HashMap::default(), settings_version: 0 });
            self.handle(Event::ExecutorAdded { executor: id, slots });
        }
        receiver
    }

    pub fn remove_executor(&mut self, executor: ExecutorId) {
        for task in self.executors.remove(&executor).into_iter().flat_map(|link| link.tasks.into_values()) {
            self.count_ended(&task, false);
        }
        self.handle(Event::ExecutorLost(executor));
    }

    pub fn executor_infos(&self, budget: usize) -> Vec<ExecutorInfo> {
        let mut cached: HashMap<ExecutorId, usize> = HashMap::default();
        for (&id, rdd) in &self.resources.rdds {
            for (&partition, bytes) in &rdd.computed {
                self.holders(id, partition).iter().for_each(|&holder| *cached.entry(holder).or_default() += bytes);
            }
        }
        let info = |(id, link): (&ExecutorId, &ExecutorLink)| ExecutorInfo {
            id: id.0,
            address: link.address,
            running_tasks: link.tasks.len(),
            cached_bytes: cached.get(id).copied().unwrap_or(0),
            budget,
        };
        self.executors.iter().map(info).collect()
    }

    fn count_ended(&mut self, task: &TaskDescription, succeeded: bool) {
        let is_wanted = self.stage_needs.contains_key(&task.stage);
        self.status.update(task.stage, |stage| {
            stage.active_tasks -= 1;
            stage.completed_tasks += usize::from(succeeded);
            stage.failed_tasks += usize::from(!succeeded && is_wanted);
        });
        if succeeded && is_wanted && task.gang.is_some() {
            self.barriers.task_succeeded(task);
        }
    }

    pub fn receive(&mut self, executor: ExecutorId, message: FromExecutor) {
        // A killed task can finish, and store its output, after what it computed was dropped.
        match message {
            FromExecutor::TaskEnded(id, outcome) => {
                let Some(task) = self.executors.get_mut(&executor).and_then(|link| link.tasks.remove(&id)) else {
                    return;
                };
                if let Some(shuffle) = task.shuffle.filter(|shuffle| !self.resources.shuffles.contains_key(shuffle)) {
                    self.send(executor, ToExecutor::Forget(ResourceId::Shuffle(shuffle)));
                }
                self.count_ended(&task, outcome.is_ok());
                self.handle(Event::TaskEnded(id, outcome.map_err(Into::into)));
            }
            FromExecutor::BlockComputed { block, holders, .. } if self.storage_level(block.rdd).is_none() => {
                holders
                    .into_iter()
                    .for_each(|holder| self.send(holder, ToExecutor::Forget(ResourceId::Rdd(block.rdd))));
            }
            FromExecutor::BlockComputed { block, holders, memory, updates } => {
                if self
                    .resources
                    .rdds
                    .get_mut(&block.rdd)
                    .is_some_and(|rdd| rdd.computed.insert(block.partition, memory).is_none())
                {
                    self.accumulate(updates);
                }
                holders.into_iter().for_each(|holder| self.handle(Event::BlockCached(block, holder)));
                self.finish_local_checkpoint(block.rdd);
            }
            FromExecutor::BlockEvicted(block) => self.handle(Event::BlockEvicted(block, executor)),
        }
    }

    pub fn answer(&mut self, question: Question) -> Result<Answer> {
        let peer = |id| Peer { id, address: self.executors.get(&id).and_then(|link| link.address) };
        let lineage = self.scheduler.lineage();
        // Otherwise only a task that has been killed can ask about what no longer exists.
        let cut_off = || {
            let cure = "Use checkpoint() for data that must survive that.";
            Error::Invalid(format!("A block of a local checkpoint was unpersisted, or lost with its executor. {cure}"))
        };
        Ok(match question {
            Question::Definition(rdd) => {
                Answer::Definition(self.resources.rdds.get(&rdd).ok_or_else(cut_off)?.definition.clone())
            }
            Question::MapOutputs(shuffle) => {
                let holders = lineage.map_outputs(shuffle).ok_or_else(cut_off)?.iter().map(|holder| holder.map(peer));
                let holders = holders.collect::<Option<_>>().ok_or(Error::FetchFailed { shuffle, executor: None })?;
                Answer::MapOutputs(Arc::new(MapOutputs { holders, epoch: lineage.epoch() }))
            }
            Question::BlockHolders(block) => {
                Answer::Peers(lineage.block_locations(block).iter().copied().map(peer).collect())
            }
            Question::Executors => Answer::Peers(self.executors.keys().copied().map(peer).collect()),
            Question::Broadcast(id, range) => Answer::Broadcast(self.broadcast_slice(id, range)?),
            Question::Barrier { task, .. } if !self.stage_needs.contains_key(&task.stage) => {
                return Err(Error::Cancelled);
            }
            Question::Barrier { task, round, message } => Answer::Barrier(self.barriers.arrive(&task, round, message)?),
            Question::Deliver(delivery) => Answer::HasRoom(self.lanes.accept(delivery)?),
            Question::File(_) => return Err(Error::internal("files are not read under the lock")),
        })
    }

    pub fn broadcast_slice(&self, id: u64, range: Range<usize>) -> Result<Vec<Parcel>> {
        let destroyed = || Error::Invalid(format!("Attempted to use Broadcast({id}) after it was destroyed."));
        let batches = self.resources.broadcasts.get(&id).ok_or_else(destroyed)?;
        Ok(batches.iter().take(range.end).skip(range.start).cloned().collect())
    }

    pub fn holders(&self, rdd: RddId, partition: usize) -> &[ExecutorId] {
        self.scheduler.lineage().block_locations(BlockId { rdd, partition })
    }

    /// Accumulators stay, so that their values can still be read.
    pub fn stop(&mut self, reason: Error) {
        for job in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.end_job(job, Err(reason.clone()));
        }
        self.stopped.get_or_insert(reason);
        self.executors.clear();
        self.garbage
            .push(Box::new((std::mem::take(&mut self.resources.rdds), std::mem::take(&mut self.resources.broadcasts))));
    }
}
