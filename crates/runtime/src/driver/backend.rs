//! The driver's executors: one in this process, or several that a cluster manager starts.

use std::io::{self, Write};
use std::net::Shutdown;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use firesteel_scheduler::{Event, ExecutorId};
use foldhash::HashSet;

use super::Driver;
use crate::batch::Parcel;
use crate::cluster::{ClusterManager, LocalCluster, Ticket};
use crate::conf::Master;
use crate::executor::{Executor, Settings};
use crate::log::{WARN, log};
use crate::protocol::{Answer, DriverLink, FromExecutor, Question, ToDriver};
use crate::wire::{Connection, Server, read_frame, spawn, write_frame};
use crate::{Error, Programs, Result, relay};

const TICK: Duration = Duration::from_millis(50);
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The application ends when this many executors in a row exit before registering.
const MAX_FAILED_STARTS: usize = 5;

/// Dropping it ends every executor and worker process.
pub(super) enum Backend {
    Local(Arc<Executor>),
    Cluster(Box<Cluster>),
}

pub(super) struct Cluster {
    manager: Box<dyn ClusterManager>,
    server: Server,
    settings: Settings,
    next_executor: u64,
    /// Those that have been started and have not registered.
    starting: HashSet<ExecutorId>,
    failed_starts: usize,
}

impl Backend {
    pub fn start(driver: &Driver, settings: Settings, programs: Programs) -> Result<()> {
        let Master::LocalCluster { executors, .. } = driver.0.master else {
            let (id, slots) = (ExecutorId(0), settings.slots);
            let executor = Executor::new(id, settings, Arc::new(driver.clone()), programs.worker)?;
            *driver.0.backend.lock() = Some(Self::Local(executor.clone()));
            let (driver, messages) = (driver.clone(), driver.state().add_executor(id, (slots, driver.0.budget), None));
            return spawn("executor", move || {
                executor.run(messages.into_iter()).unwrap_or_else(|e| driver.shut_down(e))
            });
        };
        let (serving, (registered, registrations)) = (driver.clone(), mpsc::channel());
        let server = Server::start(settings.secret, move |connection| serving.serve(connection, &registered))?;
        let manager = Box::new(LocalCluster::new(programs.executor, driver.0.listener.clone()));
        let mut cluster =
            Cluster { manager, server, settings, next_executor: 0, starting: HashSet::default(), failed_starts: 0 };
        (0..executors).try_for_each(|_| cluster.start_executor())?;

        // Waiting for them all spreads the first job's cached data over the whole cluster.
        let start = Instant::now();
        while !cluster.starting.is_empty() {
            if start.elapsed() > START_TIMEOUT {
                return Err(Error::Invalid(
                    "The executors did not register. A Rust program must create its SparkContext before any slow work."
                        .into(),
                ));
            }
            cluster.supervise(registrations.recv_timeout(TICK).ok())?;
        }
        *driver.0.backend.lock() = Some(Self::Cluster(Box::new(cluster)));
        let driver = driver.clone();
        spawn("supervisor", move || {
            loop {
                let registered = registrations.recv_timeout(TICK).ok();
                let outcome = match &mut *driver.0.backend.lock() {
                    Some(Self::Cluster(cluster)) => cluster.supervise(registered),
                    _ => return,
                };
                outcome.unwrap_or_else(|error| driver.shut_down(error));
                driver.state().handle(Event::Tick(start.elapsed()));
            }
        })
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        if let Self::Local(executor) = self {
            executor.stop();
        }
    }
}

impl Cluster {
    fn start_executor(&mut self) -> Result<()> {
        let executor = ExecutorId(self.next_executor);
        self.next_executor += 1;
        self.starting.insert(executor);
        self.manager.start_executor(&Ticket { executor, driver: self.server.address, settings: self.settings.clone() })
    }

    /// Replaces the executors that have ended.
    fn supervise(&mut self, registered: Option<ExecutorId>) -> Result<()> {
        if registered.is_some_and(|executor| self.starting.remove(&executor)) {
            self.failed_starts = 0;
        }
        for (executor, how) in self.manager.ended() {
            self.failed_starts += usize::from(self.starting.remove(&executor));
            if self.failed_starts >= MAX_FAILED_STARTS {
                return Err(Error::Invalid(format!(
                    "Executors keep ending as they start ({how}). Their errors are above."
                )));
            }
            log(WARN, format_args!("executor {executor} ended ({how}); starting another"));
            self.start_executor()?;
        }
        Ok(())
    }
}

/// The link of the executor in this process.
impl DriverLink for Driver {
    fn tell(&self, message: FromExecutor) {
        self.receive(ExecutorId(0), message);
    }

    fn ask(&self, question: Question) -> Result<Answer> {
        match question {
            Question::File(index) => self.0.files.lock().get(index).map(Answer::File),
            question => self.state().answer(question),
        }
    }
}

impl Driver {
    /// Printing can block, so it is done without the lock.
    fn receive(&self, executor: ExecutorId, message: FromExecutor) {
        match message {
            FromExecutor::Output(bytes) => relay::show(&*self.0.listener, executor.0, &bytes),
            message => self.state().receive(executor, message),
        }
    }

    fn serve(&self, mut connection: Connection, registered: &mpsc::Sender<ExecutorId>) -> io::Result<()> {
        let (executor, slots, address) = loop {
            match connection.receive()? {
                ToDriver::Ask(question) => connection.send(&self.ask(question).and_then(portable))?,
                ToDriver::Register { executor, slots, address } => break (executor, slots, address),
            }
        };
        let Connection { mut reader, mut writer } = connection;
        let messages = self.state().add_executor(executor, (slots, self.0.budget), Some(address));
        let _ = registered.send(executor);
        let sending = spawn("sender", move || {
            let _ = messages
                .iter()
                .try_for_each(|message| write_frame(&mut writer, &message).and_then(|()| writer.flush()));
            // The executor exits when its connection closes.
            let _ = writer.get_ref().shutdown(Shutdown::Both);
        });
        while sending.is_ok()
            && let Ok(message) = read_frame(&mut reader)
        {
            self.receive(executor, message);
        }
        self.state().remove_executor(executor);
        Ok(())
    }
}

/// Encodes whatever an answer shares by reference.
fn portable(answer: Answer) -> Result<Answer> {
    Ok(match answer {
        Answer::Definition(definition) => Answer::PackagedDefinition(definition.operator.package()?, definition.level),
        Answer::Broadcast(batches) => Answer::Broadcast(batches.iter().map(Parcel::encoded).collect::<Result<_>>()?),
        answer => answer,
    })
}
