//! Aggregates.

use firesteel_plan::{Expr, Grouping, Pivot, RelationKind, Result, SparkError};

use crate::functions::{count, lit};
use crate::{Column, DataFrame, Operand};

/// Expands grouping keys into the sets of a rollup or a cube.
type Sets = fn(&[Vec<Expr>]) -> Result<Vec<Vec<Expr>>>;

/// A DataFrame's rows in groups, for [`agg`](Self::agg) to sum up.
#[derive(Clone)]
pub struct GroupedData {
    input: DataFrame,
    keys: Vec<Column>,
    sets: Option<Sets>,
    pivot: Option<(Column, Vec<Column>)>,
}

impl DataFrame {
    pub fn group_by(&self, keys: impl IntoIterator<Item: Into<Column>>) -> GroupedData {
        GroupedData { input: self.clone(), keys: keys.into_iter().map(Into::into).collect(), sets: None, pivot: None }
    }

    pub fn rollup(&self, keys: impl IntoIterator<Item: Into<Column>>) -> GroupedData {
        GroupedData { sets: Some(Grouping::rollup), ..self.group_by(keys) }
    }

    pub fn cube(&self, keys: impl IntoIterator<Item: Into<Column>>) -> GroupedData {
        GroupedData { sets: Some(Grouping::cube), ..self.group_by(keys) }
    }

    /// Aggregates of all the rows.
    pub fn agg(&self, aggregates: impl IntoIterator<Item = Column>) -> Self {
        self.group_by(Vec::<Column>::new()).agg(aggregates)
    }
}

impl GroupedData {
    /// Gives each of `values` its own columns of aggregates. With no values, a job finds them.
    pub fn pivot(self, column: impl Into<Column>, values: impl IntoIterator<Item: Operand>) -> Self {
        Self { pivot: Some((column.into(), values.into_iter().map(lit).collect())), ..self }
    }

    /// The keys, and then the aggregates.
    pub fn agg(self, aggregates: impl IntoIterator<Item = Column>) -> DataFrame {
        self.input.then(|input, inputs| {
            let (keys, aggregates) = (inputs.columns(self.keys)?, inputs.columns(aggregates)?);
            let grouping = match (self.sets, self.pivot) {
                (None, None) => Grouping::By(keys.clone()),
                (Some(sets), None) => {
                    Grouping::sets(Vec::new(), sets(&keys.iter().map(|key| vec![key.clone()]).collect::<Vec<_>>())?)
                }
                (None, Some((column, values))) => {
                    let (column, values) = (inputs.column(column)?, inputs.columns(values)?);
                    return Ok(RelationKind::Pivot(Pivot { input, group_by: Some(keys), column, values, aggregates }));
                }
                (Some(_), Some(_)) => return Err(SparkError::illegal_argument("", "`pivot` must follow `group_by`.")),
            };
            Ok(RelationKind::Aggregate { input, grouping, output: [keys, aggregates].concat() })
        })
    }

    /// The keys, and the number of rows as `count`.
    pub fn count(self) -> DataFrame {
        self.agg([count(lit(1)).alias("count")])
    }
}
