//! Which batches a leader appends.

use raftline_proto::batch::ValidBatch;
use raftline_proto::{Error, ErrorCode, Now, Offset};
use raftline_storage::Sequence;

use super::leader_log::LeaderLog;
use super::refusals::Refusals;
use super::transactions::{self, VerificationGuard};
use super::waiters::{Acks, Waiters};

/// Returns the offsets that the batch has. A repeated batch has those of its original, and
/// waits for them like any other: the original may not be committed yet.
pub(super) fn append(
    led: &mut LeaderLog<'_>,
    batch: ValidBatch,
    acks: Acks,
    guard: Option<VerificationGuard>,
    refusals: &mut Refusals,
    now: Now,
) -> Result<(Offset, Offset), Error> {
    led.host.check_not_a_copy(led.id, led.leader.is_copy(), "write to")?;
    led.require_whole_log()?;
    if acks == Acks::All {
        led.require_min_isr()?;
    }
    Waiters::check_room(led.host, led.id)?;
    let (log, header) = (led.log(), batch.header());
    match log.check_sequence(header, led.leader.own_start()) {
        Sequence::New => {}
        Sequence::Unknown => {
            header.producer.map_or(Ok(()), |stamp| refusals.admit_unknown(led.id, stamp, now))?
        }
        Sequence::Duplicate { base_offset, end } => return Ok((base_offset, end)),
        Sequence::OutOfOrder { expected } => {
            let why = format!("this producer's next sequence number is {expected}");
            return led.refuse(ErrorCode::OutOfOrderSequence, &why);
        }
        Sequence::StaleEpoch { current } => {
            let why = format!("this producer has moved on to epoch {current}");
            return led.refuse(ErrorCode::StaleProducerEpoch, &why);
        }
    }
    led.require_disk_space()?;
    if header.transactional || header.producer.is_some_and(|stamp| log.open_transaction(stamp.id).is_some()) {
        transactions::enter(led, header, guard, now)?;
    }
    let base_offset = led.log().end();
    Ok((base_offset, led.append(batch.stamp(base_offset, led.leader.epoch), now)))
}
