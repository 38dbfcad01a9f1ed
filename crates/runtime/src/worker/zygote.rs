//! The executor's end of the process that forks workers.

use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::Pid;

use crate::relay::Relay;

pub(super) struct Zygote {
    process: Child,
    control: UnixStream,
}

impl Zygote {
    pub fn start(command: &[String], environment: &[(String, String)], output: &Relay) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::Unsupported)?;
        let (control, theirs) = UnixStream::pair()?;
        let mut command = Command::new(program);
        // A group of its own keeps Ctrl-C for the driver.
        command.args(arguments).envs(environment.iter().cloned()).stdin(OwnedFd::from(theirs)).process_group(0);
        output.capture(&mut command)?;
        Ok(Self { process: command.spawn()?, control })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub fn fork(&mut self) -> io::Result<(Pid, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (sockets, mut space) = ([theirs.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attachment = SendAncillaryBuffer::new(&mut space);
        attachment.push(SendAncillaryMessage::ScmRights(&sockets));
        rustix::net::sendmsg(&self.control, &[IoSlice::new(&[0; 4])], &mut attachment, SendFlags::empty())?;
        Ok((Pid::from_raw(self.reply()?).ok_or(io::ErrorKind::InvalidData)?, ours))
    }

    /// Until this is called, a dead worker's pid cannot pass to another process.
    pub fn reap(&mut self, worker: Pid) -> io::Result<i32> {
        self.control.write_all(&worker.as_raw_nonzero().get().to_ne_bytes())?;
        self.reply()
    }

    fn reply(&mut self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        self.control.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes))
    }
}

impl Drop for Zygote {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
