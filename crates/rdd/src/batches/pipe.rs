//! Piping lines through a command.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use bytes::Bytes;
use firesteel_runtime::{Batches, Encoded, Error, Janitor, RddHandle, Result, Task, capture};

use super::lines_batch;
use crate::rdd::derive;

/// Sends each partition's lines through `command`, which is a program and its arguments. No shell reads them.
pub fn pipe(
    lines: &RddHandle<Encoded>,
    command: &[String],
    env: &[(String, String)],
    check_code: bool,
) -> RddHandle<Encoded> {
    derive(
        lines,
        "pipe",
        capture!([command, env, check_code], |input, _, task| {
            let name = command.join(" ");
            let started = Pipe::start(command, env, input, *check_code, task);
            let mut pipe = started
                .map_err(|error| Error::Invalid(format!("The command `{name}` could not be started: {error}")))?;
            Ok(Box::new(std::iter::from_fn(move || pipe.next_output(&name).transpose())))
        }),
    )
}

enum Event {
    WantsInput,
    /// Whole lines. Empty at the end.
    Output(io::Result<Vec<u8>>),
}

/// Two threads do the blocking I/O. The task's own thread computes the input, and notices if it is cancelled.
struct Pipe {
    input: Batches<Encoded>,
    to_command: Option<Sender<Bytes>>,
    events: Receiver<Event>,
    check_code: bool,
    task: Task,
    janitor: Option<Janitor>,
    child: Child,
}

impl Pipe {
    fn start(
        command: &[String],
        env: &[(String, String)],
        input: Batches<Encoded>,
        check_code: bool,
        task: &Task,
    ) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or_else(|| io::Error::other("it is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).envs(env.iter().cloned()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (janitor, mut child) = Janitor::for_command(&mut command)?;
        let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let ((to_command, blocks), (report, events)) = (mpsc::channel::<Bytes>(), mpsc::sync_channel(4));
        let ask = report.clone();
        // A command such as `head` may stop reading early.
        let next_block = move || ask.send(Event::WantsInput).ok().and_then(|()| blocks.recv().ok());
        std::thread::Builder::new()
            .spawn(move || std::iter::from_fn(next_block).try_for_each(|block| stdin.write_all(&block)))?;
        std::thread::Builder::new().spawn(move || read_lines(BufReader::with_capacity(1 << 16, stdout), &report))?;
        Ok(Self {
            input,
            to_command: Some(to_command),
            events,
            check_code,
            task: task.clone(),
            janitor: Some(janitor),
            child,
        })
    }

    fn next_output(&mut self, name: &str) -> Result<Option<Encoded>> {
        let failed = |error| Error::io(format_args!("reading the output of `{name}`"), error);
        let mut has_ended = false;
        loop {
            self.task.check_cancelled()?;
            if has_ended && let Some(status) = self.child.try_wait().map_err(failed)? {
                let traceback =
                    format!("Pipe function `{name}` exited with error code {}.", status.code().unwrap_or(-1));
                return if self.check_code && !status.success() {
                    Err(Error::Function { traceback })
                } else {
                    Ok(None)
                };
            }
            match self.events.recv_timeout(Duration::from_millis(if has_ended { 1 } else { 50 })) {
                Ok(Event::WantsInput) => match self.input.next().transpose()? {
                    Some(block) => drop(self.to_command.as_ref().map(|command| command.send(block.bytes))),
                    None => self.to_command = None,
                },
                Ok(Event::Output(Ok(lines))) if lines.is_empty() => has_ended = true,
                Ok(Event::Output(lines)) => {
                    let text = lines.and_then(|lines| String::from_utf8(lines).map_err(io::Error::other));
                    return Ok(Some(lines_batch(text.map_err(failed)?)));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    has_ended = true;
                    std::thread::sleep(Duration::from_micros(200));
                }
            }
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.janitor = None;
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn read_lines(mut output: impl BufRead, report: &SyncSender<Event>) {
    let mut next_lines = || {
        let mut lines = output.fill_buf()?.to_vec();
        output.consume(lines.len());
        if lines.last().is_some_and(|&last| last != b'\n')
            && output.read_until(b'\n', &mut lines).map(|_| !lines.ends_with(b"\n"))?
        {
            lines.push(b'\n');
        }
        io::Result::Ok(lines)
    };
    loop {
        let lines = next_lines();
        let is_last = lines.as_ref().map_or(true, Vec::is_empty);
        if report.send(Event::Output(lines)).is_err() || is_last {
            return;
        }
    }
}
