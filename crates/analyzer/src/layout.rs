//! Repartitioning and hints, which change where rows are and not what they are.

use firesteel_functions::Typed;
use firesteel_functions::node::{NodeKind, SparkNode};
use firesteel_functions::types::TypeClass;
use firesteel_plan::{DataType, Expr, Literal, Result, SortOrder, SparkError};

use crate::Analyzer;
use crate::resolved::Resolved;
use crate::scope::Scope;

impl Analyzer<'_> {
    pub(crate) fn repartition(
        &mut self,
        input: Resolved,
        partitions: Option<usize>,
        exprs: &[Expr],
        shuffle: bool,
    ) -> Result<Resolved> {
        if partitions == Some(0) {
            return Err(SparkError::illegal_argument("", "The number of partitions must be positive."));
        }
        if let ([Expr::Function(id)], Some(partitions)) = (exprs, partitions)
            && id.name == "direct_shuffle_partition_id"
        {
            return self.repartition_by_id(input, partitions, &id.arguments);
        }
        let (scope, mut keys) = (Scope::with_dropped(&input), vec![]);
        for expr in exprs {
            let (key, ascending, nulls_first) = match expr {
                Expr::SortOrder(key) => self.sort_key(scope, key)?,
                _ => (self.expression(scope, expr)?, true, true),
            };
            keys.push(match exprs[0] {
                Expr::SortOrder(_) => self.binder.sort_key(key, ascending, nulls_first)?,
                _ if key.data_type.contains(|part| *part == DataType::Variant) => {
                    let message = format!("Rows cannot be partitioned by \"{}\", which holds a VARIANT.", key.sql);
                    return Err(SparkError::analysis("UNSUPPORTED_FEATURE.PARTITION_BY_VARIANT", message));
                }
                _ => self.binder.grouping_key(key)?.expr.sort(ascending, nulls_first),
            });
        }
        let input = self.prepare_keys(input, &mut keys)?;
        let kind = match partitions {
            Some(partitions) if !shuffle => NodeKind::Coalesce { partitions },
            _ if matches!(exprs.first(), Some(Expr::SortOrder(_))) => {
                NodeKind::RepartitionByRange { partitions, order: keys }
            }
            _ => NodeKind::Repartition { partitions, keys: keys.into_iter().map(|key| key.expr).collect() },
        };
        input.map_plan(|plan| Ok(SparkNode::over(plan, kind)))
    }

    fn repartition_by_id(&mut self, input: Resolved, partitions: usize, id: &[Expr]) -> Result<Resolved> {
        let id = self.expressions(Scope::with_dropped(&input), id)?;
        let Ok([id @ Typed { data_type: DataType::Integer, .. }]) = <[_; 1]>::try_from(id) else {
            let message = "A partition's id must be an INT. Cast it.";
            return Err(SparkError::analysis("DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", message));
        };
        let mut keys = [id.expr.sort(true, true)];
        let input = self.prepare_keys(input, &mut keys)?;
        let [key] = keys;
        input.map_plan(|plan| Ok(SparkNode::over(plan, NodeKind::RepartitionById { partitions, id: key.expr })))
    }

    /// A hint changes no answer, and Spark too ignores those that it cannot use.
    pub(crate) fn hint(&mut self, input: Resolved, name: &str, parameters: &[Expr]) -> Result<Resolved> {
        let (partitions, keys) = match parameters {
            [Expr::Literal(Literal::Integer(count)), keys @ ..] => (Some(*count.max(&0) as usize), keys),
            keys => (None, keys),
        };
        let keys = keys.iter().map(|key| match key {
            Expr::Literal(Literal::String(name)) => Expr::column(name),
            _ => key.clone(),
        });
        match name {
            "broadcast" | "broadcastjoin" | "mapjoin" if parameters.is_empty() => {
                input.map_plan(|plan| Ok(SparkNode::over(plan, NodeKind::Broadcast)))
            }
            "repartition_by_range" => {
                let order = |expr| Expr::SortOrder(Box::new(SortOrder { expr, ascending: true, nulls_first: true }));
                self.repartition(input, partitions, &keys.map(order).collect::<Vec<_>>(), true)
            }
            "rebalance" if !parameters.is_empty() => {
                self.repartition(input, partitions, &keys.collect::<Vec<_>>(), true)
            }
            "coalesce" if partitions.is_none() || parameters.len() > 1 => Err(SparkError::analysis(
                "_LEGACY_ERROR_TEMP_1048",
                "The hint COALESCE takes just a number of partitions.",
            )),
            "repartition" | "coalesce" => {
                self.repartition(input, partitions, &keys.collect::<Vec<_>>(), name != "coalesce")
            }
            _ => Ok(input),
        }
    }
}
