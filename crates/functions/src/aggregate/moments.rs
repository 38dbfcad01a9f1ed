//! Spread, shape and regression, from central moments that are updated one value at a time.
//!
//! The steps are those that make floats round as in Spark, since `describe` and `show` print the last digit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;
use firesteel_plan::{DataType, Result};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Shape};
use super::{again, folded};
use crate::registry::Registry;
use crate::typed::Typed;

pub(super) fn register(r: &mut Registry) {
    for (names, statistic) in [
        ("variance var_samp", Moments::SampleVariance),
        ("var_pop", Moments::PopulationVariance),
        ("skewness", Moments::Skewness),
        ("kurtosis", Moments::Kurtosis),
    ] {
        r.rule(names, move |b, value: [Typed; 1]| folded(b, statistic, value, DataType::Double))
            .takes(&[DataType::Double]);
    }
    for (names, variance) in [("stddev stddev_samp std", "var_samp"), ("stddev_pop", "var_pop")] {
        r.rule(names, move |b, value: [Typed; 1]| b.call("sqrt", [again(b, variance, value)?]));
    }
    let pair = [DataType::Double, DataType::Double];
    for (name, statistic) in [
        ("covar_samp", Comoments::SampleCovariance),
        ("covar_pop", Comoments::PopulationCovariance),
        ("corr", Comoments::Correlation),
        ("regr_sxy", Comoments::Products),
    ] {
        r.rule(name, move |b, values: [Typed; 2]| folded(b, statistic, values, DataType::Double)).takes(&pair);
    }
    for (name, statistic) in [
        ("regr_r2", Comoments::Determination),
        ("regr_slope", Comoments::Slope),
        ("regr_intercept", Comoments::Intercept),
        ("regr_sxx", Comoments::Squares),
    ] {
        r.rule(name, move |b, [y, x]| folded(b, statistic, [x, y], DataType::Double)).takes(&pair);
    }
    r.rule("regr_syy", |b, [y, x]| again(b, "regr_sxx", [x, y]));
    r.rule("regr_count", |b, values: [Typed; 2]| again(b, "count", values)).takes(&pair);
    r.rule("regr_avgx regr_avgy", |b, [y, x]| {
        let (own, other) = if b.name == "regr_avgx" { (x, y) } else { (y, x) };
        again(b, "avg", [own.only_if(b.coerce(other, &DataType::Double)?.is_not_null())])
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Moments {
    SampleVariance,
    PopulationVariance,
    Skewness,
    Kurtosis,
}

/// The count, the mean, and the sums of the second, third and fourth powers of the deviations from it.
type State = [f64; 5];

impl Fold for Moments {
    type State = State;
    type Value = Option<f64>;
    const NAME: &str = "moments";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut State, usize) -> Result<()>> {
        let values = arguments[0].as_primitive::<Float64Type>().values();
        Ok(move |state: &mut State, row: usize| {
            *state = update(*state, values[row]);
            Ok(())
        })
    }

    fn merge(&self, state: &mut State, later: &State) -> Result<()> {
        *state = merge(*state, *later);
        Ok(())
    }

    fn value(&self, &mut [count, _, m2, m3, m4]: &mut State) -> Option<f64> {
        match self {
            Self::SampleVariance => (count > 1.0).then(|| m2 / (count - 1.0)),
            Self::PopulationVariance => (count > 0.0).then(|| m2 / count),
            Self::Skewness => (m2 != 0.0).then(|| count.sqrt() * m3 / (m2 * m2 * m2).sqrt()),
            Self::Kurtosis => (m2 != 0.0).then(|| count * m4 / (m2 * m2) - 3.0),
        }
    }

    fn array(&self, values: Vec<Option<f64>>, _: &Shape) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from(values)))
    }
}

fn update([count, mean, m2, m3, m4]: State, value: f64) -> State {
    let (count, delta) = (count + 1.0, value - mean);
    let step = delta / count;
    let (delta2, step2) = (delta * delta, step * step);
    let m2 = m2 + delta * (delta - step);
    let m3 = m3 - 3.0 * step * m2 + delta * (delta2 - step2);
    let m4 = m4 - 4.0 * step * m3 - 6.0 * step2 * m2 + delta * (delta * delta2 - step * step2);
    [count, mean + step, m2, m3, m4]
}

fn merge([n1, mean, a2, a3, a4]: State, [n2, other_mean, b2, b3, b4]: State) -> State {
    let (count, delta) = (n1 + n2, other_mean - mean);
    let step = if count == 0.0 { 0.0 } else { delta / count };
    let m2 = a2 + b2 + delta * step * n1 * n2;
    let m3 = a3 + b3 + step * step * delta * n1 * n2 * (n1 - n2) + 3.0 * step * (n1 * b2 - n2 * a2);
    let m4 = a4 + b4 + step * step * step * delta * n1 * n2 * (n1 * n1 - n1 * n2 + n2 * n2);
    let m4 = m4 + 6.0 * step * step * (n1 * n1 * b2 + n2 * n2 * a2) + 4.0 * step * (n1 * b3 - n2 * a3);
    [count, mean + step * n2, m2, m3, m4]
}

/// Statistics of pairs `(x, y)`. A regression is of `y` on `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Comoments {
    SampleCovariance,
    PopulationCovariance,
    Correlation,
    Determination,
    Slope,
    Intercept,
    Products,
    Squares,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pairs {
    count: f64,
    means: [f64; 2],
    /// The sum of the products of the two deviations.
    products: f64,
    /// The sums of the squares of each.
    squares: [f64; 2],
    /// That of `x` again, rounded as for a variance.
    spread: f64,
}

impl Fold for Comoments {
    type State = Pairs;
    type Value = Option<f64>;
    const NAME: &str = "comoments";

    fn adder(&self, arguments: &[ArrayRef]) -> Result<impl Fn(&mut Pairs, usize) -> Result<()>> {
        let columns = [0, 1].map(|side| arguments[side].as_primitive::<Float64Type>().values());
        Ok(move |state: &mut Pairs, row: usize| {
            state.count += 1.0;
            let deltas = [0, 1].map(|side| columns[side][row] - state.means[side]);
            for side in [0, 1] {
                state.means[side] += deltas[side] / state.count;
                state.squares[side] += deltas[side] * (columns[side][row] - state.means[side]);
            }
            state.products += deltas[0] * (columns[1][row] - state.means[1]);
            state.spread += deltas[0] * (deltas[0] - deltas[0] / state.count);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Pairs, later: &Pairs) -> Result<()> {
        let (earlier, deltas) = (state.count, [0, 1].map(|side| later.means[side] - state.means[side]));
        state.count += later.count;
        let steps = deltas.map(|delta| if state.count == 0.0 { 0.0 } else { delta / state.count });
        let between = |a: usize, b: usize| deltas[a] * steps[b] * earlier * later.count;
        for side in [0, 1] {
            state.means[side] += steps[side] * later.count;
            state.squares[side] = state.squares[side] + later.squares[side] + between(side, side);
        }
        state.products = state.products + later.products + between(0, 1);
        state.spread = state.spread + later.spread + between(0, 0);
        Ok(())
    }

    fn value(&self, &mut Pairs { count, means, products, squares: [xx, yy], spread }: &mut Pairs) -> Option<f64> {
        let correlation = (xx != 0.0 && yy != 0.0).then(|| products / (xx * yy).sqrt());
        match self {
            _ if count == 0.0 => None,
            Self::SampleCovariance => (count > 1.0).then(|| products / (count - 1.0)),
            Self::PopulationCovariance => Some(products / count),
            Self::Correlation => correlation,
            Self::Determination => (xx != 0.0).then(|| correlation.map_or(1.0, |value| value * value)),
            Self::Slope => (spread != 0.0).then(|| products / spread),
            Self::Intercept => (spread != 0.0).then(|| means[1] - products / spread * means[0]),
            Self::Products => Some(products),
            Self::Squares => Some(spread),
        }
    }

    fn array(&self, values: Vec<Option<f64>>, _: &Shape) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from(values)))
    }
}
