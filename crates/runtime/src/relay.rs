//! What child processes print, on its way to the driver's standard error and to the executors' logs.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::unix::pipe::Receiver;

use crate::events::Listener;
use crate::wire::spawn;

/// All that a pipe holds, so one read empties it.
const CAPACITY: usize = 64 << 10;
/// Lets lines gather, where waking for each would slow their writer.
const PAUSE: Duration = Duration::from_micros(500);

/// Shows an executor's output in the driver.
pub(crate) fn show(listener: &dyn Listener, executor: u64, bytes: &[u8]) {
    listener.output(Some(executor), bytes);
    let _ = io::stderr().write_all(bytes);
}

/// A pipe, and a thread that passes on what comes through it until every process has closed it.
pub(crate) struct Relay {
    writer: PipeWriter,
    /// Passes on what the pipe holds, and returns its length.
    pump: Arc<dyn Fn() -> io::Result<usize> + Send + Sync>,
}

impl Relay {
    pub fn start(sink: impl Fn(&[u8]) + Send + Sync + 'static) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let (watched, source) = (reader.try_clone()?, Mutex::new((reader, vec![0; CAPACITY])));
        let pump = Arc::new(move || {
            // The lock is held throughout, to keep the order.
            let (reader, buffer) = &mut *source.lock();
            reader.read(buffer).inspect(|&length| _ = (length > 0).then(|| sink(&buffer[..length])))
        });
        let (runtime, pumping) = (tokio::runtime::Builder::new_current_thread().enable_io().build()?, pump.clone());
        spawn("relay", move || drop(runtime.block_on(follow(watched, &*pumping)))).map_err(io::Error::other)?;
        Ok(Self { writer, pump })
    }

    /// Takes the standard output and error of a command.
    pub fn capture(&self, command: &mut Command) -> io::Result<()> {
        command.stdout(self.writer.try_clone()?).stderr(self.writer.try_clone()?);
        Ok(())
    }

    /// Returns once all that has been written has been passed on.
    pub fn flush(&self) {
        let _ = (self.pump)();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.flush();
    }
}

async fn follow(pipe: PipeReader, pump: impl Fn() -> io::Result<usize>) -> io::Result<()> {
    let pipe = Receiver::from_owned_fd(pipe.into())?;
    loop {
        pipe.readable().await?;
        match pipe.try_io(&pump) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Ok(length) if length < CAPACITY / 4 => std::thread::sleep(PAUSE),
            _ => {}
        }
    }
}
