//! The SQL session: its settings, views and cached queries, and the actions that run a query.

mod cache;
mod catalog;
mod command;
mod session;
mod show;

pub use firesteel_physical::Interrupt;
pub use session::{Rows, Session};
