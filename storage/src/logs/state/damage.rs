//! What is wrong with a log's files, and from where on.

use std::fmt;

use raftline_proto::Offset;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub what: String,
    /// The segments that end by this offset are not concerned.
    pub from: Offset,
    /// Where the last bad batch begins, if bad batches are all that is wrong.
    pub at: Option<Offset>,
    /// The files are sound, but a rebuild could not account for every offset.
    pub is_gap: bool,
}

impl Damage {
    pub fn new(from: Offset, what: impl Into<String>) -> Damage {
        Damage { what: what.into(), from, at: None, is_gap: false }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)
    }
}
