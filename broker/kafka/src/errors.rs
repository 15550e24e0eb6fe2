//! The one mapping from our errors to Kafka's codes.

use kafka_protocol::ResponseError;
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::protocol::StrBytes;
use raftline_proto::{Error, ErrorCode};

use super::text;

/// Older versions give a string a 16-bit length.
const MAX_MESSAGE_BYTES: usize = 4000;

/// Why one part of a request failed.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Kafka,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub fn new(code: Kafka, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { code, message: Some(text(message)) }
    }
}

impl From<Kafka> for Refusal {
    fn from(code: Kafka) -> Self {
        Self { code, message: None }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(kafka_code(error.code), error.message)
    }
}

/// The error code and message fields of a response.
pub fn fields<T>(result: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    result.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), refusal.message.clone()))
}

pub fn kafka_code(code: ErrorCode) -> Kafka {
    use ErrorCode::*;
    match code {
        Unspecified | WrongCluster | BrokerIdInUse | StaleBrokerEpoch | QuorumRecovered
        | UnreadableMetadata | UnknownMirror | MirrorExists | SourceFailed => Kafka::UnknownServerError,
        InvalidRequest | Refused | UnservedCall | UnsupportedLevel => Kafka::InvalidRequest,
        // Every client retries this one, after it has asked for the metadata again.
        Unavailable | NotLeader => Kafka::NotLeaderOrFollower,
        TimedOut | NoQuorum | NotActiveController => Kafka::RequestTimedOut,
        LimitExceeded => Kafka::PolicyViolation,
        UnknownBroker | InvalidAssignment => Kafka::InvalidReplicaAssignment,
        UnknownTopic | UnknownPartition => Kafka::UnknownTopicOrPartition,
        TopicExists => Kafka::TopicAlreadyExists,
        InvalidTopicName => Kafka::InvalidTopicException,
        InvalidSetting => Kafka::InvalidConfig,
        InvalidPartitionCount => Kafka::InvalidPartitions,
        InvalidReplicaCount => Kafka::InvalidReplicationFactor,
        NotEnoughReplicas | NotEnoughBrokers => Kafka::NotEnoughReplicas,
        NotEnoughReplicasAfterAppend => Kafka::NotEnoughReplicasAfterAppend,
        OffsetOutOfRange => Kafka::OffsetOutOfRange,
        OffsetNotAvailable => Kafka::OffsetNotAvailable,
        DiskFull | DamagedLog | StoreFailed | BadObject => Kafka::KafkaStorageError,
        RecordTooLarge => Kafka::MessageTooLarge,
        CorruptBatch => Kafka::CorruptMessage,
        InvalidRecord => Kafka::InvalidRecord,
        UnsupportedFormat => Kafka::UnsupportedForMessageFormat,
        OutOfOrderSequence => Kafka::OutOfOrderSequenceNumber,
        StaleProducerEpoch => Kafka::InvalidProducerEpoch,
        InvalidTimestamp => Kafka::InvalidTimestamp,
        NotCoordinator => Kafka::NotCoordinator,
        CoordinatorLoading => Kafka::CoordinatorLoadInProgress,
        CoordinatorNotAvailable => Kafka::CoordinatorNotAvailable,
        InvalidGroupName => Kafka::InvalidGroupId,
        UnknownGroup | WrongGroupType => Kafka::GroupIdNotFound,
        RecordNotHeld => Kafka::InvalidRecordState,
        QueueFenced => Kafka::FencedStateEpoch,
        UnknownMember => Kafka::UnknownMemberId,
        IllegalGeneration => Kafka::IllegalGeneration,
        RebalanceInProgress => Kafka::RebalanceInProgress,
        FencedInstance => Kafka::FencedInstanceId,
        InconsistentGroupProtocol => Kafka::InconsistentGroupProtocol,
        InvalidSessionTimeout => Kafka::InvalidSessionTimeout,
        FencedMemberEpoch => Kafka::FencedMemberEpoch,
        StaleMemberEpoch => Kafka::StaleMemberEpoch,
        UnreleasedInstance => Kafka::UnreleasedInstanceId,
        UnsupportedAssignor => Kafka::UnsupportedAssignor,
        InvalidPattern => Kafka::InvalidRegularExpression,
        GroupFull => Kafka::GroupMaxSizeReached,
        GroupNotEmpty => Kafka::NonEmptyGroup,
        GroupSubscribed => Kafka::GroupSubscribedToTopic,
        OffsetMetadataTooLarge => Kafka::OffsetMetadataTooLarge,
        Unauthenticated | TlsFailed => Kafka::SaslAuthenticationFailed,
        TokenExpired => Kafka::NetworkException,
        QuotaExceeded => Kafka::ThrottlingQuotaExceeded,
        TopicDenied => Kafka::TopicAuthorizationFailed,
        GroupDenied => Kafka::GroupAuthorizationFailed,
        ClusterDenied => Kafka::ClusterAuthorizationFailed,
        TransactionalIdDenied => Kafka::TransactionalIdAuthorizationFailed,
        AuthenticationOff => Kafka::SecurityDisabled,
        UnknownUser => Kafka::ResourceNotFound,
        UserExists => Kafka::DuplicateResource,
        InvalidPassword => Kafka::UnacceptableCredential,
        ProducerFenced => Kafka::ProducerFenced,
        InvalidTransactionState => Kafka::InvalidTxnState,
        UnknownProducer => Kafka::InvalidProducerIdMapping,
        TransactionBusy => Kafka::ConcurrentTransactions,
        InvalidTransactionTimeout => Kafka::InvalidTransactionTimeout,
        UnknownTransaction => Kafka::TransactionalIdNotFound,
        UnstableOffsets => Kafka::UnstableOffsetCommit,
        NotMoving => Kafka::NoReassignmentInProgress,
        ElectionNotNeeded => Kafka::ElectionNotNeeded,
        NoCandidate => Kafka::EligibleLeadersNotAvailable,
    }
}

/// A request that ends its connection.
pub fn bad_request(why: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidRequest, why)
}

/// For requests in which a small item asks for much work or a long answer.
pub fn check_count(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count <= limit {
        Ok(())
    } else {
        Err(bad_request(format!("it names {count} {what}, and the limit is {limit}")))
    }
}

/// Group clients retry only the coordinator's own codes, and take any other for a final one.
pub fn coordinator_code(error: &Error) -> i16 {
    match kafka_code(error.code) {
        ResponseError::NotLeaderOrFollower | ResponseError::RequestTimedOut => {
            ResponseError::CoordinatorNotAvailable
        }
        code => code,
    }
    .code()
}
