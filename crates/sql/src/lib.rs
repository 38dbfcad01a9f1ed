//! The SQL session: its settings, views and cached queries, and the actions that run a query.

mod cache;
mod catalog;
mod checkpoint;
mod command;
mod session;
mod show;

pub use firesteel_analyzer::Checked;
pub use firesteel_physical::Interrupt;
pub use session::{Rows, Session};

/// Enough for a thread that runs the deepest plan. Only the pages that are used cost memory.
pub const STACK_SIZE: usize = 512 << 20;
