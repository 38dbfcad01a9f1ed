//! Exists so that Cargo resolves the build dependencies.

fn main() {}
