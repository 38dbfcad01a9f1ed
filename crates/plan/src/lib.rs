//! The unresolved plan, the SQL parser, types and error conditions.
