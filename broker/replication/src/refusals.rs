//! Producers' batches that were refused only for now.
//!
//! The batches that a producer has sent behind such a one are out of order through no fault of its own. Told so,
//! librdkafka starts a new epoch, in which what is already stored is stored again. So they get the same error as the
//! first, and the producer sends them all again.
//!
//! A producer that a partition does not know may be in the middle of its sequence: it was forgotten, or the topic was
//! deleted and created again. Or its first batch is lost, and this is the second. A producer that retries starts with
//! its oldest unacknowledged batch, which tells the two apart. So such a batch is refused for now, and is taken when
//! it comes again with no earlier one seen.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::batch::ProducerStamp;
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId, ProducerId};

/// How long a refusal is remembered: far longer than the batches behind the refused one can be in flight.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// Beyond this many producers, later refusals are not remembered.
const MAX_REFUSALS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Refusals(BTreeMap<(PartitionId, ProducerId), Refusal>);

/// The refused batches of one producer in one epoch.
struct Refusal {
    oldest: ProducerStamp,
    /// When the oldest was last refused.
    at: Duration,
    /// The oldest batch was refused because its producer is unknown, and nothing has been stored since.
    is_asked_again: bool,
    /// The gap is closed only once this is stored.
    newest: ProducerStamp,
    code: ErrorCode,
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
        match (&outcome, self.of(id, stamp)) {
            (Err(error), Some(refused)) if error.code == ErrorCode::OutOfOrderSequence => {
                return Err(Error::new(
                    refused.code,
                    "an earlier batch of this producer must be sent again first",
                ));
            }
            (Err(error), _) => self.note(id, stamp, error, now),
            (Ok(_), Some(refused)) if is_after(refused.newest, stamp) => refused.is_asked_again = false,
            (Ok(_), Some(_)) => _ = self.0.remove(&(id, stamp.id)),
            (Ok(_), None) => {}
        }
        outcome
    }

    /// Decides on a batch with a sequence number above 0 from a producer that the partition does not know.
    pub fn admit_unknown(&mut self, id: PartitionId, stamp: ProducerStamp, now: Now) -> Result<(), Error> {
        let code = match self.of(id, stamp) {
            Some(refused) if refused.is_asked_again && refused.oldest == stamp => return Ok(()),
            Some(refused) if is_after(stamp, refused.oldest) => refused.code,
            _ => ErrorCode::Unavailable,
        };
        let error = Error::new(
            code,
            "the partition does not know this producer, which must send its batches again in order",
        );
        self.note(id, stamp, &error, now);
        self.of(id, stamp).into_iter().for_each(|refused| refused.is_asked_again |= refused.oldest == stamp);
        Err(error)
    }

    pub fn note(&mut self, id: PartitionId, stamp: ProducerStamp, error: &Error, now: Now) {
        let (code, at, has_room) = (error.code, now.uptime, self.0.len() < MAX_REFUSALS);
        match self.of(id, stamp) {
            _ if !error.is_retriable() => {}
            Some(refused) => {
                refused.code = code;
                if !is_after(stamp, refused.oldest) {
                    refused.is_asked_again &= refused.oldest == stamp;
                    (refused.oldest, refused.at) = (stamp, at);
                } else if is_after(stamp, refused.newest) {
                    refused.newest = stamp;
                }
            }
            None if has_room => {
                self.0.insert(
                    (id, stamp.id),
                    Refusal { oldest: stamp, at, is_asked_again: false, newest: stamp, code },
                );
            }
            None => {}
        }
    }

    pub fn expire(&mut self, now: Now) {
        self.0.retain(|_, refusal| now.since(refusal.at) < KEPT_FOR);
    }

    fn of(&mut self, id: PartitionId, stamp: ProducerStamp) -> Option<&mut Refusal> {
        self.0.get_mut(&(id, stamp.id)).filter(|refused| refused.oldest.epoch == stamp.epoch)
    }
}

/// Sequence numbers wrap around at 2³¹.
fn is_after(a: ProducerStamp, b: ProducerStamp) -> bool {
    (1..1 << 30).contains(&(a.base_sequence.wrapping_sub(b.base_sequence) & i32::MAX))
}
