//! The error that crosses a connection, and the class of each code.

use std::fmt;

use crate::v1::{self, ErrorCode};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: ErrorCode,
    /// What failed, and on what.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The address of the node to ask instead.
    pub redirect: Option<String>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), help: None, redirect: None }
    }

    #[must_use]
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Says first where it happened, or in doing what.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Names the peer if it is unavailable. Any other error is its answer, and says what it is about.
    #[must_use]
    pub fn of_peer(self, peer: impl fmt::Display) -> Self {
        if self.code == ErrorCode::Unavailable { self.context(peer) } else { self }
    }

    pub fn not_active_controller(active_address: Option<String>) -> Self {
        let error = Self::new(ErrorCode::NotActiveController, "this controller is not the active one");
        Self { redirect: active_address, ..error }
    }

    pub fn no_quorum() -> Self {
        Self::new(
            ErrorCode::NoQuorum,
            "the controllers have no quorum: a majority of them is down or cut off",
        )
        .with_help("start the controllers that are down; partitions keep serving meanwhile")
    }

    pub fn unknown_topic(name: &str) -> Self {
        Self::new(ErrorCode::UnknownTopic, format!("topic {name:?} does not exist"))
            .with_help("see the topics with `raftline topic list`; `raftline topic restore` brings a deleted one back, and \
             `raftline topic create` makes one")
    }

    /// Whether the same request may succeed later, or at another node.
    pub fn is_retriable(&self) -> bool {
        matches!(class_of(self.code), Class::Unavailable | Class::DeadlineExceeded)
            || self.code == ErrorCode::TokenExpired
    }

    /// Whether it is about who the caller is, or what it may do, and would be the same again.
    pub fn is_about_access(&self) -> bool {
        matches!(class_of(self.code), Class::Unauthenticated | Class::PermissionDenied)
            && !self.is_retriable()
    }
}

/// What a caller can do about an error. Each is named after the gRPC status that carries it.
pub(crate) enum Class {
    Aborted,
    AlreadyExists,
    DeadlineExceeded,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
}

pub(crate) fn class_of(code: ErrorCode) -> Class {
    use ErrorCode::*;
    match code {
        Unspecified | UnreadableMetadata => Class::Internal,
        Unavailable
        | NotActiveController
        | NoQuorum
        | NotLeader
        | NotEnoughBrokers
        | NotEnoughReplicas
        | NotEnoughReplicasAfterAppend
        | OffsetNotAvailable
        | DiskFull
        | DamagedLog => Class::Unavailable,
        TimedOut => Class::DeadlineExceeded,
        NotCoordinator | CoordinatorLoading | CoordinatorNotAvailable => Class::Unavailable,
        UnknownMember | IllegalGeneration | RebalanceInProgress => Class::Aborted,
        FencedInstance | InconsistentGroupProtocol | GroupNotEmpty | GroupSubscribed => {
            Class::FailedPrecondition
        }
        InvalidGroupName | InvalidSessionTimeout | OffsetMetadataTooLarge => Class::InvalidArgument,
        FencedMemberEpoch | StaleMemberEpoch => Class::Aborted,
        UnreleasedInstance => Class::FailedPrecondition,
        UnsupportedAssignor | InvalidPattern => Class::InvalidArgument,
        UnknownGroup => Class::NotFound,
        WrongGroupType => Class::FailedPrecondition,
        RecordNotHeld | QueueFenced => Class::Aborted,
        GroupFull => Class::ResourceExhausted,
        ProducerFenced | InvalidTransactionState | UnknownProducer => Class::FailedPrecondition,
        TransactionBusy | UnstableOffsets => Class::Unavailable,
        InvalidTransactionTimeout => Class::InvalidArgument,
        UnknownTransaction => Class::NotFound,
        NotMoving | ElectionNotNeeded | NoCandidate => Class::FailedPrecondition,
        LimitExceeded | QuotaExceeded => Class::ResourceExhausted,
        UnservedCall | SourceFailed | StoreFailed | BadObject => Class::FailedPrecondition,
        Refused | WrongCluster | BrokerIdInUse | StaleBrokerEpoch | OutOfOrderSequence
        | StaleProducerEpoch => Class::FailedPrecondition,
        QuorumRecovered | AuthenticationOff | UnsupportedLevel => Class::FailedPrecondition,
        Unauthenticated | TlsFailed | TokenExpired => Class::Unauthenticated,
        TopicDenied | GroupDenied | ClusterDenied | TransactionalIdDenied => Class::PermissionDenied,
        UnknownBroker | UnknownTopic | UnknownPartition | UnknownUser | UnknownMirror => Class::NotFound,
        TopicExists | UserExists | MirrorExists => Class::AlreadyExists,
        OffsetOutOfRange => Class::OutOfRange,
        InvalidRequest
        | InvalidTopicName
        | InvalidSetting
        | InvalidPartitionCount
        | InvalidReplicaCount
        | InvalidAssignment
        | RecordTooLarge
        | CorruptBatch
        | InvalidRecord
        | InvalidTimestamp
        | InvalidPassword
        | UnsupportedFormat => Class::InvalidArgument,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        Self {
            retriable: error.is_retriable(),
            code: error.code.into(),
            message: error.message,
            help: error.help.unwrap_or_default(),
            redirect: error.redirect.unwrap_or_default(),
        }
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        let present = |text: String| (!text.is_empty()).then_some(text);
        // A newer release may have codes that this one lacks.
        let unknown = if error.retriable { ErrorCode::Unavailable } else { ErrorCode::Unspecified };
        Self {
            code: ErrorCode::try_from(error.code).unwrap_or(unknown),
            message: error.message,
            help: present(error.help),
            redirect: present(error.redirect),
        }
    }
}
