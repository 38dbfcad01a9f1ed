//! `PIVOT` and `UNPIVOT`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr as Value;
use firesteel_functions::error::OrSpark;
use firesteel_functions::types::TypeClass;
use firesteel_functions::{Modifiers, Typed};
use firesteel_plan::{DataType, Pivot, Result, SparkError, Unpivot};

use crate::Analyzer;
use crate::plans::{self, column_names, has_aggregate, replace};
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::{Generator, Item};

/// The columns of `input` that none of `used` refers to.
fn unused<'a>(input: &Resolved, used: impl Iterator<Item = &'a Typed>) -> Vec<Item> {
    let used: Vec<_> = used.flat_map(|value| column_names(&value.expr)).collect();
    input.output.iter().filter(|attribute| !used.contains(&attribute.column)).cloned().map(Item::from).collect()
}

impl Analyzer<'_> {
    /// Each aggregate is computed once for each value, over the rows that have it.
    pub(crate) fn pivot(&mut self, pivot: &Pivot) -> Result<Resolved> {
        let input = self.relation(&pivot.input)?;
        let (column, aggregates) =
            (self.expression(Scope::of(&input), &pivot.column)?, self.select_list(&input, &pivot.aggregates)?);
        if let Some(item) = aggregates.iter().find(|item| !has_aggregate(&item.typed.expr)) {
            return Err(SparkError::analysis(
                "AGGREGATE_EXPRESSION_REQUIRED_FOR_PIVOT",
                format!("\"{}\" is not an aggregate.", item.name),
            ));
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
            let matches = b.call("<=>", [column.clone(), b.cast(value, &column.data_type)?])?.expr;
            let count = b.call_with(
                "count",
                vec![Typed::int(1)],
                Modifiers { filter: Some(&matches), ..Modifiers::default() },
            )?;
            for aggregate in &aggregates {
                let mut cell =
                    Typed { expr: restrict(aggregate.typed.expr.clone(), &matches)?, ..aggregate.typed.clone() };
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
            let value = self.standalone(expr)?;
            let message = format!("The pivot value \"{}\" is not a constant.", value.sql);
            values.push(self.folded(value)?.ok_or_else(|| SparkError::analysis("NON_LITERAL_PIVOT_VALUES", message))?);
        }
        if values.is_empty() {
            let most = self.conf.count("spark.sql.pivotMaxValues").unwrap_or(0);
            let rows = Resolved::new(input.plan.clone(), input.output.clone());
            let distinct = self.group(rows, vec![column.clone()], None, vec![column.clone().into()], None)?;
            let order = vec![distinct.output[0].typed().expr.sort(true, true)];
            let sorted =
                distinct.map_plan(|plan| Ok(plans::limit(plans::sort(plan, order), None, Some(most as i64 + 1))))?;
            for batch in self.catalog.collect(sorted.into_table()?.plan)? {
                for row in 0..batch.num_rows() {
                    values.push(Typed::value(
                        ScalarValue::try_from_array(batch.column(0), row).or_spark()?,
                        column.data_type.clone(),
                    ));
                }
            }
            if values.len() > most {
                let message = format!(
                    "\"{}\" has more than {most} values. List those to pivot on, or raise spark.sql.pivotMaxValues.",
                    column.sql
                );
                return Err(SparkError::analysis("PIVOT_VALUES_EXCEED_LIMIT", message));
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
        let rows: Vec<(Vec<Item>, Option<String>)> = match &unpivot.values {
            Some(rows) => rows
                .iter()
                .map(|(columns, label)| Ok((self.select_list(&input, columns)?, label.clone())))
                .collect::<Result<_>>()?,
            None => unused(&input, ids.iter().flatten().map(|id| &id.typed))
                .into_iter()
                .map(|item| (vec![item], None))
                .collect(),
        };
        if rows.is_empty() || rows.iter().any(|(columns, _)| columns.len() != unpivot.value_names.len()) {
            let condition =
                if rows.is_empty() { "UNPIVOT_REQUIRES_VALUE_COLUMNS" } else { "UNPIVOT_VALUE_SIZE_MISMATCH" };
            return Err(SparkError::analysis(
                condition,
                "Each row of an unpivot needs one column for each of its value columns.",
            ));
        }
        let mut items =
            ids.unwrap_or_else(|| unused(&input, rows.iter().flat_map(|(columns, _)| columns).map(|item| &item.typed)));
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

/// Makes each aggregate in `expr` see only the rows for which `condition` holds.
fn restrict(expr: Value, condition: &Value) -> Result<Value> {
    replace(expr, &mut |expr| {
        let Value::AggregateFunction(call) = expr else { return Ok(None) };
        let mut call = call.clone();
        call.params.filter =
            Some(Box::new(call.params.filter.into_iter().fold(condition.clone(), |all, own| all.and(*own))));
        Ok(Some(Value::AggregateFunction(call)))
    })
}
