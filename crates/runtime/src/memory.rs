//! One budget per executor, for cached blocks, shuffle output, operators and workers alike.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Called with the size of what was just freed for lack of room, which then goes back to the system.
///
/// An allocator trims only the calling thread's pages, so each thread does so once all have freed enough.
pub fn note_freed(bytes: usize) {
    const WORTH_TRIMMING: usize = 8 << 20;
    static FREED: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static TRIMMED_AT: Cell<usize> = const { Cell::new(0) });
    let freed = FREED.fetch_add(bytes, Relaxed) + bytes;
    if freed - TRIMMED_AT.get() >= WORTH_TRIMMING {
        TRIMMED_AT.set(freed);
        #[cfg(feature = "mimalloc")]
        {
            // Huge pages may be split if that returns memory. Otherwise what was spilled stays resident.
            mimalloc::option_set(mimalloc::sys::mi_option_allow_thp, 1);
            mimalloc::collect(true);
        }
    }
}

/// Frees some memory, and returns whether it could.
type Reclaim = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Memory(Arc<Budget>, Arc<Meter>);

/// What has been reserved through one [`Memory`] and its clones.
#[derive(Default)]
struct Meter {
    held: AtomicUsize,
    peak: AtomicUsize,
}

struct Budget {
    limit: usize,
    slots: usize,
    used: AtomicUsize,
    reclaim: Reclaim,
}

impl Memory {
    pub(crate) fn new(limit: usize, slots: usize, reclaim: Reclaim) -> Self {
        // Fresh pages cost a tenth of a query's time, so those that one stage freed are kept for the next.
        #[cfg(feature = "mimalloc")]
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 5000);
        Self(Arc::new(Budget { limit, slots, used: AtomicUsize::new(0), reclaim }), Arc::default())
    }

    /// The same budget, with a peak of its own.
    pub(crate) fn metered(&self) -> Self {
        Self(self.0.clone(), Arc::default())
    }

    pub(crate) fn peak(&self) -> usize {
        self.1.peak.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// What one task can take without starving the others.
    pub fn fair_share(&self) -> usize {
        self.0.limit / self.0.slots
    }

    pub fn reserve(&self) -> Reservation {
        Reservation { memory: self.clone(), size: 0 }
    }
}

/// A part of the budget, returned on drop.
pub struct Reservation {
    memory: Memory,
    size: usize,
}

impl Reservation {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Stored blocks are spilled or evicted to make room. If that is not enough, the caller should spill.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let memory = self.memory.clone();
        self.try_grow_with(bytes, &memory.0.reclaim)
    }

    pub(crate) fn try_grow_with(&mut self, bytes: usize, reclaim: &dyn Fn() -> bool) -> bool {
        let Budget { limit, used, .. } = &*self.memory.0;
        if self.size.saturating_add(bytes) > *limit {
            return false;
        }
        while used.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|used| used <= limit)).is_err() {
            let before = used.load(Relaxed);
            if !reclaim() {
                return false;
            }
            note_freed(before.saturating_sub(used.load(Relaxed)));
        }
        self.add(bytes);
        true
    }

    fn add(&mut self, bytes: usize) {
        let Meter { held, peak } = &*self.memory.1;
        peak.fetch_max(held.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        self.size += bytes;
    }

    /// For memory that is in use already: it is counted even past the limit.
    pub fn grow(&mut self, bytes: usize) {
        if !self.try_grow(bytes) {
            self.memory.0.used.fetch_add(bytes, Relaxed);
            self.add(bytes);
        }
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.size);
        self.memory.0.used.fetch_sub(bytes, Relaxed);
        self.memory.1.held.fetch_sub(bytes, Relaxed);
        self.size -= bytes;
    }

    /// Moves to exactly `bytes`, even past the limit.
    pub fn resize(&mut self, bytes: usize) {
        self.shrink(self.size.saturating_sub(bytes));
        self.grow(bytes - self.size);
    }

    /// Moves to exactly `bytes`, unless that is more than a task's fair share or than there is room for.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        self.shrink(self.size.saturating_sub(bytes));
        bytes == self.size || bytes <= self.memory.fair_share() && self.try_grow(bytes - self.size)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.size);
    }
}

/// The machine's memory, or its container's if that is less.
pub(crate) fn machine_memory() -> usize {
    let info = rustix::system::sysinfo();
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = limits.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.fold(info.totalram as usize * info.mem_unit as usize, usize::min)
}
