//! A pseudo-terminal, to see what a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::Process;

/// Runs a command, which must succeed, on a terminal. Returns all it wrote.
#[track_caller]
pub fn on_a_terminal(command: Command) -> String {
    let (succeeded, shown) = typing_on_a_terminal(command, "");
    assert!(succeeded, "{shown}");
    shown
}

/// Runs a command on a terminal, on which `typed` has been typed. Returns whether it succeeded, and all it wrote.
#[track_caller]
pub fn typing_on_a_terminal(mut command: Command, typed: &str) -> (bool, String) {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::io::fcntl_setfd(&screen, rustix::io::FdFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, Vec::new()).unwrap();
    let open =
        || rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let process =
        Process::spawn_as_is(command.env("TERM", "xterm").stdin(open()).stdout(open()).stderr(open()));
    let mut screen = File::from(screen);
    screen.write_all(typed.as_bytes()).unwrap();
    drop(command);
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // On Linux a terminal ends with an error, once its last writer is gone.
        let _ = screen.read_to_end(&mut shown);
        shown
    });
    let status = process.wait().status;
    let shown = String::from_utf8(reader.join().unwrap()).unwrap().replace("\r\n", "\n");
    (status.success(), shown)
}
