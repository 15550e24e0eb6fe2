//! Decodes a request without trusting its array lengths.
//!
//! The `kafka-protocol` crate reserves whatever an array claims to hold, so four bytes could end the
//! process. A request is therefore decoded twice. The first pass reads through [`Wary`], under which
//! no number exceeds the bytes that are left; it can only succeed if every length is honest. Its
//! result has those numbers clamped, and is thrown away.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;
use raftline_proto::Error;

use super::errors::bad_request;

/// The tags of tagged fields are varints too, and are no lengths.
const MAX_TAG: u64 = 1 << 14;

/// Takes a `T` off the front of `bytes`.
pub fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, Error> {
    T::decode(&mut Wary { bytes: bytes.clone(), varint: 0, shift: 0 }, version)
        .map(drop)
        .and_then(|()| T::decode(bytes, version))
        .map_err(|cause| bad_request(format!("it is malformed: {}", cause.to_string().trim_end())))
}

struct Wary {
    bytes: Bytes,
    /// The varint being read, so far.
    varint: u64,
    shift: u32,
}

impl Buf for Wary {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        Ok(self.bytes.try_get_i32()?.min(self.bytes.len() as i32 + 1))
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let (byte, available) = (self.bytes.try_get_u8()?, self.bytes.len());
        let value = self.varint | u64::from(byte & 0x7f) << self.shift;
        if value > MAX_TAG.max(available as u64 + 1) || self.shift > 28 {
            return Err(TryGetError { requested: value as usize, available });
        }
        (self.varint, self.shift) = if byte < 0x80 { (0, 0) } else { (value, self.shift + 7) };
        Ok(byte)
    }
}

impl ByteBuf for Wary {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, MetadataRequest};

    use super::*;

    #[test]
    fn an_array_that_claims_two_billion_items_is_refused() {
        assert!(decode::<MetadataRequest>(&mut Bytes::from_static(b"\x7f\xff\xff\xff"), 1).is_err());
        assert!(
            decode::<FetchRequest>(&mut [&[0; 25][..], b"\xff\xff\xff\xff\x07"].concat().into(), 12).is_err()
        );
    }

    #[test]
    fn large_numbers_that_are_no_lengths_come_through() {
        let request: CreateTopicsRequest =
            decode(&mut Bytes::from_static(b"\0\0\0\0\x7f\xff\xff\xff\0"), 2).unwrap();
        assert_eq!(request.timeout_ms, i32::MAX);
    }
}
