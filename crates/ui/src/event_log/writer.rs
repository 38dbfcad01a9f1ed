//! Events become lines in memory, and a thread of its own writes those, so no job waits for a disk or a store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use firesteel_runtime::events::Event;
use firesteel_runtime::log::{WARN, log};
use firesteel_runtime::{Error, Result, SparkConf};
use parking_lot::Mutex;
use serde::Serialize;

use super::folder::Folder;
use super::settings::Settings;
use super::{FORMAT, Header, VERSION};
use crate::output::Tail;
use crate::store::Time;

/// The log is given up when this much waits to be written.
const MAX_WAITING: usize = 128 << 20;
/// Of an executor's output past this, only the end is kept.
const MAX_OUTPUT: usize = 1 << 20;
/// How long an application that is ending waits for its log.
const PATIENCE: Duration = Duration::from_secs(60);

/// Lines that wait to be written. None once the log has ended or failed.
type Waiting = Mutex<Option<Vec<u8>>>;

pub struct EventLog {
    settings: Settings,
    waiting: Arc<Waiting>,
    /// How much each executor has printed, and the end of what has not been logged.
    output: Mutex<BTreeMap<u64, (usize, Tail)>>,
    thread: Mutex<Option<Thread>>,
}

struct Thread {
    /// Takes the last line.
    end: Sender<Vec<u8>>,
    /// Closes as the thread ends.
    ended: Receiver<()>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: Time,
    #[serde(flatten)]
    event: &'a Event,
}

fn push_line(lines: &mut Vec<u8>, value: &impl Serialize) {
    // Memory takes any bytes, and every key is text.
    let _ = serde_json::to_writer(&mut *lines, value);
    lines.push(b'\n');
}

impl EventLog {
    /// None if the log is off. It holds events until [`start`](Self::start).
    pub fn new(conf: &SparkConf) -> Result<Option<Self>> {
        let Some(settings) = Settings::new(conf)? else { return Ok(None) };
        let mut lines = Vec::new();
        push_line(&mut lines, &Header { format: FORMAT.into(), version: VERSION });
        let waiting = Arc::new(Mutex::new(Some(lines)));
        Ok(Some(Self { settings, waiting, output: Mutex::default(), thread: Mutex::default() }))
    }

    /// Returns once the events so far are written. The driver must have loaded the settings of file systems.
    pub fn start(&self, id: &str) -> Result<()> {
        let created = Folder::create(self.settings.clone(), id);
        let mut folder = created.map_err(unwritable)?;
        write_waiting(&mut folder, &self.waiting).map_err(unwritable)?;
        let ((end, last_line), (is_running, ended)) = (mpsc::channel(), mpsc::channel());
        let waiting = self.waiting.clone();
        let run = move || {
            let _is_running = is_running;
            if let Err(error) = keep_writing(&mut folder, &waiting, &last_line).and_then(|line| folder.finish(&line)) {
                *waiting.lock() = None;
                log(WARN, format_args!("the event log stops here, and the application goes on without it: {error}"));
            }
        };
        let thread = std::thread::Builder::new().name("event log".into()).spawn(run);
        thread.map_err(|error| Error::io("cannot start a thread", error))?;
        *self.thread.lock() = Some(Thread { end, ended });
        Ok(())
    }

    pub fn record(&self, time: Time, event: &Event) {
        match event {
            Event::BlockUpdated { .. } if !self.settings.logs_blocks => {}
            Event::Log { executor, text } => {
                let mut output = self.output.lock();
                let (printed, tail) = output.entry(*executor).or_default();
                if *printed >= MAX_OUTPUT {
                    return tail.push_text(text);
                }
                *printed += text.len();
                self.push(time, event);
                if *printed >= MAX_OUTPUT {
                    let text = "[The event log leaves out what follows, up to the last lines before the end]\n".into();
                    self.push(time, &Event::Log { executor: *executor, text });
                }
            }
            event => self.push(time, event),
        }
    }

    fn push(&self, time: Time, event: &Event) {
        let mut waiting = self.waiting.lock();
        waiting.iter_mut().for_each(|lines| push_line(lines, &Line { time, event }));
        waiting.take_if(|lines| lines.len() > MAX_WAITING);
    }

    /// Records the application's end, and returns once all is written.
    pub fn end(&self, time: Time) {
        let Some(Thread { end, ended }) = self.thread.lock().take() else { return };
        for (&executor, (_, tail)) in self.output.lock().iter_mut() {
            tail.take(executor, true).inspect(|event| self.push(time, event));
        }
        let mut line = Vec::new();
        push_line(&mut line, &Line { time, event: &Event::ApplicationEnded });
        let _ = end.send(line);
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            log(WARN, format_args!("the event log lacks its end, which was not written within {PATIENCE:?}"));
        }
    }
}

fn unwritable(error: Error) -> Error {
    let cause = error.to_string();
    let cause = cause.trim_end_matches('.');
    Error::Invalid(format!(
        "Cannot start the event log: {cause}. Set spark.eventLog.dir to a folder that you can write to."
    ))
}

fn write_waiting(folder: &mut Folder, waiting: &Waiting) -> Result<()> {
    let lines = waiting.lock().as_mut().map(std::mem::take);
    folder.write(&lines.ok_or_else(|| Error::Invalid("events come faster than they can be written".into()))?)
}

/// Returns the last line, when it comes.
fn keep_writing(folder: &mut Folder, waiting: &Waiting, last_line: &Receiver<Vec<u8>>) -> Result<Vec<u8>> {
    loop {
        let last = last_line.recv_timeout(folder.period());
        write_waiting(folder, waiting)?;
        if last != Err(RecvTimeoutError::Timeout) {
            return Ok(last.unwrap_or_default());
        }
    }
}
