//! Optimiser rules, operators and stages.
