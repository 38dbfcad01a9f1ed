//! Apache Spark's programming model with no JVM.
