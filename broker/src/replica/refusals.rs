//! Producers' batches that were refused only for now.
//!
//! The batches that a producer has sent behind such a one are out of order through no fault of its own. Told so,
//! librdkafka starts a new epoch, in which what is already stored is stored again. So they get the same error as the
//! first, and the producer sends them all again.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::batch::ProducerStamp;
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId, ProducerId};

/// Far longer than the batches behind it can be on their way.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// Beyond this many producers, those that are refused later hear that they are out of order.
const MAX_REFUSALS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Refusals(BTreeMap<(PartitionId, ProducerId), Refusal>);

struct Refusal {
    stamp: ProducerStamp,
    code: ErrorCode,
    at: Duration,
}

impl Refusals {
    /// Takes note of what became of a batch, and returns what to tell its producer.
    pub fn review(
        &mut self,
        id: PartitionId,
        stamp: ProducerStamp,
        outcome: Result<(Offset, Offset), Error>,
        now: Now,
    ) -> Result<(Offset, Offset), Error> {
        let key = (id, stamp.id);
        let refused = self.0.get(&key).filter(|refused| refused.stamp.epoch == stamp.epoch);
        match (&outcome, refused) {
            (Err(error), Some(refused)) if error.code == ErrorCode::OutOfOrderSequence => {
                return Err(Error::new(
                    refused.code,
                    "an earlier batch of this producer must be sent again first",
                ));
            }
            // Of several, the last is kept: the gap is closed only once that is stored.
            (Err(error), _) if error.is_retriable() && (refused.is_some() || self.0.len() < MAX_REFUSALS) => {
                let stamp = refused.map(|it| it.stamp).filter(|it| is_after(*it, stamp)).unwrap_or(stamp);
                self.0.insert(key, Refusal { stamp, code: error.code, at: now.uptime });
            }
            (Ok(_), Some(refused)) if !is_after(refused.stamp, stamp) => _ = self.0.remove(&key),
            _ => {}
        }
        outcome
    }

    pub fn expire(&mut self, now: Now) {
        self.0.retain(|_, refusal| now.since(refusal.at) < KEPT_FOR);
    }
}

/// Sequence numbers wrap around at 2³¹.
fn is_after(a: ProducerStamp, b: ProducerStamp) -> bool {
    (1..1 << 30).contains(&(a.base_sequence.wrapping_sub(b.base_sequence) & i32::MAX))
}
