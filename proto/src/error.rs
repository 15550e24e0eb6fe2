//! The error that crosses a connection, and its one mapping to gRPC.

use std::fmt;

use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::v1::{self, ErrorCode};

const TRAILER: &str = "raftline-error-bin";

/// Peers drop a stream whose trailers exceed 8 KiB or so, and a message may quote any input.
const MAX_STATUS_TEXT_BYTES: usize = 1000;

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
            .with_help("see the topics with `raftline topic list`, or make one with `raftline topic create`")
    }

    /// Whether the same request may succeed later, or at another node.
    pub fn is_retriable(&self) -> bool {
        is_retriable(grpc_code(self.code))
    }

    /// Whether it is about who the caller is, or what it may do.
    pub fn is_about_access(&self) -> bool {
        matches!(grpc_code(self.code), Code::Unauthenticated | Code::PermissionDenied)
    }
}

fn is_retriable(code: Code) -> bool {
    matches!(code, Code::Unavailable | Code::DeadlineExceeded)
}

fn grpc_code(code: ErrorCode) -> Code {
    use ErrorCode::*;
    match code {
        Unspecified | UnreadableMetadata => Code::Internal,
        Unavailable
        | NotActiveController
        | NoQuorum
        | NotLeader
        | NotEnoughBrokers
        | NotEnoughReplicas
        | NotEnoughReplicasAfterAppend
        | OffsetNotAvailable
        | DiskFull
        | DamagedLog => Code::Unavailable,
        TimedOut => Code::DeadlineExceeded,
        NotCoordinator | CoordinatorLoading | CoordinatorNotAvailable => Code::Unavailable,
        UnknownMember | IllegalGeneration | RebalanceInProgress => Code::Aborted,
        FencedInstance | InconsistentGroupProtocol | GroupNotEmpty | GroupSubscribed => {
            Code::FailedPrecondition
        }
        InvalidGroupName | InvalidSessionTimeout | OffsetMetadataTooLarge => Code::InvalidArgument,
        FencedMemberEpoch | StaleMemberEpoch => Code::Aborted,
        UnreleasedInstance => Code::FailedPrecondition,
        UnsupportedAssignor | InvalidPattern => Code::InvalidArgument,
        UnknownGroup => Code::NotFound,
        GroupFull => Code::ResourceExhausted,
        ProducerFenced | InvalidTransactionState | UnknownProducer => Code::FailedPrecondition,
        TransactionBusy | UnstableOffsets => Code::Unavailable,
        InvalidTransactionTimeout => Code::InvalidArgument,
        UnknownTransaction => Code::NotFound,
        NotMoving | ElectionNotNeeded | NoCandidate => Code::FailedPrecondition,
        LimitExceeded => Code::ResourceExhausted,
        UnservedCall => Code::FailedPrecondition,
        Refused | WrongCluster | BrokerIdInUse | StaleBrokerEpoch | OutOfOrderSequence
        | StaleProducerEpoch => Code::FailedPrecondition,
        QuorumRecovered | AuthenticationOff | UnsupportedLevel => Code::FailedPrecondition,
        Unauthenticated | TlsFailed => Code::Unauthenticated,
        TopicDenied | GroupDenied | ClusterDenied | TransactionalIdDenied => Code::PermissionDenied,
        UnknownBroker | UnknownTopic | UnknownPartition | UnknownUser => Code::NotFound,
        TopicExists | UserExists => Code::AlreadyExists,
        OffsetOutOfRange => Code::OutOfRange,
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
        | UnsupportedFormat => Code::InvalidArgument,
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

impl From<Error> for Status {
    fn from(mut error: Error) -> Status {
        shorten(&mut error.message);
        error.help.iter_mut().for_each(shorten);
        let mut status = Status::new(grpc_code(error.code), error.message.clone());
        status
            .metadata_mut()
            .insert_bin(TRAILER, MetadataValue::from_bytes(&v1::Error::from(error).encode_to_vec()));
        status
    }
}

/// Cuts the middle out of a long text: the cause tends to follow the quoted input.
fn shorten(text: &mut String) {
    if text.len() > MAX_STATUS_TEXT_BYTES {
        let half = MAX_STATUS_TEXT_BYTES / 2;
        text.replace_range(text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half), "...");
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Error {
        let trailer = status.metadata().get_bin(TRAILER).and_then(|value| value.to_bytes().ok());
        if let Some(error) = trailer.and_then(|bytes| v1::Error::decode(bytes).ok()) {
            let retriable = error.retriable || is_retriable(status.code());
            return v1::Error { retriable, ..error }.into();
        }
        // No raftline handler wrote this status, so it comes from the transport.
        let code = match status.code() {
            Code::DeadlineExceeded => ErrorCode::TimedOut,
            Code::OutOfRange => ErrorCode::LimitExceeded,
            Code::InvalidArgument => ErrorCode::InvalidRequest,
            Code::Unimplemented => {
                return Error::new(ErrorCode::UnservedCall, "the node does not serve this call").with_help(
                    "if it runs an older release, upgrade every node, and then run `raftline cluster upgrade`; \
                     a call for records or groups needs a broker's address",
                );
            }
            _ => ErrorCode::Unavailable,
        };
        let innermost =
            std::iter::successors(std::error::Error::source(&status), |cause| cause.source()).last();
        Error::new(code, innermost.map_or_else(|| status.message().to_owned(), ToString::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_a_grpc_status() {
        let error = Error::unknown_topic("caf\u{e9}");
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::NotFound);
        assert_eq!(Error::from(status), error);
    }

    #[test]
    fn a_huge_message_keeps_its_start_and_its_cause() {
        let status = Status::from(Error::unknown_topic(&"\u{e9}".repeat(100_000)));
        assert!(status.message().len() < 1100);
        assert!(status.message().starts_with("topic") && status.message().ends_with("does not exist"));
    }

    #[test]
    fn a_code_of_a_newer_release_is_retriable_if_its_status_or_its_flag_says_so() {
        let newer = v1::Error { code: 9999, message: "later".into(), ..Default::default() };
        let received = |code| {
            let mut status = Status::new(code, "later");
            status.metadata_mut().insert_bin(TRAILER, MetadataValue::from_bytes(&newer.encode_to_vec()));
            Error::from(status)
        };
        assert_eq!(received(Code::Unavailable), Error::new(ErrorCode::Unavailable, "later"));
        assert_eq!(received(Code::FailedPrecondition), Error::new(ErrorCode::Unspecified, "later"));
        let of_partition = v1::Error { code: 9999, ..Error::new(ErrorCode::NotLeader, "").into() };
        assert!(Error::from(of_partition).is_retriable());
    }

    #[test]
    fn a_broken_connection_is_retriable() {
        assert!(Error::from(Status::unknown("connection reset")).is_retriable());
    }
}
