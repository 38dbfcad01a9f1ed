//! Hides the round trips to remote files by making many at once.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use firesteel_runtime::Task;

const AT_ONCE: usize = 32;

/// `work` on every item, with the results in order.
pub fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = || -> Vec<(usize, R)> {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        positions.map_while(|at| Some((at, work(items.get(at)?)))).collect()
    };
    let mut results = thread::scope(|scope| {
        let helpers = (1..items.len().min(AT_ONCE))
            .map_while(|_| thread::Builder::new().spawn_scoped(scope, Task::carry(share)).ok());
        let helpers: Vec<_> = helpers.collect();
        let mut results = share();
        results
            .extend(helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic))));
        results
    });
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// `items.flat_map(work)`, with the items that `is_small` accepts done ahead of their turn, and held whole.
pub fn flat_map<T, I>(
    items: Vec<T>,
    is_small: impl Fn(&T) -> bool + Send,
    work: impl Fn(&T) -> I + Send + Sync + 'static,
) -> impl Iterator<Item = I::Item> + Send
where
    T: Clone + Send + 'static,
    I: Iterator<Item: Send> + Send + 'static,
{
    let (mut items, mut begun, work) = (items.into_iter(), VecDeque::new(), Arc::new(work));
    let next = move || -> Option<Box<dyn Iterator<Item = I::Item> + Send>> {
        for item in items.by_ref().take(AT_ONCE - begun.len()) {
            let begin = || {
                let (item, work) = (item.clone(), work.clone());
                thread::Builder::new().spawn(Task::carry(move || work(&item).collect::<Vec<_>>())).ok()
            };
            let helper = is_small(&item).then(begin).flatten();
            begun.push_back((item, helper));
        }
        Some(match begun.pop_front()? {
            (_, Some(helper)) => Box::new(helper.join().unwrap_or_else(|panic| resume_unwind(panic)).into_iter()),
            (item, None) => Box::new(work(&item)),
        })
    };
    std::iter::from_fn(next).flatten()
}
