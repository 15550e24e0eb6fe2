//! The four codecs of the batch format, with a cap on what they may expand to.

use std::fmt;
use std::io::{self, Read, Write};

use super::BatchError;
use crate::limits::MAX_UNCOMPRESSED_BYTES;

/// The discriminants are the codec's bits in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// Java clients wrap snappy blocks in the framing of the xerial library, which starts like this and
/// goes on with two version numbers. Other clients send one raw block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_LEN: usize = 16;
const LZ4_MAGIC: &[u8] = b"\x04\x22\x4d\x18";
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;
/// As in Kafka, this level is the fast compressor, and every other is one of the slow, dense one.
const FAST_LZ4_LEVEL: i32 = 9;
/// Bounds the memory of zstd's highest levels, here and in readers.
const ZSTD_WINDOW_LOG: u32 = 23;

impl Compression {
    pub const ALL: [Compression; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_bits(bits: u16) -> Result<Self, BatchError> {
        Self::ALL.get(usize::from(bits)).copied().ok_or(BatchError::Malformed("its codec is unknown"))
    }

    /// Compresses `records`, unless that would not make them smaller.
    pub(super) fn shrink(self, records: &[u8]) -> Option<Vec<u8>> {
        let compressed = (self != Self::None).then(|| self.compress(records, None));
        compressed.filter(|compressed| compressed.len() < records.len())
    }

    /// `level` is as Kafka's settings give it.
    pub(super) fn compress(self, records: &[u8], level: Option<i32>) -> Vec<u8> {
        let compressed = match self {
            Self::None => Ok(records.to_vec()),
            Self::Gzip => {
                let level = level
                    .filter(|level| *level > 0)
                    .map(|level| flate2::Compression::new(level.min(9) as u32));
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level.unwrap_or_default());
                encoder.write_all(records).and_then(|()| encoder.finish())
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(records).map_err(io::Error::from),
            Self::Lz4 => write_lz4(records, level.unwrap_or(FAST_LZ4_LEVEL)),
            Self::Zstd => write_zstd(records, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL)),
        };
        compressed.expect("a batch is within every codec's limits, and a vector grows as needed")
    }

    /// Checks that Kafka's Java client can read `body`, where that is stricter than our decoder.
    pub(super) fn check_framing(self, body: &[u8]) -> Result<(), BatchError> {
        let flags = body.strip_prefix(LZ4_MAGIC).and_then(<[u8]>::first);
        if self == Self::Lz4 && flags.is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
            return Err(BatchError::Decompression {
                codec: self,
                cause: "it is no frame of independent blocks".into(),
            });
        }
        Ok(())
    }

    pub(super) fn decompress(self, body: &[u8]) -> Result<Vec<u8>, BatchError> {
        let records = match self {
            Self::None => Ok(Some(body.to_vec())),
            Self::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Snappy => read_snappy(body),
            Self::Lz4 => read_capped(lz4_flex::frame::FrameDecoder::new(body)),
            Self::Zstd => zstd::stream::read::Decoder::with_buffer(body).and_then(read_capped),
        };
        records
            .map_err(|error| BatchError::Decompression { codec: self, cause: error.to_string() })?
            .ok_or(BatchError::ExpandsTooFar { limit: MAX_UNCOMPRESSED_BYTES })
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

fn write_lz4(records: &[u8], level: i32) -> io::Result<Vec<u8>> {
    if level == FAST_LZ4_LEVEL {
        let frame = lz4_flex::frame::FrameInfo::new()
            .block_mode(lz4_flex::frame::BlockMode::Independent)
            .block_size(lz4_flex::frame::BlockSize::Max64KB);
        let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
        return encoder.write_all(records).and_then(|()| Ok(encoder.finish()?));
    }
    let mut encoder = lz4::EncoderBuilder::new()
        .level(level.clamp(3, 12) as u32)
        .block_mode(lz4::BlockMode::Independent)
        .block_size(lz4::BlockSize::Max64KB)
        .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
        .checksum(lz4::ContentChecksum::NoChecksum)
        .build(Vec::new())?;
    encoder.write_all(records)?;
    let (frame, outcome) = encoder.finish();
    outcome.map(|()| frame)
}

fn write_zstd(records: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    if records.len() > 1 << ZSTD_WINDOW_LOG && level > 19 {
        compressor.window_log(ZSTD_WINDOW_LOG)?;
    }
    compressor.compress(records)
}

/// Returns `None` once the output passes the cap.
fn read_capped(decoder: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut records = Vec::new();
    decoder.take(MAX_UNCOMPRESSED_BYTES as u64 + 1).read_to_end(&mut records)?;
    Ok((records.len() <= MAX_UNCOMPRESSED_BYTES).then_some(records))
}

/// Returns `None` once the output would pass the cap.
fn read_snappy(body: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let framed = body.starts_with(XERIAL_MAGIC);
    let mut rest =
        if framed { body.get(XERIAL_HEADER_LEN..).ok_or(io::ErrorKind::UnexpectedEof)? } else { body };
    let mut records = Vec::new();
    while !rest.is_empty() {
        let mut block_len = (rest.len() as u32).to_be_bytes();
        if framed {
            rest.read_exact(&mut block_len)?;
        }
        let block =
            rest.split_off(..u32::from_be_bytes(block_len) as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        let (start, claimed) = (records.len(), snap::raw::decompress_len(block)?);
        if start + claimed > MAX_UNCOMPRESSED_BYTES {
            return Ok(None);
        }
        // Snappy's densest element makes 64 bytes of three, so a larger claim is false.
        if claimed / 32 > block.len() {
            return Err(io::Error::other("a block claims more bytes than it can hold"));
        }
        records.resize(start + claimed, 0);
        snap::raw::Decoder::new().decompress(block, &mut records[start..])?;
    }
    Ok(Some(records))
}
