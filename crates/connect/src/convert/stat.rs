//! The relations of `DataFrame.stat`, and their like.

use firesteel_plan::{RelationKind, Result, SparkError, Stat};

use super::types::literal;
use super::{Converter, invalid_plan, refuse_if, required};
use crate::proto::relation::RelType;
use crate::proto::{self, stat_sample_by::Fraction};

impl Converter<'_> {
    pub(super) fn stat(&mut self, message: &RelType) -> Result<RelationKind> {
        let (input, stat) = match message {
            RelType::Summary(summary) => (&summary.input, Stat::Summary(summary.statistics.clone())),
            RelType::Crosstab(pair) => (&pair.input, Stat::Crosstab([pair.col1.clone(), pair.col2.clone()])),
            RelType::Cov(pair) => (&pair.input, Stat::Covariance([pair.col1.clone(), pair.col2.clone()])),
            RelType::Corr(pair) => {
                refuse_if(
                    pair.method.as_ref().is_some_and(|method| method != "pearson"),
                    "this method of correlation",
                )?;
                (&pair.input, Stat::Correlation([pair.col1.clone(), pair.col2.clone()]))
            }
            RelType::ApproxQuantile(message) => {
                let proto::StatApproxQuantile { input, cols, probabilities, relative_error } = &**message;
                let (columns, probabilities) = (cols.clone(), probabilities.clone());
                (input, Stat::ApproxQuantile { columns, probabilities, relative_error: *relative_error })
            }
            RelType::FreqItems(items) => {
                (&items.input, Stat::FreqItems { columns: items.cols.clone(), support: items.support.unwrap_or(0.01) })
            }
            RelType::SampleBy(sample) => {
                let fraction =
                    |Fraction { stratum, fraction }: &Fraction| Ok((literal(required(stratum)?)?, *fraction));
                let fractions = sample.fractions.iter().map(fraction).collect::<Result<_>>()?;
                (&sample.input, Stat::SampleBy { column: self.operand(&sample.col)?, fractions, seed: sample.seed })
            }
            RelType::Transpose(transpose) if transpose.index_columns.len() > 1 => {
                return Err(SparkError::unsupported("`transpose` with several index columns"));
            }
            RelType::Transpose(transpose) => {
                (&transpose.input, Stat::Transpose(self.expressions(&transpose.index_columns)?.pop()))
            }
            RelType::CollectMetrics(observe) => (
                &observe.input,
                Stat::Observe { name: observe.name.clone(), metrics: self.expressions(&observe.metrics)? },
            ),
            _ => return Err(invalid_plan("a relation that is no statistic")),
        };
        Ok(RelationKind::Stat { input: self.input(input)?, stat })
    }
}
