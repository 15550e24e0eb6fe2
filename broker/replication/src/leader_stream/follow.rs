//! What a follower says: where its log ends, and how far that is durable.

use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{Diverged, Follow, Progress};
use raftline_proto::{LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::Log;

use super::LeaderStreams;
use super::stream::restart;
use crate::effect::Effect;
use crate::host::Host;
use crate::leader::{Link, Marks};
use crate::led::LedPartitions;
use crate::stream_id::LeaderStreamId;
use crate::throttle::Allowance;

/// What a follower must do before it can continue from where its log ends, if anything.
fn compare_logs(follow: &Follow, log: &Log) -> Option<Ending> {
    let end = Offset(follow.end);
    let Some(last_epoch) = follow.last_epoch.map(LeaderEpoch) else {
        // An empty follower's log may start later than the leader's. Its start must not go back, since it could be
        // elected meanwhile.
        return (end > log.end()).then(|| restart(log, false));
    };
    match log.epoch_end(last_epoch) {
        (Some(epoch), epoch_end) if epoch < last_epoch || epoch_end < end => {
            Some(Ending::Diverged(Diverged { epoch: epoch.0, end: epoch_end.0 }))
        }
        (Some(_), _) => None,
        // The two logs have no record in common.
        (None, _) => Some(restart(log, true)),
    }
}

impl LeaderStreams {
    /// Returns whether the follower now copies the partition.
    pub fn on_follow(
        &mut self,
        host: &mut Host,
        led: &mut LedPartitions,
        stream_id: LeaderStreamId,
        id: PartitionId,
        follow: Follow,
        now: Now,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(&stream_id) else { return false };
        self.parked.remove(&(id, stream_id));
        let (from, epoch) = (stream_id.follower, LeaderEpoch(follow.leader_epoch));
        let leader = led.get_mut(id).filter(|leader| leader.epoch == epoch);
        // An empty replica copies only what the object store lacks.
        let shortcut = (leader.as_ref().filter(|_| follow.has_store && follow.last_epoch.is_none()))
            .and_then(|leader| host.shortcut(id, &leader.settings, Offset(follow.end)));
        let Some(follower) = leader.and_then(|leader| leader.follower_mut(from)) else {
            // A follower that is behind follows again when it reads the change.
            let is_behind = host.image.was_purged(id.topic)
                || host.image.partition(id).is_some_and(|(_, partition)| partition.leader_epoch > epoch);
            if !is_behind {
                self.parked.insert((id, stream_id), follow);
            }
            return false;
        };
        let log = host.logs.get(id);
        follower.reset();
        // Compaction removes only committed tombstones, so an electable follower has missed none. A rebuilt log
        // only estimates what was removed, and must not make such a follower discard its copy.
        let holds_all_committed = follower.is_electable()
            && host.image.broker(from).is_some_and(|broker| broker.epoch == stream.origin.broker_epoch);
        let link = Link {
            stream: stream_id,
            token: follow.token,
            broker_epoch: stream.origin.broker_epoch,
            next: Offset(follow.end),
            told: Marks::default(),
            // An empty log holds nothing that a missing tombstone could have deleted.
            tombstones_removed_until: match follow.last_epoch {
                Some(_) if !holds_all_committed => Offset(follow.tombstones_removed_until),
                _ => log.tombstones_removed_until(),
            },
            busy: false,
            allowance: Allowance::default(),
        };
        // The follower's previous leader may have kept a transaction's records, while this leader has removed the
        // marker.
        let may_miss_a_marker = follow.has_open_transaction
            && !(follower.copies_this_log || holds_all_committed)
            && link.next < log.tombstones_removed_until();
        let starts_afresh = may_miss_a_marker || link.has_missed_records(log) || shortcut.is_some();
        if let Some(ending) =
            compare_logs(&follow, log).or_else(|| starts_afresh.then(|| restart(log, false)))
        {
            stream.end_follow(id, follow.token, log, ending, shortcut);
            host.effects.push(Effect::LeaderStreamReady(stream_id));
            return false;
        }
        (follower.link, follower.copies_this_log) = (Some(link), true);
        follower.has_readers |= follow.has_readers;
        follower.on_progress(
            Offset(follow.durable_start)..Offset(follow.durable.min(follow.end)),
            log,
            &host.image,
            now,
        );
        true
    }

    /// Returns whether the partition's leader has taken the progress in.
    pub fn on_progress(
        &mut self,
        host: &mut Host,
        led: &mut LedPartitions,
        stream_id: LeaderStreamId,
        id: PartitionId,
        progress: &Progress,
        now: Now,
    ) -> bool {
        let Progress { token, durable_start, durable, probe, has_readers, .. } = *progress;
        if let Some(follower) = led.get_mut(id).and_then(|leader| leader.follower_mut(stream_id.follower))
            && let Some(sent) = follower
                .link
                .as_ref()
                .filter(|link| link.stream == stream_id && link.token == token)
                .map(|link| link.next)
        {
            follower.has_readers |= has_readers;
            if probe > follower.answered {
                follower.answered = probe;
                host.effects.push(Effect::Changed(id));
            }
            follower.on_progress(
                Offset(durable_start)..Offset(durable).min(sent),
                host.logs.get(id),
                &host.image,
                now,
            );
            return true;
        }
        let parked = self.parked.get_mut(&(id, stream_id));
        if let Some(parked) = parked.filter(|parked| parked.token == token) {
            (parked.durable_start, parked.durable) = (durable_start, durable);
        }
        false
    }
}
