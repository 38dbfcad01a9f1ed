//! Counted references to RDDs, shuffles, broadcasts and accumulators. The last drop frees the data on every executor.

use std::sync::Arc;

use bytes::Bytes;
use firesteel_scheduler::{self as scheduler, Event, Goal, Narrow, RddId, RddInfo, ShuffleId};
use serde::{Deserialize, Serialize};

use super::{Driver, Job, ShuffleStatistics};
use crate::batch::Parcel;
use crate::protocol::{Definition, MapStatus, ResourceId};
use crate::{Batch, Batches, BroadcastRef, Bucket, Error, Operator, RddRef, Result, ShuffleRef, StorageLevel, Task};

struct Resource {
    driver: Driver,
    id: ResourceId,
    needs: Vec<Arc<Resource>>,
}

impl Drop for Resource {
    fn drop(&mut self) {
        let garbage = self.driver.0.state.lock().remove(self.id);
        drop(garbage);
        // A loop, because a lineage can be too deep to drop by recursion.
        let mut needs = std::mem::take(&mut self.needs);
        while let Some(need) = needs.pop() {
            if let Some(mut last) = Arc::into_inner(need) {
                needs.append(&mut last.needs);
            }
        }
    }
}

/// Something that an RDD's operator reads. Listing it keeps it alive, and tells the scheduler what to run first.
#[derive(Clone)]
pub struct Dependency {
    resource: Arc<Resource>,
    edge: Option<scheduler::Dependency>,
}

impl Driver {
    fn resource(&self, id: ResourceId, needs: Vec<Arc<Resource>>) -> Arc<Resource> {
        Arc::new(Resource { driver: self.clone(), id, needs })
    }

    pub fn rdd<O: Operator>(
        &self,
        name: &str,
        partitions: usize,
        dependencies: Vec<Dependency>,
        operator: O,
    ) -> RddHandle<O::Batch> {
        let id = RddId(self.next_id());
        let is_foreign = dependencies.iter().any(|dependency| !Arc::ptr_eq(&dependency.resource.driver.0, &self.0));
        let (needs, edges): (Vec<_>, Vec<_>) = dependencies.into_iter().map(|d| (d.resource, d.edge)).unzip();
        let (definition, edges) = if is_foreign {
            (Definition { operator: Arc::new(Foreign), level: None }, Vec::new())
        } else {
            (Definition { operator: Arc::new(operator), level: None }, edges.into_iter().flatten().collect())
        };
        let mut state = self.0.state.lock();
        state.resources.definitions.insert(id, definition);
        state.handle(Event::RddCreated(id, RddInfo { partitions, dependencies: edges }));
        RddHandle {
            resource: self.resource(ResourceId::Rdd(id), needs),
            id: RddRef::new(id),
            name: name.into(),
            partitions,
        }
    }

    /// Redistributes `buckets` among `reducers` partitions.
    pub fn shuffle<B: Batch>(&self, buckets: &RddHandle<Bucket<B>>, reducers: usize) -> ShuffleHandle<B> {
        let id = ShuffleRef::new(ShuffleId(self.next_id()), buckets.partitions, reducers);
        let writer = ShuffleWriter::<B> { buckets: buckets.id, shuffle: id };
        let map_side = self.rdd("shuffle", buckets.partitions, vec![buckets.one_to_one()], writer);
        let mut state = self.0.state.lock();
        state.resources.statistics.insert(id.id, ShuffleStatistics::new(reducers));
        state.handle(Event::ShuffleCreated(id.id, map_side.id.id));
        ShuffleHandle { resource: self.resource(ResourceId::Shuffle(id.id), vec![map_side.resource]), id }
    }

    pub fn broadcast<B: Batch>(&self, batches: Vec<B>) -> BroadcastHandle<B> {
        let (id, parcels) = (self.next_id(), batches.into_iter().map(Parcel::new).collect());
        self.0.state.lock().resources.broadcasts.insert(id, parcels);
        BroadcastHandle { resource: self.resource(ResourceId::Broadcast(id), Vec::new()), id: BroadcastRef::new(id) }
    }

    pub fn accumulator(&self) -> AccumulatorHandle {
        let id = self.next_id();
        self.0.state.lock().resources.accumulators.insert(id, Vec::new());
        AccumulatorHandle { resource: self.resource(ResourceId::Accumulator(id), Vec::new()), id }
    }
}

/// Stands in for an RDD whose inputs belong to another driver, where its ids would name other data.
#[derive(Serialize, Deserialize)]
struct Foreign;

impl Operator for Foreign {
    type Batch = Vec<()>;

    fn compute(&self, _: usize, _: &Task) -> Result<Batches<Self::Batch>> {
        Err(Error::Invalid("This RDD uses data from another SparkContext. Create it again in the current one.".into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct ShuffleWriter<B> {
    buckets: RddRef<Bucket<B>>,
    shuffle: ShuffleRef<B>,
}

impl<B: Batch> Operator for ShuffleWriter<B> {
    type Batch = MapStatus;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<MapStatus>> {
        let status = task.write_shuffle(self.shuffle.id, task.iterator(self.buckets, partition)?)?;
        if status.last().is_some_and(|(reducer, _)| *reducer >= self.shuffle.reducers) {
            return Err(Error::Invalid(format!("A partitioner must return a number below {}.", self.shuffle.reducers)));
        }
        Ok(Box::new(std::iter::once(Ok(status))))
    }
}

#[derive(Clone)]
pub struct RddHandle<B> {
    resource: Arc<Resource>,
    id: RddRef<B>,
    name: Arc<str>,
    partitions: usize,
}

impl<B: Batch> RddHandle<B> {
    pub fn id(&self) -> RddRef<B> {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    pub fn driver(&self) -> &Driver {
        &self.resource.driver
    }

    pub fn one_to_one(&self) -> Dependency {
        self.narrow(Narrow::OneToOne)
    }

    pub fn narrow(&self, narrow: Narrow) -> Dependency {
        Dependency { resource: self.resource.clone(), edge: Some(scheduler::Dependency::Narrow(self.id.id, narrow)) }
    }

    /// Partitions are kept as they are next computed. A change of level drops those kept so far.
    pub fn persist(&self, level: StorageLevel) {
        self.driver().0.state.lock().set_storage_level(self.id.id, Some(level));
    }

    pub fn unpersist(&self) {
        self.driver().0.state.lock().set_storage_level(self.id.id, None);
    }

    pub fn storage_level(&self) -> Option<StorageLevel> {
        self.driver().0.state.lock().storage_level(self.id.id)
    }

    /// Starts a job that returns the batches of each of these partitions.
    pub fn run(&self, partitions: Vec<usize>) -> Job<Vec<Vec<B>>> {
        let (count, unknown) = (self.partitions, partitions.iter().copied().find(|&index| index >= self.partitions));
        let goal = Goal::Partitions(self.id.id, if unknown.is_none() { partitions } else { Vec::new() });
        Job::submit(self.driver(), goal, self.one_to_one(), move |results| match unknown {
            Some(index) => Err(Error::Invalid(format!("There is no partition {index}: the RDD has {count}."))),
            None => results.into_iter().map(|parcels| parcels.into_iter().map(Parcel::open).collect()).collect(),
        })
    }

    pub fn collect(&self) -> Result<Vec<B>> {
        Ok(self.run((0..self.partitions).collect()).wait()?.into_iter().flatten().collect())
    }
}

#[derive(Clone)]
pub struct ShuffleHandle<B> {
    resource: Arc<Resource>,
    id: ShuffleRef<B>,
}

impl<B> ShuffleHandle<B> {
    pub fn id(&self) -> ShuffleRef<B> {
        self.id
    }

    pub fn dependency(&self) -> Dependency {
        Dependency { resource: self.resource.clone(), edge: Some(scheduler::Dependency::Shuffle(self.id.id)) }
    }

    /// Starts a job that runs only the map side.
    pub fn materialize(&self) -> Job<ShuffleStatistics> {
        let (driver, id) = (self.resource.driver.clone(), self.id.id);
        Job::submit(&self.resource.driver, Goal::Shuffle(id), self.dependency(), move |_| {
            driver.0.state.lock().resources.statistics.get(&id).cloned().ok_or(Error::Cancelled)
        })
    }
}

#[derive(Clone)]
pub struct BroadcastHandle<B> {
    resource: Arc<Resource>,
    id: BroadcastRef<B>,
}

impl<B> BroadcastHandle<B> {
    pub fn id(&self) -> BroadcastRef<B> {
        self.id
    }

    pub fn dependency(&self) -> Dependency {
        Dependency { resource: self.resource.clone(), edge: None }
    }

    /// Drops the executors' copies. A task that needs it later fetches it again.
    pub fn unpersist(&self) {
        self.resource.driver.0.state.lock().forget(self.resource.id);
    }

    /// Drops the driver's copy too, so that any later use is an error.
    pub fn destroy(&self) {
        let garbage = self.resource.driver.0.state.lock().remove(self.resource.id);
        drop(garbage);
    }
}

/// Collects the updates of the work that counts: each result once, and each map or cached partition once however often
/// it is recomputed. Adding them up is left to the owner, who knows their type.
#[derive(Clone)]
pub struct AccumulatorHandle {
    resource: Arc<Resource>,
    id: u64,
}

impl AccumulatorHandle {
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn take_updates(&self) -> Vec<Bytes> {
        self.resource
            .driver
            .0
            .state
            .lock()
            .resources
            .accumulators
            .get_mut(&self.id)
            .map(std::mem::take)
            .unwrap_or_default()
    }
}
