//! The place in a query, or in a program, where an expression was written.
//!
//! An origin goes wherever its expression does, so it holds only a key to its source. The process that built the plan
//! keeps the recent sources, and an error in an older one has just its line and position.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::{fmt, mem};

use serde::{Deserialize, Serialize};

/// The bytes of source that are always kept.
const KEPT: usize = 4 << 20;
/// The most characters of a line to show, before the place and in it.
const SHOWN: usize = 60;

/// All origins are equal, so that expressions compare by meaning alone.
#[derive(Clone, Copy, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Counted from 1. Zero means that there was no SQL text.
    pub line: u32,
    /// Characters from the start of the line.
    pub position: u32,
    /// The bytes of the source that are the expression.
    pub(crate) span: [u32; 2],
    pub(crate) source: u64,
}

/// What an [`Origin`] stands for.
pub enum QueryContext {
    /// `start` counts the characters before the fragment.
    Sql {
        fragment: String,
        start: usize,
        summary: String,
    },
    DataFrame {
        fragment: String,
        call_site: String,
    },
}

#[derive(Default)]
struct Sources {
    recent: HashMap<u64, Arc<str>>,
    bytes: usize,
    older: HashMap<u64, Arc<str>>,
}

static SOURCES: LazyLock<Mutex<Sources>> = LazyLock::new(Mutex::default);

impl Origin {
    /// The start of some SQL text.
    pub(crate) fn start_of(text: &str) -> Self {
        let source = BuildHasherDefault::<DefaultHasher>::default().hash_one(text);
        let mut sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
        if !sources.recent.contains_key(&source) {
            if sources.bytes > KEPT {
                *sources = Sources { older: mem::take(&mut sources.recent), ..Sources::default() };
            }
            sources.bytes += text.len();
            sources.recent.insert(source, text.into());
        }
        Self { line: 1, source, ..Self::default() }
    }

    /// A program's call of `method`. `call_site` is its file and line.
    pub fn of_call(method: &str, call_site: &str) -> Self {
        Self { line: 0, span: [0, method.len() as u32], ..Self::start_of(&[method, call_site].concat()) }
    }

    pub fn is_known(&self) -> bool {
        self.source != 0
    }

    pub fn context(&self) -> Option<QueryContext> {
        let sources = SOURCES.lock().unwrap_or_else(PoisonError::into_inner);
        let text = sources.recent.get(&self.source).or(sources.older.get(&self.source))?;
        let (before, after) = text.split_at_checked(self.span[1] as usize)?;
        let (before, fragment) = before.split_at_checked(self.span[0] as usize)?;
        if self.line == 0 {
            return Some(QueryContext::DataFrame { fragment: fragment.into(), call_site: after.into() });
        }
        let lead = before.rsplit('\n').next()?.replace('\t', " ");
        let lead: String = lead.chars().skip(lead.chars().count().saturating_sub(SHOWN)).collect();
        let marked = fragment.lines().next().unwrap_or_default().chars().take(SHOWN).count();
        let rest: String = text[before.len()..].chars().take_while(|&c| c != '\n').take(marked + SHOWN).collect();
        let summary = format!("{lead}{rest}\n{}{}", " ".repeat(lead.chars().count()), "^".repeat(marked.max(1)));
        Some(QueryContext::Sql { fragment: fragment.into(), start: before.chars().count(), summary })
    }
}

impl fmt::Display for QueryContext {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sql { summary, .. } => f.write_str(summary),
            Self::DataFrame { fragment, call_site } => write!(f, "The program called `{fragment}` at {call_site}"),
        }
    }
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
