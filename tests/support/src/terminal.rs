//! A pseudo-terminal, to see what a person would.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::Process;

/// Runs a command, which must succeed, with stdout and stderr on a terminal. Returns all it wrote.
#[track_caller]
pub fn on_a_terminal(mut command: Command) -> String {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::io::fcntl_setfd(&screen, rustix::io::FdFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, Vec::new()).unwrap();
    let open =
        || rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let process = Process::spawn_as_is(command.env("TERM", "xterm").stdout(open()).stderr(open()));
    drop(command);
    let reader = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // On Linux a terminal ends with an error, once its last writer is gone.
        let _ = File::from(screen).read_to_end(&mut shown);
        shown
    });
    let status = process.wait().status;
    let shown = String::from_utf8(reader.join().unwrap()).unwrap().replace("\r\n", "\n");
    assert!(status.success(), "{shown}");
    shown
}
