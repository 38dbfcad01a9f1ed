//! Where the tasks of a barrier stage meet. They poll, so that nothing waits inside the driver.

use std::collections::BTreeMap;

use firesteel_scheduler::{StageId, TaskDescription};

use crate::{Error, Result};

#[derive(Default)]
struct Gang {
    /// For each call of `all_gather`, the message of each partition that has made it.
    rounds: Vec<BTreeMap<usize, String>>,
    /// A partition whose task has succeeded, and will come to no more rounds.
    finished: Option<usize>,
}

/// By stage and attempt.
#[derive(Default)]
pub(super) struct Barriers(BTreeMap<(StageId, u32), Gang>);

impl Barriers {
    /// Returns every task's message once they have all come.
    pub fn arrive(&mut self, task: &TaskDescription, round: usize, message: String) -> Result<Option<Vec<String>>> {
        let outside = || Error::Invalid("barrier() and allGather() work only in a task of rdd.barrier().".into());
        let (tasks, gang) = (task.gang.ok_or_else(outside)?, self.0.entry((task.stage, task.attempt)).or_default());
        gang.rounds.resize_with(gang.rounds.len().max(round + 1), BTreeMap::new);
        let messages = &mut gang.rounds[round];
        messages.insert(task.partition, message);
        match gang.finished {
            _ if messages.len() == tasks => Ok(Some(messages.values().cloned().collect())),
            Some(partition) => Err(Error::Invalid(format!(
                "Partition {partition} ended without reaching barrier {round}. Every task must call it equally often."
            ))),
            None => Ok(None),
        }
    }

    pub fn task_succeeded(&mut self, task: &TaskDescription) {
        self.0.entry((task.stage, task.attempt)).or_default().finished = Some(task.partition);
    }

    pub fn stage_ended(&mut self, stage: StageId) {
        self.0.retain(|(other, _), _| *other != stage);
    }
}
