//! The error codes that share consumers get for a partition.
//!
//! Java's `poll` throws on any fetch error that it does not list, `COORDINATOR_NOT_AVAILABLE` and `REQUEST_TIMED_OUT`
//! among them. Errors of acknowledgements go to the application, after retries if their code is retriable.

use kafka_protocol::ResponseError as Kafka;
use raftline_proto::{Error, ErrorCode};

use crate::errors::{Refusal, kafka_code};

/// Whether it ends without the client's help: as a coordinator comes back, or as the member joins again.
pub fn passes(error: &Error) -> bool {
    error.is_retriable()
        || matches!(error.code, ErrorCode::QueueFenced | ErrorCode::UnknownGroup | ErrorCode::UnknownMember)
}

pub fn of_fetch(error: Error) -> Refusal {
    use ErrorCode::*;
    let code = match error.code {
        UnknownTopic => Kafka::UnknownTopicId,
        NotLeader | UnknownPartition | TopicDenied | CorruptBatch | DiskFull | DamagedLog | StoreFailed
        | BadObject => kafka_code(error.code),
        // Java and franz-go both fetch again from the same leader, and tell the application nothing.
        _ if passes(&error) => Kafka::OffsetNotAvailable,
        // Java logs it and goes on, and franz-go hands it to the application.
        _ => Kafka::UnknownServerError,
    };
    Refusal::new(code, error.message)
}

pub fn of_acknowledgement(error: Error) -> Refusal {
    use ErrorCode::*;
    let code = match error.code {
        UnknownTopic => Kafka::UnknownTopicId,
        // As in Kafka. The locks are gone, and on this code clients do not try again.
        QueueFenced => Kafka::NotLeaderOrFollower,
        NotCoordinator | CoordinatorLoading => Kafka::CoordinatorNotAvailable,
        code => kafka_code(code),
    };
    Refusal::new(code, error.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_error_but_a_denial_or_a_corrupt_batch_makes_javas_poll_throw() {
        let survived = [
            Kafka::NotLeaderOrFollower,
            Kafka::KafkaStorageError,
            Kafka::OffsetNotAvailable,
            Kafka::UnknownTopicOrPartition,
            Kafka::UnknownTopicId,
            Kafka::UnknownServerError,
        ];
        let all = (0..1000).filter_map(|number| ErrorCode::try_from(number).ok());
        let thrown = all.filter(|&code| !survived.contains(&of_fetch(Error::new(code, "")).code));
        let mut thrown = Vec::from_iter(thrown.map(|code| format!("{code:?}")));
        thrown.sort();
        assert_eq!(thrown, ["CorruptBatch", "TopicDenied"]);
    }
}
