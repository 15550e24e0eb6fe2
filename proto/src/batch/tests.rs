use bytes::{BufMut, Bytes, BytesMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::header::{at, put, seal};
use super::*;
use crate::limits::MAX_UNCOMPRESSED_BYTES;
use crate::{LeaderEpoch, Offset, ProducerId};

fn batch_of(values: &[&[u8]], compression: Compression) -> BytesMut {
    let mut builder = BatchBuilder::default();
    for (i, value) in values.iter().enumerate() {
        builder.push(1000 + i as i64, None, Some(value), &[]);
    }
    builder.finish(compression, None)
}

fn validate(bytes: &[u8]) -> Result<ValidBatch, BatchError> {
    ValidBatch::new(bytes, usize::MAX)
}

fn any_record() -> impl Strategy<Value = Record> {
    let bytes = || prop::collection::vec(0..4u8, 0..200).prop_map(Bytes::from);
    let header = (bytes(), prop::option::of(bytes())).prop_map(|(key, value)| RecordHeader { key, value });
    (-1..i64::MAX, prop::option::of(bytes()), prop::option::of(bytes()), prop::collection::vec(header, 0..3))
        .prop_map(|(timestamp, key, value, headers)| Record {
            offset: Offset(0),
            timestamp,
            key,
            value,
            headers,
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn records_come_back_through_every_codec(mut records in prop::collection::vec(any_record(), 1..10), codec in 0..5usize) {
        let mut builder = BatchBuilder::default();
        for (i, r) in records.iter_mut().enumerate() {
            r.offset = Offset(70 + i as u64);
            let expected = builder.size() + builder.size_of(r.timestamp, r.key.as_deref(), r.value.as_deref(), &r.headers);
            builder.push(r.timestamp, r.key.as_deref(), r.value.as_deref(), &r.headers);
            prop_assert_eq!(builder.size(), expected);
        }
        let producer = ProducerStamp { id: ProducerId(9), epoch: 1, base_sequence: 5 };
        let sent = builder.finish(Compression::ALL[codec], Some(producer));
        let stamped = validate(&sent).unwrap().stamp(Offset(70), LeaderEpoch(3));
        let read = Batch::split_from(&mut stamped.bytes().clone()).unwrap();
        prop_assert_eq!(&read, &stamped);
        prop_assert_eq!(read.header().producer, Some(producer));
        prop_assert_eq!(read.records().unwrap().collect::<Result<Vec<_>, _>>().unwrap(), records);
    }

    #[test]
    fn a_changed_batch_with_a_good_checksum_is_refused_or_readable(position in 21..120usize, byte: u8, codec in 0..5usize) {
        let mut bytes = batch_of(&[&[b'a'; 100], b"two", b"three"], Compression::ALL[codec]);
        let position = position.min(bytes.len() - 1);
        bytes[position] = byte;
        seal(&mut bytes);
        if let Ok(valid) = validate(&bytes) {
            let batch = valid.stamp(Offset(0), LeaderEpoch(0));
            prop_assert_eq!(batch.records().unwrap().map(Result::unwrap).count(), 3);
        }
    }
}

#[test]
fn the_checksum_is_crc32c() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn every_cut_and_every_flipped_bit_under_the_checksum_is_refused() {
    let good = batch_of(&[b"one", b"two"], Compression::None);
    for len in 0..good.len() {
        assert!(validate(&good[..len]).is_err(), "cut at {len}");
    }
    for position in at::MAGIC..good.len() {
        let mut bad = good.clone();
        bad[position] ^= 0x10;
        assert!(validate(&bad).is_err(), "flip at {position}");
    }
}

#[test]
fn a_missing_max_timestamp_is_computed() {
    let mut bytes = batch_of(&[b"a", b"b", b"c"], Compression::None);
    put(&mut bytes, at::MAX_TIMESTAMP, (-1i64).to_be_bytes());
    seal(&mut bytes);
    let mut stored = validate(&bytes).unwrap().stamp(Offset(0), LeaderEpoch(0)).into_bytes();
    assert_eq!(Batch::split_from(&mut stored).unwrap().header().max_timestamp, 1002);
}

#[test]
fn an_append_time_stands_for_every_record() {
    let mut batch = validate(&batch_of(&[b"a", b"b"], Compression::None)).unwrap();
    assert_eq!(batch.timestamps(), Some(1000..=1001));
    batch.set_append_time(77);
    let stored = Batch::split_from(&mut batch.stamp(Offset(0), LeaderEpoch(0)).into_bytes()).unwrap();
    assert!(stored.records().unwrap().map(|record| record.unwrap().timestamp).eq([77, 77]));
}

#[test]
fn a_batch_above_the_limit_names_the_limit() {
    let bytes = batch_of(&[&[0; 100]], Compression::None);
    assert_eq!(
        ValidBatch::new(&bytes, 100).unwrap_err(),
        BatchError::TooLarge { size: bytes.len(), limit: 100 }
    );
}

#[test]
fn a_batch_that_decompresses_past_the_limit_is_refused() {
    let huge = vec![0; MAX_UNCOMPRESSED_BYTES];
    for codec in [Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let refused = validate(&batch_of(&[&huge], codec)).unwrap_err();
        assert_eq!(refused, BatchError::ExpandsTooFar { limit: MAX_UNCOMPRESSED_BYTES }, "{codec}");
    }
}

#[test]
fn snappy_is_read_in_xerial_framing_too() {
    let plain = batch_of(&[&[b'x'; 500]], Compression::None);
    let mut framed = BytesMut::from(&plain[..HEADER_LEN]);
    framed.put_slice(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
    for part in plain[HEADER_LEN..].chunks(200) {
        let block = snap::raw::Encoder::new().compress_vec(part).unwrap();
        framed.put_u32(block.len() as u32);
        framed.put_slice(&block);
    }
    put(&mut framed, at::ATTRIBUTES, (Compression::Snappy as u16).to_be_bytes());
    seal(&mut framed);
    let batch = validate(&framed).unwrap().stamp(Offset(0), LeaderEpoch(0));
    assert_eq!(batch.records().unwrap().next().unwrap().unwrap().value.unwrap(), [b'x'; 500][..]);
}

#[test]
fn sequences_wrap_to_zero() {
    let stamp = ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: i32::MAX - 1 };
    assert_eq!([1, 2, 3].map(|records| stamp.next_sequence(records)), [i32::MAX, 0, 1]);
}

#[test]
fn a_batch_that_loses_records_keeps_their_offsets_its_span_and_its_codec() {
    for codec in Compression::ALL {
        let sent = batch_of(&[&[b'a'; 300], &[b'b'; 300], &[b'c'; 300]], codec);
        let batch = validate(&sent).unwrap().stamp(Offset(70), LeaderEpoch(3));
        let records = |batch: &Batch| batch.records().unwrap().map(Result::unwrap).collect::<Vec<_>>();
        let middle = batch.retain(|offset, _, _| offset == Offset(71)).unwrap();
        assert_eq!(Batch::split_from(&mut middle.bytes().clone()).unwrap(), middle);
        assert_eq!(records(&middle), records(&batch)[1..2]);
        let len = middle.bytes().len();
        assert_eq!(*middle.header(), Header { len, record_count: 1, max_timestamp: 1001, ..*batch.header() });
        let empty = middle.retain(|_, _, _| false).unwrap();
        assert_eq!((records(&empty), empty.header().end_offset()), (vec![], Offset(73)));
    }
}
