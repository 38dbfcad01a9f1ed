//! Python table functions.
//!
//! A call with only scalar arguments is a generator over one row, like `inline`, so lateral joins need no rule for it.
//! A call with a table argument maps that table's partitions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::AsArray;
use firesteel_functions::Typed;
use firesteel_functions::types::TypeClass;
use firesteel_plan::parser::{parse_expression, parse_schema};
use firesteel_plan::{
    DataType, ErrorClass, Expr, PythonUdf, Result, Role, SortOrder, SparkError, StructField, TableAnalysis,
    TableArgument, UdfKind,
};

use super::{Argument, Feed, call, keywords};
use crate::leaves::one_row;
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::{Generator, Item};
use crate::{Analyzer, plans};

/// What each of a DataFrame's calls of `analyze` returned, so that it runs once.
type Analyses = Mutex<HashMap<datafusion::logical_expr::Expr, String>>;

impl Analyzer<'_> {
    pub(crate) fn registered_udtf(&self, name: &str) -> Option<Arc<PythonUdf>> {
        self.python_function(name).filter(|udf| udf.kind() == Some(UdfKind::Table))
    }

    pub(crate) fn udtf(&mut self, udf: &Arc<PythonUdf>, exprs: &[Expr]) -> Result<Resolved> {
        let (mut input, mut table, mut arguments) = (one_row(), None, vec![]);
        for (keyword, expr) in keywords(udf, exprs)? {
            let value = match expr {
                Expr::TableArgument(_) if table.is_some() => return Err(self.too_many_tables(udf)),
                Expr::TableArgument(argument) => {
                    (input, table) = (self.relation(&argument.query)?, Some((arguments.len(), (**argument).clone())));
                    self.row(&input.items())?
                }
                _ => self.standalone(expr)?,
            };
            arguments.push((keyword, value));
        }
        let mut columns = arguments.iter().flat_map(|(_, value)| value.expr.column_refs());
        if udf.is_arrow_udtf() && columns.any(|column| self.parameter(&column.name).is_some()) {
            let message =
                format!("`{}` takes whole batches, so it cannot be joined to each row. Pass a table.", udf.name);
            return Err(SparkError::analysis("LATERAL_JOIN_WITH_ARROW_UDTF_UNSUPPORTED", message));
        }
        let index = table.as_ref().map(|(index, _)| *index);
        let (schema, analysis) = match &udf.return_type {
            DataType::Struct(schema) => (schema.clone(), None),
            _ => {
                let analysis = self.run_analyze(udf, &arguments, index)?;
                if let Some((index, table)) = &mut table {
                    require_layout(udf, table, &analysis)?;
                    if !analysis.select.is_empty() {
                        let items = self.select_list(&input, &selection(&analysis)?)?;
                        arguments[*index].1 = self.row(&items)?;
                    }
                }
                (parse_schema(&analysis.schema)?, Some(analysis.pickled))
            }
        };
        let row = DataType::Struct(schema.clone());
        let nested = table.is_none() && !udf.is_arrow_udtf();
        let return_type = if nested { DataType::array(row.clone(), true) } else { row.clone() };
        // Each row changes the state of the function's object, so no call may be moved, repeated or dropped.
        let udf = Arc::new(PythonUdf { return_type, deterministic: false, ..PythonUdf::clone(udf) });
        let role = Role::Table { table: index, nested, analysis };
        let mut rows = if nested {
            let generator = Some(Generator { outer: false, names: vec![] });
            self.project(input, vec![Item { generator, ..call(&udf, role, arguments).into() }])?
        } else {
            let mut feed = Feed { arguments, ..Feed::default() };
            if let Some((_, TableArgument { partition_by: Some(keys), order_by, .. })) = &table {
                let scope = Scope::of(&input);
                feed.keys = Some(self.expressions(scope, keys)?);
                feed.order = order_by.iter().map(|key| self.sort_key(scope, key)).collect::<Result<_>>()?;
            }
            let rows = self.map_in_python(input, &udf, role, feed, &[StructField::new("row", row, true)])?;
            let fields = (0..schema.fields.len()).map(|index| self.binder.field(rows.output[0].typed(), index));
            let items = fields.map(|field| field.map(Item::from)).collect::<Result<_>>()?;
            self.project(rows, items)?
        };
        for (attribute, field) in rows.output.iter_mut().zip(schema.fields) {
            *attribute =
                attribute.with(|own| own.field = StructField { data_type: field.data_type.without_lengths(), ..field });
        }
        Ok(rows.sealed())
    }

    fn row(&self, items: &[Item]) -> Result<Typed> {
        let fields = items.iter().map(|item| Typed { name: Some(item.name.clone()), ..item.typed.clone() });
        self.binder.call("struct", fields.collect::<Vec<_>>())
    }

    fn too_many_tables(&self, udf: &PythonUdf) -> SparkError {
        if self.conf.flag("spark.sql.tvf.allowMultipleTableArguments.enabled") {
            return SparkError::unsupported("several table arguments in one call");
        }
        let message = format!("`{}` can be given only one table. Join the tables first.", udf.name);
        SparkError::analysis("TABLE_VALUED_FUNCTION_TOO_MANY_TABLE_ARGUMENTS", message)
    }

    /// Has a worker call `analyze`, as a query of one row. Arguments that are not constants are nulls of their type.
    fn run_analyze(&self, udf: &PythonUdf, arguments: &[Argument], table: Option<usize>) -> Result<TableAnalysis> {
        let (mut values, mut constant) = (vec![], vec![]);
        for (keyword, value) in arguments {
            let folded = self.folded(value.clone())?;
            constant.push(folded.is_some());
            values.push((keyword.clone(), folded.map_or_else(|| Typed::null(&value.data_type), Ok)?));
        }
        let analyze = Arc::new(PythonUdf { return_type: DataType::String, ..udf.clone() });
        let result = call(&analyze, Role::Analyze { table, constant }, values).expr;
        self.memo.set(Analyses::default());
        let analyses = || self.memo.get::<Analyses>().and_then(|known| known.lock().ok());
        if let Some(json) = analyses().and_then(|known| known.get(&result).cloned()) {
            return TableAnalysis::parse(&json);
        }
        let plan = plans::select(one_row().plan, vec![(result.clone(), plans::fresh("analysis"))])?;
        let batches = self.catalog.collect(plan);
        let batches = batches.map_err(|error| match error.class {
            ErrorClass::Python => SparkError::analysis(
                "TABLE_VALUED_FUNCTION_FAILED_TO_ANALYZE_IN_PYTHON",
                format!("The `analyze` method of `{}` failed.\n{}", udf.name, error.message),
            ),
            _ => error,
        })?;
        let mut texts = batches.iter().flat_map(|batch| batch.column(0).as_string_view().iter().flatten());
        let json = texts.next().unwrap_or_default();
        analyses().map(|mut known| known.insert(result, json.to_owned()));
        TableAnalysis::parse(json)
    }
}

/// Gives `table` the partitioning and order that `analyze` asks for.
fn require_layout(udf: &PythonUdf, table: &mut TableArgument, analysis: &TableAnalysis) -> Result<()> {
    let is_partitioned = analysis.single_partition || !analysis.partition_by.is_empty();
    let fail = |kind: &str, problem: &str| {
        let message = format!("The `analyze` method of `{}` asks for {problem}.", udf.name);
        Err(SparkError::analysis(format!("TABLE_VALUED_FUNCTION_REQUIRED_METADATA_{kind}"), message))
    };
    if analysis.single_partition && !analysis.partition_by.is_empty() {
        return fail("INVALID", "both a single partition and partitioning keys");
    } else if !is_partitioned {
        return if analysis.order_by.is_empty() { Ok(()) } else { fail("INVALID", "an order but no partitioning") };
    } else if table.partition_by.is_some() {
        return fail("INCOMPATIBLE_WITH_CALL", "a partitioning, so the call cannot give one too");
    }
    table.partition_by = Some(analysis.partition_by.iter().map(|key| parse_expression(key)).collect::<Result<_>>()?);
    for &(ref key, ascending, nulls_first) in &analysis.order_by {
        let expr = parse_expression(key)?;
        if matches!(expr, Expr::Alias { .. }) {
            let message = format!("\"{key}\" is no sort key. Give the direction as OrderingColumn's `ascending`.");
            let condition = "UDTF_INVALID_ALIAS_IN_REQUESTED_ORDERING_STRING_FROM_ANALYZE_METHOD";
            return Err(SparkError::analysis(condition, message));
        }
        table.order_by.push(SortOrder { expr, ascending, nulls_first });
    }
    Ok(())
}

fn selection(analysis: &TableAnalysis) -> Result<Vec<Expr>> {
    let item = |(text, alias): &(String, String)| match parse_expression(text)? {
        expr if !alias.is_empty() => Ok(expr.alias(alias)),
        column @ Expr::Attribute { .. } => Ok(column),
        _ => Err(SparkError::analysis(
            "UDTF_INVALID_REQUESTED_SELECTED_EXPRESSION_FROM_ANALYZE_METHOD_REQUIRES_ALIAS",
            format!("\"{text}\" is more than a column, so its SelectedColumn needs an alias."),
        )),
    };
    analysis.select.iter().map(item).collect()
}
