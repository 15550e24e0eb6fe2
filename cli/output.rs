//! Standard output: buffered lines, tables and JSON.
//!
//! Users' data never reaches a terminal as control characters. Pipes and files get it exactly.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use comfy_table::{Table, presets};
use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};
use crate::terminal::{escape, is_unsafe};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Output {
    writer: BufWriter<Stdout>,
    terminal: bool,
}

impl Output {
    pub fn stdout() -> Output {
        Output {
            writer: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()),
            terminal: io::stdout().is_terminal(),
        }
    }

    /// A line for people to read.
    pub fn line(&mut self, text: impl AsRef<str>) -> Result {
        self.exact(escape(text.as_ref().as_bytes()).as_bytes())?;
        self.end_line()
    }

    /// Part of a line of users' data.
    pub fn data(&mut self, bytes: &[u8]) -> Result {
        if self.terminal { self.exact(escape(bytes).as_bytes()) } else { self.exact(bytes) }
    }

    pub fn end_line(&mut self) -> Result {
        self.exact(b"\n")
    }

    /// A value on one line.
    pub fn json(&mut self, value: &impl Serialize) -> Result {
        if self.terminal {
            let text = serde_json::to_string(value).map_err(|error| failure(error.into()))?;
            self.exact(escape_json(&text).as_bytes())?;
        } else {
            serde_json::to_writer(&mut self.writer, value).map_err(|error| failure(error.into()))?;
        }
        self.end_line()
    }

    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Result {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape_cell(&cell))));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.exact(table.trim_fmt().as_bytes())?;
        self.end_line()
    }

    pub fn flush(&mut self) -> Result {
        self.writer.flush().map_err(failure)
    }

    fn exact(&mut self, bytes: &[u8]) -> Result {
        self.writer.write_all(bytes).map_err(failure)
    }
}

fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::new(format!("cannot write the output: {error}")),
    }
}

/// Cancels `stop` when the reader of stdout goes away. A command that waits for news would
/// otherwise find that out only from its next write, which may never come.
pub fn cancel_when_closed(stop: CancellationToken) {
    std::thread::spawn(move || {
        let stdout = io::stdout();
        // With no events asked for, only an error or a hang-up ends the wait.
        let wait = || poll(&mut [PollFd::new(&stdout, PollFlags::HUP)], None);
        if rustix::io::retry_on_intr(wait).is_ok() && !stdout.is_terminal() {
            stop.cancel();
        }
    });
}

fn escape_cell(cell: &str) -> String {
    escape(cell.as_bytes()).replace('\t', "\\t")
}

/// JSON itself escapes only the controls below U+0020. The result is JSON with the same meaning.
fn escape_json(json: &str) -> String {
    json.chars().fold(String::new(), |mut text, c| {
        let _ = if is_unsafe(c) { write!(text, "\\u{:04x}", c as u32) } else { text.write_char(c) };
        text
    })
}

/// `1 partition`, `2 partitions`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A table cell for a value that may be absent.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A table cell for a list of ids. It has no spaces, so that columns can be split on them.
pub fn id_list(ids: &[u32]) -> String {
    or_dash((!ids.is_empty()).then(|| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_stray_bytes_are_spelt_out() {
        assert_eq!(escape(b"\x1b[2Ja\r\n\xff"), r"\x1b[2Ja\r\n\xff");
        assert_eq!(escape("\u{9b}1m\u{202e}".as_bytes()), r"\u{9b}1m\u{202e}");
        assert_eq!(escape_cell("a\tb"), r"a\tb");
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let text = "caf\u{e9}\t\u{65e5}\u{672c} \"C:\\dir\"";
        assert_eq!(escape(text.as_bytes()), text);
    }

    #[test]
    fn json_for_a_terminal_means_the_same() {
        let text = "\u{1b}\u{7f}\u{9b}\u{202e}\u{e9}";
        let json = escape_json(&serde_json::to_string(text).unwrap());
        assert!(!json.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
