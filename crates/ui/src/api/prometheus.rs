//! The running application in Prometheus's text format, under Spark's names.

use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::executors::Hosts;
use super::fields::{FIELDS, Record};
use super::{Answer, SPARK_VERSION};
use crate::server::{Refusal, Site};
use crate::store::{JobStatus, StageStatus, Store};

/// Each of an executor's fields in the REST API, and what follows it in the metric's name.
const EXECUTOR_FIELDS: &[(&str, &str)] = &[
    ("rddBlocks", ""),
    ("memoryUsed", "_bytes"),
    ("diskUsed", "_bytes"),
    ("totalCores", ""),
    ("maxTasks", ""),
    ("activeTasks", ""),
    ("failedTasks", "_total"),
    ("completedTasks", "_total"),
    ("totalTasks", "_total"),
    ("totalDuration", "_seconds_total"),
    ("totalGCTime", "_seconds_total"),
    ("totalInputBytes", "_bytes_total"),
    ("totalShuffleRead", "_bytes_total"),
    ("totalShuffleWrite", "_bytes_total"),
    ("maxMemory", "_bytes"),
    ("usedOnHeapStorageMemory", "_bytes"),
    ("usedOffHeapStorageMemory", "_bytes"),
    ("totalOnHeapStorageMemory", "_bytes"),
    ("totalOffHeapStorageMemory", "_bytes"),
];

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn family(
        &mut self,
        name: &str,
        is_counter: bool,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        let _ = writeln!(self.0, "# TYPE {name} {}", if is_counter { "counter" } else { "gauge" });
        samples.into_iter().for_each(|(labels, value)| _ = writeln!(self.0, "{name}{{{labels}}} {value}"));
    }

    fn gauge(&mut self, name: &str, value: usize) {
        for suffix in ["Number", "Value"] {
            self.family(&format!("{name}_{suffix}"), false, [(r#"type="gauges""#, value)]);
        }
    }

    fn counter(&mut self, name: &str, value: impl Display) {
        self.family(&format!("{name}_Count"), true, [(r#"type="counters""#, value)]);
    }
}

fn expose(site: &Site, write: fn(&Store, &mut Exposition)) -> Answer {
    let none = || Refusal(StatusCode::NOT_FOUND, "Only a running application's own UI has metrics.".into());
    let mut exposition = Exposition::default();
    write(&site.applications.live().ok_or_else(none)?.store(), &mut exposition);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], exposition.0).into_response())
}

fn escaped(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

pub async fn executors(State(site): State<Arc<Site>>) -> Answer {
    expose(&site, |store, out| {
        out.family("spark_info", false, [(format!(r#"version="{SPARK_VERSION}",revision="""#), "1.0")]);
        let (id, name) = (escaped(&store.application.id), escaped(&store.application.name));
        let all = super::executors::executors(store);
        for (field, suffix) in EXECUTOR_FIELDS {
            let samples = all.iter().filter(|executor| executor["isActive"] == true).map(|executor| {
                let labels =
                    format!(r#"application_id="{id}",application_name="{name}",executor_id={}"#, executor["id"]);
                let amount = executor[field].as_f64().or(executor["memoryMetrics"][field].as_f64()).unwrap_or(0.0);
                (labels, if suffix.starts_with("_seconds") { amount / 1e3 } else { amount })
            });
            out.family(&format!("metrics_executor_{field}{suffix}"), suffix.ends_with("_total"), samples);
        }
    })
}

pub async fn driver(State(site): State<Arc<Site>>) -> Answer {
    expose(&site, |store, out| {
        let application = &store.application;
        let given = application.settings.get("spark.metrics.namespace").unwrap_or(&application.id);
        let expanded = application
            .settings
            .iter()
            .fold(given.clone(), |text, (key, value)| text.replace(&format!("${{{key}}}"), value));
        let prefix = format!("metrics_{}", expanded.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"));
        let live = || store.executors.iter().filter(|(_, executor)| executor.removed.is_none());

        let (budget, cached) = (live().map(|(_, executor)| executor.description.budget).sum::<usize>(), store.cached());
        let used: usize = cached.values().map(|(_, size)| size.memory).sum();
        let active_jobs = store.jobs.values().filter(|job| job.end.is_none()).count();
        let stages = |status| store.stages.values().filter(|stage| stage.status == status).count();
        let ended_jobs = |status| store.ended_jobs.get(&status).copied().unwrap_or(0);
        let ended_stages = |status| store.ended_stages.get(&status).copied().unwrap_or(0);
        let gauges = [
            ("BlockManager_disk_diskSpaceUsed_MB", cached.values().map(|(_, size)| size.disk).sum::<usize>() >> 20),
            ("BlockManager_memory_maxMem_MB", budget >> 20),
            ("BlockManager_memory_memUsed_MB", used >> 20),
            ("BlockManager_memory_remainingMem_MB", budget.saturating_sub(used) >> 20),
            ("DAGScheduler_job_activeJobs", active_jobs),
            ("DAGScheduler_job_allJobs", active_jobs + store.ended_jobs.values().sum::<usize>()),
            ("DAGScheduler_stage_runningStages", stages(StageStatus::Active)),
            ("DAGScheduler_stage_waitingStages", stages(StageStatus::Pending)),
        ];
        gauges.into_iter().for_each(|(name, value)| out.gauge(&format!("{prefix}_driver_{name}"), value));
        let counters = [
            ("jobs_succeededJobs", ended_jobs(JobStatus::Succeeded)),
            ("jobs_failedJobs", ended_jobs(JobStatus::Failed)),
            ("stages_completedStages", ended_stages(StageStatus::Complete)),
            ("stages_failedStages", ended_stages(StageStatus::Failed)),
            ("stages_skippedStages", ended_stages(StageStatus::Skipped)),
            ("tasks_completedTasks", store.totals.succeeded),
            ("tasks_failedTasks", store.totals.failed),
            ("tasks_killedTasks", store.totals.killed),
        ];
        counters.into_iter().for_each(|(name, value)| out.counter(&format!("{prefix}_driver_appStatus_{name}"), value));

        let hosts = Hosts::of(store);
        for (&id, executor) in live() {
            let (prefix, totals) = (format!("{prefix}_{}_executor", hosts.id(id)), &executor.totals);
            out.gauge(&format!("{prefix}_threadpool_activeTasks"), totals.active);
            out.gauge(&format!("{prefix}_threadpool_completeTasks"), totals.succeeded + totals.failed + totals.killed);
            out.counter(&format!("{prefix}_succeededTasks"), totals.succeeded);
            for field in FIELDS {
                let Some(name) = field.name(Record::Prometheus) else { continue };
                out.counter(&format!("{prefix}_{name}"), field.amount(&totals.metrics));
            }
        }
    })
}
