//! The description of a plan, which the UI draws, and which `explain` prints as Spark does.

use std::fmt;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use firesteel_plan::{ExplainMode, Result, SqlConf};

use super::{Engine, Planner};
use crate::error::for_user;
use crate::optimizer::{Estimate, optimize};

/// Empty if nobody will look at it.
#[derive(Clone, Default)]
pub struct Explain(Option<Arc<Node>>);

pub(super) struct Node {
    pub id: u64,
    text: String,
    pub inputs: Vec<Explain>,
    /// How many operators lead to it, with itself.
    size: usize,
}

impl Node {
    pub fn name(&self) -> &str {
        self.text.split([' ', '(']).next().unwrap_or_default()
    }

    pub fn arguments(&self) -> &str {
        self.text[self.name().len()..].trim_start()
    }
}

impl Engine {
    /// The stages that estimates lead to, from the result down to the sources.
    pub fn explain(&self, plan: LogicalPlan, conf: &SqlConf, mode: ExplainMode) -> Result<String> {
        let (planner, mut text) = (Planner::new(self, conf, None), String::new());
        let optimized = planner.run_subqueries(plan.clone()).and_then(|plan| optimize(plan, conf)).map_err(for_user)?;
        if mode == ExplainMode::Extended {
            text += &format!("== Analyzed Logical Plan ==\n{}\n", Explain::logical(&plan, false));
        }
        if let ExplainMode::Extended | ExplainMode::Cost = mode {
            text +=
                &format!("== Optimized Logical Plan ==\n{}\n", Explain::logical(&optimized, mode == ExplainMode::Cost));
        } else if mode == ExplainMode::Codegen {
            text += "Found 0 WholeStageCodegen subtrees. Firesteel runs compiled kernels, and generates no code.\n\n";
        }
        let stages = planner.plan(&optimized).map_err(for_user)?.explain;
        let subqueries =
            planner.subqueries.take().into_iter().zip(1..).map(|(plan, n)| (format!("Subquery {n}"), plan));
        let (mut details, mut sections) = (Vec::new(), Vec::new());
        for (title, plan) in [("Physical Plan".into(), stages)].into_iter().chain(subqueries) {
            let plan = if mode == ExplainMode::Formatted { plan.numbered(&mut details) } else { plan };
            sections.push(format!("== {title} ==\n{plan}"));
        }
        Ok(text + &[sections, details].concat().join("\n"))
    }
}

impl Planner<'_> {
    pub(super) fn describe(&self, text: impl FnOnce() -> String, inputs: Vec<Explain>) -> Explain {
        if self.describes { Explain::new(self.driver().next_id(), text(), inputs) } else { Explain::default() }
    }
}

impl Explain {
    pub(super) fn new(id: u64, text: String, inputs: Vec<Self>) -> Self {
        let size = inputs.iter().map(Self::size).fold(1, usize::saturating_add);
        Self(Some(Arc::new(Node { id, text, inputs, size })))
    }

    pub(super) fn node(&self) -> Option<&Node> {
        self.0.as_deref()
    }

    pub(super) fn id(&self) -> Option<u64> {
        self.node().map(|node| node.id)
    }

    pub(super) fn size(&self) -> usize {
        self.node().map_or(0, |node| node.size)
    }

    fn logical(plan: &LogicalPlan, with_estimates: bool) -> Self {
        let mut text = plan.display().to_string();
        if with_estimates {
            let estimate = Estimate::of(plan);
            let bytes = estimate.bytes(plan.schema().as_arrow());
            text += &format!(", Statistics(sizeInBytes={bytes:.0} B, rowCount={:.0})", estimate.rows);
        }
        Self::new(0, text, plan.inputs().iter().map(|input| Self::logical(input, with_estimates)).collect())
    }

    /// Just each operator's name and number. The rest goes to `details`, from the sources up.
    fn numbered(&self, details: &mut Vec<String>) -> Self {
        let Some(node) = self.node() else { return Self(None) };
        let inputs = node.inputs.iter().map(|input| input.numbered(details)).collect();
        let (number, name, arguments) = (details.len() + 1, node.name(), node.arguments());
        let arguments = if arguments.is_empty() { String::new() } else { format!("Arguments: {arguments}\n") };
        details.push(format!("({number}) {name}\n{}", arguments.replace(" PushedFilters:", "\nPushedFilters:")));
        Self::new(node.id, format!("{name} ({number})"), inputs)
    }

    fn write(&self, f: &mut fmt::Formatter, indent: &str) -> fmt::Result {
        let Some(Node { text, inputs, .. }) = self.node() else { return Ok(()) };
        writeln!(f, "{text}")?;
        for (index, input) in inputs.iter().enumerate() {
            let (branch, trunk) = if index + 1 == inputs.len() { ("+- ", "   ") } else { (":- ", ":  ") };
            write!(f, "{indent}{branch}")?;
            input.write(f, &format!("{indent}{trunk}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Explain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, "")
    }
}

pub fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
