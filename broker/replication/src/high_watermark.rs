//! What a leader does after any change to a partition: it reviews the ISR, and commits what all of its members hold.

use std::time::Duration;

use raftline_proto::{Error, ErrorCode, Now, Offset};

use super::leader::Surroundings;
use super::leader_log::{LeaderLog, not_enough_replicas};
use super::mirror;
use super::proposals::Proposals;

/// Raises the high watermark as far as it can go, answers the producers that waited for it, and proposes any
/// change of the ISR that is due.
pub(super) fn advance_high_watermark(
    led: &mut LeaderLog<'_>,
    proposals: &mut Proposals,
    overdue_before: Option<Duration>,
    now: Now,
) {
    let LeaderLog { id, leader, host, streams } = led;
    streams.drop_closed_links(leader);
    let (id, log) = (*id, host.logs.get(*id));
    let heard = &|broker| host.common.last_heard(broker);
    // The review comes first, so that the watermark never passes a follower that is joining.
    let change =
        leader.review(log, &Surroundings { me: host.id, image: &host.image, heard, overdue_before }, now);
    leader.assert_invariants(log);
    let (durable_end, old) = (log.durable_end(), log.high_watermark());
    let committed = leader.committed(log).map_or(old, |committed| committed.max(old));
    if committed > old {
        host.commit(id, committed, true);
        // Otherwise the high watermark rides with the next batch, or leaves with the next tick.
        if leader.followers.iter().any(|follower| follower.has_readers) {
            streams.offer_to(host, id, leader, |follower| follower.has_readers);
        }
    }
    leader.waiters.release(host, durable_end, committed);
    if !leader.can_commit() {
        let (in_sync, minimum) = (leader.in_sync(), leader.min_in_sync);
        leader.waiters.fail(host, false, |host| Error {
            code: ErrorCode::NotEnoughReplicasAfterAppend,
            ..not_enough_replicas(host, id, in_sync, minimum)
        });
    }
    if let Some(change) = change {
        proposals.add(host, id, leader.partition_epoch, change);
    }
    mirror::follow_start(led, Offset(0));
}
