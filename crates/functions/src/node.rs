//! The operators of Spark's that DataFusion's logical plan has no node for.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, SortExpr, UserDefinedLogicalNodeCore};

/// The column of a table of files that holds `_metadata`. A scan leaves it out until it is needed.
pub const FILE_METADATA: &str = "_metadata#";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub enum NodeKind {
    /// One column of longs. A kind that has an input passes on the columns of its input.
    Range {
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
    },
    /// Round robin if there are no keys.
    Repartition {
        partitions: Option<usize>,
        keys: Vec<Expr>,
    },
    RepartitionByRange {
        partitions: Option<usize>,
        order: Vec<SortExpr>,
    },
    /// `id` is the number of a row's partition.
    RepartitionById {
        partitions: usize,
        id: Expr,
    },
    Coalesce {
        partitions: usize,
    },
    SortWithinPartitions {
        order: Vec<SortExpr>,
    },
    /// A sample with replacement. `mean` is the bits of the average number of copies of a row.
    Resample {
        mean: u64,
        seed: i64,
    },
    /// Reports `values`, which are made of aggregates, under the names `keys`.
    Observe {
        name: String,
        keys: Vec<String>,
        values: Vec<Expr>,
    },
    /// A hint that this side of a join is small.
    Broadcast,
    /// Changes nothing, but no filter may move beneath it.
    Barrier,
    /// Marks the input of a sample, which draws its numbers for each partition even of a local relation.
    Sampled,
    /// A leaf to the optimiser, since its plans are run one step at a time.
    Recursion(Arc<Recursion>),
    /// A leaf in the step of a recursion: the rows of the step before.
    PreviousStep {
        id: u64,
    },
}

/// The rows of `anchor`, and of `step` run again and again until it has none.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Recursion {
    pub id: u64,
    pub anchor: LogicalPlan,
    pub step: LogicalPlan,
    pub max_level: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SparkNode {
    pub kind: NodeKind,
    pub input: Option<LogicalPlan>,
    pub schema: DFSchemaRef,
}

impl SparkNode {
    pub fn kind_of(plan: &LogicalPlan) -> Option<&NodeKind> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref::<Self>().map(|node| &node.kind)
    }

    pub fn over(input: LogicalPlan, kind: NodeKind) -> LogicalPlan {
        Self { kind, schema: input.schema().clone(), input: Some(input) }.into()
    }
}

impl From<SparkNode> for LogicalPlan {
    fn from(node: SparkNode) -> Self {
        Self::Extension(Extension { node: Arc::new(node) })
    }
}

impl PartialOrd for SparkNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.kind, &self.input)
            .partial_cmp(&(&other.kind, &other.input))
            .filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for SparkNode {
    fn name(&self) -> &str {
        match self.kind {
            NodeKind::Range { .. } => "Range",
            NodeKind::Repartition { .. } => "Repartition",
            NodeKind::RepartitionByRange { .. } => "RepartitionByRange",
            NodeKind::RepartitionById { .. } => "RepartitionById",
            NodeKind::Coalesce { .. } => "Coalesce",
            NodeKind::SortWithinPartitions { .. } => "SortWithinPartitions",
            NodeKind::Resample { .. } => "Sample",
            NodeKind::Observe { .. } => "CollectMetrics",
            NodeKind::Broadcast => "Broadcast",
            NodeKind::Barrier | NodeKind::Sampled => "Barrier",
            NodeKind::Recursion(_) => "UnionLoop",
            NodeKind::PreviousStep { .. } => "UnionLoopRef",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.input.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        match &self.kind {
            NodeKind::Repartition { keys, .. } | NodeKind::Observe { values: keys, .. } => keys.clone(),
            NodeKind::RepartitionById { id, .. } => vec![id.clone()],
            NodeKind::RepartitionByRange { order, .. } | NodeKind::SortWithinPartitions { order } => {
                order.iter().map(|key| key.expr.clone()).collect()
            }
            _ => vec![],
        }
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let blocks = self.input.is_none()
            || matches!(self.kind, NodeKind::Barrier | NodeKind::Resample { .. } | NodeKind::Observe { .. });
        self.schema.fields().iter().filter(|_| blocks).map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let details = match &self.kind {
            NodeKind::Range { start, end, step, .. } => {
                vec![start.to_string(), end.to_string(), format!("step={step}")]
            }
            NodeKind::Coalesce { partitions } => vec![partitions.to_string()],
            _ => self.expressions().iter().map(Expr::to_string).collect(),
        };
        write!(f, "{}: {}", self.name(), details.join(", "))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (mut kind, input) = (self.kind.clone(), inputs.pop());
        match &mut kind {
            NodeKind::Repartition { keys, .. } | NodeKind::Observe { values: keys, .. } => *keys = exprs,
            NodeKind::RepartitionById { id, .. } => exprs.into_iter().for_each(|expr| *id = expr),
            NodeKind::RepartitionByRange { order, .. } | NodeKind::SortWithinPartitions { order } => {
                order.iter_mut().zip(exprs).for_each(|(key, expr)| key.expr = expr);
            }
            _ => {}
        }
        Ok(Self { kind, schema: input.as_ref().map_or(&self.schema, LogicalPlan::schema).clone(), input })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        self.input.as_ref().map(|_| vec![output_columns.to_vec()])
    }
}
