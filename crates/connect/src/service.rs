//! The RPCs. Those that are missing here answer `UNIMPLEMENTED`.

use std::sync::Arc;

use firesteel_physical::Interrupt;
use firesteel_plan::{Result, SparkError};
use futures::TryStreamExt;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use crate::proto::spark_connect_service_server::SparkConnectService;
use crate::proto::*;
use crate::server::{Client, Service};
use crate::{analyze, artifacts, config};

pub type Properties = std::collections::BTreeMap<String, String>;
type Reply<T> = std::result::Result<Response<T>, Status>;

/// A response with the ids of `client`'s session and the given fields.
macro_rules! response {
    ($client:expr, $kind:ident { $($fields:tt)* }) => {
        $kind { session_id: $client.id.clone(), server_side_session_id: $client.server_side_id.clone(), $($fields)* }
    };
}
pub(crate) use response;

/// The local properties of the calling thread, such as its job group, which only our own client sends.
fn properties<T>(request: &Request<T>) -> Properties {
    let header = request.metadata().get_bin("local-properties-bin").and_then(|header| header.to_bytes().ok());
    header.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

/// Runs `work` away from the thread that serves the socket.
pub async fn blocking<T: Send + 'static>(
    client: Arc<Client>,
    properties: Properties,
    work: impl FnOnce(&Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    let run = move || {
        client.driver.set_local_properties(properties);
        work(&client)
    };
    tokio::task::spawn_blocking(run).await.map_err(SparkError::internal)?
}

#[tonic::async_trait]
impl SparkConnectService for Service {
    async fn execute_plan(&self, request: Request<ExecutePlanRequest>) -> Reply<BoxStream<ExecutePlanResponse>> {
        let client = self.client(&request.get_ref().session_id);
        client
            .start(properties(&request), request.into_inner())
            .map(Response::new)
            .map_err(|error| client.status(&error))
    }

    async fn reattach_execute(
        &self,
        request: Request<ReattachExecuteRequest>,
    ) -> Reply<BoxStream<ExecutePlanResponse>> {
        let client = self.client(&request.get_ref().session_id);
        client.reattach(request.get_ref()).map(Response::new).map_err(|error| client.status(&error))
    }

    async fn release_execute(&self, request: Request<ReleaseExecuteRequest>) -> Reply<ReleaseExecuteResponse> {
        let ReleaseExecuteRequest { session_id, operation_id, release, .. } = request.into_inner();
        let client = self.client(&session_id);
        if let Some(release_execute_request::Release::ReleaseAll(_)) = release {
            client.release(&operation_id);
        }
        Ok(Response::new(response!(client, ReleaseExecuteResponse { operation_id: Some(operation_id) })))
    }

    async fn interrupt(&self, request: Request<InterruptRequest>) -> Reply<InterruptResponse> {
        let client = self.client(&request.get_ref().session_id);
        let interrupted_ids = client.interrupt(|id, tags| match &request.get_ref().interrupt {
            Some(interrupt_request::Interrupt::OperationId(wanted)) => id == wanted,
            Some(interrupt_request::Interrupt::OperationTag(tag)) => tags.contains(tag),
            None => request.get_ref().interrupt_type() == interrupt_request::InterruptType::All,
        });
        Ok(Response::new(response!(client, InterruptResponse { interrupted_ids })))
    }

    async fn analyze_plan(&self, request: Request<AnalyzePlanRequest>) -> Reply<AnalyzePlanResponse> {
        let properties = properties(&request);
        let AnalyzePlanRequest { session_id, analyze, .. } = request.into_inner();
        let client = self.client(&session_id);
        // This future is dropped if the client gives up, which stops any schema inference.
        let interrupt = Interrupt::default();
        let _guard = interrupt.cancel_on_drop();
        let result =
            blocking(client.clone(), properties, move |client| analyze::analyze(client, &analyze, &interrupt)).await;
        let result = Some(result.map_err(|error| client.status(&error))?);
        Ok(Response::new(response!(client, AnalyzePlanResponse { result })))
    }

    async fn config(&self, request: Request<ConfigRequest>) -> Reply<ConfigResponse> {
        let client = self.client(&request.get_ref().session_id);
        let pairs = config::apply(&client.session, request.get_ref()).map_err(|error| client.status(&error))?;
        Ok(Response::new(response!(client, ConfigResponse { pairs, warnings: Vec::new() })))
    }

    async fn add_artifacts(&self, request: Request<Streaming<AddArtifactsRequest>>) -> Reply<AddArtifactsResponse> {
        let requests: Vec<_> = request.into_inner().try_collect().await?;
        let client = self.client(requests.first().map_or("", |first| &first.session_id));
        let artifacts = artifacts::add(&client, requests).map_err(|error| client.status(&error))?;
        Ok(Response::new(response!(client, AddArtifactsResponse { artifacts })))
    }

    async fn artifact_status(&self, request: Request<ArtifactStatusesRequest>) -> Reply<ArtifactStatusesResponse> {
        let client = self.client(&request.get_ref().session_id);
        let statuses = request.into_inner().names.into_iter().map(|name| {
            let exists = client.artifacts.lock().contains_key(&name);
            (name, artifact_statuses_response::ArtifactStatus { exists })
        });
        Ok(Response::new(response!(client, ArtifactStatusesResponse { statuses: statuses.collect() })))
    }

    async fn release_session(&self, request: Request<ReleaseSessionRequest>) -> Reply<ReleaseSessionResponse> {
        let client = self.client(&request.get_ref().session_id);
        self.clients.lock().remove(&client.id);
        client.interrupt(|_, _| true);
        Ok(Response::new(response!(client, ReleaseSessionResponse {})))
    }

    async fn fetch_error_details(
        &self,
        request: Request<FetchErrorDetailsRequest>,
    ) -> Reply<FetchErrorDetailsResponse> {
        let client = self.client(&request.get_ref().session_id);
        let errors = Vec::from_iter(client.error_details.lock().remove(&request.get_ref().error_id));
        let root_error_idx = errors.first().map(|_| 0);
        Ok(Response::new(response!(client, FetchErrorDetailsResponse { root_error_idx, errors })))
    }
}
