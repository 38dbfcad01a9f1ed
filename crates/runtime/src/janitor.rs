//! Cleaning up after a process that may be killed with no chance to do so itself.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// A shell that cleans up when it is dropped or its input closes, which happens however this process ends.
pub struct Janitor {
    shell: Child,
    directory: Option<PathBuf>,
}

impl Janitor {
    /// `script` finds `argument` in `$0`.
    fn start(script: &str, argument: &OsStr) -> io::Result<Child> {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg(argument).env("PATH", "/usr/bin:/bin").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    }

    pub(crate) fn for_directory(path: &Path) -> io::Result<Self> {
        // A task may add a file while the first try runs.
        let shell = Self::start(r#"rm -rf -- "$0" || rm -rf -- "$0""#, path.as_os_str())?;
        Ok(Self { shell, directory: Some(path.into()) })
    }

    /// Starts a command in the janitor's own process group, all of which the janitor kills.
    pub fn for_command(command: &mut Command) -> io::Result<(Self, Child)> {
        let janitor = Self { shell: Self::start("kill -s KILL 0", "janitor".as_ref())?, directory: None };
        let child = command.process_group(janitor.shell.id() as i32).spawn()?;
        Ok((janitor, child))
    }
}

impl Drop for Janitor {
    /// Closing its input is not enough, because a process that ours forked may hold it open.
    fn drop(&mut self) {
        // Starting `rm` would be a third of a small write's time.
        if self.directory.as_ref().is_some_and(|directory| std::fs::remove_dir_all(directory).is_ok()) {
            let _ = self.shell.kill();
        } else {
            self.shell.stdin.as_mut().map(|input| input.write_all(b"\n"));
        }
        let _ = self.shell.wait();
    }
}
