//! Share groups (KIP-932): their members, the sessions in which those take and acknowledge records, and their offsets.
//!
//! The rules are in the broker's queues, which gRPC's workers use too.

mod acks;
mod codes;
pub mod exchange;
pub mod members;
pub mod offsets;
mod response;
pub mod sessions;

use raftline_proto::Error;

use crate::errors::bad_request;

/// Kafka's limit, which is the length of a UUID.
const MAX_MEMBER_ID_CHARS: usize = 36;

fn check_member_id(id: &str) -> Result<(), Error> {
    match id.chars().count() {
        1..=MAX_MEMBER_ID_CHARS => Ok(()),
        count => Err(bad_request(format!(
            "a member's id must have 1 to {MAX_MEMBER_ID_CHARS} characters, and this one has {count}"
        ))),
    }
}
