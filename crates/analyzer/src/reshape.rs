//! `PIVOT` and `UNPIVOT`.

use datafusion::logical_expr::Expr as Value;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Modifiers, Typed};
use firesteel_plan::{DataType, Expr, Pivot, Result, SparkError, Unpivot};

use crate::Analyzer;
use crate::plans::{self, column_names, replace};
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::{Generator, Item};

/// The columns of `input` that none of `used` refers to.
fn unused<'a>(input: &Resolved, used: impl Iterator<Item = &'a Typed>) -> Vec<Item> {
    let used: Vec<_> = used.flat_map(|value| column_names(&value.expr)).collect();
    input.output.iter().filter(|attribute| !used.contains(&attribute.column)).cloned().map(Item::from).collect()
}

/// The columns of `input` that are not among those that an unpivot was given.
fn others<'a>(input: &Resolved, given: impl Iterator<Item = &'a Item>) -> Result<Vec<Item>> {
    let mut rest = input.output.clone();
    for item in given {
        let Some(attribute) = &item.attribute else {
            let message =
                format!("\"{}\" is no plain column, so the unpivot must list both its ids and values.", item.name);
            return Err(SparkError::analysis("UNPIVOT_REQUIRES_ATTRIBUTES", message));
        };
        rest.retain(|own| own.id != attribute.id);
    }
    Ok(rest.into_iter().map(Item::from).collect())
}

impl Analyzer<'_> {
    /// Each aggregate is computed once for each value, over the rows that have it.
    pub(crate) fn pivot(&mut self, pivot: &Pivot) -> Result<Resolved> {
        let input = self.relation(&pivot.input)?;
        let (column, aggregates) =
            (self.expression(Scope::of(&input), &pivot.column)?, self.select_list(&input, &pivot.aggregates)?);
        if !column.data_type.is_orderable() {
            let message = format!("\"{}\" is {}, which cannot be compared.", column.sql, column.data_type.sql());
            return Err(SparkError::analysis("INCOMPARABLE_PIVOT_COLUMN", message));
        }
        if let Some(item) = aggregates.iter().find(|item| plans::has_loose_column(&item.typed.expr)) {
            let message = format!("In a pivot, \"{}\" may use columns only inside aggregates.", item.name);
            return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1006", message));
        }
        let mut items = match &pivot.group_by {
            Some(keys) => self.select_list(&input, keys)?,
            None => unused(&input, aggregates.iter().map(|item| &item.typed).chain([&column])),
        };
        let keys = items.iter().map(|item| item.typed.clone()).collect();
        // With these types, Spark gives null where a group has no row for a value, even for a count.
        let null_if_absent = aggregates
            .iter()
            .all(|item| item.typed.data_type.is_numeric() || item.typed.data_type == DataType::Boolean);
        for (value, label) in self.pivot_values(pivot, &input, &column)? {
            let b = &self.binder;
            let value = b.cast(value, &column.data_type).map_err(|error| match error.condition.as_str() {
                own if own.starts_with("DATATYPE_MISMATCH") => {
                    SparkError::analysis("PIVOT_VALUE_DATA_TYPE_MISMATCH", error.message)
                }
                _ => error,
            });
            let matches = b.call("<=>", [column.clone(), value?])?.expr;
            let count = b.call_with(
                "count",
                vec![Typed::int(1)],
                Modifiers { filter: Some(&matches), ..Modifiers::default() },
            )?;
            for aggregate in &aggregates {
                let expr = restrict(aggregate.typed.expr.clone(), &matches, !null_if_absent)?;
                let mut cell = Typed { expr, ..aggregate.typed.clone() };
                if null_if_absent {
                    cell = cell.only_if(b.call(">", [count.clone(), Typed::long(0)])?.expr);
                }
                items.push(Item::named(
                    cell,
                    &if aggregates.len() == 1 { label.clone() } else { format!("{label}_{}", aggregate.name) },
                ));
            }
        }
        self.group(input, keys, None, items, None)
    }

    /// Each value, and the name of its column.
    fn pivot_values(&mut self, pivot: &Pivot, input: &Resolved, column: &Typed) -> Result<Vec<(Typed, String)>> {
        let mut values = vec![];
        for expr in &pivot.values {
            let value = self.expression(Scope::of(input), expr)?;
            let message = format!("The pivot value \"{}\" is not a constant.", value.sql);
            values.push(self.folded(value)?.ok_or_else(|| SparkError::analysis("NON_LITERAL_PIVOT_VALUES", message))?);
        }
        if values.is_empty() {
            let most = self.conf.count("spark.sql.pivotMaxValues").unwrap_or(0);
            let rows = Resolved::new(input.plan.clone(), input.output.clone());
            let distinct = self.group(rows, vec![column.clone()], None, vec![column.clone().into()], None)?;
            let order = vec![self.binder.key(distinct.output[0].typed())?.expr.sort(true, true)];
            let sorted =
                distinct.map_plan(|plan| Ok(plans::limit(plans::sort(plan, order), None, Some(most as i64 + 1))))?;
            values = self.constants(sorted)?.concat();
            if values.len() > most {
                let message = format!(
                    "\"{}\" has more than {most} values. List those to pivot on, or raise spark.sql.pivotMaxValues.",
                    column.sql
                );
                return Err(SparkError::analysis("_LEGACY_ERROR_TEMP_1324", message));
            }
        }
        let labelled = values.into_iter().map(|value| {
            let text = self.binder.cast(value.clone(), &DataType::String)?;
            let label = value.name.as_deref().or(text.as_str()).unwrap_or("null").to_owned();
            Ok((value, label))
        });
        labelled.collect()
    }

    pub(crate) fn unpivot(&mut self, unpivot: &Unpivot) -> Result<Resolved> {
        let input = self.relation(&unpivot.input)?;
        let ids = unpivot.ids.as_ref().map(|ids| self.select_list(&input, ids)).transpose()?;
        let mut rows: Vec<(Vec<Item>, Option<String>)> = vec![];
        for (columns, label) in unpivot.values.iter().flatten() {
            match &columns[..] {
                [Expr::Star(_)] => {
                    rows.extend(self.select_list(&input, columns)?.into_iter().map(|item| (vec![item], None)))
                }
                _ => rows.push((self.select_list(&input, columns)?, label.clone())),
            }
        }
        if unpivot.values.is_none() {
            rows.extend(others(&input, ids.iter().flatten())?.into_iter().map(|item| (vec![item], None)));
        }
        if rows.is_empty() || rows.iter().any(|(columns, _)| columns.len() != unpivot.value_names.len()) {
            let condition =
                if rows.is_empty() { "UNPIVOT_REQUIRES_VALUE_COLUMNS" } else { "UNPIVOT_VALUE_SIZE_MISMATCH" };
            return Err(SparkError::analysis(
                condition,
                "Each row of an unpivot needs one column for each of its value columns.",
            ));
        }
        let mut items = ids.map_or_else(|| others(&input, rows.iter().flat_map(|(columns, _)| columns)), Ok)?;
        let (b, mut structs, mut common) = (&self.binder, vec![], DataType::Null);
        for (columns, label) in rows {
            let label =
                label.unwrap_or_else(|| columns.iter().map(|item| item.name.as_str()).collect::<Vec<_>>().join("_"));
            let fields = [Typed::string(&label)]
                .into_iter()
                .chain(columns.into_iter().map(|item| Typed { name: None, ..item.typed }));
            let row = structs.push_mut(b.call("struct", fields.collect::<Vec<_>>())?);
            common = b.wider_type_without_strings(&common, &row.data_type).ok_or_else(|| {
                SparkError::analysis(
                    "UNPIVOT_VALUE_DATA_TYPE_MISMATCH",
                    format!("`{label}` has no type in common with the columns before it."),
                )
            })?;
        }
        let names = [std::slice::from_ref(&unpivot.variable_name), &unpivot.value_names].concat();
        items.push(Item { generator: Some(Generator { outer: false, names }), ..b.call("array", structs)?.into() });
        let long = self.project(input, items)?.sealed();
        if unpivot.include_nulls {
            return Ok(long);
        }
        let values = long.output.iter().rev().take(unpivot.value_names.len());
        let any_present = values.map(|value| value.typed().is_not_null()).reduce(Value::or).unwrap_or_default();
        self.filter(long, Typed::boolean(any_present, false))
    }
}

/// Makes each aggregate in `expr` see only the rows for which `condition` holds, and `first` and `last` skip nulls
/// if `skips_nulls`.
fn restrict(expr: Value, condition: &Value, skips_nulls: bool) -> Result<Value> {
    replace(expr, &mut |expr| {
        let Value::AggregateFunction(call) = expr else { return Ok(None) };
        if firesteel_functions::PythonUdf::called_by(expr).is_some() {
            let message = "A pivot cannot use a Python aggregate. Group by the pivot column, and pivot the result.";
            return Err(SparkError::analysis("UNSUPPORTED_FEATURE.PANDAS_UDAF_IN_PIVOT", message));
        }
        let mut call = call.clone();
        let value = call.params.args.first().filter(|_| skips_nulls && matches!(call.func.name(), "first" | "last"));
        let conditions = call.params.filter.map(|own| *own).into_iter().chain(value.cloned().map(Value::is_not_null));
        call.params.filter = Some(Box::new(conditions.fold(condition.clone(), Value::and)));
        Ok(Some(Value::AggregateFunction(call)))
    })
}
