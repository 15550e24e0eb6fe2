//! A leader's part in transactions: which transactional batches it takes, and the markers that end them.
//!
//! A batch may open a transaction here only if the coordinator has verified it (KIP-890), and will therefore send a
//! marker. The marker may overtake the coordinator's answer. So the caller first takes a [`VerificationGuard`], then
//! asks, and the batch is refused if a marker of its producer has come since.

use raftline_metadata::mirror::Phase;
use raftline_proto::batch::{Header, Marker};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Now, Offset};
use raftline_storage::{Log, Transaction};

use super::leader::Leader;
use super::leader_log::LeaderLog;
use super::probe::Probe;

const MAX_OPEN_TRANSACTIONS: usize = 10_000;
/// In memory, where each takes about 60 bytes. Only a cluster at level 1, which has no files for them, gets near it.
const MAX_ABORTED_TRANSACTIONS: usize = 1_000_000;

/// Where a led log ended before a coordinator was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerificationGuard {
    epoch: LeaderEpoch,
    end: Offset,
}

/// How a coordinator ends a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionResult {
    pub marker: Marker,
    /// The producer epoch in which the transaction's records were written. The marker may have the next epoch, and so
    /// fence late writes.
    pub of_epoch: i16,
}

impl VerificationGuard {
    pub(super) fn new(leader: &Leader, log: &Log) -> VerificationGuard {
        VerificationGuard { epoch: leader.epoch, end: log.end() }
    }
}

/// Checks that a new batch fits the transaction that its producer has open, or may open one.
pub(super) fn enter(
    led: &mut LeaderLog<'_>,
    header: &Header,
    guard: Option<VerificationGuard>,
    now: Now,
) -> Result<(), Error> {
    let (epoch, log) = (led.leader.epoch, led.log());
    let Some((stamp, guard)) = header.producer.zip(guard).filter(|_| header.transactional) else {
        return led
            .refuse(ErrorCode::InvalidTransactionState, "the batch is outside its producer's transaction");
    };
    if guard.epoch != epoch || log.last_marker(stamp.id, guard.end).is_some() {
        return led.refuse(ErrorCode::TransactionBusy, "a transaction of this producer has just ended");
    }
    match log.open_transaction(stamp.id) {
        Some(open) if open.writer.epoch == stamp.epoch => Ok(()),
        Some(open) if open.writer.epoch > stamp.epoch => {
            led.refuse(ErrorCode::StaleProducerEpoch, "this producer has moved on to another epoch")
        }
        // The coordinator has verified a later producer epoch, so it will never end the open transaction.
        Some(open) => {
            abort_hanging(led, open, now);
            Ok(())
        }
        None if log.open_transactions().count() >= MAX_OPEN_TRANSACTIONS => {
            led.refuse(ErrorCode::LimitExceeded, &format!("it has {MAX_OPEN_TRANSACTIONS} open transactions"))
        }
        None if log.aborted().len() >= MAX_ABORTED_TRANSACTIONS => led.refuse(
            ErrorCode::LimitExceeded,
            &format!("it holds {MAX_ABORTED_TRANSACTIONS} aborted transactions in memory; run `raftline cluster upgrade`"),
        ),
        None => Ok(()),
    }
}

/// Ends a transaction, and returns the offset whose commit shows that. There is a marker even if no record came: only
/// a commit shows that this broker still leads, and that no record came to another.
pub(super) fn end(led: &mut LeaderLog<'_>, result: TransactionResult, now: Now) -> Result<Offset, Error> {
    let (TransactionResult { marker, of_epoch }, log) = (result, led.log());
    if led.leader.mirror.as_ref().is_some_and(|role| role.state.phase == Phase::Claimed) {
        // A mirror gives up its claim on a topic that has got records, and a marker alone must not make it do so.
        if log.open_transaction(marker.writer.id).is_none() {
            return led.refuse(ErrorCode::Unavailable, "a mirror is checking whether it is empty");
        }
    } else if led.leader.is_copy() {
        return pass_over(led, marker);
    }
    led.require_whole_log()?;
    led.require_min_isr()?;
    // A late copy must not end the producer's next transaction.
    if let Some((last, end)) = log.last_marker(marker.writer.id, led.leader.own_start())
        && marker.serial.wrapping_sub(last.serial) <= 0
    {
        return Ok(end);
    }
    match log.open_transaction(marker.writer.id) {
        Some(open) if open.writer.epoch < of_epoch => abort_hanging(led, open, now),
        Some(open) if open.writer.epoch > of_epoch => return Ok(open.first.next()),
        _ => {}
    }
    Ok(led.append_marker(marker, now))
}

/// A copy takes no marker: the transaction is from before this log became a copy, and the source has ended it in its own
/// way. But a deposed leader may have missed the topic's promotion, and the transaction's records at its successor. So the
/// marker is refused until the followers have answered a probe that is younger than it, and its coordinator tries again.
fn pass_over(led: &mut LeaderLog<'_>, marker: Marker) -> Result<Offset, Error> {
    led.require_min_isr()?;
    let key = (marker.writer.id, marker.serial);
    let sent = led.leader.mirror.as_mut().and_then(|role| role.marker_probes.remove(&key));
    let number = sent.unwrap_or_else(|| Probe::send(led).number);
    if led.leader.all_have_answered(number) {
        return Ok(led.log().high_watermark());
    } else if let Some(role) = &mut led.leader.mirror {
        // A marker that is forgotten here gets a new probe when it comes again.
        if role.marker_probes.len() >= MAX_OPEN_TRANSACTIONS {
            role.marker_probes.pop_first();
        }
        role.marker_probes.insert(key, number);
    }
    led.refuse(ErrorCode::Unavailable, "its followers have yet to confirm its leader")
}

/// Aborts a hanging transaction that its coordinator does not know, unless its producer has written since. A
/// transaction hangs if a deposed coordinator verified its first write, or if the coordinator's log lost it.
/// Returns whether it was aborted.
pub(super) fn disown(led: &mut LeaderLog<'_>, open: Transaction, since: VerificationGuard, now: Now) -> bool {
    let hangs = led.leader.epoch == since.epoch
        && !led.leader.is_copy()
        && !led.leader.is_refilling
        && led.log().open_transaction(open.writer.id) == Some(open)
        && led.log().producer_end(open.writer.id) <= since.end;
    if hangs {
        abort_hanging(led, open, now);
    }
    hangs
}

fn abort_hanging(led: &mut LeaderLog<'_>, open: Transaction, now: Now) {
    let (name, producer) = (led.host.image.partition_name(led.id), open.writer.id.0);
    tracing::warn!("aborting a transaction of producer {producer} in {name}, which no coordinator will end");
    let serial =
        led.log().last_marker(open.writer.id, led.leader.own_start()).map_or(0, |(last, _)| last.serial);
    led.append_marker(Marker { writer: open.writer, commits: false, serial }, now);
}
