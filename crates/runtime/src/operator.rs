//! The code of an RDD, and the plain ids by which it names its inputs.

use std::marker::PhantomData;
use std::sync::Arc;

use firesteel_scheduler::{RddId, ShuffleId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::Parcel;
use crate::ship::Package;
use crate::{Batch, Batches, Result, Task, decode, encode};

/// Computes the partitions of one RDD. It is sent to each executor once, and that instance serves all tasks there.
pub trait Operator: Serialize + DeserializeOwned + Send + Sync + 'static {
    type Batch: Batch;

    fn compute(&self, partition: usize, task: &Task) -> Result<Batches<Self::Batch>>;
}

pub(crate) trait AnyOperator: Send + Sync {
    fn compute_parcels(&self, partition: usize, task: &Task) -> Result<Batches<Parcel>>;
    fn package(&self) -> Result<Package<Arc<dyn AnyOperator>>>;
}

impl<O: Operator> AnyOperator for O {
    fn compute_parcels(&self, partition: usize, task: &Task) -> Result<Batches<Parcel>> {
        Ok(Box::new(self.compute(partition, task)?.map(|batch| batch.map(Parcel::new))))
    }

    fn package(&self) -> Result<Package<Arc<dyn AnyOperator>>> {
        Ok(Package::new(encode(self)?, |bytes| Ok(Arc::new(decode::<O>(bytes)?))))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageLevel {
    pub use_disk: bool,
    pub use_memory: bool,
    /// Keep batches in memory as they are, not encoded.
    pub deserialized: bool,
    /// How many executors hold each block, if there are that many.
    pub replication: usize,
}

impl StorageLevel {
    pub const MEMORY_ONLY: Self = Self { use_disk: false, use_memory: true, deserialized: true, replication: 1 };
    pub const MEMORY_ONLY_SER: Self = Self { deserialized: false, ..Self::MEMORY_ONLY };
    pub const MEMORY_AND_DISK: Self = Self { use_disk: true, ..Self::MEMORY_ONLY };
    pub const MEMORY_AND_DISK_SER: Self = Self { deserialized: false, ..Self::MEMORY_AND_DISK };
    pub const DISK_ONLY: Self = Self { use_memory: false, ..Self::MEMORY_AND_DISK_SER };
}

macro_rules! reference {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* }) => {
        $(#[$doc])*
        #[derive(Serialize, Deserialize)]
        #[serde(bound = "")]
        pub struct $name<B> {
            $(pub(crate) $field: $type,)*
            batch: PhantomData<fn() -> B>,
        }

        impl<B> $name<B> {
            pub(crate) fn new($($field: $type),*) -> Self {
                Self { $($field,)* batch: PhantomData }
            }
        }

        impl<B> Copy for $name<B> {}

        impl<B> Clone for $name<B> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<B> std::fmt::Debug for $name<B> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({})", stringify!($name), self.id)
            }
        }
    };
}

reference!(
    /// Names an RDD of `B`. It keeps nothing alive: the RDD that holds it must list the dependency.
    RddRef { id: RddId }
);
reference!(
    /// Names a shuffle of `B`.
    ShuffleRef { id: ShuffleId, maps: usize, reducers: usize }
);
reference!(
    /// Names a broadcast list of `B`.
    BroadcastRef { id: u64 }
);

impl<B> RddRef<B> {
    pub fn number(self) -> u64 {
        self.id.0
    }
}

impl<B> ShuffleRef<B> {
    pub fn maps(self) -> usize {
        self.maps
    }

    pub fn reducers(self) -> usize {
        self.reducers
    }
}

impl<B> BroadcastRef<B> {
    pub fn number(self) -> u64 {
        self.id
    }
}
