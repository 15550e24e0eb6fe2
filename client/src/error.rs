//! The one error type of the crate, and its mapping from the codes on the wire.

use std::fmt;
use std::sync::Arc;

use raftline_proto::{self as proto, ErrorCode};

/// The result of a call to the cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It displays as its [`message`](Self::message), and is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    /// What the node said, if the error is a node's.
    code: ErrorCode,
    message: String,
    help: Option<String>,
}

/// The cases of [`Error`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An address, name, setting, count or record is not valid.
    InvalidInput,
    /// No node answers, or a partition cannot serve for now.
    Unavailable,
    /// Time ran out. The request may or may not have taken effect.
    TimedOut,
    /// A majority of the controllers is down or cut off, so the metadata cannot change.
    NoQuorum,
    /// The node belongs to another cluster than the one that this client first reached.
    WrongCluster,
    /// The topic does not exist, or was deleted while in use.
    UnknownTopic,
    /// The topic has no such partition, or the consumer is not assigned it.
    UnknownPartition,
    /// A topic of that name exists already.
    TopicExists,
    /// The record is larger than its topic allows.
    RecordTooLarge,
    /// The offset has been deleted, or is past the end of its partition.
    OffsetOutOfRange,
    /// Records were damaged on a disk or on the way.
    Corrupt,
    /// The request would pass one of the cluster's limits.
    LimitExceeded,
    /// The node or the cluster is not in a state that allows the request.
    Refused,
    /// The group has neither members nor offsets.
    UnknownGroup,
    /// The group has members, so it cannot be reset or deleted, or lose the offsets of a topic that they read.
    GroupNotEmpty,
    /// Offsets were not committed, usually because the member has lost their partitions.
    CommitRefused,
    /// Another member has taken this one's instance id, or another producer its transactional id.
    Fenced,
    /// The transaction was aborted, so nothing in it counts. The next one may begin.
    Aborted,
    /// The credentials are missing or wrong, or TLS has failed.
    Unauthenticated,
    /// The user lacks a right.
    PermissionDenied,
    /// The runtime that ran the producer or the consumer has shut down.
    Closed,
    /// A fault that has no kind of its own.
    Other,
    /// A queue's worker has acknowledged a record that it does not hold, usually because the lock has ended. The record
    /// comes again unless it is done.
    RecordNotHeld,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, code: ErrorCode::Unspecified, message: message.into(), help: None }))
    }

    pub(crate) fn with_help(self, help: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind: self.kind(),
            code: self.code(),
            message: self.0.message.clone(),
            help: Some(help.into()),
        }))
    }

    /// Not a `From`, which would make the internal type part of the public API.
    pub(crate) fn from_wire(error: impl Into<proto::Error>) -> Self {
        let error = error.into();
        Self(Arc::new(Details {
            kind: kind_of(&error),
            code: error.code,
            message: error.message,
            help: error.help,
        }))
    }

    pub(crate) fn code(&self) -> ErrorCode {
        self.0.code
    }

    pub(crate) fn caused_by(self, cause: &Error) -> Self {
        Self(Arc::new(Details {
            kind: self.kind(),
            code: cause.code(),
            message: self.0.message.clone(),
            help: cause.0.help.clone(),
        }))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the runtime that ran this client's tasks has shut down")
    }

    pub(crate) fn topic_deleted(topic: &str) -> Self {
        Self::new(ErrorKind::UnknownTopic, format!("topic {topic:?} was deleted while in use"))
    }

    pub(crate) fn no_such_partition(topic: &str, partition: u32, count: usize) -> Self {
        let message =
            format!("topic {topic:?} has no partition {partition}: it has {count}, numbered from 0");
        Self::new(ErrorKind::UnknownPartition, message)
    }

    /// Says what was being done when this happened.
    pub(crate) fn during(&self, what: impl fmt::Display) -> Self {
        let Details { kind, code, message, help } = &*self.0;
        Self(Arc::new(Details {
            kind: *kind,
            code: *code,
            message: format!("{what}: {message}"),
            help: help.clone(),
        }))
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What failed, and on what.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// Whether the same call may succeed later. The client has already retried for as long as it may.
    pub fn is_retriable(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::NoQuorum)
    }
}

fn kind_of(error: &proto::Error) -> ErrorKind {
    use ErrorCode::*;
    match error.code {
        TimedOut => ErrorKind::TimedOut,
        NoQuorum => ErrorKind::NoQuorum,
        WrongCluster => ErrorKind::WrongCluster,
        UnknownTopic => ErrorKind::UnknownTopic,
        UnknownPartition => ErrorKind::UnknownPartition,
        TopicExists => ErrorKind::TopicExists,
        RecordTooLarge => ErrorKind::RecordTooLarge,
        OffsetOutOfRange => ErrorKind::OffsetOutOfRange,
        CorruptBatch => ErrorKind::Corrupt,
        LimitExceeded | GroupFull | QuotaExceeded => ErrorKind::LimitExceeded,
        Refused | UnservedCall | UnsupportedLevel | InconsistentGroupProtocol | WrongGroupType => {
            ErrorKind::Refused
        }
        RecordNotHeld => ErrorKind::RecordNotHeld,
        UnknownGroup => ErrorKind::UnknownGroup,
        GroupNotEmpty | GroupSubscribed => ErrorKind::GroupNotEmpty,
        FencedInstance | ProducerFenced | UnknownProducer => ErrorKind::Fenced,
        Unauthenticated | TlsFailed | TokenExpired => ErrorKind::Unauthenticated,
        _ if error.is_about_access() => ErrorKind::PermissionDenied,
        InvalidRequest
        | InvalidTopicName
        | InvalidSetting
        | InvalidPartitionCount
        | InvalidReplicaCount
        | InvalidAssignment
        | InvalidRecord
        | InvalidGroupName
        | InvalidSessionTimeout
        | InvalidTransactionTimeout
        | InvalidTimestamp
        | UnsupportedFormat => ErrorKind::InvalidInput,
        _ if error.is_retriable() => ErrorKind::Unavailable,
        _ => ErrorKind::Other,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, help, .. } = &*self.0;
        f.debug_struct("Error").field("kind", kind).field("message", message).field("help", help).finish()
    }
}

impl std::error::Error for Error {}
