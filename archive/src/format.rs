//! The frame of everything that is stored: the magic, a version, a protobuf message, and the CRC32C of all that.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use raftline_proto::batch::crc32c;
use raftline_proto::{Error, ErrorCode};

const MAGIC: &[u8; 8] = b"raftline";
const VERSION: u32 = 1;
const FRAME_BYTES: usize = MAGIC.len() + 8;

/// Also returns its checksum.
pub(crate) fn frame(message: &impl Message) -> (Bytes, u32) {
    let mut bytes = Vec::with_capacity(FRAME_BYTES + message.encoded_len());
    bytes.put_slice(MAGIC);
    bytes.put_u32_le(VERSION);
    message.encode(&mut bytes).expect("a vector grows as needed");
    let checksum = crc32c(&bytes);
    bytes.put_u32_le(checksum);
    (bytes.into(), checksum)
}

/// `expected` is the checksum that whatever names these bytes has for them.
pub(crate) fn unframe<M: Message + Default>(
    mut bytes: Bytes,
    expected: Option<u32>,
    name: &str,
) -> Result<M, Error> {
    if bytes.len() < FRAME_BYTES || !bytes.starts_with(MAGIC) {
        return Err(damaged(name, "it does not start like a raftline object"));
    }
    let checksum = bytes.split_off(bytes.len() - 4).get_u32_le();
    if checksum != crc32c(&bytes) || expected.is_some_and(|expected| expected != checksum) {
        return Err(damaged(name, "it does not match its checksum"));
    }
    bytes.advance(MAGIC.len());
    match bytes.get_u32_le() {
        VERSION => M::decode(bytes).map_err(|error| damaged(name, error)),
        version => {
            let message =
                format!("object {name} has format {version}, and this release reads format {VERSION}");
            Err(Error::new(ErrorCode::UnsupportedFormat, message)
                .with_help("run the newer release that wrote it"))
        }
    }
}

pub(crate) fn damaged(name: &str, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::BadObject, format!("object {name} is damaged: {why}"))
}
