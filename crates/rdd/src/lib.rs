//! SparkContext, Rdd and their operators.
