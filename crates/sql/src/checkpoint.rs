//! Checkpoints, which replace a DataFrame's plan by its rows.

use std::sync::Arc;

use firesteel_physical::{Interrupt, from_runtime};
use firesteel_plan::{Relation, Result};
use firesteel_runtime::{Batches, Encoded, Operator, RddRef, StorageLevel, Task};
use serde::{Deserialize, Serialize};

use crate::Session;

impl Session {
    /// Returns the id of a relation over the rows, which are on the executors if there is a `level`, or else in files.
    pub fn checkpoint(
        &self,
        relation: &Arc<Relation>,
        level: Option<StorageLevel>,
        eager: bool,
        interrupt: &Interrupt,
    ) -> Result<String> {
        self.begin(relation).run(|| self.keep(relation, level, eager, interrupt))
    }

    fn keep(
        &self,
        relation: &Arc<Relation>,
        level: Option<StorageLevel>,
        eager: bool,
        interrupt: &Interrupt,
    ) -> Result<String> {
        let ((schema, rdd), driver) = (self.to_rdd(relation, interrupt)?, &self.shared.driver);
        if let Some(level) = level {
            rdd.persist(level);
            rdd.local_checkpoint();
        } else {
            if let (None, Some(directory)) = (driver.checkpoint_directory(), self.conf().get("spark.checkpoint.dir")) {
                driver.set_checkpoint_directory(directory).map_err(from_runtime)?;
            }
            rdd.checkpoint().map_err(from_runtime)?;
        }
        if eager {
            let drained = driver.rdd("Checkpoint", rdd.partitions(), vec![rdd.one_to_one()], Drain(rdd.id()));
            interrupt.wait(drained.run((0..rdd.partitions()).collect())).map_err(from_runtime)?;
        }
        self.register_rdd(schema, rdd)
    }
}

/// Computes its input, and yields nothing.
#[derive(Serialize, Deserialize)]
struct Drain(RddRef<Encoded>);

impl Operator for Drain {
    type Batch = Encoded;

    fn compute(&self, partition: usize, task: &Task) -> firesteel_runtime::Result<Batches<Encoded>> {
        Ok(Box::new(task.iterator(self.0, partition)?.filter(Result::is_err)))
    }
}
