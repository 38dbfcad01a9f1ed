//! The SQL session and its catalog.
