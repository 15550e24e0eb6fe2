//! What a leader does after any change to a partition: it reviews the ISR, and commits what all of its members hold.

use std::time::Duration;

use raftline_proto::{Error, ErrorCode, Now};

use super::effect::Effect;
use super::leader::Surroundings;
use super::leader_log::{LeaderLog, not_enough_replicas};
use super::proposals::Proposals;
use super::waiters::{Acks, Waiters};

/// Raises the high watermark as far as it can go, answers the producers that waited for it, and proposes any
/// change of the ISR that is due.
pub(super) fn advance_high_watermark(
    led: &mut LeaderLog<'_>,
    waiters: &mut Waiters,
    proposals: &mut Proposals,
    overdue_before: Option<Duration>,
    now: Now,
) {
    let LeaderLog { id, leader, host, streams } = led;
    let (id, log) = (*id, host.logs.get(*id));
    let heard = &|broker| streams.last_heard(broker);
    // The review comes first, so that the watermark never passes a follower that is joining.
    let change =
        leader.review(log, &Surroundings { me: host.id, image: &host.image, heard, overdue_before }, now);
    leader.assert_invariants(log);
    if let Some(committed) = leader.committed(log).filter(|&committed| committed > log.high_watermark()) {
        host.logs.set_high_watermark(id, committed);
        host.effects.push(Effect::Readable(id));
    }
    waiters.release(host, id);
    if !leader.can_commit() {
        waiters.fail(host, id, Some(Acks::All), |host| Error {
            code: ErrorCode::NotEnoughReplicasAfterAppend,
            ..not_enough_replicas(host, id, leader)
        });
    }
    if let Some(change) = change {
        proposals.add(host, id, leader.partition_epoch, change);
    }
}
