//! Spark's SQL functions and their kernels.
