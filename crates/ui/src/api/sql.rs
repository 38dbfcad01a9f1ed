//! Queries, with their plans.

use std::collections::BTreeSet;
use std::fmt::Write;

use firesteel_runtime::OperatorMetrics;
use serde_json::{Value, json};

use super::{Answer, App, Parameters, date, json, without_nulls};
use crate::server::Refusal;
use crate::status::now;
use crate::store::{End, Execution, JobStatus};
use crate::units::size;

/// A deeper operator is indented no further, or a long chain's text would grow with its square.
const MAX_INDENT: usize = 40;

/// Oldest first.
pub async fn list(App(app): App, parameters: Parameters) -> Answer {
    let (offset, length, store) = (parameters.offset()?, parameters.length("length", usize::MAX)?, app.store());
    let page = store.executions.iter().skip(offset).take(length);
    json(Vec::from_iter(page.map(view(&parameters)?)))
}

pub async fn one(App(app): App, parameters: Parameters) -> Answer {
    json(view(&parameters)?(parameters.record("query", &app.store().executions)?))
}

fn view(parameters: &Parameters) -> Result<impl Fn((&u64, &Execution)) -> Value, Refusal> {
    let (has_details, has_plan) = (parameters.flag("details", true)?, parameters.flag("planDescription", true)?);
    Ok(move |(id, execution): (&u64, &Execution)| {
        let Execution { description, submitted, end, jobs, operators, .. } = execution;
        let jobs = |wanted| Vec::from_iter(jobs.iter().filter(|(_, status)| **status == wanted).map(|(id, _)| id));
        let shown = || operators.values().filter(|_| has_details);
        let nodes = shown().map(|(node, counted)| {
            json!({"nodeId": node.id, "nodeName": node.name, "desc": node.details, "metrics": metrics(counted)})
        });
        let inputs = shown().flat_map(|(node, _)| node.inputs.iter().map(|input| (input, node.id)));
        let edges = inputs
            .filter(|(from, _)| operators.contains_key(from))
            .map(|(from, to)| json!({"fromId": from, "toId": to}));
        without_nulls(json!({
            "id": id,
            "rootExecutionId": id,
            "status": match End::status(end) {
                JobStatus::Running => "RUNNING",
                JobStatus::Succeeded => "COMPLETED",
                JobStatus::Failed => "FAILED",
            },
            "description": description,
            "planDescription": if has_plan { plan(execution) } else { String::new() },
            "submissionTime": date(*submitted),
            "duration": end.as_ref().map_or_else(now, |end| end.time).saturating_sub(*submitted) / 1000,
            "runningJobIds": jobs(JobStatus::Running),
            "successJobIds": jobs(JobStatus::Succeeded),
            "failedJobIds": jobs(JobStatus::Failed),
            "nodes": Value::from_iter(nodes),
            "edges": Value::from_iter(edges),
            "errorMessage": end.as_ref().map(|end| end.error.as_deref().unwrap_or_default()),
        }))
    })
}

/// A tree, in which an operator with several readers has its inputs listed once.
fn plan(Execution { operators, .. }: &Execution) -> String {
    let inputs = BTreeSet::from_iter(operators.values().flat_map(|(node, _)| &node.inputs));
    let mut stack = Vec::from_iter(operators.keys().filter(|id| !inputs.contains(id)).map(|id| (id, 0)));
    let (mut text, mut seen) = (String::from("== Physical Plan ==\n"), BTreeSet::new());
    while let Some((id, depth)) = stack.pop() {
        let Some((node, _)) = operators.get(id) else { continue };
        let (indent, is_new) = (2 * MAX_INDENT.min(depth), seen.insert(id));
        let details = if is_new { node.details.as_str() } else { "as above" };
        let _ = writeln!(text, "{:indent$}{}", "", format!("{} ({id}) {details}", node.name).trim_end());
        stack.extend(node.inputs.iter().rev().filter(|_| is_new).map(|input| (input, depth + 1)));
    }
    text
}

/// Spark gives these as text for people.
fn metrics(&OperatorMetrics { rows, time, spill, .. }: &OperatorMetrics) -> Value {
    let mut rows = rows.to_string();
    (1..rows.len()).rev().skip(2).step_by(3).for_each(|at| rows.insert(at, ','));
    let time = match time / 1_000_000 {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        milliseconds => format!("{:.1} s", milliseconds as f64 / 1e3),
    };
    let named = [("number of output rows", rows), ("duration", time), ("spill size", size(spill))];
    named.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}
