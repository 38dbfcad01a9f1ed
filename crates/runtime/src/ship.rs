//! How code travels, and the runtime's only `unsafe`.
//!
//! The driver and its executors run the same binary, so a function is sent as its offset from an anchor function. A
//! closure that captures nothing is a zero-sized type, which the receiver simply makes anew. One written with
//! [`capture!`](crate::capture) holds nothing but a [`Captures`], which is sent with serde.
//!
//! This is sound only for bytes from the same binary. Peers authenticate and compare build ids before anything else.

#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, transmute, transmute_copy};
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Result, decode, encode};

thread_local! {
    /// Whether this thread is opening a package. No other bytes are trusted to hold a closure.
    static OPENING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn build_id() -> Vec<u8> {
    buildid::build_id().unwrap_or_default().to_vec()
}

#[inline(never)]
fn anchor() -> usize {
    static ANCHOR: fn() -> usize = anchor;
    ANCHOR as usize
}

/// Bytes, with the function that turns them into a `T`. The receiver need not know the concrete type behind `T`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Package<T> {
    offset: usize,
    bytes: Bytes,
    opens_as: PhantomData<fn() -> T>,
}

impl<T> Package<T> {
    pub fn new(bytes: Bytes, open: fn(&[u8]) -> Result<T>) -> Self {
        Self { offset: (open as usize).wrapping_sub(anchor()), bytes, opens_as: PhantomData }
    }

    pub fn open(&self) -> Result<T> {
        let address = std::ptr::with_exposed_provenance::<()>(anchor().wrapping_add(self.offset));
        // SAFETY: the same binary made this offset in `new`, from a function of this type.
        let open = unsafe { transmute::<*const (), fn(&[u8]) -> Result<T>>(address) };
        let was_opening = OPENING.replace(true);
        let opened = open(&self.bytes);
        OPENING.set(was_opening);
        opened
    }
}

trait Values: Any + Send + Sync {
    fn package(&self) -> Result<Package<Box<dyn Values>>>;
}

impl<C: Serialize + DeserializeOwned + Send + Sync + 'static> Values for C {
    fn package(&self) -> Result<Package<Box<dyn Values>>> {
        Ok(Package::new(encode(self)?, |bytes| Ok(Box::new(decode::<C>(bytes)?))))
    }
}

/// The values that [`capture!`](crate::capture) captured.
///
/// Stable Rust cannot ask what a closure holds, so this type is known by its odd layout: a closure of exactly this
/// size and alignment has no room for anything else.
#[doc(hidden)]
#[repr(C, align(1024))]
pub struct Captures<C> {
    seal: u64,
    values: Box<dyn Values>,
    of: PhantomData<C>,
}

const SEAL: u64 = u64::from_be_bytes(*b"capture!");

impl<C: Serialize + DeserializeOwned + Send + Sync + 'static> Captures<C> {
    pub fn new(values: C) -> Self {
        Self { seal: SEAL, values: Box::new(values), of: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> &C {
        // SAFETY: `new` boxed a `C`, and a package reopens as the type that made it.
        unsafe { &*std::ptr::from_ref(&*self.values).cast::<C>() }
    }
}

/// Makes a closure that can take values to the executors: `capture!([limit] |word| word.len() >= *limit)`.
///
/// Each listed variable is cloned, must implement serde's traits, and is a reference inside the closure. With a comma after
/// the list, which is optional, rustfmt lays the closure out properly.
#[macro_export]
macro_rules! capture {
    ([$($name:ident),* $(,)?] $(,)? |$($argument:pat_param),*| $body:expr $(,)?) => {
        $crate::capture!(@closure [$($name),*] [$($argument),*] $body)
    };
    ([$($name:ident),* $(,)?] $(,)? |$($argument:tt $(: $type:ty)?),*| $body:expr $(,)?) => {
        $crate::capture!(@closure [$($name),*] [$($argument $(: $type)?),*] $body)
    };
    (@closure [$($name:ident),*] [$($arguments:tt)*] $body:expr) => {{
        let captures = $crate::Captures::new(($($name.to_owned(),)*));
        move |$($arguments)*| match captures.get() {
            ($($name,)*) => $body,
        }
    }};
}

/// A function that serde can send to an executor.
pub struct Closure<F>(Arc<F>);

impl<F> Closure<F> {
    const CAPTURES: bool = {
        let listed = size_of::<F>() == size_of::<Captures<()>>() && align_of::<F>() == align_of::<Captures<()>>();
        assert!(
            listed || size_of::<F>() == 0 && !std::mem::needs_drop::<F>(),
            "this closure uses a variable from outside, which would not reach the executors. List each one, as in \
             capture!([limit] |word| word.len() >= *limit). An RDD or SparkContext cannot be used inside a task."
        );
        listed
    };

    pub fn new(function: F) -> Self {
        let _ = Self::CAPTURES;
        Self(Arc::new(function))
    }
}

/// For iterators that outlive the call in which they are made.
impl<F> Closure<F> {
    pub fn owned<A, R>(&self) -> impl Fn(A) -> R + use<F, A, R>
    where
        F: Fn(A) -> R,
    {
        let function = self.0.clone();
        move |a| function(a)
    }

    pub fn owned_binary<A, B, R>(&self) -> impl Fn(A, B) -> R + use<F, A, B, R>
    where
        F: Fn(A, B) -> R,
    {
        let function = self.0.clone();
        move |a, b| function(a, b)
    }
}

impl<F> Clone for Closure<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> Deref for Closure<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F> Serialize for Closure<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !Self::CAPTURES {
            return serializer.serialize_unit();
        }
        let function = Arc::as_ptr(&self.0);
        // SAFETY: `F` has the size of a `Captures`, whose first field is the seal.
        if unsafe { function.cast::<u64>().read() } != SEAL {
            return Err(serde::ser::Error::custom("the closure was not written with capture!"));
        }
        // SAFETY: `F` is a `Captures<C>` and nothing more, and that layout does not depend on `C`.
        let captures = unsafe { &*function.cast::<Captures<()>>() };
        captures.values.package().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de, F> Deserialize<'de> for Closure<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !OPENING.get() {
            return Err(serde::de::Error::custom("a closure can be read only as part of an operator"));
        }
        if !Self::CAPTURES {
            // SAFETY: `F` is zero-sized with nothing to drop, and the sender had a value of it.
            return Ok(Self::new(unsafe { transmute_copy(&()) }));
        }
        let values = Package::deserialize(deserializer)?.open().map_err(serde::de::Error::custom)?;
        let captures = ManuallyDrop::new(Captures::<()> { seal: SEAL, values, of: PhantomData });
        // SAFETY: as in `serialize`. The closure takes over the box.
        Ok(Self::new(unsafe { transmute_copy(&*captures) }))
    }
}
