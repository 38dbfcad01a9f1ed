//! Spark's rules for names, types and errors.
