//! Executors in processes of their own: what starts them, and what they run.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use firesteel_scheduler::ExecutorId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::events::Listener;
use crate::executor::{Executor, Settings};
use crate::protocol::{Answer, DriverLink, FromExecutor, Question, TaskResult, ToDriver};
use crate::relay::{self, Relay};
use crate::ship::build_id;
use crate::wire::{Connection, Dialer, Server, read_frame, write_frame};
use crate::{Error, Result};

/// How to start this program again, as command lines.
#[derive(Clone, Default)]
pub struct Programs {
    /// Must end up in [`run_executor`].
    pub executor: Vec<String>,
    /// Starts the zygote that forks workers. Empty if the program needs none.
    pub worker: Vec<String>,
}

/// All that an executor needs to join an application. It holds the secret, so it never goes on a command line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub executor: ExecutorId,
    pub driver: SocketAddr,
    pub settings: Settings,
}

/// Starts and stops executors. Dropping it stops them all.
pub(crate) trait ClusterManager: Send {
    fn start_executor(&mut self, ticket: &Ticket) -> Result<()>;
    /// The executors that have ended since the last call, and how.
    fn ended(&mut self) -> Vec<(ExecutorId, String)>;
}

/// Executors as child processes, which read their ticket from standard input.
///
/// Their own output is read here and not sent by them, so that the last words of one that crashes are kept.
pub(crate) struct LocalCluster {
    command: Vec<String>,
    listener: Arc<dyn Listener>,
    children: Vec<(ExecutorId, Child, Relay)>,
}

impl LocalCluster {
    pub fn new(command: Vec<String>, listener: Arc<dyn Listener>) -> Self {
        Self { command, listener, children: Vec::new() }
    }

    fn spawn(&mut self, ticket: &Ticket) -> io::Result<()> {
        let (program, arguments) = self.command.split_first().ok_or(io::ErrorKind::Unsupported)?;
        let mut command = Command::new(program);
        // A group of its own keeps Ctrl-C for the driver.
        command.args(arguments).env("FIRESTEEL_EXECUTOR_ID", ticket.executor.to_string()).process_group(0);
        let (listener, id) = (self.listener.clone(), ticket.executor.0);
        let output = Relay::start(move |bytes| relay::show(&*listener, id, bytes))?;
        output.capture(&mut command)?;
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        self.children.push((ticket.executor, child, output));
        // If it has already died, `ended` will say how.
        let _ = write_frame(&mut input, &build_id()).and_then(|()| write_frame(&mut input, ticket));
        Ok(())
    }
}

impl ClusterManager for LocalCluster {
    fn start_executor(&mut self, ticket: &Ticket) -> Result<()> {
        self.spawn(ticket).map_err(|error| Error::io(format!("cannot start `{}`", self.command.join(" ")), error))
    }

    fn ended(&mut self) -> Vec<(ExecutorId, String)> {
        let mut ended = Vec::new();
        self.children.retain_mut(|(executor, child, _)| {
            let status = child.try_wait().ok().flatten();
            ended.extend(status.map(|status| (*executor, status.to_string())));
            status.is_none()
        });
        ended
    }
}

impl Drop for LocalCluster {
    /// An executor has nothing to clean up: its files have no names, and its workers follow it.
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|(_, child, _)| drop(child.kill()));
        self.children.iter_mut().for_each(|(_, child, _)| drop(child.wait()));
    }
}

struct RemoteDriver {
    address: SocketAddr,
    control: Mutex<io::BufWriter<TcpStream>>,
    dialer: Dialer,
}

impl DriverLink for RemoteDriver {
    fn tell(&self, mut message: FromExecutor) {
        if let FromExecutor::TaskEnded(_, outcome, _) = &mut message
            && let Ok(TaskResult { batches, .. }) = outcome
            && let Err(error) = batches.iter_mut().try_for_each(|batch| batch.encoded().map(|bytes| *batch = bytes))
        {
            *outcome = Err(error);
        }
        // If the driver has gone, the thread that reads from it ends the process.
        let control = &mut *self.control.lock();
        let _ = write_frame(control, &message).and_then(|()| control.flush());
    }

    fn ask(&self, question: Question) -> Result<Answer> {
        let exchange = || {
            let mut connection = self.dialer.connect(self.address)?;
            connection.send(&ToDriver::Ask(question))?;
            let answer = connection.receive()?;
            self.dialer.release(self.address, connection);
            io::Result::Ok(answer)
        };
        exchange().map_err(|error| Error::io("cannot reach the driver", error))?
    }
}

/// Serves as an executor until the driver goes. `worker` is as in [`Programs`].
pub fn run_executor(worker: Vec<String>) -> Result<()> {
    let by_hand =
        |_| Error::Invalid("An executor is started by its driver. Use the master local-cluster[2,1,1024].".into());
    if std::env::var_os("FIRESTEEL_EXECUTOR_ID").is_none() {
        return Err(by_hand(io::ErrorKind::NotFound.into()));
    }
    if read_frame::<Vec<u8>>(&mut io::stdin()).map_err(by_hand)? != build_id() {
        return Err(Error::Invalid("The executor's binary is not the driver's. Was it rebuilt while running?".into()));
    }
    let Ticket { executor: id, driver: address, settings } = read_frame(&mut io::stdin()).map_err(by_hand)?;
    let (secret, slots, dialer) = (settings.secret, settings.slots, Dialer::new(settings.secret));
    let unreachable = |error| Error::io("cannot reach the driver", error);

    let Connection { mut reader, writer } = dialer.connect(address).map_err(unreachable)?;
    let driver = Arc::new(RemoteDriver { address, control: Mutex::new(writer), dialer });
    let executor = Executor::new(id, settings, driver.clone(), worker)?;
    let serving = executor.clone();
    let server = Server::start(secret, move |connection| serving.serve_blocks(connection))?;
    {
        let control = &mut *driver.control.lock();
        let register = ToDriver::Register { executor: id, slots, address: server.address };
        write_frame(control, &register).and_then(|()| control.flush()).map_err(unreachable)?;
    }
    executor.run(std::iter::from_fn(|| read_frame(&mut reader).ok()))
}
