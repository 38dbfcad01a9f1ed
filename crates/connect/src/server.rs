//! The listening socket and the sessions behind it.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use firesteel_plan::{Relation, Result, SqlConf};
use firesteel_runtime::Driver;
use firesteel_sql::{STACK_SIZE, Session};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Status};
use uuid::Uuid;

use crate::convert::Converter;
use crate::frames::Frames;
use crate::operation::Operation;
use crate::proto::fetch_error_details_response;
use crate::proto::spark_connect_service_server::SparkConnectServiceServer;

/// Headers carry local properties, and a job's description may be a whole query.
const HEADERS_SIZE: u32 = 16 << 20;

/// A Spark Connect server on a free loopback port. It stops when dropped.
pub struct Server {
    service: Arc<Service>,
    runtime: Option<Runtime>,
    port: u16,
    token: String,
}

pub(crate) struct Service {
    driver: Driver,
    threads: Handle,
    /// What each new session starts from.
    origin: Session,
    pub clients: Mutex<HashMap<String, Arc<Client>>>,
}

/// One client's session.
pub struct Client {
    pub session: Session,
    pub(crate) driver: Driver,
    threads: Handle,
    pub(crate) frames: Mutex<Frames>,
    pub(crate) id: String,
    pub(crate) server_side_id: String,
    pub(crate) artifacts: Mutex<HashMap<String, Bytes>>,
    pub(crate) operations: Mutex<HashMap<String, Arc<Operation>>>,
    /// Errors too long for a gRPC header, until the client fetches them.
    pub(crate) error_details: Mutex<HashMap<String, fetch_error_details_response::Error>>,
}

impl Server {
    pub fn start(driver: Driver, conf: SqlConf) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("connect")
            .thread_stack_size(STACK_SIZE)
            .enable_all()
            .build()?;
        let _context = runtime.enter();
        let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?.with_nodelay(Some(true));
        let (port, token) = (incoming.local_addr()?.port(), Uuid::new_v4().simple().to_string());
        let service = Arc::new(Service {
            origin: Session::new(driver.clone(), conf),
            driver,
            threads: runtime.handle().clone(),
            clients: Mutex::default(),
        });

        // Hashes compare in constant time.
        let expected = blake3::hash(format!("Bearer {token}").as_bytes());
        let authenticate = move |request: Request<()>| match request.metadata().get("authorization") {
            Some(header) if blake3::hash(header.as_bytes()) == expected => Ok(request),
            _ => Err(Status::unauthenticated("This Spark Connect server needs its application's token.")),
        };
        let grpc = SparkConnectServiceServer::from_arc(service.clone()).max_decoding_message_size(usize::MAX);
        let grpc = InterceptedService::new(grpc, authenticate);
        runtime.spawn(
            tonic::transport::Server::builder()
                .http2_max_header_list_size(HEADERS_SIZE)
                .serve_with_incoming(grpc, incoming),
        );
        Ok(Self { service, runtime: Some(runtime), port, token })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The bearer token that every request must carry.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The session with this id, for a client in this process that needs more than the protocol has.
    pub fn client(&self, session_id: &str) -> Arc<Client> {
        self.service.client(session_id)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.service.clients.lock().values().for_each(|client| drop(client.interrupt(|_, _| true)));
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Service {
    /// A session begins with the first request that names it.
    pub fn client(&self, id: &str) -> Arc<Client> {
        let begin = || Client {
            session: self.origin.new_session(),
            driver: self.driver.clone(),
            threads: self.threads.clone(),
            frames: Mutex::default(),
            id: id.to_owned(),
            server_side_id: Uuid::new_v4().to_string(),
            artifacts: Mutex::default(),
            operations: Mutex::default(),
            error_details: Mutex::default(),
        };
        self.clients.lock().entry(id.to_owned()).or_insert_with(|| Arc::new(begin())).clone()
    }
}

impl Client {
    /// Runs `work` with this thread's local properties, on a thread whose stack suits any plan.
    pub fn spawn(self: Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let properties = self.driver.local_properties();
        self.threads.clone().spawn_blocking(move || {
            self.driver.set_local_properties(Arc::unwrap_or_clone(properties));
            work(&self);
        });
    }

    /// The unresolved form of an encoded `spark.connect.Relation`.
    pub fn relation(&self, encoded: &Bytes) -> Result<Arc<Relation>> {
        Converter::new(self).relation(&crate::convert::decode(encoded)?)
    }
}
