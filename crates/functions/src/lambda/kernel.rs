//! The loops that run lambdas. A body is evaluated over the elements of a whole batch at once, or, where one element
//! depends on another, in [`Rounds`].

use std::cell::OnceCell;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::{DataType as Arrow, FieldRef, Int32Type};
use datafusion::error::{DataFusionError, Result as FusionResult};
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDFImpl,
    LambdaArgument, LambdaParametersProgress, ValueOrLambda, Volatility,
};
use firesteel_plan::{DataType, ErrorClass, Result, SparkError};
use serde::{Deserialize, Serialize};

use super::field;
use crate::error::{OrSpark, external};
use crate::scalar::arrays::{gather, list, span, trimmed};
use crate::types::to_arrow;

/// Captured arrays are copied for each element only while that takes at most this many bytes.
const MAX_COPIED: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Loop {
    Transform,
    Filter,
    /// Looks for an element that gives this answer, which is then the array's.
    Search(bool),
    Fold,
    Sort,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct HigherOrder {
    pub name: String,
    pub action: Loop,
    /// The parameters are the fields of an element, and not the element and its index.
    pub spreads: bool,
    /// What is offered to each lambda.
    pub parameters: Vec<Vec<DataType>>,
    pub result: DataType,
}

impl HigherOrderUDFImpl for HigherOrder {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        static ANY: LazyLock<HigherOrderSignature> =
            LazyLock::new(|| HigherOrderSignature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn lambda_parameters(
        &self,
        _: usize,
        _: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> FusionResult<LambdaParametersProgress> {
        Ok(LambdaParametersProgress::Complete(
            self.parameters.iter().map(|types| types.iter().map(field).collect()).collect(),
        ))
    }

    fn return_field_from_args(&self, _: HigherOrderReturnFieldArgs) -> FusionResult<FieldRef> {
        Ok(field(&self.result))
    }

    fn clear_null_values(&self) -> bool {
        false
    }

    /// Nothing may be moved out of a body, which an empty array never runs.
    fn short_circuits(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, arguments: HigherOrderFunctionArgs) -> FusionResult<ColumnarValue> {
        if arguments.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&to_arrow(&self.result))));
        }
        let (mut values, mut lambdas) = (vec![], vec![]);
        for argument in arguments.args {
            match argument {
                ValueOrLambda::Value(value) => values.push(value.into_array(arguments.number_rows)?),
                ValueOrLambda::Lambda(lambda) => lambdas.push(lambda),
            }
        }
        self.run(&values, &lambdas).map(ColumnarValue::Array).map_err(external)
    }
}

impl HigherOrder {
    fn run(&self, values: &[ArrayRef], lambdas: &[LambdaArgument]) -> Result<ArrayRef> {
        let (arrays, lambda) = (&trimmed(&values[0])?, &lambdas[0]);
        let nulls = arrays.nulls().cloned();
        match self.action {
            Loop::Transform => list(arrays.offsets().clone(), self.each(arrays, lambda)?, nulls),
            Loop::Filter => {
                let verdicts = self.each(arrays, lambda)?;
                let verdicts = verdicts.as_boolean();
                gather(arrays.values(), arrays.len(), nulls, |row, picks| {
                    picks.extend(span(arrays, row).filter(|&at| verdicts.is_valid(at) && verdicts.value(at)));
                    Ok(())
                })
            }
            Loop::Search(decisive) => {
                // The element that failed may come after one that decides, where Spark would have stopped.
                let verdicts = self.each(arrays, lambda).or_else(|_| until_decided(arrays, lambda, decisive))?;
                let verdicts = verdicts.as_boolean();
                let answer = |row| {
                    let any = |wanted| {
                        span(arrays, row).any(|at| verdicts.is_valid(at).then(|| verdicts.value(at)) == wanted)
                    };
                    if any(Some(decisive)) {
                        Some(decisive)
                    } else {
                        (arrays.is_valid(row) && !any(None)).then_some(!decisive)
                    }
                };
                Ok(Arc::new((0..arrays.len()).map(answer).collect::<BooleanArray>()))
            }
            Loop::Fold => fold(arrays, &values[1], lambda, &lambdas[1]),
            Loop::Sort => sort(arrays, lambda),
        }
    }

    /// The lambda's value for every element.
    fn each(&self, arrays: &ListArray, lambda: &LambdaArgument) -> Result<ArrayRef> {
        let (elements, lengths) = (arrays.values(), || arrays.offsets().lengths());
        let parameters = match self.spreads {
            true => elements.as_struct().columns().to_vec(),
            false => {
                let indexes =
                    Int32Array::from_iter_values(lengths().flat_map(|length| 0..length as i32).collect::<Vec<_>>());
                vec![elements.clone(), Arc::new(indexes)]
            }
        };
        let (longest, mut is_heavy) = (lengths().max().unwrap_or(0), false);
        let at_once = evaluate(lambda, &parameters, |captures| {
            let copied =
                captures.iter().filter(|column| column.data_type().is_nested() || *column.data_type() == Arrow::Binary);
            let bytes: usize = copied.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum();
            is_heavy = bytes.saturating_mul(longest) > MAX_COPIED;
            if is_heavy {
                return Err(DataFusionError::ResourcesExhausted(String::new()));
            }
            Ok(take_arrays(captures, &owners(arrays), None)?)
        });
        if !is_heavy {
            return at_once;
        }
        let (rounds, mut results, mut places) = (Rounds::new(arrays), vec![], vec![0; elements.len()]);
        let mut next = 0..;
        for positions in rounds.positions() {
            positions.values().iter().zip(&mut next).for_each(|(&at, place)| places[at as usize] = place);
            results.push(rounds.evaluate(lambda, &take_arrays(&parameters, &positions, None).or_spark()?)?);
        }
        take(&joined(&results)?, &UInt32Array::from(places), None).or_spark()
    }
}

/// `spread` gives the captured columns a value for each value of the parameters.
fn evaluate(
    lambda: &LambdaArgument,
    parameters: &[ArrayRef],
    spread: impl FnOnce(&[ArrayRef]) -> FusionResult<Vec<ArrayRef>>,
) -> Result<ArrayRef> {
    let getters: Vec<_> = parameters.iter().map(|parameter| || Ok(parameter.clone())).collect();
    let getters: Vec<_> = getters.iter().map(|getter| getter as &dyn Fn() -> FusionResult<ArrayRef>).collect();
    lambda.evaluate(&getters, spread).and_then(|values| values.into_array(parameters[0].len())).or_spark()
}

/// Evaluates a lambda for values that belong to these rows.
fn evaluate_in(rows: &UInt32Array, lambda: &LambdaArgument, parameters: &[ArrayRef]) -> Result<ArrayRef> {
    evaluate(lambda, parameters, |captures| Ok(take_arrays(captures, rows, None)?))
}

/// The row of each element.
fn owners(arrays: &ListArray) -> UInt32Array {
    let rows = arrays.offsets().lengths().zip(0..).flat_map(|(length, row)| std::iter::repeat_n(row, length));
    rows.collect::<Vec<u32>>().into()
}

fn joined(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_spark()
}

/// Visits the first element of every array, then every second one, and so on. The longest arrays come first, so the
/// rows that are left are always a prefix, and captured columns are sliced and not copied.
struct Rounds<'a> {
    arrays: &'a ListArray,
    /// The rows that are not null.
    rows: UInt32Array,
    captures: OnceCell<Vec<ArrayRef>>,
}

impl<'a> Rounds<'a> {
    fn new(arrays: &'a ListArray) -> Self {
        let mut rows: Vec<_> = (0..arrays.len() as u32).filter(|&row| arrays.is_valid(row as usize)).collect();
        rows.sort_by_key(|&row| -arrays.value_length(row as usize));
        Self { arrays, rows: rows.into(), captures: OnceCell::new() }
    }

    /// Where the elements of each round are.
    fn positions(&self) -> impl Iterator<Item = UInt32Array> {
        let round = |index| {
            let positions = self.rows.values().iter().map_while(|&row| span(self.arrays, row as usize).nth(index));
            UInt32Array::from(positions.map(|at| at as u32).collect::<Vec<_>>())
        };
        (0..).map(round).take_while(|positions| !positions.is_empty())
    }

    fn evaluate(&self, lambda: &LambdaArgument, parameters: &[ArrayRef]) -> Result<ArrayRef> {
        evaluate(lambda, parameters, |captures| {
            if self.captures.get().is_none() {
                drop(self.captures.set(take_arrays(captures, &self.rows, None)?));
            }
            Ok(self.captures.get().into_iter().flatten().map(|column| column.slice(0, parameters[0].len())).collect())
        })
    }
}

fn fold(arrays: &ListArray, start: &ArrayRef, merge: &LambdaArgument, finish: &LambdaArgument) -> Result<ArrayRef> {
    let rounds = Rounds::new(arrays);
    let (mut state, mut finished) = (take(start, &rounds.rows, None).or_spark()?, vec![]);
    for positions in rounds.positions() {
        let left = positions.len();
        finished.extend((left < state.len()).then(|| state.slice(left, state.len() - left)));
        state = rounds.evaluate(merge, &[state.slice(0, left), take(arrays.values(), &positions, None).or_spark()?])?;
    }
    finished.push(state);
    finished.reverse();
    let mut places = vec![None; arrays.len()];
    rounds.rows.values().iter().zip(0..).for_each(|(&row, place)| places[row as usize] = Some(place));
    take(&evaluate_in(&rounds.rows, finish, &[joined(&finished)?])?, &UInt32Array::from(places), None).or_spark()
}

/// The verdict on each element as far as the first that is `decisive` in its array, and null for the rest.
fn until_decided(arrays: &ListArray, lambda: &LambdaArgument, decisive: bool) -> Result<ArrayRef> {
    let (owners, mut verdicts) = (owners(arrays), vec![None; arrays.values().len()]);
    let mut next: Vec<u32> = (0..arrays.len()).filter_map(|row| Some(span(arrays, row).next()? as u32)).collect();
    while !next.is_empty() {
        let rows = UInt32Array::from_iter_values(next.iter().map(|&at| owners.value(at as usize)));
        let elements = take(arrays.values(), &UInt32Array::from(next.clone()), None).or_spark()?;
        let found = evaluate_in(&rows, lambda, &[elements])?;
        next.iter().zip(found.as_boolean()).for_each(|(&at, verdict)| verdicts[at as usize] = verdict);
        let has_next = |at: usize| owners.values().get(at + 1) == Some(&owners.value(at));
        next.retain(|&at| verdicts[at as usize] != Some(decisive) && has_next(at as usize));
        next.iter_mut().for_each(|at| *at += 1);
    }
    Ok(Arc::new(BooleanArray::from(verdicts)))
}

/// A merge sort of all arrays at once. To merge two runs, every element of the later one searches the earlier one, so
/// a batch takes the square of a logarithm of evaluations. Like Java's, it only asks whether a later element is less
/// than an earlier one, so it is stable, and agrees with Spark on comparators that never give 0.
fn sort(arrays: &ListArray, comparator: &LambdaArgument) -> Result<ArrayRef> {
    let (elements, owners) = (arrays.values(), owners(arrays));
    let (mut order, longest): (Vec<u32>, _) = ((0..elements.len() as u32).collect(), arrays.offsets().lengths().max());
    for width in (0..).map(|level| 1usize << level).take_while(|&width| Some(width) < longest) {
        // Where each pair of runs begins, turns and ends.
        let runs = (0..arrays.len()).map(|row| span(arrays, row)).flat_map(|span| {
            let starts = span.clone().step_by(2 * width).filter(move |start| start + width < span.end);
            starts.map(move |start| (start, start + width, span.end.min(start + 2 * width)))
        });
        // For each element of a later run, the part of the earlier run in which its place may still be.
        let mut places = vec![0..0; order.len()];
        runs.clone().for_each(|(start, turn, end)| places[turn..end].fill(start..turn));
        let mut open: Vec<usize> = (0..order.len()).filter(|&at| !places[at].is_empty()).collect();
        while !open.is_empty() {
            let pick = |from: &dyn Fn(usize) -> u32| UInt32Array::from_iter_values(open.iter().map(|&at| from(at)));
            let sides = [pick(&|at| order[at]), pick(&|at| order[places[at].start.midpoint(places[at].end)])];
            let sides =
                sides.iter().map(|side| take(elements, side, None)).collect::<Result<Vec<_>, _>>().or_spark()?;
            let signs = evaluate_in(&pick(&|at| owners.value(at)), comparator, &sides)?;
            if signs.null_count() > 0 {
                let message =
                    "The comparator of `array_sort` gave NULL. It must give a number, even for null elements.";
                return Err(SparkError::new(ErrorClass::Spark, "COMPARATOR_RETURNS_NULL", message));
            }
            for (&at, &sign) in open.iter().zip(signs.as_primitive::<Int32Type>().values()) {
                let middle = places[at].start.midpoint(places[at].end);
                if sign < 0 { places[at].end = middle } else { places[at].start = middle + 1 }
            }
            open.retain(|&at| !places[at].is_empty());
        }
        let mut merged = vec![];
        for (start, turn, end) in runs {
            let mut taken = start;
            for later in turn..end {
                let place = places[later].start.max(taken);
                merged.extend(order[taken..place].iter().chain([&order[later]]));
                taken = place;
            }
            merged.extend(&order[taken..turn]);
            order[start..end].copy_from_slice(&merged);
            merged.clear();
        }
    }
    list(arrays.offsets().clone(), take(elements, &UInt32Array::from(order), None).or_spark()?, arrays.nulls().cloned())
}
