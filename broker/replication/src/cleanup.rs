//! Removing records: by retention, by compaction, and on request.

use raftline_metadata::Settings;
use raftline_proto::internal::TopicDeletion;
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_storage::{Compaction, Retention};

use super::host::Host;
use super::leader_log::LeaderLog;
use super::log_summary::Event;
use super::read::Reader;
use super::tiers;

/// What retention has deleted, since the broker started, from the partitions that it led.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expired {
    pub offsets: u64,
    pub bytes: u64,
}

impl Expired {
    /// Applies retention, and returns whether the log's start has moved. Only leaders decide what expires, so that
    /// replicas agree on where a log starts. A mirror's copy follows its source's start instead.
    pub(super) fn apply_retention(&mut self, led: &mut LeaderLog<'_>, now: Now) -> bool {
        if led.leader.is_copy() || led.leader.is_refilling {
            return false;
        }
        let (old, start) = (led.log().start(), retained_from(led.host, led.id, &led.leader.settings, now));
        if start > old {
            self.offsets += start.0 - old.0;
            self.bytes += size_before(led.host, led.id, start);
            led.host.note(Event::Expired, led.id, format_args!(" from offset {old} to {start}"));
        }
        led.advance_start(start)
    }
}

/// Each replica compacts its own copy. Every replica holds the offsets below `held_by_all`.
pub(super) fn compact(host: &mut Host, id: PartitionId, settings: &Settings, held_by_all: Offset, now: Now) {
    if !settings.compacts {
        host.logs.file_aborted(id);
    } else {
        // A topic that was not always compacted may have evicted the records that its tombstones delete.
        let is_whole = host.logs.get(id).start() == host.logs.get(id).local_start();
        let policy = Compaction {
            delete_retention: settings.delete_retention,
            min_lag: settings.min_compaction_lag,
            max_lag: settings.max_compaction_lag,
            min_dirty_ratio: settings.min_dirty_ratio(),
            segment_bytes: settings.segment_bytes,
            segment_age: settings.segment_age,
            tombstones_until: if is_whole { held_by_all } else { Offset(0) },
            expires_by_age: settings.deletes && settings.retention_age.is_some(),
        };
        host.logs.compact(id, policy, now);
    }
}

pub(super) fn preview_deletion(
    host: &Host,
    id: PartitionId,
    old: &Settings,
    new: &Settings,
    sum: &mut TopicDeletion,
    now: Now,
) {
    let (log, from) = (host.logs.get(id), retained_from(host, id, old, now));
    let to = retained_from(host, id, new, now).max(from);
    sum.led_partitions += 1;
    sum.losing_partitions += u64::from(to > from);
    sum.records += to.0 - from.0;
    sum.bytes += size_before(host, id, to) - size_before(host, id, from);
    if new.compacts && !old.compacts {
        sum.compacted_bytes += log.size() - log.size_before(to);
    }
}

/// Where the log must start to delete the records below `before`, or all committed ones.
pub(super) fn start_after_deletion(
    reader: Reader<'_>,
    id: PartitionId,
    before: Option<Offset>,
) -> Result<Offset, Error> {
    let refuse = |code, why: String| {
        Error::new(code, format!("cannot delete records of {}: {why}", reader.host.image.partition_name(id)))
    };
    let leader = reader.led.require(reader.host, id)?;
    reader.host.check_not_a_copy(id, leader.is_copy(), "delete records of")?;
    if !leader.settings.deletes {
        return Err(refuse(ErrorCode::Refused, "its cleanup.policy does not include delete".into()));
    }
    let end = reader.committed_end(id)?;
    match before.unwrap_or(end) {
        start if start > end => {
            Err(refuse(ErrorCode::OffsetOutOfRange, format!("it ends at {end}, before {start}")))
        }
        start => Ok(start),
    }
}

/// Where the log starts once retention has been applied with these settings.
fn retained_from(host: &Host, id: PartitionId, settings: &Settings, now: Now) -> Offset {
    let log = host.logs.get(id);
    let retention = Retention { age: settings.retention_age, bytes: settings.retention_bytes };
    if settings.deletes {
        tiers::retention_start(log, host.manifest(id), retention, now)
    } else {
        log.start()
    }
}

/// The bytes that go if the log starts at `offset`, with those that only the object store has.
fn size_before(host: &Host, id: PartitionId, offset: Offset) -> u64 {
    let log = host.logs.get(id);
    let evicted = host.manifest(id).map_or(0, |it| it.bytes_in(log.start()..offset.min(log.local_start())));
    evicted + log.size_before(offset)
}
