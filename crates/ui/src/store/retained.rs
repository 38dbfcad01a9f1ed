//! Records that are kept while they run, and for a while after.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};

pub struct Retained<T> {
    records: BTreeMap<u64, T>,
    /// In the order in which they ended, each with its weight.
    ended: VecDeque<(u64, usize)>,
    weight: usize,
    limit: usize,
}

impl<T> Retained<T> {
    pub fn new(limit: usize) -> Self {
        Self { records: BTreeMap::new(), ended: VecDeque::new(), weight: 0, limit }
    }

    /// Returns the older records that make room for it. One that holds much text counts as several.
    pub fn end(&mut self, id: u64, text: usize) -> Vec<T> {
        const TEXT_OF_ONE: usize = 32 << 10;
        let (weight, mut dropped) = (1 + text / TEXT_OF_ONE, Vec::new());
        self.weight += weight;
        while self.weight > self.limit
            && let Some((oldest, weight)) = self.ended.pop_front()
        {
            self.weight -= weight;
            dropped.extend(self.records.remove(&oldest));
        }
        self.ended.push_back((id, weight));
        dropped
    }
}

impl<T> Deref for Retained<T> {
    type Target = BTreeMap<u64, T>;

    fn deref(&self) -> &Self::Target {
        &self.records
    }
}

impl<T> DerefMut for Retained<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.records
    }
}
