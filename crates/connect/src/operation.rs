//! The life of an `ExecutePlan` request.
//!
//! An operation ends when its stream is dropped, which cancels its jobs. A reattachable one keeps its responses, whose
//! ids are their positions, until the client releases it.

use std::sync::Arc;

use firesteel_physical::Interrupt;
use firesteel_plan::{Result, SparkError};

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use tonic::codegen::BoxStream;

use crate::execute::{Output, execute};
use crate::metrics::observed;
use crate::proto::execute_plan_request::request_option::RequestOption;
use crate::proto::execute_plan_response::{ObservedMetrics, ResponseType, ResultComplete};
use crate::proto::{ExecutePlanRequest, ExecutePlanResponse, ReattachExecuteRequest};
use crate::server::Client;
use crate::service::{Properties, blocking, response};

pub struct Operation {
    id: String,
    tags: Vec<String>,
    reattachable: bool,
    interrupt: Interrupt,
    output: Shared<BoxFuture<'static, Result<Arc<Outcome>>>>,
}

type Outcome = (Output, Vec<ObservedMetrics>);

/// A client's hold on an operation while it reads its responses.
struct Attachment(Arc<Client>, Arc<Operation>);

impl Drop for Attachment {
    fn drop(&mut self) {
        if !self.1.reattachable {
            self.0.release(&self.1.id);
        }
    }
}

impl Client {
    pub(crate) fn start(
        self: &Arc<Self>,
        properties: Properties,
        request: ExecutePlanRequest,
    ) -> Result<BoxStream<ExecutePlanResponse>> {
        let ExecutePlanRequest { operation_id, plan, request_options, tags, .. } = request;
        let mut reattachable = false;
        for option in request_options.into_iter().filter_map(|option| option.request_option) {
            match option {
                RequestOption::ReattachOptions(options) => reattachable = options.reattachable,
                // This permits cutting a batch's bytes into chunks. Batches are cut by rows in any case.
                RequestOption::ResultChunkingOptions(_) => {}
                RequestOption::Extension(any) => {
                    return Err(SparkError::unsupported(format!("the option {}", any.type_url)));
                }
            }
        }
        let id = operation_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let (client, interrupt) = (self.clone(), Interrupt::default());
        let signal = interrupt.clone();
        let output = blocking(client, properties, move |client| {
            Ok(Arc::new((execute(client, &plan, &signal)?, observed(&signal)?)))
        });
        let operation = Arc::new(Operation { id, tags, reattachable, interrupt, output: output.boxed().shared() });
        if self
            .operations
            .lock()
            .entry(operation.id.clone())
            .or_insert(operation.clone())
            .output
            .ptr_eq(&operation.output)
        {
            Ok(Attachment(self.clone(), operation).responses(0))
        } else {
            Err(invalid_handle("OPERATION_ALREADY_EXISTS", &operation.id))
        }
    }

    pub(crate) fn reattach(
        self: &Arc<Self>,
        request: &ReattachExecuteRequest,
    ) -> Result<BoxStream<ExecutePlanResponse>> {
        let operation = self.operations.lock().get(&request.operation_id).filter(|found| found.reattachable).cloned();
        let operation = operation.ok_or_else(|| invalid_handle("OPERATION_NOT_FOUND", &request.operation_id))?;
        let first = match &request.last_response_id {
            Some(id) => id.parse::<u32>().map_err(|_| invalid_handle("FORMAT", id))? as usize + 1,
            None => 0,
        };
        Ok(Attachment(self.clone(), operation).responses(first))
    }

    pub(crate) fn release(&self, id: &str) {
        if let Some(operation) = self.operations.lock().remove(id) {
            operation.interrupt.cancel();
        }
    }

    /// Cancels the running operations whose id and tags are `wanted`, and returns their ids.
    pub(crate) fn interrupt(&self, wanted: impl Fn(&str, &[String]) -> bool) -> Vec<String> {
        let operations = self.operations.lock();
        let running = operations.values().filter(|operation| operation.output.peek().is_none());
        let chosen = running.filter(|operation| wanted(&operation.id, &operation.tags));
        chosen.inspect(|operation| operation.interrupt.cancel()).map(|operation| operation.id.clone()).collect()
    }
}

impl Attachment {
    fn responses(self, first: usize) -> BoxStream<ExecutePlanResponse> {
        let responses = async move {
            let output = self.1.output.clone().await.map_err(|error| self.0.status(&error))?;
            let count = output.0.responses.len() + usize::from(self.1.reattachable || !output.1.is_empty());
            Ok(stream::iter(first..count).map(move |index| Ok(self.response(&output, index))))
        };
        responses.try_flatten_stream().boxed()
    }

    fn response(&self, (output, metrics): &Outcome, index: usize) -> ExecutePlanResponse {
        let complete = ResponseType::ResultComplete(ResultComplete {});
        response!(
            self.0,
            ExecutePlanResponse {
                operation_id: self.1.id.clone(),
                response_id: index.to_string(),
                schema: output.schema.clone().filter(|_| index == 0),
                observed_metrics: if index == 0 { metrics.clone() } else { Vec::new() },
                response_type: Some(output.responses.get(index).cloned().unwrap_or(complete)),
                ..Default::default()
            }
        )
    }
}

fn invalid_handle(reason: &str, id: &str) -> SparkError {
    SparkError::illegal_argument(format!("INVALID_HANDLE.{reason}"), format!("The id {id} cannot be used here."))
}
