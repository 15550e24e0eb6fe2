//! Frames responses.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::Encodable;
use raftline_proto::{Error, ErrorCode, SegmentedBuf};

pub trait Respond {
    fn respond(self, reply: Reply) -> Result<SegmentedBuf, Error>;
}

impl<T: Encodable> Respond for T {
    fn respond(self, reply: Reply) -> Result<SegmentedBuf, Error> {
        let size = self.compute_size(reply.version).map_err(unencodable)?;
        reply.frame(size, |out| self.encode(out, reply.version).map_err(unencodable)).map(SegmentedBuf::from)
    }
}

/// What it takes to frame the response to a request.
#[derive(Clone, Copy)]
pub struct Reply {
    pub key: ApiKey,
    pub version: i16,
    pub correlation: i32,
}

impl Reply {
    pub fn at_version(self, version: i16) -> Reply {
        Reply { version, ..self }
    }

    pub fn frame(
        self,
        size: usize,
        write_body: impl FnOnce(&mut BytesMut) -> Result<(), Error>,
    ) -> Result<BytesMut, Error> {
        let mut out = BytesMut::with_capacity(size + 9);
        out.put_i32(0);
        let header = ResponseHeader::default().with_correlation_id(self.correlation);
        header.encode(&mut out, self.key.response_header_version(self.version)).map_err(unencodable)?;
        write_body(&mut out)?;
        let length = i32::try_from(out.len() - 4).map_err(unencodable)?;
        out[..4].copy_from_slice(&length.to_be_bytes());
        Ok(out)
    }
}

pub fn unencodable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Unspecified, format!("cannot encode the response: {cause}"))
}
