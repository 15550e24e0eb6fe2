//! What the audit trail is told.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

/// Takes note of what happens on one connection.
pub trait Witness: fmt::Debug + Send + Sync {
    /// `by` is a user and its address, if one has logged in.
    fn saw(&self, by: Option<(&Arc<str>, IpAddr)>, deed: Deed);
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deed {
    pub kind: DeedKind,
    /// What was asked for, like `read topic "orders"`.
    pub action: String,
    pub outcome: Outcome,
    /// Why it was not done.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeedKind {
    Login,
    Refusal,
    Change,
    /// A commit from outside a group. It is how a group is reset, and also how some consumers work all day.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    Refused,
    Failed,
    /// It may have taken effect: the caller went away, or a node did.
    Unknown,
}

impl DeedKind {
    pub fn name(self) -> &'static str {
        ["login", "refusal", "change", "change"][self as usize]
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        ["done", "refused", "failed", "unknown"][self as usize]
    }
}
