//! Shared variables. Both go into closures through [`capture!`](crate::capture), and travel as an id.

use std::ops::{AddAssign, Deref};
use std::sync::Arc;

use firesteel_runtime::{AccumulatorHandle, BroadcastHandle, BroadcastRef, Task, decode};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Data, Error, Result, SparkContext};

/// A read-only value that each executor fetches once, however many closures use it.
#[derive(Clone)]
pub struct Broadcast<T> {
    value: Arc<T>,
    id: BroadcastRef<Vec<Arc<T>>>,
    /// On the driver only.
    handle: Option<BroadcastHandle<Vec<Arc<T>>>>,
}

impl<T> Broadcast<T> {
    /// Drops the executors' copies, once the RDDs that have used it are gone. Later ones fetch it again.
    pub fn unpersist(&self) {
        self.handle.iter().for_each(BroadcastHandle::unpersist);
    }

    /// As `unpersist`, but no executor can fetch it again. Dropping every clone does this too.
    pub fn destroy(self) {
        self.handle.iter().for_each(BroadcastHandle::destroy);
    }
}

impl<T> Deref for Broadcast<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Serialize for Broadcast<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.id.serialize(serializer)
    }
}

impl<'de, T: Data> Deserialize<'de> for Broadcast<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = BroadcastRef::<Vec<Arc<T>>>::deserialize(deserializer)?;
        let value = Task::current().and_then(|task| task.broadcast(id).ok()?.pop()?.pop());
        let value = value.ok_or_else(|| serde::de::Error::custom("a broadcast can be read only in a task"))?;
        Ok(Self { value, id, handle: None })
    }
}

/// A total that tasks add to and the driver reads. Work that is retried or recomputed is counted once.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Accumulator<T> {
    id: u64,
    /// On the driver only.
    #[serde(skip)]
    total: Option<(AccumulatorHandle, Arc<Mutex<T>>)>,
}

impl<T: Data + AddAssign> Accumulator<T> {
    pub fn add(&self, amount: T) {
        match (Task::current(), &self.total) {
            (Some(task), _) => task.accumulate(self.id, |so_far: Option<T>| match so_far {
                Some(mut so_far) => {
                    so_far += amount;
                    so_far
                }
                None => amount,
            }),
            (None, Some((_, total))) => *total.lock() += amount,
            (None, None) => std::panic::resume_unwind(Box::new("an accumulator was used outside its task's thread")),
        }
    }

    /// Fails inside a task.
    pub fn value(&self) -> Result<T> {
        let in_task = || Error::Invalid("An accumulator's value can be read only on the driver.".into());
        let (handle, total) = self.total.as_ref().filter(|_| Task::current().is_none()).ok_or_else(in_task)?;
        let mut total = total.lock();
        for update in handle.take_updates() {
            *total += decode(&update)?;
        }
        Ok(total.clone())
    }
}

impl SparkContext {
    /// ```
    /// # use firesteel_rdd::capture;
    /// # firesteel_rdd::run(|sc| {
    /// let names = sc.broadcast(vec!["zero".to_owned(), "one".to_owned()]);
    /// let named = sc.parallelize([1, 0], 2).map(capture!([names], |n: usize| names[n].clone()));
    /// assert_eq!(named.collect()?, ["one", "zero"]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn broadcast<T: Data>(&self, value: T) -> Broadcast<T> {
        let value = Arc::new(value);
        let handle = self.driver().broadcast(vec![vec![value.clone()]]);
        Broadcast { value, id: handle.id(), handle: Some(handle) }
    }

    /// ```
    /// # use firesteel_rdd::capture;
    /// # firesteel_rdd::run(|sc| {
    /// let total = sc.accumulator(0);
    /// sc.parallelize(1..=4, 2).foreach(capture!([total], |n| total.add(n)))?;
    /// assert_eq!(total.value()?, 10);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn accumulator<T: Data + AddAssign>(&self, initial: T) -> Accumulator<T> {
        let handle = self.driver().accumulator();
        Accumulator { id: handle.id(), total: Some((handle, Arc::new(Mutex::new(initial)))) }
    }
}
