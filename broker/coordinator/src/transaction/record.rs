//! The records of `__transaction_state`.
//!
//! A key is two bytes for its kind, and the transactional id. A value is a format version and a protobuf
//! message. A record with no value deletes its key.

use raftline_proto::Error;
use raftline_proto::internal::StoredTransactionMetadata;

use crate::group::record::{decode_value, encode_value, malformed, unknown_kind};

const KEY: &[u8; 2] = b"rt";

pub(super) fn encode(name: &str, stored: Option<StoredTransactionMetadata>) -> (Vec<u8>, Option<Vec<u8>>) {
    ([KEY, name.as_bytes()].concat(), stored.as_ref().map(encode_value))
}

pub(super) fn decode<'a>(
    key: &'a [u8],
    value: Option<&[u8]>,
) -> Result<(&'a str, Option<StoredTransactionMetadata>), Error> {
    let name = str::from_utf8(key.strip_prefix(KEY).ok_or_else(unknown_kind)?).map_err(|_| malformed())?;
    Ok((name, value.map(decode_value).transpose()?))
}
