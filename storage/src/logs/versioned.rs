//! Protobuf messages behind a format version.

use std::path::Path;

use bytes::Buf;
use prost::Message;

use crate::Error;

/// A message that is stored or sent by itself.
pub trait Versioned: Message + Default {
    /// The newest that can be read.
    const VERSION: u32;

    fn version(&self) -> u32 {
        Self::VERSION
    }
}

pub fn encode<M: Versioned>(message: &M) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(4 + message.encoded_len());
    bytes.extend(message.version().to_le_bytes());
    message.encode(&mut bytes).expect("a vector grows as needed");
    bytes
}

pub fn decode<M: Versioned>(mut bytes: &[u8], source: &Path) -> Result<M, Error> {
    let version = bytes.try_get_u32_le().map_err(|_| Error::damaged(source, "it has no format version"))?;
    Error::check_version(source, version, M::VERSION)?;
    M::decode(bytes).map_err(|cause| Error::damaged(source, cause.to_string()))
}
