//! A leader's part in a mirror: it appends the source's batches at their own offsets, and writes nothing else there.
//!
//! Followers copy such a log as any other. The source's log has gaps, from retention and compaction. Where this log
//! needs a batch of its own, that goes into a gap, so it never takes the offset of a source's record.

use std::sync::Arc;

use raftline_metadata::mirror::{Audit, Handover, Mirrored, Phase};
use raftline_proto::batch::{Batch, Marker};
use raftline_proto::internal::CopyState;
use raftline_proto::v1::AbortedByPromotion;
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId, ProducerId};
use raftline_storage::{Log, Transaction};

use super::host::Host;
use super::leader::{Leader, MirrorRole};
use super::leader_log::LeaderLog;
use super::log_summary::Event;
use super::waiters::Waiters;

/// What a mirror has read from its source.
#[derive(Debug)]
pub struct Copied {
    /// Where the log must end now.
    pub from: Offset,
    /// In order, and with this leader's epoch.
    pub batches: Vec<Batch>,
    /// Where the log ends afterwards. The source has no records between the last batch and here.
    pub until: Offset,
    pub source_start: Offset,
    /// The source may have removed a tombstone that the log lacks.
    pub needs_audit: bool,
    /// If the source may have removed markers too: the producers whose open transactions it surely has a marker for.
    pub sure_of: Option<Vec<ProducerId>>,
}

/// It fails with `OffsetOutOfRange` if the log cannot go on, and must be copied afresh.
pub(super) fn append(led: &mut LeaderLog<'_>, copied: Copied, now: Now) -> Result<(), Error> {
    let Copied { from, batches, until, source_start, needs_audit, sure_of } = copied;
    let may_copy = |state: &Mirrored| state.copies() && (!needs_audit || state.audit == Audit::Needed);
    if !led.leader.mirror.as_ref().is_some_and(|role| may_copy(&role.state)) || from != led.log().end() {
        return led.refuse(ErrorCode::Unavailable, "its mirror has changed");
    }
    // A full disk needs the deletions most of all.
    follow_start(led, source_start);
    if until == from {
        return Ok(());
    }
    led.require_min_isr()?;
    Waiters::check_room(led.host, led.id)?;
    led.require_disk_space()?;
    let next = batches.first().map_or(until, |first| first.header().base_offset);
    if sure_of.is_some_and(|sure| led.log().open_transactions().any(|open| !sure.contains(&open.writer.id))) {
        return led.refuse(ErrorCode::OffsetOutOfRange, "the source may have removed a marker that it lacks");
    }
    // The source has deleted what follows this log, and the markers of its open transactions may have been there.
    if let deleted @ 1.. = next.min(source_start) - from {
        let open = Vec::from_iter(led.log().open_transactions());
        if open.len() as u64 > deleted {
            return led
                .refuse(ErrorCode::OffsetOutOfRange, "the source has deleted the ends of its transactions");
        }
        open.into_iter().for_each(|open| abort(led, open, now));
    }
    begin_epoch(led, next, now);
    batches.into_iter().for_each(|batch| _ = led.append(batch, now));
    extend(led, until, now);
    Ok(())
}

/// Deletes what the source has deleted, as far as that is committed here. The rest goes as it commits.
pub(super) fn follow_start(led: &mut LeaderLog<'_>, source_start: Offset) {
    let high_watermark = led.log().high_watermark();
    if let Some(role) = &mut led.leader.mirror {
        role.source_start = role.source_start.max(source_start);
        // A copy may have been promoted while it ended before its source's start. What follows is not the source's.
        let own = role.handover.map_or(high_watermark, |handover| handover.end);
        let start = role.source_start.min(high_watermark).min(own);
        led.advance_start(start);
    }
}

/// Before a new leadership: sets aside the records that were written here, beyond the place where the log became a copy.
/// The followers then find that they have diverged, and do the same.
pub(super) fn rewind(host: &mut Host, id: PartitionId) {
    let old = host.logs.get(id).end();
    if let Some(end) = fork(host, id).filter(|end| *end < old) {
        host.logs.split_off(id, end);
        host.note(Event::Rewound, id, format_args!(" from offset {old} to {end}"));
    }
}

/// Where a log is to end, if it has nothing from after it became a copy.
pub(super) fn fork(host: &Host, id: PartitionId) -> Option<Offset> {
    let state = host.image.stored_topic(id.topic)?.mirrored.as_deref()?;
    let fork = state.forks.get(id.index as usize)?;
    let is_older = host.logs.get(id).last_epoch().is_some_and(|last| last < fork.epoch);
    (is_older || matches!(state.phase, Phase::Rewinding(_))).then_some(fork.end)
}

/// Takes in the topic's state. After a promotion, whichever broker leads aborts the transactions that the source left
/// open, before it takes any write.
pub(super) fn on_metadata(led: &mut LeaderLog<'_>, state: Option<Arc<Mirrored>>, now: Now) {
    let source_start = led.leader.mirror.as_ref().map_or(Offset(0), |role| role.source_start);
    let handover = state.as_ref().and_then(|state| state.handover(led.id.index));
    let role = |state| MirrorRole { state, handover, source_start, marker_probes: Default::default() };
    led.leader.mirror = state.map(role).map(Box::new);
    if let Some(handover) = handover.filter(|_| !led.leader.is_refilling) {
        take_over(led, handover, now);
    }
}

/// Aborts the transactions that another cluster has left open, unless a leader has done that.
pub(super) fn take_over(led: &mut LeaderLog<'_>, handover: Handover, now: Now) {
    if led.log().end() < handover.own_start() {
        Vec::from_iter(led.log().open_transactions()).into_iter().for_each(|open| abort(led, open, now));
        // Only a forced election leaves the log shorter than it was at the handover.
        extend(led, handover.own_start(), now);
    }
}

pub(super) fn state(id: PartitionId, leader: &Leader, log: &Log) -> CopyState {
    let open = |Transaction { writer, first }| AbortedByPromotion {
        partition: id.index,
        producer_id: writer.id.0,
        first_offset: first.0,
    };
    CopyState {
        topic_id: id.topic.to_bytes(),
        partition: id.index,
        serial: leader.mirror.as_ref().map_or(0, |role| role.state.serial),
        high_watermark: log.high_watermark().0,
        start: log.start().0,
        end: log.end().0,
        is_settled: leader.committed(log) == Some(log.end()) && !log.is_truncating(),
        open_transactions: log.open_transactions().map(open).collect(),
        progress: None,
    }
}

fn abort(led: &mut LeaderLog<'_>, open: Transaction, now: Now) {
    led.append_marker(Marker { writer: open.writer, commits: false, serial: 0 }, now);
}

/// An epoch starts at its first batch. If that came after a gap, a follower could keep batches of an older epoch inside
/// the gap, which this log lacks.
fn begin_epoch(led: &mut LeaderLog<'_>, next: Offset, now: Now) {
    let (end, epoch) = (led.log().end(), led.leader.epoch);
    if end < next && led.log().last_epoch().is_some_and(|last| last < epoch) {
        led.append(Batch::empty(end, epoch), now);
    }
}

/// Makes the log end at `end`, without records.
pub(super) fn extend(led: &mut LeaderLog<'_>, end: Offset, now: Now) {
    if led.log().end() < end {
        let last = Offset(end.0 - 1);
        begin_epoch(led, last, now);
        led.append(Batch::empty(last, led.leader.epoch), now);
    }
}
