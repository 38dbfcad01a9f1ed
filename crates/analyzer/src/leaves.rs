//! Relations that have no input.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{EmptyRelation, Expr as Value, LogicalPlan, Values};
use firesteel_functions::Typed;
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_functions::types::to_arrow;
use firesteel_plan::{DataType, Expr, Function, Result, SparkError, StructField};

use crate::resolved::{Attribute, Attributes, Resolved};
use crate::scope::Scope;
use crate::subquery::not_allowed;
use crate::{Analyzer, plans};

pub fn one_row() -> Resolved {
    let plan = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) });
    Resolved::new(plan, Attributes::default())
}

pub fn schema(output: &Attributes) -> Result<DFSchemaRef> {
    let field = |attribute: &Attribute| {
        Field::new(&attribute.column, to_arrow(attribute.data_type()), attribute.field.nullable)
    };
    plans::schema(output.iter().map(|attribute| Arc::new(field(attribute))).collect())
}

pub fn range(start: i64, end: i64, step: i64, partitions: Option<usize>) -> Result<Resolved> {
    if step == 0 || partitions == Some(0) {
        return Err(SparkError::illegal_argument("", "A range needs a step other than 0, and at least one partition."));
    }
    let output = Attributes::from_iter([Attribute::fresh(StructField::new("id", DataType::Long, false))]);
    let node =
        SparkNode { kind: NodeKind::Range { start, end, step, partitions }, input: None, schema: schema(&output)? };
    Ok(Resolved::new(node.into(), output))
}

impl Analyzer<'_> {
    /// Resolves an expression that has no columns to refer to.
    pub(crate) fn standalone(&mut self, expr: &Expr) -> Result<Typed> {
        self.expression(Scope::of(&one_row()), expr)
    }

    /// The same value as a literal, if it is a constant.
    pub(crate) fn folded(&self, value: Typed) -> Result<Option<Typed>> {
        Ok(self.binder.evaluate(&value)?.map(|constant| Typed { expr: Value::Literal(constant, None), ..value }))
    }

    pub(crate) fn values(&mut self, rows: &[Vec<Expr>]) -> Result<Resolved> {
        let invalid =
            |kind: &str, message: String| SparkError::analysis(format!("INVALID_INLINE_TABLE.{kind}"), message);
        if rows.iter().flatten().any(|expr| matches!(expr, Expr::ScalarSubquery(_))) {
            return Err(not_allowed("SCALAR_SUBQUERY_IN_VALUES", "VALUES cannot hold a subquery. Use SELECT."));
        }
        let rows = rows
            .iter()
            .map(|row| row.iter().map(|expr| self.standalone(expr)).collect())
            .collect::<Result<Vec<Vec<_>>>>()?;
        let width = rows.first().map_or(0, Vec::len);
        if let Some(row) = rows.iter().find(|row| row.len() != width) {
            return Err(invalid(
                "NUM_COLUMNS_MISMATCH",
                format!("One row of VALUES has {width} values and another {}.", row.len()),
            ));
        }
        let output = (0..width).map(|index| {
            let name = format!("col{}", index + 1);
            let common = rows.iter().try_fold(DataType::Null, |common, row| {
                self.binder.wider_type_without_strings(&common, &row[index].data_type)
            });
            let common = common.ok_or_else(|| {
                invalid("INCOMPATIBLE_TYPES_IN_INLINE_TABLE", format!("The values of `{name}` have no common type."))
            })?;
            Ok(Attribute::fresh(StructField::new(name, common, rows.iter().any(|row| row[index].nullable))))
        });
        let output = output.collect::<Result<Attributes>>()?;
        let constant = |(value, column): (Typed, &Arc<Attribute>)| {
            let message = format!("\"{}\" is not a constant, so it cannot be in VALUES.", value.sql);
            let value = self.folded(self.binder.cast(value, column.data_type())?);
            let value = value.map_err(|error| invalid("FAILED_SQL_EXPRESSION_EVALUATION", error.to_string()))?;
            value.map(|value| value.expr).ok_or_else(|| invalid("CANNOT_EVALUATE_EXPRESSION_IN_INLINE_TABLE", message))
        };
        let values =
            rows.into_iter().map(|row| row.into_iter().zip(&output).map(constant).collect()).collect::<Result<_>>()?;
        Ok(Resolved::new(LogicalPlan::Values(Values { schema: schema(&output)?, values }), output))
    }

    pub(crate) fn table_function(&mut self, function: &Function) -> Result<Resolved> {
        if !function.name.eq_ignore_ascii_case("range") {
            return self.generator_table(function);
        }
        let mut numbers = vec![];
        for argument in &function.arguments {
            let value = self.standalone(argument)?;
            let wrong = |condition| {
                SparkError::analysis(condition, format!("`range` takes constant numbers, not \"{}\".", value.sql))
            };
            let number =
                self.binder.cast(value.clone(), &DataType::Long).map_err(|_| wrong("UNEXPECTED_INPUT_TYPE"))?;
            let number = self.folded(number)?.ok_or_else(|| wrong("NON_FOLDABLE_ARGUMENT"))?;
            numbers.push(number.as_integer().ok_or_else(|| wrong("UNEXPECTED_INPUT_TYPE"))?);
        }
        match numbers[..] {
            [_, _, 0, ..] => Err(SparkError::analysis("FAILED_FUNCTION_CALL", "The step of `range` cannot be 0.")),
            [end] => range(0, end, 1, None),
            [start, end] => range(start, end, 1, None),
            [start, end, step] => range(start, end, step, None),
            [start, end, step, partitions] => range(start, end, step, Some(partitions.max(0) as usize)),
            _ => Err(SparkError::analysis(
                "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                "`range` takes one to four constant numbers.",
            )),
        }
    }
}
