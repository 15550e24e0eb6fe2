//! Checks the acknowledgement batches of one partition, and turns them into the queue's terms.

use raftline_coordinator::queue::{Ack, Verdict};
use raftline_proto::Error;

use crate::errors::bad_request;

/// Inclusive offsets, with one acknowledge type for all of them or one for each.
pub struct AckBatch {
    pub first: i64,
    pub last: i64,
    pub types: Vec<i8>,
}

/// Neighbours with the same type become one [`Ack`]. `may_renew` is the request's `IsRenewAck` (KIP-1222).
pub fn translate(batches: &[AckBatch], may_renew: bool) -> Result<Vec<Ack>, Error> {
    let (mut acks, mut last_type) = (Vec::<Ack>::new(), None);
    for &AckBatch { first, last, ref types } in batches {
        let bad = |why: &str| bad_request(format!("the acknowledgement of offsets {first} to {last} {why}"));
        if first < 0 || last < first {
            return Err(bad("is not a range of offsets"));
        }
        let (first, count) = (first as u64, (last - first) as u64 + 1);
        if acks.last().is_some_and(|before| first < before.offsets.end) {
            return Err(bad("overlaps the one before it, or is out of order"));
        }
        let step = match types.len() as u64 {
            1 => count,
            len if len == count => 1,
            len => return Err(bad(&format!("has {len} types, and needs one, or one for each offset"))),
        };
        for (&kind, index) in types.iter().zip(0..) {
            let verdict = match kind {
                0 => Verdict::Gap,
                1 => Verdict::Accept,
                2 => Verdict::Release(None),
                3 => Verdict::Reject,
                4 if may_renew => Verdict::Renew,
                4 => return Err(bad("renews a lock, which needs version 2 and IsRenewAck")),
                _ => return Err(bad(&format!("has the unknown type {kind}"))),
            };
            let offsets = first + index..first + index + step;
            match acks.last_mut() {
                Some(before) if before.offsets.end == offsets.start && last_type == Some(kind) => {
                    before.offsets.end = offsets.end;
                }
                _ => acks.push(Ack { offsets, verdict }),
            }
            last_type = Some(kind);
        }
    }
    Ok(acks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_offset_gets_its_own_type_and_equal_neighbours_are_joined() {
        let batches = [(0, 4, &[1][..]), (5, 8, &[1, 2, 2, 0]), (10, 10, &[0]), (11, i64::MAX, &[4])];
        let batches = batches.map(|(first, last, types)| AckBatch { first, last, types: types.into() });
        let acks = translate(&batches, true).unwrap();
        let acks = Vec::from_iter(acks.iter().map(|ack| format!("{:?} {:?}", ack.offsets, ack.verdict)));
        let renewed = format!("11..{} Renew", 1u64 << 63);
        assert_eq!(acks, ["0..6 Accept", "6..8 Release(None)", "8..9 Gap", "10..11 Gap", &renewed]);
    }
}
