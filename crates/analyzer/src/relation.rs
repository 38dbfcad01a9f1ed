//! Sends each kind of relation to its rule, and holds the rules that are short.

use std::mem::replace;

use firesteel_plan::{DataType, Expr, Relation, RelationKind as Kind, Result, SparkError};

use crate::aggregate::Clauses;
use crate::generator::is_generator;
use crate::resolved::Resolved;
use crate::scope::Scope;
use crate::set_operation::check_comparable;
use crate::{Analyzer, columns, leaves, plans, with_stack};

impl Analyzer<'_> {
    pub(crate) fn relation(&mut self, relation: &Relation) -> Result<Resolved> {
        self.unsettled(relation)?.settled()
    }

    /// The result may have pending columns.
    pub(crate) fn unsettled(&mut self, relation: &Relation) -> Result<Resolved> {
        if let Some((_, known)) = self.known.take_if(|(id, _)| relation.plan_id == Some(*id)) {
            return Ok(known);
        }
        self.catalog.count_relation()?;
        let resolved = with_stack(|| self.as_built(relation))?;
        let mut resolved = self.with_cache(relation, resolved)?;
        if let Some(id) = relation.plan_id {
            resolved.add_use(id, resolved.output.clone());
            resolved.metadata_uses.extend(resolved.metadata.iter().map(|column| (id, column.id)));
        }
        Ok(resolved)
    }

    fn as_built(&mut self, relation: &Relation) -> Result<Resolved> {
        let Some(snapshot) = &relation.snapshot else { return self.by_kind(relation) };
        let binder = self.binder.as_of(snapshot)?;
        let around = (replace(&mut self.binder, binder), replace(&mut self.seed, snapshot.seed));
        let memo = replace(&mut self.memo, snapshot.memo.clone());
        let functions = self.functions.replace(snapshot.functions.clone());
        let resolved = self.by_kind(relation);
        (self.memo, self.functions) = (memo, functions);
        (self.binder, self.seed) = around;
        resolved
    }

    fn by_kind(&mut self, relation: &Relation) -> Result<Resolved> {
        match &relation.kind {
            Kind::OneRow => Ok(leaves::one_row()),
            Kind::Table { name, origin } => self.table(name).map_err(|error| error.at(*origin)),
            &Kind::Range { start, end, step, partitions } => leaves::range(start, end, step, partitions),
            Kind::Values { rows } => self.values(rows),
            Kind::PythonMap(map) => self.python_map(map),
            Kind::PythonTableFunction { udf, arguments } => self.udtf(udf, arguments),
            Kind::TableFunction(function) if let Some(udf) = self.registered_udtf(&function.name) => {
                self.udtf(&udf, &function.arguments).map_err(|error| error.at(function.origin))
            }
            Kind::TableFunction(function) if let Some(routine) = self.routine(function)? => {
                self.table_routine(routine, function).map_err(|error| error.at(function.origin))
            }
            Kind::TableFunction(function) if function.name.eq_ignore_ascii_case("sql_keywords") => self.keywords(),
            Kind::TableFunction(function) => self.table_function(function).map_err(|error| error.at(function.origin)),
            Kind::Filter { input, condition } => self.where_clause(input, condition),
            Kind::Aggregate { .. } | Kind::Having { .. } => {
                self.aggregate(Clauses::of(relation).ok_or_else(|| SparkError::unsupported("HAVING in this place"))?)
            }
            Kind::Sort { input, order, global } => self.order_by(input, order, *global),
            Kind::Join(join) => self.join(join),
            Kind::SetOperation(operation) => self.set_operation(operation),
            Kind::With { input, definitions } => self.with_definitions(definitions, |this| this.relation(input)),
            Kind::Recursive(recursive) => self.recursive(recursive),
            Kind::Pipe { input, operator } => self.relation(input).and_then(|input| self.pipe(input, operator)),
            Kind::Pivot(pivot) => self.pivot(pivot),
            Kind::Unpivot(unpivot) => self.unpivot(unpivot),
            Kind::Qualify { input, condition } => self.qualify(input, condition),
            Kind::Stat { input, stat } => self.stat(input, stat),
            Kind::Describe { input, columns } => self.describe(input, columns),
            Kind::Tail { .. } => Err(SparkError::unsupported("`tail`")),
            Kind::ToSchema { input, schema } => self.relation(input).and_then(|input| self.reconcile(input, schema)),
            Kind::Project { input, .. }
            | Kind::Limit { input, .. }
            | Kind::Offset { input, .. }
            | Kind::Deduplicate { input, .. }
            | Kind::Repartition { input, .. }
            | Kind::Hint { input, .. }
            | Kind::Sample { input, .. }
            | Kind::Alias { input, .. }
            | Kind::LateralView { input, .. }
            | Kind::FillNa { input, .. }
            | Kind::DropNa { input, .. }
            | Kind::Replace { input, .. } => {
                let input = self.relation(input)?;
                self.unary(&relation.kind, input)
            }
            Kind::ToDf { input, .. }
            | Kind::WithColumns { input, .. }
            | Kind::WithColumnsRenamed { input, .. }
            | Kind::Drop { input, .. } => {
                let input = self.unsettled(input)?;
                self.unary(&relation.kind, input)
            }
            Kind::Zip { left, right } => self.zip(left, right),
            Kind::DataSource(_) | Kind::Local { .. } | Kind::Registered { .. } => self.source(relation),
        }
    }

    fn unary(&mut self, kind: &Kind, input: Resolved) -> Result<Resolved> {
        match kind {
            Kind::Project { expressions, .. } => match self.select_list(&input, expressions) {
                Err(error) if error.condition.starts_with("UNRESOLVED") && expressions.iter().any(is_generator) => {
                    self.select_generated(input, expressions).or(Err(error))
                }
                items => self.select(input, items?),
            },
            Kind::Limit { limit, .. } => {
                let count = self.row_count(&input, limit, "LIMIT")?;
                input.map_plan(|plan| Ok(plans::limit(plan, None, Some(count))))
            }
            Kind::Offset { offset, .. } => {
                let count = self.row_count(&input, offset, "OFFSET")?;
                input.map_plan(|plan| Ok(plans::limit(plan, Some(count), None)))
            }
            Kind::Deduplicate { columns, .. } => {
                let keys = columns.as_ref().map_or(Ok(input.output.clone()), |names| self.named(&input, names))?;
                keys.iter().try_for_each(|key| check_comparable(key.name(), key.data_type()))?;
                self.deduplicate(input, &keys)
            }
            Kind::Repartition { partitions, expressions, shuffle, .. } => {
                self.repartition(input, *partitions, expressions, *shuffle)
            }
            Kind::Hint { name, parameters, .. } => self.hint(input, &name.to_lowercase(), parameters),
            &Kind::Sample { lower, upper, with_replacement, seed, .. } => {
                self.sample(input, [lower, upper], with_replacement, seed)
            }
            Kind::Alias { alias, .. } => Ok(input.qualified(std::slice::from_ref(alias))),
            Kind::LateralView { generator, outer, alias, columns, .. } => {
                self.lateral_view(input, generator, *outer, alias, columns)
            }
            Kind::ToDf { input: renamed, names } => columns::to_df(input, names).map_err(|error| {
                let condition = match renamed.kind {
                    _ if renamed.plan_id.is_some() => return error,
                    Kind::Values { .. } => "INVALID_INLINE_TABLE.NUM_COLUMNS_MISMATCH",
                    Kind::TableFunction(_) => "NUM_TABLE_VALUE_ALIASES_MISMATCH",
                    _ => return error,
                };
                SparkError::analysis(condition, error.message)
            }),
            Kind::WithColumns { columns, .. } => self.with_columns(input, columns),
            Kind::WithColumnsRenamed { renames, .. } => Ok(self.rename(input, renames)),
            Kind::Drop { columns, names, .. } => self.drop_columns(input, columns, names),
            Kind::FillNa { columns, values, .. } => self.fill_na(input, columns, values),
            Kind::DropNa { columns, min_non_nulls, .. } => self.drop_na(input, columns, *min_non_nulls),
            Kind::Replace { columns, replacements, .. } => self.replace(input, columns, replacements),
            _ => Err(SparkError::internal("a relation has no rule")),
        }
    }

    fn table(&mut self, name: &[String]) -> Result<Resolved> {
        match self.defined(name)? {
            Some(defined) => Ok(defined.qualified(name)),
            None => self.catalog_table(name),
        }
    }

    fn row_count(&mut self, input: &Resolved, expr: &Expr, clause: &str) -> Result<i64> {
        let value = self.expression(Scope::of(input), expr)?;
        let kind = match self.folded(value)? {
            None => "IS_UNFOLDABLE",
            Some(value) if value.data_type != DataType::Integer => "DATA_TYPE",
            Some(value) => match value.as_integer() {
                Some(count @ 0..) => return Ok(count),
                Some(_) => "IS_NEGATIVE",
                None => "IS_NULL",
            },
        };
        Err(SparkError::analysis(
            format!("INVALID_LIMIT_LIKE_EXPRESSION.{kind}"),
            format!("{clause} needs a constant INT, 0 or more."),
        ))
    }
}
