//! A connection on a thread of its own, so that its user can stop waiting whatever the server and the network do.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use firesteel_physical::{from_runtime, to_runtime};
use firesteel_plan::SparkError;
use firesteel_runtime::{Error, Result};

use super::database::Database;
use super::dialect::{Canceller, Column, Connection, Sql};
use super::{failed, lost};

const POLL: Duration = Duration::from_millis(50);

type Work = Box<dyn FnOnce(&mut dyn Connection) + Send>;

pub struct Link {
    pub database: Database,
    work: Sender<Work>,
    is_cancelled: Box<dyn Fn() -> bool + Send>,
    /// The connection's thread, and the means to stop its statement.
    worker: Option<(JoinHandle<()>, Canceller)>,
    is_busy: Cell<bool>,
}

impl Link {
    pub fn open(database: &Database, is_cancelled: impl Fn() -> bool + Send + 'static) -> Result<Self> {
        let ((work, queue), (opened, outcome)) = (channel::<Work>(), sync_channel(1));
        let own = database.clone();
        let serve = move || match own.dialect().connect(&own) {
            Ok(mut connection) => {
                opened.send(Ok(connection.canceller())).ok();
                queue.into_iter().for_each(|work| work(&mut *connection));
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        // SQLite's parser recurses on this stack.
        let worker = thread::Builder::new().name("database".into()).stack_size(8 << 20).spawn(serve).map_err(lost)?;
        let (database, is_cancelled) = (database.clone(), Box::new(is_cancelled));
        let mut link = Self { database, work, is_cancelled, worker: None, is_busy: Cell::new(false) };
        link.worker = Some((worker, link.wait(&outcome, link.database.connect_timeout, "connectTimeout")?));
        Ok(link)
    }

    pub fn on_driver(database: &Database, context: &crate::Context) -> Result<Self> {
        let interrupt = context.interrupt.clone();
        Self::open(database, move || interrupt.is_cancelled()).map_err(|error| {
            let cause = match error {
                Error::Cancelled => return error,
                Error::Io { message, .. } => message,
                error => from_runtime(error).message,
            };
            let message = format!("Could not connect to {}. {cause}", database.description());
            to_runtime(SparkError::analysis("FAILED_JDBC.CONNECTION", message))
        })
    }

    fn wait<T>(&self, outcome: &Receiver<Result<T>>, limit: Option<Duration>, option: &str) -> Result<T> {
        let start = Instant::now();
        while !(self.is_cancelled)() {
            match outcome.recv_timeout(POLL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(lost("the server's answer could not be read")),
                Err(_) if let Some(limit) = limit.filter(|limit| start.elapsed() >= *limit) => {
                    return Err(failed(format!("The database gave no answer in {limit:?}. Raise `{option}` to wait.")));
                }
                Err(_) => {}
            }
        }
        Err(Error::Cancelled)
    }

    /// Starts work that answers in parts. It is cancelled if the link is dropped before [`Self::finish`].
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Connection, &SyncSender<Result<T>>) -> Result<T> + Send + 'static,
    ) -> Result<Receiver<Result<T>>> {
        if (self.is_cancelled)() {
            return Err(Error::Cancelled);
        }
        let (parts, outcome) = sync_channel(1);
        self.is_busy.set(true);
        self.work.send(Box::new(move |connection| drop(parts.send(work(connection, &parts))))).map_err(lost)?;
        Ok(outcome)
    }

    pub fn next<T>(&self, parts: &Receiver<Result<T>>) -> Result<T> {
        self.wait(parts, self.database.timeout, "queryTimeout")
    }

    pub fn finish(&self) {
        self.is_busy.set(false);
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.next(&self.start(|connection, _| Ok(work(connection)))?)?;
        self.finish();
        outcome
    }

    pub fn execute(&self, sql: impl Into<String>) -> Result<()> {
        let sql = sql.into();
        self.run(move |connection| connection.execute(&sql))
    }

    /// All the values of a small result, as text. Nulls are empty.
    pub fn texts(&self, sql: &str, values: &[&str]) -> Result<Vec<String>> {
        let (sql, zone) = (Sql::with_texts(sql, values), self.database.zone);
        self.run(move |connection| {
            let mut texts = Vec::new();
            connection.query(&sql, &mut |_, value| {
                texts.push(value.to_text(zone));
                Ok(())
            })?;
            Ok(texts)
        })
    }

    pub fn describe(&self, select: &str, table: &str) -> Result<Result<Vec<Column>, String>> {
        let (select, table) = (select.to_owned(), table.to_owned());
        self.run(move |connection| connection.describe(&select, &table))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let Some((worker, cancel)) = self.worker.take().filter(|_| self.is_busy.get()) else { return };
        // The statement may be about to end by itself, or too new to hear of the first request.
        let stop = move || {
            for pause in [POLL, 10 * POLL, 100 * POLL] {
                thread::sleep(pause);
                if worker.is_finished() {
                    return;
                }
                cancel();
            }
        };
        thread::Builder::new().spawn(stop).ok();
    }
}
