//! What follows when a task ends or an executor is lost.

use super::placement::Attempt;
use super::{Scheduler, kills};
use crate::protocol::*;
use crate::stage::{Output, TaskState};

impl<R, E: Clone> Scheduler<R, E> {
    pub(super) fn task_ended(&mut self, task: TaskId, outcome: Result<R, TaskFailure<E>>) {
        let Some(attempt) = self.attempts.remove(&task) else { return };
        self.slots.add(attempt.executor, 1);
        if !self.stop_waiting_for(task, &attempt) {
            return;
        }
        match outcome {
            Ok(result) => self.task_succeeded(&attempt, result),
            Err(TaskFailure::Transient(error)) => {
                self.count_failure(&attempt, AbortCause::Task(error), self.config.max_task_failures);
                self.retry(&attempt, Vec::new());
            }
            Err(TaskFailure::Permanent(error)) => self.count_failure(&attempt, AbortCause::Task(error), 1),
            Err(TaskFailure::FetchFailed { shuffle, executor }) => self.fetch_failed(&attempt, shuffle, executor),
        }
    }

    /// Makes the task pending again. Returns false if the attempt was killed, so that its outcome means nothing.
    fn stop_waiting_for(&mut self, task: TaskId, attempt: &Attempt) -> bool {
        let stage = self.stages.get_mut(&attempt.stage);
        let Some(stage) = stage.filter(|stage| stage.tasks[attempt.index].state == TaskState::Running(task)) else {
            return false;
        };
        stage.tasks[attempt.index].state = TaskState::Pending;
        stage.running -= 1;
        self.pools[stage.pool].1 -= 1;
        true
    }

    fn task_succeeded(&mut self, attempt: &Attempt, result: R) {
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        stage.tasks[attempt.index].state = TaskState::Done;
        stage.unfinished -= 1;
        stage.fetch_failures = 0;
        match stage.output {
            Output::Result(_) if std::mem::replace(&mut stage.tasks[attempt.index].is_delivered, true) => {}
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

    /// Aborts the stage once the task has failed `limit` times.
    fn count_failure(&mut self, attempt: &Attempt, cause: AbortCause<E>, limit: u32) {
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        let task = &mut stage.tasks[attempt.index];
        task.failures += 1;
        if task.failures >= limit {
            let (partition, failures) = (task.partition, task.failures);
            self.abort(attempt.stage, JobFailure::Aborted { stage: attempt.stage, partition, failures, cause });
        }
    }

    /// The fault is the input's, so it does not count against the task.
    fn fetch_failed(&mut self, attempt: &Attempt, shuffle: ShuffleId, executor: Option<ExecutorId>) {
        let is_news = executor.is_some_and(|executor| self.discard_map_outputs(shuffle, executor, attempt.epoch));
        if is_news && let Some(&producer) = self.map_stages.get(&shuffle) {
            self.resubmit(producer);
        }
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        stage.fetch_failures += u32::from(is_news);
        if stage.fetch_failures >= self.config.max_fetch_failures {
            let (partition, failures) = (stage.tasks[attempt.index].partition, stage.fetch_failures);
            let cause = AbortCause::FetchFailed(shuffle);
            self.abort(attempt.stage, JobFailure::Aborted { stage: attempt.stage, partition, failures, cause });
        } else {
            // Named outright: a cached block that the task could not reach may hide this shuffle from the lineage.
            self.retry(attempt, vec![shuffle]);
        }
    }

    fn retry(&mut self, attempt: &Attempt, mut shuffles: Vec<ShuffleId>) {
        let Some(stage) = self.stages.get_mut(&attempt.stage) else { return };
        shuffles.extend(self.lineage.missing_shuffles(stage.rdd));
        if stage.is_barrier {
            self.reset_barrier(attempt.stage);
            self.submit(attempt.stage, shuffles);
        } else if shuffles.iter().any(|&shuffle| !self.lineage.is_complete(shuffle)) {
            self.submit(attempt.stage, shuffles);
        } else if stage.parents.is_empty() {
            stage.enqueue(attempt.index, &self.lineage);
            self.runnable.insert(attempt.stage);
        }
    }

    /// Makes all of a barrier stage's tasks pending. Those that had finished run again, but count only once.
    pub(super) fn reset_barrier(&mut self, id: StageId) {
        let Some(stage) = self.stages.get_mut(&id) else { return };
        self.commands.extend(kills(stage, &self.attempts));
        stage.tasks.iter_mut().for_each(|task| task.state = TaskState::Pending);
        self.pools[stage.pool].1 -= std::mem::take(&mut stage.running);
        stage.unfinished = stage.tasks.len();
    }

    /// Returns whether any output was lost. If the shuffle's map stage is under way, the caller resubmits it.
    fn discard_map_outputs(&mut self, shuffle: ShuffleId, executor: ExecutorId, seen: u64) -> bool {
        let lost = self.lineage.discard_map_outputs(shuffle, executor, seen);
        if let Some(stage) = self.map_stages.get(&shuffle).and_then(|id| self.stages.get_mut(id)) {
            for &map in &lost {
                if stage.tasks[map].state == TaskState::Done {
                    stage.tasks[map].state = TaskState::Pending;
                    stage.unfinished += 1;
                }
            }
        }
        !lost.is_empty()
    }

    pub(super) fn discard_all_map_outputs(&mut self, shuffle: ShuffleId) {
        for executor in self.lineage.holders_of_map_outputs(shuffle) {
            self.discard_map_outputs(shuffle, executor, u64::MAX);
        }
    }

    pub(super) fn executor_lost(&mut self, executor: ExecutorId) {
        self.slots.remove(executor);
        self.lineage.remove_blocks_on(executor);
        for shuffle in self.lineage.shuffles.keys().copied().collect::<Vec<_>>() {
            self.discard_map_outputs(shuffle, executor, u64::MAX);
        }
        for (task, attempt) in self.attempts.extract_if(.., |_, a| a.executor == executor).collect::<Vec<_>>() {
            // The task may be what killed the executor, so the loss counts against it.
            if self.stop_waiting_for(task, &attempt) {
                self.count_failure(&attempt, AbortCause::ExecutorLost(executor), self.config.max_task_failures);
            }
        }
        self.resubmit_all();
    }
}
