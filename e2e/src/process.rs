//! Child processes and their files, none of which outlives us.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::until_some;

/// Waits for its input to close, which the kernel sees to even after SIGKILL, then ends the group and clears the folder.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1" 2>/dev/null; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const TAIL_LINES: usize = 40;

/// A temporary folder and a process group.
pub(crate) struct Sandbox {
    folder: PathBuf,
    /// Keeps the group alive while it has no other member.
    anchor: Child,
    janitor: Child,
    spawned: AtomicUsize,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("stowage-e2e-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .expect("a temporary folder");
        // Each has a process group of its own, out of the reach of Ctrl-C.
        let start = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("sh and cat")
        };
        let anchor = start(&mut Command::new("cat"));
        let janitor =
            start(Command::new("sh").args(["-c", JANITOR, "sh", &anchor.id().to_string()]).arg(folder.path()));
        Self { folder: folder.keep(), anchor, janitor, spawned: AtomicUsize::new(0) }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// A path in the folder that has not been used yet.
    pub(crate) fn fresh_path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{}-{name}", self.spawned.fetch_add(1, Ordering::Relaxed)))
    }

    /// Keeps `command` away from the user's own cluster.
    pub(crate) fn confine<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for variable in PROXY_VARIABLES {
            command.env_remove(variable);
        }
        command.env_remove("KUBERNETES_SERVICE_HOST").env("KUBECONFIG", self.folder.join("no-kubeconfig"));
        command.stdin(Stdio::null()).process_group(self.anchor.id() as i32)
    }

    pub(crate) fn signal_all(&self, name: &str) {
        send_signal(name, -i64::from(self.anchor.id()));
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Process {
        let program = PathBuf::from(command.get_program());
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let log = self.fresh_path(&format!("{name}.log"));
        let output = || File::options().create(true).append(true).open(&log).expect("a log file");
        match self.confine(command).stdout(output()).stderr(output()).spawn() {
            Ok(child) => Process { name, child, log, tells_on_panic: true },
            Err(error) => panic!("cannot start {}: {error}", program.display()),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the input first.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

/// A running program with its output in a file. Dropping it kills it, and during a panic prints the output's end.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    tells_on_panic: bool,
}

impl Process {
    /// Keeps it from printing its output during a panic.
    #[must_use]
    pub fn quiet(mut self) -> Self {
        self.tells_on_panic = false;
        self
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until it has printed `text`.
    #[track_caller]
    pub fn logs(&self, text: &str) {
        crate::until(&format!("{} to print {text:?}", self.name), || self.log().contains(text));
    }

    /// Whether it still runs.
    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Panics with the end of its output if it has exited.
    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert!(self.is_alive(), "{} exited:\n{}", self.name, self.tail());
    }

    /// Sends a signal by its name, such as `STOP`.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        self.assert_alive();
        send_signal(name, self.id().into());
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        until_some(&format!("{} to exit", self.name), || self.child.try_wait().ok().flatten())
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.exit_status()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if self.tells_on_panic && thread::panicking() {
            eprintln!("---- the last output of {} ----\n{}", self.name, self.tail());
        }
    }
}

/// A negative `id` names a process group.
#[track_caller]
fn send_signal(name: &str, id: i64) {
    let sent = Command::new("sh").args(["-c", r#"kill -s "$1" -- "$2""#, "sh", name, &id.to_string()]).status();
    assert!(sent.is_ok_and(|status| status.success()), "cannot send {name} to {id}");
}

/// A free port on loopback. It lies below the range for outgoing connections, so none takes it before its server does.
pub fn free_port() -> u16 {
    let mut tries = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(1000);
    tries.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).expect("a free port on loopback")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_the_janitors_input_ends_processes_and_clears_files() {
        let mut sandbox = Sandbox::new();
        let mut sleeper = sandbox.spawn(Command::new("sleep").arg("600"));
        assert!(sleeper.is_alive() && sleeper.log.exists());

        // This is all that happens when we are killed.
        drop((sandbox.anchor.stdin.take(), sandbox.janitor.stdin.take()));
        assert!(!sleeper.exit_status().success());
        crate::until("the folder to go", || !sandbox.folder.exists());
    }
}
