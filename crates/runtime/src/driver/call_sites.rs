//! The lines of the user's code that make RDDs and jobs.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use super::state::State;
use super::{Driver, PROPERTIES};
use crate::events::Event;

/// The user's call that makes the next RDDs and jobs, as in `collect at /home/me/job.py:12`.
pub const CALL_SITE: &str = "callSite.short";
/// How many lines are shown on either side of a call.
const CONTEXT: usize = 7;
const MAX_LINE_BYTES: usize = 200;

/// Of the RDD that this thread is making.
pub(super) fn current() -> Option<String> {
    PROPERTIES.with_borrow(|properties| properties.get(CALL_SITE).cloned())
}

/// Holds its thread's call site until it is dropped.
pub struct CallSite(PhantomData<*const ()>);

impl CallSite {
    /// Does nothing if the thread has a call site already, from an outer call or from the user.
    pub fn enter(text: impl FnOnce() -> String) -> Option<Self> {
        if PROPERTIES.with_borrow(|properties| properties.contains_key(CALL_SITE)) {
            return None;
        }
        let text = text();
        PROPERTIES.with_borrow_mut(|properties| Arc::make_mut(properties).insert(CALL_SITE.into(), text));
        Some(Self(PhantomData))
    }
}

impl Drop for CallSite {
    fn drop(&mut self) {
        PROPERTIES.with_borrow_mut(|properties| Arc::make_mut(properties).remove(CALL_SITE));
    }
}

impl Driver {
    /// Enters a Rust program's call of `method`.
    pub fn enter(&self, method: &str, at: &'static Location<'static>) -> Option<CallSite> {
        CallSite::enter(|| {
            let (call_site, line) = (format!("{method} at {}:{}", at.file(), at.line()), at.line() as usize);
            let is_new = self.0.locations.lock().insert(at);
            if is_new && let Some(text) = read_source(method, at) {
                let lines: Vec<_> = text.lines().collect();
                self.offer_source(call_site.clone(), line, |index| lines.get(index).copied().map(String::from));
            }
            call_site
        })
    }

    /// Keeps the text around a call on `line`, to post it when an event first names the call.
    ///
    /// `lines` gives the file's lines by their index. It must never read a file that a remote client names.
    pub fn offer_source(&self, call_site: String, line: usize, lines: impl FnMut(usize) -> Option<String>) {
        let start = line.saturating_sub(CONTEXT + 1);
        let shown: Vec<_> = (start..line + CONTEXT).map_while(lines).map(|line| cut(line.trim_end())).collect();
        if start + shown.len() >= line.max(1) {
            self.state().sources.insert(call_site, (start + 1, shown.join("\n")));
        }
    }
}

impl State {
    /// Comes ahead of an event that names the call site.
    pub fn cite(&mut self, call_site: Option<&String>) {
        if let Some((call_site, (first, text))) = call_site.and_then(|site| self.sources.remove_entry(site)) {
            self.listener.post(Event::Source { call_site, first, text });
        }
    }
}

/// The compiler's paths are relative to a workspace, so a file counts only if it has the call on its line.
fn read_source(method: &str, at: &Location) -> Option<String> {
    let has_call = |text: &String| (1..).zip(text.lines()).any(|(n, line)| n == at.line() && line.contains(method));
    let folder = std::env::current_dir().ok()?;
    folder.ancestors().filter_map(|root| std::fs::read_to_string(root.join(at.file())).ok()).find(has_call)
}

/// A string that the cut leaves open is closed, so that redaction still knows a secret by its quotes.
fn cut(line: &str) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.into();
    }
    let kept = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
    let quotes = kept.chars().filter(|c| matches!(c, '"' | '\''));
    let open = quotes.fold(None, |open, quote| if open == Some(quote) { None } else { open.or(Some(quote)) });
    kept.chars().chain(['…']).chain(open).collect()
}
