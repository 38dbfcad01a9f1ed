//! Window specifications, and the functions that exist only over one.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, rank, row_number};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, WindowUDF, cast, lit,
};
use firesteel_plan::{DataType, Literal, Result, SparkError};

use crate::binder::{Bind, Modifiers};
use crate::calendar::DAY;
use crate::error::mismatch;
use crate::registry::{FunctionKind, Registry, function_kind};
use crate::typed::{Typed, case};
use crate::types::{TypeClass, to_arrow};
use crate::{Binder, Zone};

#[derive(Clone, Debug)]
pub enum Bound {
    Unbounded,
    Preceding(Typed),
    CurrentRow,
    Following(Typed),
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// Counts rows, as against distances between sort keys.
    pub rows: bool,
    pub lower: Bound,
    pub upper: Bound,
}

/// A window, as DataFusion takes it.
#[derive(Clone, Debug)]
pub struct Over {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
}

type Builtin = fn() -> Arc<WindowUDF>;

/// A sort key, whether it ascends, and whether nulls come first.
type Key = (Typed, bool, bool);

impl Binder {
    /// Calls an aggregate or window function over a window.
    pub fn call_over(
        &self,
        name: &str,
        arguments: Vec<Typed>,
        ignore_nulls: bool,
        partition_by: Vec<Typed>,
        mut order_by: Vec<Key>,
        frame: Option<Frame>,
    ) -> Result<Typed> {
        let frame = frame_for(name, &arguments, !order_by.is_empty(), frame)?;
        let window = print(&partition_by, &order_by, &frame);
        let over = Over {
            frame: self.frame(frame, &mut order_by)?,
            partition_by: partition_by.into_iter().map(|key| Ok(self.key(key)?.expr)).collect::<Result<_>>()?,
            order_by: order_by
                .into_iter()
                .map(|(key, ascending, nulls_first)| Ok(self.key(key)?.expr.sort(ascending, nulls_first)))
                .collect::<Result<_>>()?,
        };
        let call =
            self.call_with(name, arguments, Modifiers { ignore_nulls, over: Some(&over), ..Modifiers::default() })?;
        let nulls = if ignore_nulls && name == "nth_value" { " ignore nulls" } else { "" };
        let sql = format!("{}{nulls} OVER ({window})", call.sql);
        Ok(call.printed(sql))
    }

    /// A frame with distances turns its one sort key into a plain number.
    fn frame(&self, frame: Frame, order_by: &mut [Key]) -> Result<WindowFrame> {
        let unbounded = matches!((&frame.lower, &frame.upper), (Bound::Unbounded, Bound::Unbounded));
        let has_distance =
            [&frame.lower, &frame.upper].iter().any(|bound| matches!(bound, Bound::Preceding(_) | Bound::Following(_)));
        let mut own = DataType::Long;
        match order_by {
            _ if frame.rows || unbounded => {}
            [] => return Err(mismatch("RANGE_FRAME_WITHOUT_ORDER", "A range frame needs an ORDER BY.")),
            _ if !has_distance => {}
            [(key, ..)] => {
                own = key.data_type.clone();
                *key = match own {
                    DataType::Date => self.cast(self.call("unix_date", [key.clone()])?, &DataType::Long)?,
                    DataType::Timestamp => self.call("unix_micros", [key.clone()])?,
                    _ if own.is_integral() => self.cast(key.clone(), &DataType::Long)?,
                    _ => key.clone(),
                };
            }
            _ => {
                return Err(mismatch(
                    "RANGE_FRAME_MULTI_ORDER",
                    "A range frame with a distance needs just one sort key.",
                ));
            }
        }
        let bound = |bound: Bound, lower: bool| {
            let (distance, preceding) = match bound {
                Bound::CurrentRow => return Ok(WindowFrameBound::CurrentRow),
                Bound::Unbounded if lower => return Ok(WindowFrameBound::Preceding(ScalarValue::UInt64(None))),
                Bound::Unbounded => return Ok(WindowFrameBound::Following(ScalarValue::UInt64(None))),
                Bound::Preceding(distance) => (self.distance(distance, &own)?, true),
                Bound::Following(distance) => (self.distance(distance, &own)?, false),
            };
            let negative = self.evaluate(&self.call("<", [distance.clone(), Typed::int(0)])?)? == Some(true.into());
            let value = self.evaluate(&self.call("abs", [distance])?)?.filter(|value| !value.is_null());
            let value = match value.ok_or_else(|| {
                mismatch("SPECIFIED_WINDOW_FRAME_WITHOUT_FOLDABLE", "A frame's bounds must be constants.")
            })? {
                ScalarValue::Int64(Some(rows)) if frame.rows => ScalarValue::UInt64(Some(rows as u64)),
                value => value,
            };
            Ok::<_, SparkError>(if preceding != negative {
                WindowFrameBound::Preceding(value)
            } else {
                WindowFrameBound::Following(value)
            })
        };
        let (lower, upper) = (bound(frame.lower, true)?, bound(frame.upper, false)?);
        let backwards = match (&lower, &upper) {
            (WindowFrameBound::Preceding(from), WindowFrameBound::Preceding(to)) => !from.is_null() && from < to,
            (WindowFrameBound::Following(from), WindowFrameBound::Following(to)) => !to.is_null() && from > to,
            (WindowFrameBound::Following(_), WindowFrameBound::Preceding(_)) => true,
            _ => false,
        };
        if backwards {
            return Err(mismatch("SPECIFIED_WINDOW_FRAME_WRONG_COMPARISON", "A frame cannot start after it ends."));
        }
        let units = if frame.rows || unbounded { WindowFrameUnits::Rows } else { WindowFrameUnits::Range };
        Ok(WindowFrame::new_bounds(units, lower, upper))
    }

    /// A distance between keys of type `key`, in the units of the number that stands for the key.
    fn distance(&self, distance: Typed, key: &DataType) -> Result<Typed> {
        let lacking = SparkError::unsupported(format!("a frame of {} over {}", distance.data_type.sql(), key.sql()));
        match (key, &distance.data_type) {
            (DataType::Timestamp | DataType::Date, DataType::DayTimeInterval { .. }) => {
                let micros = self.call("$micros", [distance])?;
                match (key, micros.as_integer()) {
                    (DataType::Date, Some(micros)) if micros % DAY == 0 => Ok(Typed::long(micros / DAY)),
                    // A day is not always 24 hours where the clocks change.
                    (DataType::Timestamp, Some(length))
                        if length.abs() < DAY || matches!(self.zone, Zone::Fixed(_)) =>
                    {
                        Ok(micros)
                    }
                    _ => Err(lacking),
                }
            }
            (_, given) if given.is_integral() && (key.is_integral() || *key == DataType::Date) => {
                self.cast(distance, &DataType::Long)
            }
            (_, given) if given.is_numeric() && key.is_numeric() && !key.is_integral() => self.cast(distance, key),
            _ => Err(lacking),
        }
    }
}

/// The frame that was given, the one that the function insists on, or the default.
fn frame_for(name: &str, arguments: &[Typed], ordered: bool, given: Option<Frame>) -> Result<Frame> {
    let so_far = |rows| Frame { rows, lower: Bound::Unbounded, upper: Bound::CurrentRow };
    let is_aggregate = function_kind(name) == Some(FunctionKind::Aggregate);
    if !ordered && !is_aggregate {
        let message = format!("`{name}` needs an ordered window. Add ORDER BY to it.");
        return Err(SparkError::analysis("WINDOW_FUNCTION_FRAME_NOT_ORDERED", message));
    }
    let required = match name {
        _ if !ordered => {
            return Ok(given.unwrap_or(Frame { rows: true, lower: Bound::Unbounded, upper: Bound::Unbounded }));
        }
        _ if is_aggregate || name == "nth_value" => return Ok(given.unwrap_or(so_far(false))),
        "lag" | "lead" => {
            let offset = arguments.get(1).and_then(Typed::as_integer).unwrap_or(1).saturating_mul(if name == "lag" {
                -1
            } else {
                1
            });
            let bound = Bound::Following(Typed::long(offset).printed(offset.to_string()));
            Frame { rows: true, lower: bound.clone(), upper: bound }
        }
        _ => so_far(name != "cume_dist"),
    };
    if given.is_some_and(|given| print(&[], &[], &given) != print(&[], &[], &required)) {
        return Err(SparkError::analysis(
            "WINDOW_FUNCTION_AND_FRAME_MISMATCH",
            format!("`{name}` cannot be given a frame."),
        ));
    }
    Ok(required)
}

fn print(partition_by: &[Typed], order_by: &[Key], frame: &Frame) -> String {
    let clause = |name: &str, keys: Vec<String>| {
        if keys.is_empty() { String::new() } else { format!("{name} BY {} ", keys.join(", ")) }
    };
    let order = order_by.iter().map(|(key, ascending, nulls_first)| {
        format!(
            "{} {} NULLS {}",
            key.sql,
            if *ascending { "ASC" } else { "DESC" },
            if *nulls_first { "FIRST" } else { "LAST" }
        )
    });
    let bound = |bound: &Bound, side: &str| match bound {
        Bound::Unbounded => format!("UNBOUNDED {side}"),
        Bound::Preceding(distance) => format!("{} PRECEDING", distance.sql),
        Bound::CurrentRow => "CURRENT ROW".to_owned(),
        Bound::Following(distance) => format!("{} FOLLOWING", distance.sql),
    };
    format!(
        "{}{}{} BETWEEN {} AND {}",
        clause("PARTITION", partition_by.iter().map(|key| key.sql.clone()).collect()),
        clause("ORDER", order.collect()),
        if frame.rows { "ROWS" } else { "RANGE" },
        bound(&frame.lower, "PRECEDING"),
        bound(&frame.upper, "FOLLOWING"),
    )
}

impl Over {
    pub(crate) fn call(
        &self,
        function: impl Into<WindowFunctionDefinition>,
        arguments: Vec<Expr>,
        ignore_nulls: bool,
    ) -> Expr {
        let mut call = WindowFunction::new(function, arguments);
        call.params.partition_by = self.partition_by.clone();
        call.params.order_by = self.order_by.clone();
        call.params.window_frame = self.frame.clone();
        call.params.null_treatment = ignore_nulls.then_some(NullTreatment::IgnoreNulls);
        call.into()
    }

    /// Whether rows leave the frame as well as enter it.
    pub(crate) fn slides(&self) -> bool {
        !self.frame.start_bound.is_unbounded()
    }

    fn with_rows(&self, lower: WindowFrameBound, upper: WindowFrameBound) -> Self {
        Self { frame: WindowFrame::new_bounds(WindowFrameUnits::Rows, lower, upper), ..self.clone() }
    }
}

fn over<'a>(b: &Bind<'a>) -> Result<&'a Over> {
    b.modifiers.over.ok_or_else(|| {
        SparkError::analysis(
            "WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE",
            format!("`{}` needs a window. Add an OVER clause.", b.name),
        )
    })
}

pub(crate) fn register(r: &mut Registry) {
    let rankings: [(_, Builtin, _); 5] = [
        ("row_number", row_number::row_number_udwf, DataType::Integer),
        ("rank=RANK", rank::rank_udwf, DataType::Integer),
        ("dense_rank=DENSE_RANK", rank::dense_rank_udwf, DataType::Integer),
        ("percent_rank=PERCENT_RANK", rank::percent_rank_udwf, DataType::Double),
        ("cume_dist", cume_dist::cume_dist_udwf, DataType::Double),
    ];
    for (names, function, result) in rankings {
        r.rule(names, move |b, []| {
            Ok(Typed::new(cast(over(b)?.call(function(), vec![], false), to_arrow(&result)), result.clone(), false))
        });
    }
    r.rule("ntile", |b, [buckets]| {
        let buckets = Typed::long(positive(b, buckets)?);
        let everything = over(b)?.with_rows(UNBOUNDED_PRECEDING, UNBOUNDED_FOLLOWING);
        let count = b.call_with("count", vec![Typed::int(1)], Modifiers { over: Some(&everything), ..b.modifiers })?;
        b.call("$ntile", [b.call_with("row_number", vec![], b.modifiers)?, count, buckets])
    })
    .defaults(&[Literal::Integer(1)]);
    r.rule("nth_value", |b, [value, index]| {
        let arguments = vec![value.expr, lit(positive(b, index)?)];
        Ok(Typed::new(
            over(b)?.call(nth_value::nth_value_udwf(), arguments, b.modifiers.ignore_nulls),
            value.data_type,
            true,
        ))
    });
    r.rule("lag lead", lag).defaults(&[Literal::Integer(1), Literal::Null(DataType::Null)]);
}

const UNBOUNDED_PRECEDING: WindowFrameBound = WindowFrameBound::Preceding(ScalarValue::UInt64(None));
const UNBOUNDED_FOLLOWING: WindowFrameBound = WindowFrameBound::Following(ScalarValue::UInt64(None));

fn positive(b: &Bind, value: Typed) -> Result<i64> {
    let number = b.constant(value)?.as_integer().filter(|&number| number > 0);
    number.ok_or_else(|| mismatch("VALUE_OUT_OF_RANGE", format!("`{}` needs a positive whole number.", b.name)))
}

fn lag(b: &Bind, [value, offset, default]: [Typed; 3]) -> Result<Typed> {
    let offset = b.constant(b.coerce(offset, &DataType::Integer)?)?.as_integer().unwrap_or(0);
    let (back, over) = (if b.name == "lag" { offset } else { -offset }, over(b)?);
    let default = b.coerce(default, &value.data_type)?;
    let nullable = value.nullable || default.nullable;
    let one = ScalarValue::UInt64(Some(1));
    let expr = match back {
        0 => value.expr,
        1 | -1 if b.modifiers.ignore_nulls => {
            let (over, function) = match back {
                1 => (
                    over.with_rows(UNBOUNDED_PRECEDING, WindowFrameBound::Preceding(one)),
                    nth_value::last_value_udwf(),
                ),
                _ => (
                    over.with_rows(WindowFrameBound::Following(one), UNBOUNDED_FOLLOWING),
                    nth_value::first_value_udwf(),
                ),
            };
            return b.call(
                "coalesce",
                [Typed::new(over.call(function, vec![value.expr], true), value.data_type, true), default],
            );
        }
        _ if b.modifiers.ignore_nulls => {
            return Err(SparkError::unsupported(format!("`{}` by {offset} rows that ignores nulls", b.name)));
        }
        _ => {
            let over = over.with_rows(UNBOUNDED_PRECEDING, WindowFrameBound::CurrentRow);
            let function = if back > 0 { lead_lag::lag_udwf } else { lead_lag::lead_udwf };
            let shifted = |value| over.call(function(), vec![value, lit(back.abs())], false);
            // DataFusion's own default must be a constant. Shifting `true` tells where there is no row.
            match default.as_constant() {
                Some(constant) if constant.is_null() => shifted(value.expr),
                _ => case(vec![(shifted(lit(true)).is_null(), default.expr)], Some(shifted(value.expr))),
            }
        }
    };
    Ok(Typed::new(expr, value.data_type, nullable))
}
