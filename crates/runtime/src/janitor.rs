//! Cleaning up after a process that may be killed with no chance to do so itself.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that waits for its input to close, which happens on drop or however this process ends, and then cleans up.
pub struct Janitor(Child);

impl Janitor {
    /// `script` finds `argument` in `$0`.
    fn start(script: &str, argument: &OsStr) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg(argument).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().map(Self)
    }

    pub(crate) fn for_directory(path: &std::path::Path) -> io::Result<Self> {
        Self::start(r#"rm -rf -- "$0""#, path.as_os_str())
    }

    /// Starts a command in the janitor's own process group, all of which the janitor kills.
    pub fn for_command(command: &mut Command) -> io::Result<(Self, Child)> {
        let janitor = Self::start("kill -s KILL 0", "janitor".as_ref())?;
        let child = command.process_group(janitor.0.id() as i32).spawn()?;
        Ok((janitor, child))
    }
}

impl Drop for Janitor {
    /// Waiting closes its input.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
