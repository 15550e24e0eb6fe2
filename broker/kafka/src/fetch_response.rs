//! Frames a Fetch response around its batches, which the `kafka-protocol` crate would copy.
//!
//! The crate encodes the response with no records. Those are the last field of a partition, so its
//! sizes say where each partition's belong.

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::Encodable;
use prost::encoding::{encode_varint, encoded_len_varint};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, SegmentedBuf};

use super::reply::{Reply, Respond, unencodable};

#[derive(Default)]
pub struct Fetched {
    /// Every partition has empty records, and one with batches has no tagged field.
    pub response: FetchResponse,
    /// For each of its partitions, in order.
    pub batches: Vec<Vec<Batch>>,
}

impl Respond for Fetched {
    fn respond(self, reply: Reply) -> Result<SegmentedBuf, Error> {
        let Fetched { response, batches } = self;
        let (version, is_flexible) = (reply.version, reply.version >= 12);
        let length_bytes = |len| length_bytes(len, is_flexible);
        let (tags, empty) = (usize::from(is_flexible), length_bytes(0));
        let body_size = response.compute_size(version).map_err(unencodable)?;
        let frame = reply.frame(body_size, |out| response.encode(out, version).map_err(unencodable))?;

        // The throttle time, then from version 7 an error code and the session.
        let head = if version >= 7 { 10 } else { 4 };
        let mut topic_end = frame.len() - body_size + head + length_bytes(response.responses.len());
        let mut places = Vec::with_capacity(batches.len());
        for topic in &response.responses {
            topic_end += topic.compute_size(version).map_err(unencodable)?;
            let (first, mut end) = (places.len(), topic_end - tags);
            for partition in topic.partitions.iter().rev() {
                places.push(end - tags - empty);
                end -= partition.compute_size(version).map_err(unencodable)?;
            }
            places[first..].reverse();
        }
        splice(frame, places, batches, is_flexible)
    }
}

fn length_bytes(len: usize, is_flexible: bool) -> usize {
    if is_flexible { encoded_len_varint(len as u64 + 1) } else { 4 }
}

/// Puts each partition's batches in place of the empty records that `frame` has at its position in `places`.
pub fn splice(
    mut frame: BytesMut,
    places: Vec<usize>,
    batches: Vec<Vec<Batch>>,
    is_flexible: bool,
) -> Result<SegmentedBuf, Error> {
    let length_bytes = |len| length_bytes(len, is_flexible);
    let empty = length_bytes(0);
    let size = |batches: &[Batch]| batches.iter().map(|batch| batch.header().len).sum::<usize>();
    let added = batches.iter().map(|batches| size(batches)).map(|len| len + length_bytes(len) - empty);
    let length = i32::try_from(frame.len() - 4 + added.sum::<usize>()).map_err(unencodable)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    let (mut segmented_buf, mut done) = (SegmentedBuf::default(), 0);
    for (place, batches) in places.into_iter().zip(batches).filter(|(_, batches)| !batches.is_empty()) {
        segmented_buf.tail().put_slice(&frame[..place - done]);
        frame.advance(place - done + empty);
        done = place + empty;
        if is_flexible {
            encode_varint(size(&batches) as u64 + 1, segmented_buf.tail());
        } else {
            segmented_buf.tail().put_i32(size(&batches) as i32);
        }
        batches.into_iter().for_each(|batch| segmented_buf.attach(batch.into_bytes()));
    }
    segmented_buf.attach(frame.freeze());
    Ok(segmented_buf)
}

#[cfg(test)]
pub mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::ApiKey;
    use kafka_protocol::messages::fetch_response::{EpochEndOffset, FetchableTopicResponse, PartitionData};
    use raftline_proto::batch::{BatchBuilder, Compression, ValidBatch};
    use raftline_proto::{LeaderEpoch, Offset};

    use super::*;
    use crate::{apis, text};

    pub fn batch(len: usize) -> Batch {
        let mut builder = BatchBuilder::default();
        builder.push(0, None, Some(&vec![7; len]), &[]);
        let valid = ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap();
        valid.stamp(Offset(0), LeaderEpoch(0))
    }

    #[test]
    fn every_version_is_what_the_crate_would_encode() {
        let mut rng = fastrand::Rng::with_seed(1);
        for version in apis::find(ApiKey::Fetch as i16).unwrap().versions.clone() {
            for topics in [0, 1, 3, 130] {
                let (mut fetched, mut whole) = (Fetched::default(), FetchResponse::default());
                for _ in 0..topics {
                    let name = text("t".repeat(rng.usize(1..200))).into();
                    let mut bare = FetchableTopicResponse::default().with_topic(name);
                    let mut full = bare.clone();
                    for _ in 0..rng.usize(..4) {
                        let sizes = (0..rng.usize(..3)).map(|_| [1, 200, 20_000][rng.usize(..3)]);
                        let batches: Vec<_> = sizes.map(batch).collect();
                        let mut data = PartitionData::default().with_high_watermark(rng.i64(..));
                        if batches.is_empty() && version >= 12 && rng.bool() {
                            data.diverging_epoch = EpochEndOffset::default().with_epoch(1);
                        }
                        let records = Bytes::from_iter(batches.iter().flat_map(|one| one.bytes().to_vec()));
                        full.partitions.push(data.clone().with_records(Some(records)));
                        bare.partitions.push(data);
                        fetched.batches.push(batches);
                    }
                    fetched.response.responses.push(bare);
                    whole.responses.push(full);
                }
                let reply = Reply { key: ApiKey::Fetch, version, correlation: 9 };
                let bytes =
                    |segmented_buf: SegmentedBuf| segmented_buf.into_pieces().collect::<Vec<_>>().concat();
                assert!(bytes(fetched.respond(reply).unwrap()) == bytes(whole.respond(reply).unwrap()));
            }
        }
    }
}
