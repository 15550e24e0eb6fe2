//! Decodes a request.
//!
//! The `kafka-protocol` crate refuses a string or an array that claims more items than there are bytes
//! left. So what a request allocates is a bounded multiple of its size, which [`frames`](super::frames) limits.

use std::borrow::Cow;
use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;
use raftline_proto::Error;

use super::errors::bad_request;
use super::reply::Reply;

/// Takes the body of a request off the front of `bytes`.
pub fn decode<T: Decodable>(bytes: &mut Bytes, Reply { key, version, .. }: Reply) -> Result<T, Error> {
    use ApiKey::*;
    let has_binary_fields =
        matches!(key, JoinGroup | SyncGroup | SaslAuthenticate | AlterUserScramCredentials);
    if has_binary_fields { T::decode(bytes, version).map_err(malformed) } else { decode_text(bytes, version) }
}

/// For a `T` in which every field with a length is a string. As in Kafka, what is not UTF-8 becomes U+FFFD.
pub fn decode_text<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, Error> {
    T::decode(&mut Text(bytes), version).map_err(malformed)
}

fn malformed(cause: impl ToString) -> Error {
    bad_request(format!("it is malformed: {}", cause.to_string().trim_end()))
}

struct Text<'a>(&'a mut Bytes);

impl Buf for Text<'_> {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl ByteBuf for Text<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let field = self.0.split_to(size);
        match String::from_utf8_lossy(&field) {
            Cow::Borrowed(_) => field,
            Cow::Owned(text) => text.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{FetchRequest, MetadataRequest};

    use super::*;

    #[test]
    fn an_array_that_claims_two_billion_items_is_refused_for_its_length() {
        let plain = decode_text::<MetadataRequest>(&mut Bytes::from_static(b"\x7f\xff\xff\xff"), 1).err();
        let compact = [&[0; 25][..], b"\xff\xff\xff\xff\x07"].concat();
        for error in [plain, decode_text::<FetchRequest>(&mut compact.into(), 12).err()] {
            let message = error.unwrap().message;
            assert!(message.contains("exceeds the remaining frame size"), "{message}");
        }
    }
}
