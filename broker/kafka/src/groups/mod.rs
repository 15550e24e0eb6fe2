//! The classic group protocol, for any protocol type, and the consumer protocol, on the coordinator that gRPC uses too.

pub mod admin;
pub mod consumer;
pub mod membership;
pub mod offsets;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use raftline_coordinator::group::{Description, MemberRef};
use raftline_proto::{Error, ErrorCode};

use crate::errors::coordinator_code;

pub const MAX_GROUPS_PER_REQUEST: usize = 100_000;

/// For a call that describes groups of another type. On this code, admin clients try the call for the next type.
pub fn wrong_type(group: &Description) -> Error {
    let (name, kind) = (&group.summary.name, group.summary.kind.name());
    Error::new(ErrorCode::UnknownGroup, format!("group {name:?} is a {kind} group"))
}

fn member(id: &StrBytes, instance: &Option<StrBytes>) -> MemberRef {
    MemberRef { id: id.to_string(), instance: instance.as_ref().map(StrBytes::to_string) }
}

/// As `code_of`, for a request whose clients take `ours` for a fatal error, and expect `theirs`.
fn code_replacing<T>(result: &Result<T, Error>, ours: ErrorCode, theirs: Option<ResponseError>) -> i16 {
    match result {
        Err(error) if error.code == ours => theirs.map_or(0, |theirs| theirs.code()),
        other => code_of(other),
    }
}

fn code_of<T>(result: &Result<T, Error>) -> i16 {
    result.as_ref().err().map_or(0, coordinator_code)
}

/// The code of each of several items, after an error that concerns them all or verdicts on each.
fn codes(result: Result<Vec<Result<(), Error>>, Error>) -> impl Iterator<Item = i16> {
    let all = code_of(&result);
    result.into_iter().flatten().map(|verdict| code_of(&verdict)).chain(std::iter::repeat(all))
}
