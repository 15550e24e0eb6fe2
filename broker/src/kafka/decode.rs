//! Decodes a request.
//!
//! The `kafka-protocol` crate refuses a string or an array that claims more items than there are bytes
//! left. So what a request allocates is a bounded multiple of its size, which [`frames`](super::frames) limits.

use bytes::Bytes;
use kafka_protocol::protocol::Decodable;
use raftline_proto::Error;

use super::errors::bad_request;

/// Takes a `T` off the front of `bytes`.
pub fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, Error> {
    T::decode(bytes, version)
        .map_err(|cause| bad_request(format!("it is malformed: {}", cause.to_string().trim_end())))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{FetchRequest, MetadataRequest};

    use super::*;

    #[test]
    fn an_array_that_claims_two_billion_items_is_refused_for_its_length() {
        let plain = decode::<MetadataRequest>(&mut Bytes::from_static(b"\x7f\xff\xff\xff"), 1).err();
        let compact = [&[0; 25][..], b"\xff\xff\xff\xff\x07"].concat();
        for error in [plain, decode::<FetchRequest>(&mut compact.into(), 12).err()] {
            let message = error.unwrap().message;
            assert!(message.contains("exceeds the remaining frame size"), "{message}");
        }
    }
}
