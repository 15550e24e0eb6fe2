//! Why a broker is in its state.

use std::fmt;
use std::time::Duration;

use raftline_proto::internal::broker_set::Reason as Code;
use raftline_proto::units::{format_duration, parse_duration};

const SILENT_FOR: &str = "no heartbeat for ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The run has not been active yet, and so may not know that it is registered.
    Starting,
    CaughtUp,
    AskedToStop,
    /// It has handed its partitions over. That run is never made active again.
    ShutDown,
    ConnectionRefused,
    Silent(Duration),
    Restarted,
    RestartedUncleanly,
    RestartedWithNewDisk,
    /// Its data directory is an older copy, or had to be rebuilt.
    RestartedWithOlderDisk,
    MissingSinceRecovery,
    /// One that a later release has added.
    Unknown,
}

/// Release 0.1.0 stores and compares these texts, so they stay as they are while level 1 is spoken.
const FORMS: [(Reason, Code, &str); 10] = [
    (Reason::Starting, Code::Starting, "it is starting"),
    (Reason::CaughtUp, Code::CaughtUp, "it caught up with the metadata"),
    (Reason::AskedToStop, Code::AskedToStop, "it asked to shut down"),
    (Reason::ShutDown, Code::ShutDown, "it shut down"),
    (Reason::ConnectionRefused, Code::ConnectionRefused, "connection refused"),
    (Reason::Restarted, Code::Restarted, "it restarted"),
    (Reason::RestartedUncleanly, Code::RestartedUncleanly, "it restarted after an unclean stop"),
    (Reason::RestartedWithNewDisk, Code::RestartedWithNewDisk, "it restarted with a new data directory"),
    (Reason::RestartedWithOlderDisk, Code::RestartedWithOlderDisk, "it restarted with older or damaged data"),
    (
        Reason::MissingSinceRecovery,
        Code::MissingSinceRecovery,
        "it has not registered since the quorum was recovered",
    ),
];

impl Reason {
    /// Whether the broker crashed or fell silent, rather than being fenced as a matter of course.
    pub fn is_failure(self) -> bool {
        matches!(self, Reason::ConnectionRefused | Reason::Silent(_))
    }

    fn form(self) -> Option<(Code, &'static str)> {
        FORMS.into_iter().find(|(reason, ..)| *reason == self).map(|(_, code, text)| (code, text))
    }

    /// The code, and the milliseconds of a silence.
    pub(crate) fn to_wire(self) -> (Code, u64) {
        match self {
            Reason::Silent(silence) => (Code::Silent, silence.as_millis() as u64),
            _ => (self.form().map_or(Code::Unspecified, |(code, _)| code), 0),
        }
    }

    /// What release 0.1.0 wrote has only the text.
    pub(crate) fn from_wire(code: Code, silent_ms: u64, text: &str) -> Reason {
        let known = match code {
            Code::Silent => Some(Reason::Silent(Duration::from_millis(silent_ms))),
            Code::Unspecified => match text.strip_prefix(SILENT_FOR) {
                Some(silence) => parse_duration(silence).ok().map(Reason::Silent),
                None => FORMS.into_iter().find(|form| form.2 == text).map(|form| form.0),
            },
            _ => FORMS.into_iter().find(|form| form.1 == code).map(|form| form.0),
        };
        known.unwrap_or(Reason::Unknown)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Silent(silence) => write!(f, "{SILENT_FOR}{}", format_duration(*silence)),
            _ => {
                f.write_str(self.form().map_or("for a reason that this release does not know", |form| form.1))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_survives_with_its_code_and_with_only_its_text() {
        let others = [Reason::Silent(Duration::from_millis(1500)), Reason::Unknown];
        for reason in FORMS.map(|form| form.0).into_iter().chain(others) {
            let (code, silent_ms) = reason.to_wire();
            assert_eq!(Reason::from_wire(code, silent_ms, ""), reason);
            assert_eq!(Reason::from_wire(Code::Unspecified, 0, &reason.to_string()), reason);
        }
    }
}
