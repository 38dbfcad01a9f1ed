//! `DataFrame.describe` and `DataFrame.summary`.

use firesteel_functions::cast::Mode;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Binder, Modifiers, Typed};
use firesteel_plan::{DataType, Relation, Result, SparkError};

use crate::Analyzer;
use crate::resolved::Resolved;
use crate::select::{Generator, Item};

impl Analyzer<'_> {
    pub(crate) fn describe(&mut self, relation: &Relation, names: &[String]) -> Result<Resolved> {
        let input = self.relation(relation)?;
        let columns = if names.is_empty() { input.items() } else { self.columns_named(&input, names)? };
        self.summarize(input, columns, &["count", "mean", "stddev", "min", "max"])
    }

    pub(crate) fn summary(&mut self, input: Resolved, statistics: &[String]) -> Result<Resolved> {
        let (columns, chosen) = (input.items(), statistics.iter().map(String::as_str).collect::<Vec<_>>());
        let usual = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];
        self.summarize(input, columns, if chosen.is_empty() { &usual } else { &chosen })
    }

    /// One aggregate computes every statistic, as an array of the result's rows.
    fn summarize(&mut self, input: Resolved, mut columns: Vec<Item>, statistics: &[&str]) -> Result<Resolved> {
        columns.retain(|column| column.typed.data_type.is_numeric() || column.typed.data_type.is_text());
        let (b, mut rows) = (&self.binder, vec![]);
        let fraction = |statistic: &str| Some(statistic.strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0);
        let fractions: Vec<_> = statistics.iter().filter_map(|statistic| fraction(statistic)).collect();
        if fractions.iter().any(|fraction| !(0.0..=1.0).contains(fraction)) {
            return Err(SparkError::illegal_argument("", "A percentile must be from 0% to 100%."));
        }
        let (fractions, mut percentiles) = (self.doubles(&fractions)?, 0..);
        for statistic in statistics {
            let (name, mut cells) = (statistic.to_lowercase(), vec![Typed::string(statistic).with_nullable(true)]);
            let percentile = fraction(statistic).and_then(|_| percentiles.next());
            for Item { typed: value, .. } in &columns {
                let number = || match value.data_type {
                    ref own if own.is_text() => b.with_mode(Mode::Try).cast(value.clone(), &DataType::Double),
                    _ => Ok(value.clone()),
                };
                let cell = match (name.as_str(), percentile) {
                    (_, Some(at)) => {
                        let all = b.call("approx_percentile", [number()?, fractions.clone()])?;
                        percentile_text(b, b.call("get", [all, Typed::int(at)])?)
                    }
                    ("count" | "approx_count_distinct" | "min" | "max", _) => b.call(&name, [value.clone()]),
                    ("mean" | "stddev", _) => b.call(&name, [number()?]),
                    ("count_distinct", _) => {
                        b.call_with("count", vec![value.clone()], Modifiers { distinct: true, ..Modifiers::default() })
                    }
                    _ => {
                        let message = format!(
                            "'{statistic}' is no statistic. There are count, count_distinct, approx_count_distinct, mean, \
                             stddev, min, max, and percentiles such as 75%."
                        );
                        Err(SparkError::illegal_argument("UNRECOGNIZED_STATISTIC", message))
                    }
                };
                cells.push(b.cast(cell?, &DataType::String)?.with_nullable(true));
            }
            rows.push(b.call("struct", cells)?);
        }
        let names = ["summary".to_owned()].into_iter().chain(columns.into_iter().map(|column| column.name)).collect();
        let rows = Item { generator: Some(Generator { outer: false, names }), ..b.call("array", rows)?.into() };
        Ok(self.group(input, vec![], None, vec![rows], None)?.sealed())
    }
}

/// A percentile of decimals has only the digits of the double that it was computed as.
fn percentile_text(b: &Binder, value: Typed) -> Result<Typed> {
    let text = b.cast(value.clone(), &DataType::String)?;
    match value.data_type {
        DataType::Decimal { scale: 0, .. } => b.call("concat", [text, Typed::string(".0")]),
        DataType::Decimal { .. } => {
            b.call("regexp_replace", [text, Typed::string(r"(\.\d+?)0*$"), Typed::string("$1")])
        }
        _ => Ok(text),
    }
}
