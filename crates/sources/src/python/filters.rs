//! A query's conditions, as the `Filter`s that `pushFilters` is offered.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, ident};
use firesteel_functions::error::external;
use firesteel_physical::{ArrowBatch, from_runtime};
use firesteel_plan::{DataType, StructField, StructType};
use firesteel_runtime::Batch;
use serde::Serialize;

use crate::filter::Filter;

/// A test of one column, or of a field nested in one.
#[derive(Serialize)]
pub struct Condition {
    /// Its class in `pyspark.sql.datasource`.
    name: &'static str,
    path: Vec<String>,
    negated: bool,
    /// For `explain`.
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    pub expr: Expr,
    #[serde(skip)]
    constants: Vec<ScalarValue>,
    /// The value that is tested, if a null in it would fail the test.
    #[serde(skip)]
    needed: Option<Expr>,
}

impl Condition {
    /// As in Spark, the tests for nulls that `filters` imply come first.
    pub fn all(filters: &[&Expr], schema: &StructType) -> Vec<Self> {
        let given = || filters.iter().filter_map(|filter| Self::of(filter, schema));
        let implied = given().filter_map(|given| Self::of(&given.needed?.is_not_null(), schema));
        let mut all: Vec<Self> = Vec::new();
        for condition in implied.chain(given()) {
            if all.iter().all(|known| known.expr != condition.expr) {
                all.push(condition);
            }
        }
        all
    }

    pub fn of(expr: &Expr, schema: &StructType) -> Option<Self> {
        let mut subjects = Vec::new();
        let flat = expr.clone().transform_down(|inner| {
            let Some((value, fields)) = subject(&inner, schema) else { return Ok(Transformed::no(inner)) };
            let path: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
            let column = ident(path.join("."));
            subjects.push((path, fields.iter().any(|field| field.nullable).then(|| value.clone())));
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        });
        let filter = Filter::of(&flat.ok()?.data)?;
        subjects.dedup();
        let ([(path, nullable)], text) = (subjects.try_into().ok()?, filter.to_string());
        let (negated, filter) = match filter {
            Filter::Not(inner) => (true, *inner),
            filter => (false, filter),
        };
        let (name, constants) = match filter {
            Filter::IsNull(_) => (if negated { "IsNotNull" } else { "IsNull" }, Vec::new()),
            Filter::Compare(_, operator, constant) => (comparison(operator)?, vec![constant]),
            Filter::StartsWith(_, text) => ("StringStartsWith", vec![ScalarValue::Utf8View(Some(text))]),
            Filter::EndsWith(_, text) => ("StringEndsWith", vec![ScalarValue::Utf8View(Some(text))]),
            Filter::Contains(_, text) => ("StringContains", vec![ScalarValue::Utf8View(Some(text))]),
            filter => ("In", choices(filter)?),
        };
        let needed = nullable.filter(|_| !matches!(name, "IsNull" | "IsNotNull" | "EqualNullSafe" | "In"));
        Some(Self { name, path, negated: negated && name != "IsNotNull", text, expr: expr.clone(), constants, needed })
    }

    /// The constants, as a block of one column.
    pub fn values(&self) -> Result<Bytes> {
        let values: ArrayRef = match self.constants.is_empty() {
            true => Arc::new(NullArray::new(0)),
            false => ScalarValue::iter_to_array(self.constants.clone())?,
        };
        ArrowBatch(RecordBatch::try_from_iter([("", values)])?).encode().map_err(|error| external(from_runtime(error)))
    }
}

/// The column or nested field that `expr` is, and the fields that lead to it.
fn subject<'e, 's>(expr: &'e Expr, schema: &'s StructType) -> Option<(&'e Expr, Vec<&'s StructField>)> {
    match expr {
        Expr::Column(column) => Some((expr, vec![schema.fields.iter().find(|field| field.name == column.name)?])),
        Expr::ScalarFunction(call) => match (firesteel_functions::kernel_name(call)?, &call.args[..]) {
            ("$normalize", [value]) => subject(value, schema),
            ("$field", [parent, Expr::Literal(ScalarValue::Int32(Some(index)), _)]) => {
                let (_, mut fields) = subject(parent, schema)?;
                let DataType::Struct(parent) = &fields.last()?.data_type else { return None };
                fields.push(parent.fields.get(*index as usize)?);
                Some((expr, fields))
            }
            _ => None,
        },
        _ => None,
    }
}

fn comparison(operator: Operator) -> Option<&'static str> {
    Some(match operator {
        Operator::Eq => "EqualTo",
        Operator::IsNotDistinctFrom => "EqualNullSafe",
        Operator::Gt => "GreaterThan",
        Operator::GtEq => "GreaterThanOrEqual",
        Operator::Lt => "LessThan",
        Operator::LtEq => "LessThanOrEqual",
        _ => return None,
    })
}

/// The list of an `IN`. The optimiser has turned a short one into `OR`s.
fn choices(filter: Filter) -> Option<Vec<ScalarValue>> {
    match filter {
        Filter::In(_, constants) => Some(constants),
        Filter::Compare(_, Operator::Eq, constant) => Some(vec![constant]),
        Filter::Or(left, right) => Some([choices(*left)?, choices(*right)?].concat()),
        _ => None,
    }
}
