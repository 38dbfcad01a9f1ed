//! Executors that really hold and lose data, so that a task succeeds only if its input exists.
//!
//! A partition's value is a hash of its inputs' values. A result is therefore right only if every input was.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use firesteel_scheduler::*;

pub type Failure = TaskFailure<&'static str>;

#[derive(Default)]
pub struct Executor {
    slots: usize,
    running: usize,
    pub blocks: BTreeMap<(RddId, usize), u64>,
    pub map_outputs: BTreeMap<(ShuffleId, usize), u64>,
}

pub struct Job {
    pub expected: Vec<u64>,
    pub results: BTreeMap<usize, u64>,
    pub outcome: Option<Result<(), JobFailure<&'static str>>>,
}

pub struct Cluster {
    scheduler: Scheduler<(usize, u64), &'static str>,
    pub rdds: Vec<(RddInfo, bool)>,
    shuffles: Vec<RddId>,
    /// A crashed executor leaves this map before the scheduler hears of it.
    pub executors: BTreeMap<ExecutorId, Executor>,
    next_executor: u64,
    pub jobs: Vec<Job>,
    pub running: Vec<(ExecutorId, TaskDescription)>,
    pub launched: Vec<(ExecutorId, TaskDescription)>,
    pub killed: Vec<TaskId>,
    started: std::collections::BTreeSet<StageId>,
    recorded: std::collections::BTreeSet<(ShuffleId, usize)>,
    now: Duration,
    /// The pool of the next jobs.
    pub pool: usize,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Cluster {
    pub fn new(executors: usize, slots: usize, max_failures: u32) -> Self {
        let locality_wait = Duration::from_secs(3);
        let config = Config { max_task_failures: max_failures, max_fetch_failures: max_failures, locality_wait };
        let mut cluster = Self {
            scheduler: Scheduler::new(config),
            rdds: Vec::new(),
            shuffles: Vec::new(),
            executors: BTreeMap::new(),
            next_executor: 0,
            jobs: Vec::new(),
            running: Vec::new(),
            launched: Vec::new(),
            killed: Vec::new(),
            started: Default::default(),
            recorded: Default::default(),
            now: Duration::ZERO,
            pool: 0,
        };
        cluster.send(Event::PoolCreated(Pool::default()));
        (0..executors).for_each(|_| cluster.add_executor(slots));
        cluster
    }

    pub fn send(&mut self, event: Event<(usize, u64), &'static str>) {
        self.scheduler.handle(event);
        while let Some(command) = self.scheduler.poll() {
            match command {
                Command::Launch(id, task) => {
                    if let Some(executor) = self.executors.get_mut(&id) {
                        executor.running += 1;
                        assert!(executor.running <= executor.slots, "executor {id} is over its slots");
                        self.running.push((id, task.clone()));
                    }
                    self.launched.push((id, task));
                }
                Command::StageStarted { stage, .. } => assert!(self.started.insert(stage), "an id was used twice"),
                Command::StagePlanned(..) | Command::StageSubmitted { .. } | Command::StageEnded { .. } => {}
                Command::Kill(_, task) => self.killed.push(task),
                Command::DeliverResult { job, index, result } => {
                    let job = &mut self.jobs[job.0 as usize];
                    assert!(job.outcome.is_none() && job.results.insert(index, result.1).is_none());
                }
                Command::RecordMapOutput { shuffle, result } => assert!(self.recorded.insert((shuffle, result.0))),
                Command::EndJob(job, outcome) => {
                    let job = &mut self.jobs[job.0 as usize];
                    assert!(outcome.is_err() || job.results.values().eq(&job.expected), "wrong answer");
                    assert!(job.outcome.replace(outcome).is_none(), "a job ended twice");
                }
            }
        }
    }

    pub fn add_executor(&mut self, slots: usize) {
        let executor = ExecutorId(self.next_executor);
        self.next_executor += 1;
        self.executors.insert(executor, Executor { slots, ..Executor::default() });
        self.send(Event::ExecutorAdded { executor, slots });
    }

    /// The scheduler is not told.
    pub fn crash(&mut self, executor: ExecutorId) {
        self.executors.remove(&executor);
        self.running.retain(|(at, _)| *at != executor);
    }

    pub fn lose(&mut self, executor: ExecutorId) {
        self.crash(executor);
        self.send(Event::ExecutorLost(executor));
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.send(Event::Tick(self.now));
    }

    pub fn rdd(&mut self, partitions: usize, dependencies: Vec<Dependency>, cached: bool) -> RddId {
        self.add_rdd(RddInfo { partitions, dependencies, is_barrier: false }, cached)
    }

    pub fn barrier(&mut self, parent: RddId) -> RddId {
        let dependencies = vec![Dependency::Narrow(parent, Narrow::OneToOne)];
        self.add_rdd(RddInfo { partitions: self.partitions(parent), dependencies, is_barrier: true }, false)
    }

    fn add_rdd(&mut self, info: RddInfo, cached: bool) -> RddId {
        let id = RddId(self.rdds.len() as u64);
        self.rdds.push((info.clone(), cached));
        self.send(Event::RddCreated(id, info));
        id
    }

    pub fn shuffle(&mut self, rdd: RddId) -> Dependency {
        let id = ShuffleId(self.shuffles.len() as u64);
        self.shuffles.push(rdd);
        self.send(Event::ShuffleCreated(id, rdd));
        Dependency::Shuffle(id)
    }

    pub fn partitions(&self, rdd: RddId) -> usize {
        self.rdds[rdd.0 as usize].0.partitions
    }

    pub fn submit(&mut self, goal: Goal) -> JobId {
        let expected = match &goal {
            Goal::Partitions(rdd, partitions) => {
                let values = self.true_values();
                partitions.iter().map(|&partition| values[&(*rdd, partition)]).collect()
            }
            Goal::Shuffle(_) => Vec::new(),
        };
        let id = JobId(self.jobs.len() as u64);
        self.jobs.push(Job { expected, results: BTreeMap::new(), outcome: None });
        self.send(Event::JobSubmitted(id, goal, self.pool));
        id
    }

    pub fn collect(&mut self, rdd: RddId) -> JobId {
        self.submit(Goal::Partitions(rdd, (0..self.partitions(rdd)).collect()))
    }

    pub fn outcome(&self, job: JobId) -> Option<Result<(), JobFailure<&'static str>>> {
        self.jobs[job.0 as usize].outcome.clone()
    }

    /// Every partition's value, worked out with no scheduler.
    fn true_values(&self) -> HashMap<(RddId, usize), u64> {
        let mut values = HashMap::new();
        for (rdd, (info, _)) in (0..).map(RddId).zip(&self.rdds) {
            for partition in 0..info.partitions {
                let inputs = info.dependencies.iter().flat_map(|dependency| {
                    let (parent, partitions) = match dependency {
                        Dependency::Narrow(parent, narrow) => (*parent, narrow.parents(partition)),
                        Dependency::Shuffle(id) => {
                            let parent = self.shuffles[id.0 as usize];
                            (parent, (0..self.partitions(parent)).collect())
                        }
                    };
                    partitions.into_iter().map(move |partition| (parent, partition))
                });
                let inputs: Vec<u64> = inputs.map(|input| values[&input]).collect();
                values.insert((rdd, partition), digest((rdd, partition, inputs)));
            }
        }
        values
    }

    fn compute(&mut self, on: ExecutorId, rdd: RddId, partition: usize) -> Result<u64, Failure> {
        let block = BlockId { rdd, partition };
        let holders = self.scheduler.lineage().block_locations(block);
        if let Some(value) = holders.iter().find_map(|at| self.executors.get(at)?.blocks.get(&(rdd, partition))) {
            return Ok(*value);
        }
        let (info, cached) = self.rdds[rdd.0 as usize].clone();
        let mut inputs = Vec::new();
        for dependency in info.dependencies {
            match dependency {
                Dependency::Narrow(parent, narrow) => {
                    for partition in narrow.parents(partition) {
                        inputs.push(self.compute(on, parent, partition)?);
                    }
                }
                Dependency::Shuffle(shuffle) => {
                    for (map, &executor) in self.scheduler.lineage().map_outputs(shuffle).unwrap().iter().enumerate() {
                        let output = executor.and_then(|at| self.executors.get(&at)?.map_outputs.get(&(shuffle, map)));
                        inputs.push(*output.ok_or(TaskFailure::FetchFailed { shuffle, executor })?);
                    }
                }
            }
        }
        let value = digest((rdd, partition, inputs));
        if cached {
            self.executors.get_mut(&on).unwrap().blocks.insert((rdd, partition), value);
            self.send(Event::BlockCached(block, on));
        }
        Ok(value)
    }

    /// Ends one running task, with `failure` or else by running it.
    pub fn end_task(&mut self, index: usize, failure: Option<Failure>) {
        let (on, task) = self.running.remove(index);
        let outcome = failure.map_or_else(|| self.compute(on, task.rdd, task.partition), Err);
        let executor = self.executors.get_mut(&on).unwrap();
        executor.running -= 1;
        if let (Ok(value), Some(shuffle)) = (&outcome, task.shuffle) {
            executor.map_outputs.insert((shuffle, task.partition), *value);
        }
        self.send(Event::TaskEnded(task.id, outcome.map(|value| (task.partition, value))));
    }

    /// Runs tasks until none is left, and returns those launched since the last call.
    pub fn drain(&mut self) -> Vec<(ExecutorId, TaskDescription)> {
        while !self.running.is_empty() {
            self.end_task(0, None);
        }
        std::mem::take(&mut self.launched)
    }
}
