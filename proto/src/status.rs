//! The one mapping between an [`Error`] and a gRPC status.

use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

use crate::error::{Class, class_of};
use crate::{Error, ErrorCode, v1};

const TRAILER: &str = "raftline-error-bin";

/// Peers drop a stream whose trailers exceed 8 KiB or so, and a message may quote any input.
const MAX_STATUS_TEXT_BYTES: usize = 1000;

fn grpc_code(code: ErrorCode) -> Code {
    match class_of(code) {
        Class::Aborted => Code::Aborted,
        Class::AlreadyExists => Code::AlreadyExists,
        Class::DeadlineExceeded => Code::DeadlineExceeded,
        Class::FailedPrecondition => Code::FailedPrecondition,
        Class::Internal => Code::Internal,
        Class::InvalidArgument => Code::InvalidArgument,
        Class::NotFound => Code::NotFound,
        Class::OutOfRange => Code::OutOfRange,
        Class::PermissionDenied => Code::PermissionDenied,
        Class::ResourceExhausted => Code::ResourceExhausted,
        Class::Unauthenticated => Code::Unauthenticated,
        Class::Unavailable => Code::Unavailable,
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
            let retriable =
                error.retriable || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded);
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
