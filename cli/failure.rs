//! Why a command ended early, and how that is told: `error: ...`, `help: ...` and the exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::terminal::{escape, wants_colour};

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Error {
        /// What failed, and on what.
        message: String,
        /// What to do about it, a line each.
        help: Vec<String>,
    },
    /// Whoever read the output has gone, as in `consume | head`. That is no error.
    OutputClosed,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Failure {
        Failure::Error { message: message.into(), help: Vec::new() }
    }

    #[must_use]
    pub fn help(mut self, line: impl Into<String>) -> Failure {
        if let Failure::Error { help, .. } = &mut self {
            help.push(line.into());
        }
        self
    }

    /// Says where it happened, as in `line 7: ...`.
    #[must_use]
    pub fn at(mut self, place: impl std::fmt::Display) -> Failure {
        if let Failure::Error { message, .. } = &mut self {
            *message = format!("{place}: {message}");
        }
        self
    }

    pub fn report(&self) -> ExitCode {
        let Failure::Error { message, help } = self else { return ExitCode::SUCCESS };
        tell("error", RED, message);
        help.iter().for_each(|line| tell("help", CYAN, line));
        ExitCode::FAILURE
    }
}

const RED: u8 = 31;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

pub fn warn(message: &str) {
    tell("warning", YELLOW, message);
}

fn tell(label: &str, colour: u8, text: &str) {
    let label = if wants_colour() { format!("\x1b[1;{colour}m{label}:\x1b[0m") } else { format!("{label}:") };
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{label} {}", escape(text.as_bytes()));
}

impl From<raftline_proto::Error> for Failure {
    fn from(error: raftline_proto::Error) -> Failure {
        Failure::Error { message: error.message, help: error.help.into_iter().collect() }
    }
}

impl From<raftline_client::Error> for Failure {
    fn from(error: raftline_client::Error) -> Failure {
        error.help().into_iter().fold(Failure::new(error.message()), Failure::help)
    }
}

impl From<raftline_storage::Error> for Failure {
    fn from(error: raftline_storage::Error) -> Failure {
        Failure::new(error.to_string())
    }
}

impl Failure {
    pub fn message(&self) -> &str {
        match self {
            Failure::Error { message, .. } => message,
            Failure::OutputClosed => "the output is closed",
        }
    }
}
