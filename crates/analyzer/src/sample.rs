//! Random samples. Given the same seed and partitions, they have Spark's rows.

use datafusion::logical_expr::{Expr as Value, ident, lit};
use firesteel_functions::Typed;
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_plan::{DataType, Expr, Literal, Result, SparkError};

use crate::columns::suits;
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::{Analyzer, plans};

/// A sum of weights may be off by this much.
const ROUNDING: f64 = 1e-6;
/// The most copies of a row that a sample may make, on average.
const MOST_COPIES: f64 = 1e9;

impl Analyzer<'_> {
    fn seed(&self, given: Option<i64>) -> i64 {
        given.unwrap_or_else(|| self.seed_for(plans::next_id()))
    }

    pub(crate) fn sample(
        &mut self,
        input: Resolved,
        [lower, upper]: [f64; 2],
        with_replacement: bool,
        seed: Option<i64>,
    ) -> Result<Resolved> {
        let (fraction, most) = (upper - lower, if with_replacement { MOST_COPIES } else { 1.0 });
        if !(-ROUNDING..=most + ROUNDING).contains(&fraction) {
            return Err(SparkError::illegal_argument(
                "",
                format!("The fraction of this sample must be from 0 to {most}."),
            ));
        }
        if with_replacement {
            let kind = NodeKind::Resample { mean: fraction.max(0.0).to_bits(), seed: self.seed(seed) };
            return input.map_plan(|plan| Ok(SparkNode::over(plan, kind)));
        }
        self.keep_between(input, lit(lower), lit(upper), seed)
    }

    pub(crate) fn sample_by(
        &mut self,
        input: Resolved,
        column: &Expr,
        fractions: &[(Literal, f64)],
        seed: Option<i64>,
    ) -> Result<Resolved> {
        let (column, b, mut branches) = (self.expression(Scope::of(&input), column)?, &self.binder, vec![]);
        for (stratum, fraction) in fractions {
            if !(0.0..=1.0).contains(fraction) {
                return Err(SparkError::illegal_argument(
                    "",
                    format!("A fraction must be from 0 to 1, not {fraction}."),
                ));
            }
            if !matches!(stratum, Literal::Null(_)) && !suits(&stratum.data_type(), &column.data_type) {
                continue;
            }
            branches.push(b.call("<=>", [column.clone(), Typed::literal(stratum, b.zone)?])?);
            branches.push(Typed::value(*fraction, DataType::Double));
        }
        let fraction = if branches.is_empty() { lit(0.0) } else { b.call("when", branches)?.expr };
        self.keep_between(input, lit(0.0), fraction, seed)
    }

    /// Keeps the rows whose random number is in a range, so that the parts of a split share none.
    fn keep_between(&mut self, input: Resolved, lower: Value, mut upper: Value, seed: Option<i64>) -> Result<Resolved> {
        let (random, column) = (self.binder.call("rand", [Typed::long(self.seed(seed))])?, plans::fresh("rand"));
        let input = self.prepare(input, vec![&mut upper])?;
        let in_range = [ident(&column).gt_eq(lower), ident(&column).lt(upper)];
        let draw = |plan| plans::extend(SparkNode::over(plan, NodeKind::Sampled), vec![(random.expr, column)]);
        input.map_plan(|plan| plans::filter(draw(plan)?, in_range))
    }
}
