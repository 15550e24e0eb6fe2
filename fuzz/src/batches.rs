//! A record batch as a producer sends it. Whatever is accepted must be readable, and compactable.

use bytes::Bytes;
use raftline_proto::batch::{
    Batch, BatchBuilder, Compression, HEADER_LEN, ProducerStamp, Record, RecordHeader, ValidBatch, crc32c,
};
use raftline_proto::{LeaderEpoch, Offset, ProducerId};

use crate::with_mode;

const BASE: u64 = 1000;

/// Three records, the last of them a tombstone.
pub(crate) fn sample(codec: Compression, number: i32) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    let header = RecordHeader { key: "h".into(), value: Some("v".into()) };
    let time = 1_000 + i64::from(number);
    builder.push(time, Some(b"a"), Some(&[b'x'; 80]), &[header]);
    builder.push(time + 2, Some(b"b"), Some(b""), &[]);
    builder.push(time + 1, Some(&[number as u8 % 3]), None, &[]);
    let producer = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence: 3 * number };
    builder.finish(codec, Some(producer)).into()
}

/// Gives a batch the length and the checksum that its bytes have.
pub(crate) fn seal(batch: &mut [u8]) {
    if batch.len() >= HEADER_LEN {
        let (len, crc) = (batch.len() as u32 - 12, crc32c(&batch[21..]));
        batch[8..12].copy_from_slice(&len.to_be_bytes());
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut batches = Compression::ALL.map(|codec| sample(codec, 0)).to_vec();
    // Snappy as Java frames it.
    let (header, block) = batches[2].split_at(HEADER_LEN);
    let length = (block.len() as u32).to_be_bytes();
    batches.push([header, b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &length, block].concat());
    for batch in &mut batches {
        seal(batch);
        ValidBatch::new(batch, usize::MAX).unwrap();
    }
    batches.iter().flat_map(|batch| [with_mode(0, batch), with_mode(1, batch)]).collect()
}

pub fn check(input: &[u8]) {
    let Some((mode, bytes)) = input.split_first() else { return };
    let mut bytes = bytes.to_vec();
    if mode % 2 == 1 {
        seal(&mut bytes);
    }
    match ValidBatch::new(&bytes, usize::MAX) {
        Ok(valid) => check_accepted(valid.stamp(Offset(BASE), LeaderEpoch(3))),
        // Followers and consumers take batches that nobody has validated for them.
        Err(_) => {
            for batch in Batch::split_all(Bytes::from(bytes)).unwrap_or_default() {
                batch.records().into_iter().flatten().for_each(drop);
                let _ = batch.retain(|offset, _, _| offset.0 % 2 == 0);
            }
        }
    }
}

fn check_accepted(batch: Batch) {
    assert_eq!(Batch::split_all(batch.bytes().clone()).unwrap(), std::slice::from_ref(&batch));
    let mut all = records(&batch);
    assert!(all.iter().map(|record| record.offset.0).eq(BASE..batch.header().end_offset().0));
    assert_eq!(all.iter().map(|record| record.timestamp).max(), Some(batch.header().max_timestamp));

    let compacted = batch.retain(|offset, _, _| offset.0 % 2 == 0).unwrap();
    assert_eq!(compacted.header().end_offset(), batch.header().end_offset());
    all.retain(|record| record.offset.0 % 2 == 0);
    assert_eq!(records(&Batch::split_from(&mut compacted.into_bytes()).unwrap()), all);
}

fn records(batch: &Batch) -> Vec<Record> {
    batch.records().unwrap().map(Result::unwrap).collect()
}
