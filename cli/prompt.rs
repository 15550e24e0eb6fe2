//! Asks on the terminal: for a password, without showing it, or for a yes before something is deleted.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use crate::failure::{Failure, Result};
use crate::terminal::escape;

const MAX_LINE_BYTES: u64 = 4096;

/// Stdin may be a pipe of records, so it is the terminal itself that is asked.
pub fn is_possible() -> bool {
    io::stderr().is_terminal()
}

/// Whether someone is there to answer on stdin. A script is never asked.
pub fn has_a_person() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Shows the facts, a line each, and fails unless the answer is yes.
pub fn confirm(facts: &[String], question: &str) -> Result {
    let ask = || {
        facts.iter().try_for_each(|fact| writeln!(io::stderr(), "{}", escape(fact.as_bytes())))?;
        write!(io::stderr(), "{} [y/N] ", escape(question.as_bytes()))?;
        line(io::stdin())
    };
    let answer = ask().map_err(|error| Failure::new(format!("cannot ask: {error}")).help("pass --yes"))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new("the answer was not yes, so nothing was deleted")),
    }
}

pub fn password(question: &str) -> Result<String> {
    let ask = || {
        let mut terminal = File::options().read(true).write(true).open("/dev/tty")?;
        let before = tcgetattr(&terminal)?;
        let mut silent = before.clone();
        silent.local_modes = silent.local_modes.difference(LocalModes::ECHO).union(LocalModes::ECHONL);
        tcsetattr(&terminal, OptionalActions::Flush, &silent)?;
        let typed = write!(terminal, "{}: ", escape(question.as_bytes())).and_then(|()| line(&terminal));
        tcsetattr(&terminal, OptionalActions::Now, &before)?;
        typed
    };
    ask().map_err(|error| Failure::new(format!("cannot ask for a password: {error}")))
}

/// A password that is being chosen: typed twice, or the first line of stdin if that is no terminal.
pub fn new_password(user: &str) -> Result<String> {
    if !io::stdin().is_terminal() {
        return line(io::stdin())
            .map_err(|error| Failure::new(format!("cannot read a password from stdin: {error}")));
    }
    let first = password(&format!("new password for {user}"))?;
    if password("the same again")? == first {
        Ok(first)
    } else {
        Err(Failure::new("the two passwords differ"))
    }
}

fn line(from: impl Read) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(from.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}
