//! Which offsets of one partition to upload next.

use std::ops::Range;

use raftline_metadata::Settings;
use raftline_proto::{LeaderEpoch, Offset, PartitionId};
use raftline_storage::Log;

use crate::limits::Limits;
use crate::manifest::{Compacted, Entry, EpochStart, Manifest};
use crate::uploader::Piece;

/// Tails are merged up to this part of an object, so that a restore needs few requests.
const MERGED_PART: u64 = 16;

/// A leader's log at one moment.
#[derive(Clone, Debug)]
pub struct Standing {
    pub id: PartitionId,
    pub epoch: LeaderEpoch,
    is_uploaded: bool,
    /// On every in-sync replica.
    start: Offset,
    local_start: Offset,
    /// The leader has deleted records that another replica could yet bring back.
    is_deleting: bool,
    /// The last stable offset, and the high watermark.
    stable: Offset,
    end: Offset,
    open_transactions: u32,
    /// How far the manifest has this log's records.
    shared: Offset,
    /// About the bytes from the manifest's settled end to `stable`.
    waiting_bytes: u64,
    /// The leader would evict the records before this.
    unwanted: Offset,
    compacted: Compacted,
}

impl Standing {
    /// `start` is the log's start on every in-sync replica, and `unwanted` where its local retention would have it start.
    pub fn new(
        (id, epoch): (PartitionId, LeaderEpoch),
        log: &Log,
        settings: &Settings,
        manifest: Option<&Manifest>,
        start: Offset,
        unwanted: Offset,
    ) -> Standing {
        let (stable, settled) = (log.last_stable(), manifest.map_or(0, |it| it.settled));
        Standing {
            id,
            epoch,
            is_uploaded: settings.is_archived,
            start,
            local_start: log.local_start(),
            is_deleting: start < log.start(),
            stable,
            end: log.high_watermark(),
            open_transactions: log.outcomes().undecided_count() as u32,
            shared: manifest.map_or(Offset(0), |it| it.shared_with(log)),
            waiting_bytes: log.estimate_bytes(Offset(settled).max(log.local_start())..stable),
            unwanted,
            compacted: Compacted {
                until: log.compacted_until().0,
                tombstones_removed_until: log.tombstones_removed_until().0,
                leader_epoch: epoch.0,
            },
        }
    }
}

/// A manifest on its way to the next catalog.
pub(super) struct Plan {
    pub standing: Standing,
    pub manifest: Manifest,
    /// Compaction may have removed records in favour of some that the point lacks: those beyond the noted end, or of a
    /// transaction that was open then.
    is_overtaken: bool,
    is_old: bool,
}

impl Plan {
    /// Old tails are replaced only with a recovery point, since each change costs a catalog.
    pub fn new(standing: Standing, old: Option<&Manifest>, limits: &Limits, point_ms: Option<i64>) -> Plan {
        let mut manifest = old.cloned().unwrap_or_default();
        // After a forced election the log is the truth. Earlier recovery points keep what it lacks.
        if standing.shared < manifest.end() {
            manifest.truncate(standing.shared);
        }
        manifest.advance_start(standing.start);
        let (old, new) = (manifest.compacted, standing.compacted);
        let is_refreshing =
            manifest.entries.iter().any(|entry| !entry.is_tail() && entry.end > manifest.settled);
        // A copy must not join records from before the removal of a tombstone to those from after it.
        let may_miss_tombstones = manifest.settled < new.tombstones_removed_until
            && (old.tombstones_removed_until, old.leader_epoch)
                != (new.tombstones_removed_until, new.leader_epoch);
        let is_outdated =
            new.until > old.until || new.tombstones_removed_until > old.tombstones_removed_until;
        if standing.is_uploaded && (may_miss_tombstones || (is_outdated && !is_refreshing)) {
            (manifest.settled, manifest.compacted) = (manifest.settled.min(standing.local_start.0), new);
        }
        let age = |unix_ms: i64| unix_ms.saturating_sub(manifest.shared_since_ms);
        let is_old = manifest.entries.last().is_some_and(Entry::is_tail)
            && point_ms.is_some_and(|unix_ms| age(unix_ms) >= limits.shared_for.as_millis() as i64);
        Plan { standing, manifest, is_overtaken: false, is_old }
    }

    /// The offsets with which the partition's next own object begins, if one is due.
    pub fn next_object(&self, limits: &Limits) -> Option<Range<Offset>> {
        let (standing, manifest) = (&self.standing, &self.manifest);
        let tails = manifest.entries.iter().filter(|entry| entry.is_tail() && entry.end <= standing.stable.0);
        let is_due = self.is_old
            || self.is_refreshing()
            || manifest.settled < standing.unwanted.0
            || standing.waiting_bytes.max(tails.map(|entry| entry.bytes).sum()) >= limits.object_bytes;
        let from = self.readable_from(Offset(manifest.settled))?;
        (is_due && from < standing.stable).then_some(from..standing.stable)
    }

    /// About how many objects are due.
    pub fn objects_due(&self, limits: &Limits) -> u64 {
        self.next_object(limits).map_or(0, |_| (self.standing.waiting_bytes / limits.object_bytes).max(1))
    }

    /// Whether so much waits that the tails of a recovery point would upload it all a second time.
    pub fn is_behind(&self, limits: &Limits) -> bool {
        self.standing.is_uploaded
            && !self.is_refreshing()
            && self.standing.waiting_bytes >= 2 * limits.object_bytes
    }

    /// The offsets of the tail that would bring the manifest to the noted end, and how many points that has records of. It
    /// takes in the last tails as a binary counter carries, so a quiet partition has few and uploads each byte few times.
    pub fn next_tail(&self, limits: &Limits) -> Option<(Range<Offset>, u32)> {
        let (manifest, removed) = (&self.manifest, self.standing.compacted.tombstones_removed_until);
        let mut from = self
            .readable_from(manifest.end())
            .filter(|from| *from < self.standing.end && from.0 >= removed)?;
        let (least, mut points, mut bytes) = (self.standing.local_start.0.max(removed), 1, 0);
        for entry in manifest.entries.iter().rev() {
            bytes += entry.bytes;
            let is_small = entry.points <= points && bytes <= limits.object_bytes / MERGED_PART;
            if !(entry.is_tail() && is_small && entry.end == from.0 && entry.from >= least) {
                break;
            }
            (from, points) = (Offset(entry.from), points + entry.points);
        }
        Some((from..self.standing.end, points))
    }

    /// Whether a piece that was read at `from` can join the manifest.
    pub fn admits(&mut self, from: Offset, piece: &Piece) -> bool {
        self.is_overtaken |= piece.compacted_until > self.standing.stable;
        piece.tombstones_removed_until.0 <= from.0.max(self.standing.compacted.tombstones_removed_until)
    }

    pub fn on_object(&mut self, entry: Entry, epochs: &[EpochStart], unix_ms: i64) {
        self.standing.waiting_bytes = self.standing.waiting_bytes.saturating_sub(entry.bytes);
        if entry.end == self.standing.stable.0 {
            (self.standing.waiting_bytes, self.manifest.shared_since_ms) = (0, unix_ms);
        }
        self.manifest.settled = entry.end;
        self.manifest.splice(entry, epochs);
    }

    pub fn on_tail(&mut self, entry: Entry, epochs: &[EpochStart], unix_ms: i64) {
        if !self.manifest.entries.last().is_some_and(Entry::is_tail) {
            self.manifest.shared_since_ms = unix_ms;
        }
        self.manifest.splice(entry, epochs);
    }

    /// Whether the manifest is the log as it was noted, or need not be.
    pub fn finish_point(&mut self) -> bool {
        let is_whole = self.manifest.end() == self.standing.end && !self.is_overtaken;
        if is_whole {
            self.manifest.open_transactions = self.standing.open_transactions;
        }
        is_whole || !self.standing.is_uploaded
    }

    /// Objects from before a compaction are left, or no tail can follow the manifest's end.
    fn is_refreshing(&self) -> bool {
        let manifest = &self.manifest;
        manifest.end().0 < self.standing.compacted.tombstones_removed_until
            || manifest.entries.iter().any(|entry| !entry.is_tail() && entry.end > manifest.settled)
    }

    /// Where an upload that is to begin at `wanted` can. It leaves no hole for a deletion that may yet be undone.
    fn readable_from(&self, wanted: Offset) -> Option<Offset> {
        let Standing { is_uploaded, local_start, is_deleting, .. } = self.standing;
        (is_uploaded && (wanted >= local_start || !is_deleting)).then(|| wanted.max(local_start))
    }
}

#[cfg(test)]
mod tests {
    use raftline_proto::TopicId;

    use super::*;

    #[test]
    fn a_point_is_given_up_once_compaction_has_passed_a_transaction_that_was_open_in_it() {
        let is_overtaken = |compacted_until| {
            let standing = Standing {
                id: PartitionId::new(TopicId::from_u128(1), 0),
                epoch: LeaderEpoch(0),
                is_uploaded: true,
                start: Offset(0),
                local_start: Offset(0),
                is_deleting: false,
                stable: Offset(5),
                end: Offset(9),
                open_transactions: 1,
                shared: Offset(0),
                waiting_bytes: 0,
                unwanted: Offset(0),
                compacted: Compacted::default(),
            };
            let (mut plan, (batches, aborted, tombstones_removed_until)) =
                (Plan::new(standing, None, &Limits::default(), None), Default::default());
            plan.admits(Offset(0), &Piece { batches, aborted, compacted_until, tombstones_removed_until });
            plan.is_overtaken
        };
        assert_eq!([Offset(5), Offset(6)].map(is_overtaken), [false, true]);
    }
}
