//! What the UI is told of an action or statement: its start, its operators as they are planned, and its end.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::marker::PhantomData;

use firesteel_plan::Result;
use firesteel_runtime::events::{Event, OperatorDescription};
use firesteel_runtime::{CALL_SITE, Driver, EXECUTION_ID, JOB_DESCRIPTION};

use super::Engine;
use super::explain::{Explain, Node};

/// Of an operator's details, in bytes.
const MAX_DETAILS: usize = 1000;
/// What reads the result together with whatever ran for its sake, such as subqueries.
pub(super) const ROOT: &str = "AdaptiveSparkPlan";

thread_local! {
    static GRAPH: RefCell<Option<Graph>> = const { RefCell::new(None) };
}

/// The operators of this thread's execution.
#[derive(Default)]
struct Graph {
    execution: u64,
    posted: HashSet<u64>,
    /// Those that no other reads yet.
    unread: BTreeMap<u64, Explain>,
}

/// Until it is dropped, this thread's queries and jobs are parts of it.
pub struct Execution {
    /// None inside another, which then has all that this would.
    own: Option<(Entered, RunningExecution)>,
}

/// Ties a thread to an execution.
struct Entered {
    driver: Driver,
    /// The property's earlier value.
    outer: Option<String>,
    stays_on_thread: PhantomData<*const ()>,
}

/// It ends when this is dropped.
pub struct RunningExecution {
    driver: Driver,
    pub id: u64,
    pub error: Option<String>,
}

impl Engine {
    /// `text` is the SQL that is being run.
    pub fn begin(&self, text: Option<&str>) -> Execution {
        if is_running() {
            return Execution { own: None };
        }
        let (driver, properties) = (self.driver.clone(), self.driver.local_properties());
        let (id, call_site) = (driver.next_execution_id(), properties.get(CALL_SITE).cloned());
        let description = properties.get(JOB_DESCRIPTION).map(String::as_str).or(text).or(call_site.as_deref());
        let description = description.unwrap_or_default().trim().to_owned();
        driver.post(Event::ExecutionStarted { id, description, call_site });
        driver.set_local_property(EXECUTION_ID, Some(&id.to_string()));
        GRAPH.set(Some(Graph { execution: id, ..Graph::default() }));
        let outer = properties.get(EXECUTION_ID).cloned();
        let entered = Entered { driver: driver.clone(), outer, stays_on_thread: PhantomData };
        Execution { own: Some((entered, RunningExecution { driver, id, error: None })) }
    }
}

impl Execution {
    /// An error of `work` becomes the execution's.
    pub fn run<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().inspect_err(|error| self.own.iter_mut().for_each(|(_, own)| own.error = Some(error.to_string())))
    }

    /// Frees this thread, for when another will run the jobs that are left.
    pub fn hand_over(self) -> Option<RunningExecution> {
        self.own.map(|(_, running)| running)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let ends = unread();
        if ends.len() > 1 {
            post(&self.driver, &Explain::new(self.driver.next_id(), ROOT.into(), ends));
        }
        GRAPH.take();
        self.driver.set_local_property(EXECUTION_ID, self.outer.as_deref());
    }
}

impl Drop for RunningExecution {
    fn drop(&mut self) {
        let crash = || std::thread::panicking().then(|| "The query crashed. This is a bug in Firesteel.".into());
        self.driver.post(Event::ExecutionEnded { id: self.id, error: self.error.take().or_else(crash) });
    }
}

pub(super) fn is_running() -> bool {
    GRAPH.with_borrow(Option::is_some)
}

/// The operators that nothing reads, the latest first.
pub(super) fn unread() -> Vec<Explain> {
    GRAPH.with_borrow(|graph| graph.iter().flat_map(|graph| graph.unread.values().rev().cloned()).collect())
}

/// Has the operator of this id posted again, as it is next described.
pub(super) fn retract(id: u64) {
    GRAPH.with_borrow_mut(|graph| graph.as_mut().map(|graph| graph.posted.remove(&id)));
}

/// Posts those operators of `plan` that are new.
pub(super) fn post(driver: &Driver, plan: &Explain) {
    GRAPH.with_borrow_mut(|graph| {
        let (Some(graph), mut operators) = (graph, Vec::new()) else { return };
        graph.add(plan, &mut operators);
        if !operators.is_empty() {
            driver.post(Event::OperatorsPlanned { execution: graph.execution, operators });
        }
    });
}

impl Graph {
    fn add(&mut self, plan: &Explain, operators: &mut Vec<OperatorDescription>) {
        let Some(node) = plan.node().filter(|node| self.posted.insert(node.id)) else { return };
        node.inputs.iter().for_each(|input| self.add(input, operators));
        let inputs: Vec<_> = node.inputs.iter().filter_map(Explain::id).collect();
        inputs.iter().for_each(|input| drop(self.unread.remove(input)));
        self.unread.insert(node.id, plan.clone());
        operators.push(OperatorDescription { id: node.id, name: node.name().into(), details: details(node), inputs });
    }
}

/// Only a pair around the whole goes, which `(a OR b) AND (c OR d)` does not have.
fn without_brackets(text: &str) -> &str {
    let nest = |depth: usize, byte| (depth + usize::from(byte == b'(')).checked_sub(usize::from(byte == b')'));
    let inner = text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
    inner.filter(|inner| inner.bytes().try_fold(0, nest).is_some()).unwrap_or(text)
}

fn details(node: &Node) -> String {
    let all = without_brackets(node.arguments());
    if all.len() <= MAX_DETAILS {
        return all.into();
    }
    // Part of a word could be part of a secret, which would no longer be recognised.
    let kept = all[..all.floor_char_boundary(MAX_DETAILS)].rsplit_once(' ').map_or("", |(words, _)| words);
    format!("{kept} ... [{} bytes left out]", all.len() - kept.len())
}
