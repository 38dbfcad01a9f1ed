//! The state that events add up to. Its size is bounded, however long the application runs.

mod records;
mod retained;

use std::collections::{BTreeMap, HashMap, VecDeque};

use firesteel_runtime::events::*;
use firesteel_runtime::{Metrics, OperatorMetrics, Result, SparkConf};

pub use self::records::*;
use self::retained::Retained;

const LOG_BYTES: usize = 128 << 10;
/// The most room that a stage gets ahead of its tasks, and keeps if it is cancelled.
const RESERVED_TASKS: usize = 1024;
const SOURCES: usize = 10_000;

pub struct Store {
    pub application: ApplicationDescription,
    pub started: Time,
    pub ended: Option<Time>,
    /// Its log stops short, and `ended` is the time of the last event.
    pub is_crashed: bool,
    /// The time of the last event.
    pub updated: Time,
    /// How many events there have been.
    pub version: u64,
    pub jobs: Retained<Job>,
    pub stages: Retained<Stage>,
    pub executors: Retained<Executor>,
    pub executions: Retained<Execution>,
    pub rdds: BTreeMap<u64, CachedRdd>,
    /// These three count all that there have been, retained or not.
    pub ended_jobs: HashMap<JobStatus, usize>,
    pub ended_stages: HashMap<StageStatus, usize>,
    pub totals: Totals,
    /// By call site.
    pub sources: HashMap<String, Source>,
    source_order: VecDeque<String>,
    running_tasks: BTreeMap<u64, Task>,
    /// How many ended tasks a stage keeps. All stages together keep twice that, and the oldest stage's go first.
    task_limit: usize,
    task_weights: BTreeMap<u64, usize>,
    task_weight: usize,
}

impl Store {
    pub fn new(conf: &SparkConf) -> Result<Self> {
        let limit = |key, default| conf.count(key).map(|limit| limit.unwrap_or(default));
        Ok(Self {
            application: ApplicationDescription::default(),
            started: 0,
            ended: None,
            is_crashed: false,
            updated: 0,
            version: 0,
            jobs: Retained::new(limit("spark.ui.retainedJobs", 1000)?),
            stages: Retained::new(limit("spark.ui.retainedStages", 1000)?),
            executors: Retained::new(limit("spark.ui.retainedDeadExecutors", 100)?),
            executions: Retained::new(limit("spark.sql.ui.retainedExecutions", 1000)?),
            rdds: BTreeMap::new(),
            ended_jobs: HashMap::new(),
            ended_stages: HashMap::new(),
            totals: Totals::default(),
            sources: HashMap::new(),
            source_order: VecDeque::new(),
            running_tasks: BTreeMap::new(),
            task_limit: limit("spark.ui.retainedTasks", 100_000)?,
            task_weights: BTreeMap::new(),
            task_weight: 0,
        })
    }

    pub fn summary(&self) -> Summary {
        let ApplicationDescription { id, name, user, .. } = &self.application;
        let Self { started, ended, is_crashed, updated, .. } = *self;
        Summary { id: id.clone(), name: name.clone(), user: user.clone(), started, ended, is_crashed, updated }
    }

    /// Those that are retained, in no order.
    pub fn tasks<'a>(&'a self, stage: &'a Stage) -> impl Iterator<Item = &'a Task> {
        let running = self.running_tasks.values().filter(|task| task.description.stage == stage.description.id);
        stage.ended_tasks.iter().chain(running)
    }

    /// Each executor's number of cached blocks, and their size.
    pub fn cached(&self) -> BTreeMap<u64, (usize, BlockSize)> {
        let mut cached = BTreeMap::<_, (usize, BlockSize)>::new();
        for (&(_, executor), size) in self.rdds.values().flat_map(|rdd| &rdd.blocks) {
            let (blocks, BlockSize { memory, disk }) = cached.entry(executor).or_default();
            (*blocks, *memory, *disk) = (*blocks + 1, *memory + size.memory, *disk + size.disk);
        }
        cached
    }

    /// An event about something that is not known, or no longer, changes nothing.
    pub fn apply(&mut self, time: Time, event: Event) -> Option<()> {
        (self.updated, self.version) = (time, self.version + 1);
        match event {
            Event::ApplicationStarted(description) => (self.application, self.started) = (*description, time),
            Event::ApplicationEnded => {
                self.end_all(time, "The application stopped.");
                self.ended = Some(time);
            }
            Event::ExecutorAdded(description) => {
                let (id, (removed, totals, log)) = (description.id, Default::default());
                self.executors.insert(id, Executor { description, added: time, removed, totals, log });
            }
            Event::ExecutorRemoved { id, reason } => {
                self.executors.get_mut(&id)?.removed = Some((time, reason));
                self.executors.end(id, 0);
                self.rdds.values_mut().for_each(|rdd| rdd.blocks.retain(|&(_, holder), _| holder != id));
            }
            Event::Log { executor, text } => {
                let log = &mut self.executors.get_mut(&executor)?.log;
                *log += &text;
                if log.len() > 2 * LOG_BYTES {
                    *log = log[log.ceil_char_boundary(log.len() - LOG_BYTES)..].into();
                }
            }
            Event::Source { call_site, first, text } => {
                if self.sources.insert(call_site.clone(), Source { first, text }).is_none() {
                    self.source_order.push_back(call_site);
                }
                if self.sources.len() > SOURCES {
                    self.sources.remove(&self.source_order.pop_front()?);
                }
            }
            Event::JobStarted(description) => {
                let (id, execution, (end, stages, totals)) =
                    (description.id, description.execution, Default::default());
                self.jobs.insert(id, Job { description, submitted: time, end, stages, totals });
                self.executions.get_mut(&execution?)?.jobs.insert(id, JobStatus::Running);
            }
            Event::JobEnded { id, error } => self.end_job(id, End { time, error })?,
            Event::StagePlanned { job, stage } => self.plan_stage(job, *stage)?,
            Event::StageSubmitted { id, tasks } => {
                let stage = self.stages.get_mut(&id)?;
                (stage.submitted, stage.description.tasks) = (Some(time), tasks);
                self.set_status(id, StageStatus::Active, time);
            }
            Event::StageEnded { id, is_complete } => self.end_stage(id, is_complete, time)?,
            Event::TaskStarted(description) => {
                let task = Task { description, launched: time, end: None, metrics: Metrics::default() };
                self.count(&task);
                self.running_tasks.insert(description.id, task);
                let stage = self.stages.get_mut(&description.stage)?;
                if stage.first_launch.is_none() {
                    stage.first_launch = Some(time);
                    // Growing in steps would touch twice as much fresh memory.
                    stage.ended_tasks.reserve_exact(stage.description.tasks.min(RESERVED_TASKS));
                }
                *stage.localities.entry(description.locality).or_default() += 1;
            }
            Event::TaskEnded { id, outcome, metrics, operators } => {
                self.end_task(id, (time, outcome), *metrics, operators)?;
            }
            Event::RddPersisted(description) => {
                let blocks = self.rdds.remove(&description.id).map(|rdd| rdd.blocks).unwrap_or_default();
                self.rdds.insert(description.id, CachedRdd { description: *description, blocks });
            }
            Event::RddUnpersisted { id } => drop(self.rdds.remove(&id)),
            Event::BlockUpdated { rdd, partition, executor, size } => {
                let blocks = &mut self.rdds.get_mut(&rdd)?.blocks;
                blocks.remove(&(partition, executor));
                blocks.insert((partition, executor), size?);
            }
            Event::ExecutionStarted { id, description, call_site } => {
                let (end, jobs, operators) = Default::default();
                self.executions.insert(id, Execution { description, call_site, submitted: time, end, jobs, operators });
            }
            Event::OperatorsPlanned { execution, operators } => {
                let known = &mut self.executions.get_mut(&execution)?.operators;
                for operator in operators {
                    let metrics = known.get(&operator.id).map(|earlier| earlier.1).unwrap_or_default();
                    known.insert(operator.id, (operator, metrics));
                }
            }
            Event::ExecutionEnded { id, error } => self.end_execution(id, End { time, error })?,
        }
        Some(())
    }

    /// Ends whatever is running, because the application has.
    pub fn end_all(&mut self, time: Time, reason: &str) {
        let end = || End { time, error: Some(reason.into()) };
        for id in Vec::from_iter(self.running_tasks.keys().copied()) {
            self.end_task(id, (time, Outcome::Killed), Metrics::default(), Vec::new());
        }
        for id in Vec::from_iter(self.stages.keys().copied()) {
            self.end_stage(id, false, time);
            let failed = self.stages.get_mut(&id).filter(|stage| stage.status == StageStatus::Failed);
            failed.map(|stage| stage.failure.get_or_insert_with(|| reason.into()));
        }
        Vec::from_iter(self.jobs.keys().copied()).into_iter().for_each(|id| _ = self.end_job(id, end()));
        Vec::from_iter(self.executions.keys().copied()).into_iter().for_each(|id| _ = self.end_execution(id, end()));
    }

    fn end_execution(&mut self, id: u64, end: End) -> Option<()> {
        let execution = self.executions.get_mut(&id).filter(|execution| execution.end.is_none())?;
        let plan: usize = execution.operators.values().map(|node| size_of_val(node) + node.0.details.len()).sum();
        let text = plan + execution.description.len() + end.error.as_ref().map_or(0, String::len);
        execution.end = Some(end);
        self.executions.end(id, text);
        Some(())
    }

    fn end_job(&mut self, id: u64, end: End) -> Option<()> {
        let job = self.jobs.get_mut(&id).filter(|job| job.end.is_none())?;
        let (time, error, stages) = (end.time, end.error.clone(), Vec::from_iter(job.stages.keys().copied()));
        job.end = Some(end);
        *self.ended_jobs.entry(End::status(&job.end)).or_default() += 1;
        let execution = job.description.execution.and_then(|execution| self.executions.get_mut(&execution));
        execution.map(|execution| execution.jobs.insert(id, End::status(&job.end)));
        for stage_id in stages {
            let Some(stage) = self.stages.get_mut(&stage_id) else { continue };
            let is_wanted = stage.jobs.iter().any(|job| self.jobs.get(job).is_some_and(|job| job.end.is_none()));
            if !is_wanted && matches!(stage.status, StageStatus::Failed | StageStatus::Active) {
                stage.failure = stage.failure.take().or_else(|| error.clone());
            } else if !is_wanted && stage.status == StageStatus::Pending {
                self.set_status(stage_id, StageStatus::Skipped, time);
            }
        }
        self.jobs.end(id, 0);
        Some(())
    }

    fn plan_stage(&mut self, job_id: u64, description: StageDescription) -> Option<()> {
        let job = self.jobs.get_mut(&job_id)?;
        let stage = self.stages.entry(description.id).or_insert_with(|| Stage {
            description,
            owner: job.description.clone(),
            jobs: Vec::new(),
            status: StageStatus::Pending,
            submitted: None,
            first_launch: None,
            ended: None,
            failure: None,
            totals: Totals::default(),
            executors: BTreeMap::new(),
            localities: BTreeMap::new(),
            ended_tasks: VecDeque::new(),
        });
        stage.jobs.push(job_id);
        job.stages.insert(stage.description.id, (stage.status, stage.description.tasks));
        job.totals.active += stage.totals.active;
        job.totals.succeeded += stage.totals.succeeded;
        Some(())
    }

    fn end_stage(&mut self, id: u64, is_complete: bool, time: Time) -> Option<()> {
        let status = match self.stages.get(&id)?.status {
            StageStatus::Pending => StageStatus::Skipped,
            StageStatus::Active if is_complete => StageStatus::Complete,
            StageStatus::Active => StageStatus::Failed,
            _ => return None,
        };
        self.set_status(id, status, time)
    }

    fn set_status(&mut self, id: u64, status: StageStatus, time: Time) -> Option<()> {
        let stage = self.stages.get_mut(&id)?;
        stage.status = status;
        for job in &stage.jobs {
            self.jobs.get_mut(job).map(|job| job.stages.insert(id, (status, stage.description.tasks)));
        }
        if status != StageStatus::Active {
            stage.ended = stage.submitted.and(Some(time));
            *self.ended_stages.entry(status).or_default() += 1;
            for dropped in self.stages.end(id, 0) {
                self.task_weight -= self.task_weights.remove(&dropped.description.id).unwrap_or(0);
            }
        }
        Some(())
    }

    fn count(&mut self, task: &Task) -> Option<()> {
        let TaskDescription { stage, executor, .. } = task.description;
        self.totals.count(task);
        self.executors.get_mut(&executor).into_iter().for_each(|executor| executor.totals.count(task));
        let stage = self.stages.get_mut(&stage)?;
        stage.totals.count(task);
        stage.executors.entry(executor).or_default().count(task);
        for job in &stage.jobs {
            self.jobs.get_mut(job).into_iter().for_each(|job| job.totals.count(task));
        }
        Some(())
    }

    fn end_task(
        &mut self,
        id: u64,
        end: (Time, Outcome),
        metrics: Metrics,
        operators: Vec<OperatorMetrics>,
    ) -> Option<()> {
        let has_succeeded = end.1 == Outcome::Succeeded;
        let task = Task { end: Some(end), metrics, ..self.running_tasks.remove(&id)? };
        self.count(&task);
        let stage = self.stages.get_mut(&task.description.stage)?;
        if let Some(execution) =
            stage.owner.execution.filter(|_| has_succeeded).and_then(|id| self.executions.get_mut(&id))
        {
            for metrics in operators {
                execution.operators.entry(metrics.id).and_modify(|operator| operator.1 += metrics);
            }
        }
        let (id, weight) = (task.description.stage, task.weight());
        stage.ended_tasks.push_back(task);
        *self.task_weights.entry(id).or_default() += weight;
        self.task_weight += weight;
        while self.task_weights.get(&id).is_some_and(|&weight| weight > self.task_limit) {
            self.drop_task(id)?;
        }
        while self.task_weight > self.task_limit.saturating_mul(2) {
            self.drop_task(*self.task_weights.keys().next()?)?;
        }
        Some(())
    }

    /// Drops the task of a stage that ended first.
    fn drop_task(&mut self, stage: u64) -> Option<()> {
        let tasks = &mut self.stages.get_mut(&stage)?.ended_tasks;
        let weight = tasks.pop_front()?.weight();
        self.task_weight -= weight;
        *self.task_weights.get_mut(&stage)? -= weight;
        if tasks.is_empty() {
            tasks.shrink_to_fit();
            self.task_weights.remove(&stage);
        }
        Some(())
    }
}
