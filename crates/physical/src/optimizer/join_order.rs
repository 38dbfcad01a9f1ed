//! Orders inner joins greedily: of all pairs that a key connects, the one with the smallest result is joined first.
//!
//! Which side of each join is built or broadcast is left to the planner, which knows real sizes.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};

use super::{Estimate, is_over};

/// The search is cubic, so larger joins keep the order in which they were written.
const MAX_RELATIONS: usize = 32;

pub fn reorder(plan: LogicalPlan) -> Result<LogicalPlan> {
    if as_inner_join(&plan).is_some() {
        let mut graph = Graph::default();
        graph.add(&plan);
        if (3..=MAX_RELATIONS).contains(&graph.relations.len()) {
            let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
            return Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(graph.solve()?))?));
        }
    }
    plan.map_children(|input| reorder(input).map(Transformed::yes)).data()
}

/// Looks through projections that only drop columns.
fn as_inner_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) => {
            let movable =
                join.null_equality == NullEquality::NullEqualsNothing && !join.filter.iter().any(Expr::is_volatile);
            (join.join_type == JoinType::Inner && movable).then_some(join)
        }
        LogicalPlan::Projection(projection) if projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
            as_inner_join(&projection.input)
        }
        _ => None,
    }
}

#[derive(Default)]
struct Graph {
    relations: Vec<LogicalPlan>,
    keys: Vec<(Expr, Expr)>,
    filters: Vec<Expr>,
}

impl Graph {
    fn add(&mut self, plan: &LogicalPlan) {
        let Some(join) = as_inner_join(plan) else { return self.relations.push(plan.clone()) };
        self.add(&join.left);
        self.add(&join.right);
        self.keys.extend(join.on.iter().cloned());
        self.filters.extend(join.filter.iter().flat_map(split_conjunction).cloned());
    }

    fn solve(mut self) -> Result<LogicalPlan> {
        let mut relations = Vec::new();
        for relation in std::mem::take(&mut self.relations) {
            relations.push((Estimate::of(&relation), reorder(relation)?));
        }
        loop {
            let pairs = (0..relations.len()).flat_map(|right| (0..right).map(move |left| (left, right)));
            let candidates = pairs.map(|(left, right)| {
                let on = self.keys_between(&relations[left].1, &relations[right].1);
                (relations[left].0.join(&relations[right].0, &on), on, left, right)
            });
            let best =
                candidates.min_by(|a, b| a.1.is_empty().cmp(&b.1.is_empty()).then(a.0.rows.total_cmp(&b.0.rows)));
            let Some((mut estimate, on, left, right)) = best else { return Ok(relations.remove(0).1) };
            let (right, position, left) = (relations.remove(right).1, left, relations.remove(left).1);

            // A key whose sides both span the two relations can only be tested as a filter.
            let covered = |expr: &Expr| is_over(expr, &[&left, &right]);
            let keys = self.keys.extract_if(.., |(a, b)| covered(a) && covered(b));
            let unused = keys.filter(|(a, b)| !on.iter().any(|(l, r)| (a, b) == (l, r) || (a, b) == (r, l)));
            let filter = conjunction(unused.map(|(a, b)| a.eq(b)).chain(self.filters.extract_if(.., |f| covered(f))));
            filter.iter().for_each(|filter| estimate.filter(filter));
            let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNothing);
            let join = Join::try_new(left.into(), right.into(), on, filter, kind, JoinConstraint::On, nulls, false)?;
            relations.insert(position, (estimate, LogicalPlan::Join(join)));
        }
    }

    fn keys_between(&self, left: &LogicalPlan, right: &LogicalPlan) -> Vec<(Expr, Expr)> {
        let oriented = self.keys.iter().filter_map(|(a, b)| {
            [(a, b), (b, a)].into_iter().find(|(a, b)| is_over(a, &[left]) && is_over(b, &[right]))
        });
        oriented.map(|(a, b)| (a.clone(), b.clone())).collect()
    }
}
