//! The DataFrame methods that compute statistics.

use crate::{Expr, Literal};

/// A string names a column, as it would in `col`.
#[derive(Clone, Debug, PartialEq)]
pub enum Stat {
    /// The statistics to show, or none for the usual ones.
    Summary(Vec<String>),
    Crosstab([String; 2]),
    Covariance([String; 2]),
    Correlation([String; 2]),
    ApproxQuantile {
        columns: Vec<String>,
        probabilities: Vec<f64>,
        relative_error: f64,
    },
    FreqItems {
        columns: Vec<String>,
        support: f64,
    },
    SampleBy {
        column: Expr,
        fractions: Vec<(Literal, f64)>,
        seed: Option<i64>,
    },
    /// The index column, which is otherwise the first.
    Transpose(Option<Expr>),
    /// Passes the rows on, and reports aggregates of them with the action that reads them.
    Observe {
        name: String,
        metrics: Vec<Expr>,
    },
}
