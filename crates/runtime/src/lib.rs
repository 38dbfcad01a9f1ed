//! The driver, executors, blocks, shuffle and memory.
