//! Empty on purpose. Every crate that uses DataFusion depends on this one, whose manifest asks for each feature that
//! any of them needs. `-p NAME`, `--workspace` and maturin then share one build of the dependencies.
