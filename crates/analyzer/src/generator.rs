//! Functions that make rows: in a select list, in `LATERAL VIEW` and in `FROM`.

use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::ident;
use firesteel_functions::error::OrSpark;
use firesteel_functions::{FunctionKind, Typed, function_kind};
use firesteel_plan::{DataType, Expr, Function, Result, SparkError};

use crate::Analyzer;
use crate::leaves::one_row;
use crate::plans::{self, fresh, has_aggregate, has_window};
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::select::{Generator, Item};

const OUTSIDE_SELECT: &str = "UNSUPPORTED_GENERATOR.OUTSIDE_SELECT";

pub fn is_generator(expr: &Expr) -> bool {
    match expr {
        Expr::Alias { expr, .. } => is_generator(expr),
        Expr::Function(function) => function_kind(&function.name) == Some(FunctionKind::Generator),
        _ => false,
    }
}

pub fn misplaced_generator(name: &str) -> SparkError {
    let message = format!("`{name}` makes rows, so it must be a whole item of a select list. Select it first.");
    SparkError::analysis(OUTSIDE_SELECT, message)
}

/// The error for an expression that is in a select list.
pub fn within_item(error: SparkError) -> SparkError {
    if error.condition != OUTSIDE_SELECT {
        return error;
    }
    SparkError { condition: "UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS".into(), ..error }
}

impl Analyzer<'_> {
    pub(crate) fn generator(&mut self, scope: Scope, function: &Function) -> Result<Item> {
        let (name, arguments) = (function.name.to_lowercase(), self.arguments(scope, function).map_err(within_item)?);
        let generator = Some(Generator { outer: name.ends_with("_outer"), names: vec![] });
        Ok(Item { generator, ..self.binder.at(function.origin).call(&name, arguments)?.into() })
    }

    /// A generator that is a relation of its own. The conditions are for another kind of function, and an unknown one.
    fn standing_generator(&mut self, input: &Resolved, function: &Function, conditions: [&str; 2]) -> Result<Item> {
        let (name, kind) = (&function.name, function_kind(&function.name));
        if name.eq_ignore_ascii_case("python_worker_logs") {
            return Err(SparkError::unsupported(format!("the function `{name}`")));
        } else if kind.is_none() && self.registered(name).is_none() {
            let message = format!("There is no function `{name}`. Check its spelling, or register it.");
            return Err(SparkError::analysis(conditions[1], message));
        } else if kind != Some(FunctionKind::Generator) {
            let message = format!("`{name}` gives a value for each row. To make rows, use `explode` or a UDTF.");
            return Err(SparkError::analysis(conditions[0], message));
        }
        let item = self.generator(Scope::of(input), function)?;
        if has_aggregate(&item.typed.expr) || has_window(&item.typed.expr) {
            let message = format!("Here `{name}` cannot take an aggregate or window function. Select that first.");
            return Err(SparkError::analysis("UNSUPPORTED_EXPR_FOR_OPERATOR", message));
        }
        Ok(item)
    }

    pub(crate) fn generator_table(&mut self, function: &Function) -> Result<Resolved> {
        let conditions = ["NOT_A_TABLE_FUNCTION", "UNRESOLVABLE_TABLE_VALUED_FUNCTION"];
        let item = match function.name.as_str() {
            "$unnest" => self.generator(Scope::of(&one_row()), function)?,
            _ => self.standing_generator(&one_row(), function, conditions)?,
        };
        self.project(one_row(), vec![item])
    }

    pub(crate) fn lateral_view(
        &mut self,
        input: Resolved,
        function: &Function,
        outer: bool,
        alias: &Option<String>,
        names: &[String],
    ) -> Result<Resolved> {
        let (mut items, width) = (input.items(), input.output.len());
        let conditions = ["UNSUPPORTED_GENERATOR.NOT_GENERATOR", "ROUTINE_NOT_FOUND"];
        let item = items.push_mut(self.standing_generator(&input, function, conditions)?);
        item.generator =
            item.generator.take().map(|own| Generator { outer: outer || own.outer, names: names.to_vec() });
        let mut resolved = self.project(input, items)?;
        for attribute in resolved.output.iter_mut().skip(width) {
            *attribute = attribute.with(|own| own.qualifier = alias.iter().cloned().collect());
        }
        Ok(resolved)
    }

    /// A select list in which an item may use the columns that a generator to its left makes.
    pub(crate) fn select_generated(&mut self, mut input: Resolved, exprs: &[Expr]) -> Result<Resolved> {
        let (original, mut items) = (input.clone(), vec![]);
        for expr in exprs.chunks(1) {
            let mut found = self.select_list(&original, expr).or_else(|_| self.select_list(&input, expr))?;
            if is_generator(&expr[0]) {
                let (kept, width) = (input.items(), input.output.len());
                input = self.select(input, [kept, found].concat())?;
                found = input.items().split_off(width);
            }
            items.extend(found);
        }
        self.select(input, items)
    }

    /// Gives the input a row for each struct of a generator's array. The items are the struct's fields.
    pub(crate) fn generate(&self, input: Resolved, item: Item) -> Result<(Resolved, Vec<Item>)> {
        let (Some(Generator { outer, names }), DataType::Array { element, contains_null }) =
            (item.generator, item.typed.data_type)
        else {
            return Err(SparkError::internal("a generator gives no array"));
        };
        let (column, width) =
            (fresh("row"), if let DataType::Struct(fields) = element.as_ref() { fields.fields.len() } else { 0 });
        if !names.is_empty() && names.len() != width {
            let message = format!("\"{}\" gives {width} columns, but has {} names.", item.name, names.len());
            return Err(SparkError::analysis("UDTF_ALIAS_NUMBER_MISMATCH", message));
        }
        let null_handling = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let input = input.map_plan(|plan| {
            let plan = plans::extend(plan, vec![(item.typed.expr, column.clone())])?;
            unnest_with_options(
                plan,
                vec![Column::from_name(&column)],
                UnnestOptions { null_handling, recursions: vec![] },
            )
            .or_spark()
        })?;
        let row = Typed::new(ident(column), *element, contains_null || outer);
        let fields = (0..width).map(|index| {
            let field = Item::from(self.binder.field(row.clone(), index)?);
            Ok(Item { name: names.get(index).cloned().unwrap_or(field.name), ..field })
        });
        Ok((input, fields.collect::<Result<_>>()?))
    }
}
