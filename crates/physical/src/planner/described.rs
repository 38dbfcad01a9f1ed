//! Ties the operators of a plan's description to the nodes that run them, so that tasks can measure them.

use std::sync::{Arc, Weak};

use datafusion::physical_plan::ExecutionPlan;
use firesteel_runtime::RddHandle;

use super::execution;
use super::explain::Explain;
use super::fragment::Fragment;
use crate::ArrowBatch;
use crate::operators::{Plan, address};
use crate::task::meter::Meter;
use crate::task::stage;

/// The most operators in the name of an RDD.
const MAX_NAMED: usize = 5;

/// What is measured at one node.
pub(super) struct Metered {
    /// Keeps another node from getting its address.
    _node: Weak<dyn ExecutionPlan>,
    meters: Vec<(Meter, Explain)>,
}

impl Fragment<'_> {
    /// The rows so far are the output of an operator that reads the last one.
    pub fn described(mut self, text: impl FnOnce() -> String) -> Self {
        let input = std::mem::take(&mut self.explain);
        self.described_over(vec![input], text)
    }

    pub fn described_over(self, inputs: Vec<Explain>, text: impl FnOnce() -> String) -> Self {
        let explain = self.planner.describe(text, inputs);
        self.measured(Meter::Output, explain)
    }

    pub fn measured(self, meter: fn(u64) -> Meter, explain: Explain) -> Self {
        self.attach(&self.plan, explain.id().map(|id| (meter(id), explain.clone())));
        Self { explain, ..self }
    }

    fn attach(&self, node: &Plan, meters: impl IntoIterator<Item = (Meter, Explain)>) {
        let mut all = self.planner.metered.borrow_mut();
        for meter in meters {
            let new = || Metered { _node: Arc::downgrade(node), meters: Vec::new() };
            all.entry(address(node)).or_insert_with(new).meters.push(meter);
        }
    }

    /// Swaps the last node for a variant of it.
    pub fn replace(&mut self, node: Plan) {
        let meters = self.planner.metered.borrow().get(&address(&self.plan)).map(|old| old.meters.clone());
        self.attach(&node, meters.into_iter().flatten());
        self.plan = node;
    }

    /// Ends the plan. Whatever else has run for its sake becomes an input of its root, which is the `writer` if any.
    pub fn rooted(self, writer: Option<&str>) -> Self {
        execution::post(self.planner.driver(), &self.explain);
        let (planner, inputs) = (self.planner, execution::unread());
        match writer {
            Some(writer) => self.measured(Meter::Writer, planner.describe(|| writer.into(), inputs)),
            None if inputs.len() > 1 => self.described_over(inputs, || execution::ROOT.into()),
            None => self,
        }
    }

    pub fn rdd(&self) -> RddHandle<ArrowBatch> {
        if !self.planner.explaining() {
            execution::post(self.planner.driver(), &self.explain);
        }
        self.stage(true)
    }

    /// For a second reader, which would have each operator count its rows twice.
    pub fn unmeasured_rdd(&self) -> RddHandle<ArrowBatch> {
        self.stage(false)
    }

    fn stage(&self, is_measured: bool) -> RddHandle<ArrowBatch> {
        let (planner, all) = (self.planner, self.planner.metered.borrow());
        let (mut meters, mut names) = (Vec::new(), Vec::new());
        for node in stage::nodes(&self.plan).filter(|_| planner.describes) {
            let own = all.get(&address(node)).map_or(&[][..], |metered| &metered.meters);
            meters.push(own.iter().map(|(meter, _)| *meter).collect());
            // Leaves and writers have RDDs of their own.
            let named =
                own.iter().filter(|(meter, _)| matches!(meter, Meter::Output(_)) && !node.children().is_empty());
            names.extend(named.rev().filter_map(|(_, explain)| Some(explain.node()?.name())));
        }
        names.dedup();
        if names.len() > MAX_NAMED {
            names.splice(MAX_NAMED - 2..names.len() - 1, ["..."]);
        }
        names.reverse();
        let (name, meters) = (names.join(", "), is_measured.then_some(meters));
        stage::stage(planner.driver(), &name, self.plan.clone(), meters, self.partitions, planner.conf.optimizes())
    }
}
