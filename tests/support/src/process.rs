//! A child process, which dies with its handle, and what it printed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde::de::DeserializeOwned;

use super::{wait_for, wait_until};

pub struct Process {
    child: Child,
    name: String,
    stdout: Option<PathBuf>,
    stderr: Option<PathBuf>,
}

impl Process {
    /// Output goes to files, so that no process ever waits for the test to read it.
    pub(super) fn spawn(command: &mut Command, stdout: &Path, stderr: &Path) -> Process {
        let log = File::options().create(true).append(true).open(stderr).unwrap();
        let mut process = Process::spawn_as_is(command.stdout(File::create(stdout).unwrap()).stderr(log));
        (process.stdout, process.stderr) = (Some(stdout.into()), Some(stderr.into()));
        process
    }

    /// For a command whose output the test has connected itself.
    pub fn spawn_as_is(command: &mut Command) -> Process {
        let name = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Process { child: command.spawn().unwrap(), name, stdout: None, stderr: None }
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is piped")
    }

    pub fn stdout_path(&self) -> &Path {
        self.stdout.as_ref().expect("stdout goes to a file")
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&read(&self.stdout)).into_owned()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&read(&self.stderr)).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        wait_until(&format!("{} to print {text:?}", self.name), || {
            self.assert_running();
            self.output().contains(text)
        });
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{} has exited", self.name);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitid(WaitId::Pid(Pid::from_child(&self.child)), WaitIdOptions::STOPPED | WaitIdOptions::EXITED)
            .unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Run {
        let status = wait_for(&format!("{} to exit", self.name), || self.child.try_wait().unwrap());
        Run { name: self.name.clone(), status, stdout: read(&self.stdout), stderr: self.log() }
    }

    #[track_caller]
    pub fn terminate(self) -> Run {
        self.signal(Signal::TERM);
        self.wait()
    }
}

fn read(path: &Option<PathBuf>) -> Vec<u8> {
    path.as_ref().map(|path| fs::read(path).unwrap()).unwrap_or_default()
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A process that has ended.
#[must_use]
pub struct Run {
    name: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    /// Its stdout. It must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> &[u8] {
        assert!(self.status.success(), "{} ended with {}:\n{}", self.name, self.status, self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8(self.ok().into()).unwrap()
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_slice(self.ok()).unwrap()
    }

    #[track_caller]
    pub fn json_lines<T: DeserializeOwned>(&self) -> Vec<T> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// It must have failed in an orderly way, with a message that has each of `words`.
    #[track_caller]
    pub fn fails_with(&self, words: &[&str]) {
        let Run { name, status, stderr, .. } = self;
        assert!(matches!(status.code(), Some(1 | 2)), "{name} ended with {status}:\n{stderr}");
        for word in ["error: "].iter().chain(words) {
            assert!(stderr.contains(word), "{name} did not say {word:?}:\n{stderr}");
        }
    }
}
