//! Turns what executors print into few events of bounded size, however much they print.

use std::collections::BTreeMap;

use firesteel_runtime::events::Event;

use crate::store::Store;

/// The most that one event holds.
const MAX_BYTES: usize = 64 << 10;
const LEFT_OUT: &str = " bytes left out]\n";

/// The latest of some text, and how much came before it.
#[derive(Default)]
pub struct Tail {
    bytes: Vec<u8>,
    left_out: usize,
}

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        if self.bytes.len() > 4 * MAX_BYTES {
            self.trim();
        }
    }

    /// Takes the text of an event, and keeps its count of what was left out.
    pub fn push_text(&mut self, text: &str) {
        let note = text.strip_prefix('[').and_then(|text| text.split_once(LEFT_OUT));
        let note = note.and_then(|(count, rest)| Some((count.parse::<usize>().ok()?, rest)));
        let Some((count, rest)) = note else { return self.push(text.as_bytes()) };
        self.left_out = self.left_out.saturating_add(count).saturating_add(self.bytes.drain(..).len());
        self.push(rest.as_bytes());
    }

    /// Lines go whole, since half of a secret would not be recognised.
    fn trim(&mut self) {
        let Some(excess) = self.bytes.len().checked_sub(MAX_BYTES) else { return };
        let end = self.bytes[excess..].iter().position(|&byte| byte == b'\n');
        self.left_out += self.bytes.drain(..end.map_or(self.bytes.len(), |end| excess + end + 1)).len();
    }

    /// Its whole lines and, if no more will come, the rest.
    pub fn take(&mut self, executor: u64, is_last: bool) -> Option<Event> {
        self.trim();
        if is_last && self.bytes.last().is_some_and(|&byte| byte != b'\n') {
            self.bytes.push(b'\n');
        }
        let end = self.bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let mut text = match std::mem::take(&mut self.left_out) {
            0 => String::new(),
            bytes => format!("[{bytes}{LEFT_OUT}"),
        };
        text += &String::from_utf8_lossy(self.bytes.drain(..end).as_slice());
        (!text.is_empty()).then_some(Event::Log { executor, text })
    }
}

/// What has been printed and not yet posted, by executor. The driver's own is under `None`.
#[derive(Default)]
pub struct Output(BTreeMap<Option<u64>, Tail>);

impl Output {
    pub fn push(&mut self, executor: Option<u64>, bytes: &[u8]) {
        self.0.entry(executor).or_default().push(bytes);
    }

    /// An executor can print before it registers, and its lines then wait for that.
    pub fn take(&mut self, store: &Store, is_last: bool) -> Vec<Event> {
        let mut events = Vec::new();
        self.0.retain(|id, tail| {
            let inside = || store.executors.values().find(|executor| executor.description.address.is_none());
            let Some(executor) = id.map_or_else(inside, |id| store.executors.get(&id)) else { return true };
            events.extend(tail.take(executor.description.id, is_last || executor.removed.is_some()));
            !tail.bytes.is_empty()
        });
        events
    }
}
