//! A replica's part in tiering: what it leaves to the object store, and where its log then starts.
//!
//! Each replica evicts for itself, by the catalog that its broker has. Only the start is the leader's to decide.

use std::sync::Arc;

use raftline_archive::{Manifest, Standing};
use raftline_metadata::Settings;
use raftline_proto::{Now, Offset, PartitionId};
use raftline_storage::{Log, Retention};

use super::host::Host;
use super::leader::Leader;
use super::log_summary::Event;

impl Host {
    pub fn manifest(&self, id: PartitionId) -> Option<&Arc<Manifest>> {
        self.archive.as_ref()?.catalog.manifest(id)
    }

    /// How far a replica of this log may leave its records to the store. A compacted topic stays whole on disk.
    pub fn evictable(&self, id: PartitionId, settings: &Settings) -> Offset {
        let counts = self.archive.as_ref().is_some_and(|archive| archive.counts);
        let manifest = self.manifest(id).filter(|_| counts && settings.is_archived && !settings.compacts);
        manifest.map_or(Offset(0), |manifest| manifest.evictable(self.logs.get(id)))
    }

    /// The same for a log that is not damaged. A mirror's copy keeps its last batch, by which its leader notices that the
    /// source has been truncated.
    fn dispensable(&self, id: PartitionId, settings: &Settings) -> Offset {
        let (log, until) = (self.logs.get(id), self.evictable(id, settings));
        let is_copy = self.image.stored_topic(id.topic).is_some_and(|topic| topic.as_copy().is_some());
        match until.0.checked_sub(1) {
            Some(last) if is_copy && until >= log.end() => log.sealed_until(Offset(last)),
            _ => until,
        }
    }

    /// Where an empty replica is to begin, if that is later than the leader's local start.
    pub fn shortcut(&self, id: PartitionId, settings: &Settings, from: Offset) -> Option<Offset> {
        let (log, until) = (self.logs.get(id), self.dispensable(id, settings));
        let skipped = log.estimate_bytes(from.max(log.local_start())..until);
        (until > from.max(log.local_start()) && skipped >= self.archive.as_ref()?.least_bytes)
            .then_some(until)
    }
}

/// Where the local start belongs, if the store has everything.
fn unwanted(host: &Host, id: PartitionId, settings: &Settings, now: Now) -> Offset {
    let log = host.logs.get(id);
    let retention = Retention { age: settings.local_retention_age, bytes: settings.local_retention_bytes };
    let for_room = if host.logs.is_low() { log.sealed_until(log.high_watermark()) } else { Offset(0) };
    if settings.compacts { Offset(0) } else { log.retention_start(retention, now).max(for_room) }
}

/// Applies the local retention. Whole segments go, and only those that the store has.
pub(super) fn evict(host: &mut Host, id: PartitionId, settings: &Settings, now: Now) {
    settle_start(host, id);
    let Some(archive) = host.archive.as_ref().filter(|_| settings.is_archived && !settings.compacts) else {
        return;
    };
    if host.logs.is_low() {
        host.logs.seal_from(id, archive.least_bytes);
    }
    let (unwanted, evictable, log) =
        (unwanted(host, id, settings, now), host.dispensable(id, settings), host.logs.get(id));
    let local_start = if unwanted <= evictable { unwanted } else { log.sealed_until(evictable) };
    host.logs.evict(id, local_start);
}

/// Gives up a damaged stretch of a log that the store has.
pub(super) fn repair(host: &mut Host, id: PartitionId, settings: &Settings) {
    let log = host.logs.get(id);
    let Some(damage) = log.damage().map(str::to_owned) else { return };
    if let Some(local_start) = log.end_of_damage(host.evictable(id, settings)) {
        host.logs.evict(id, local_start);
        host.note(Event::LeftToStore, id, format_args!(" up to offset {local_start}: {damage}"));
    }
}

/// Forgets the evicted records that the store no longer has either, because a leader has deleted them.
pub(super) fn settle_start(host: &mut Host, id: PartitionId) {
    let log = host.logs.get(id);
    if log.start() < log.local_start() && host.archive.is_some() {
        // The catalog was read after the rebuild, so it has whatever the log had evicted.
        let is_unstored =
            |it: &&Arc<Manifest>| it.readable_end() < log.local_start() && log.start_is_guessed();
        match host.manifest(id).filter(|manifest| !is_unstored(manifest)) {
            Some(manifest) => host.logs.settle_start(id, Offset(manifest.start)),
            None if log.start_is_guessed() => host.logs.settle_start(id, log.local_start()),
            None => {}
        }
    }
}

/// Where a log starts under `retention`. Its own segments expire only after all that it has evicted.
pub(super) fn retention_start(
    log: &Log,
    manifest: Option<&Arc<Manifest>>,
    retention: Retention,
    now: Now,
) -> Offset {
    let evicted = (log.start() < log.local_start()).then(|| manifest?.retention_start(log, retention, now));
    match evicted.map(|start| start.unwrap_or(log.start())) {
        Some(start) if start < log.local_start() => start,
        _ => log.retention_start(retention, now),
    }
}

/// `None` if the uploader has no business with the partition, or its leader does not know yet what is committed.
pub(super) fn standing(host: &Host, id: PartitionId, leader: &Leader, now: Now) -> Option<Standing> {
    let (log, settings, manifest) = (host.logs.get(id), &leader.settings, host.manifest(id).map(|it| &**it));
    let is_known =
        log.high_watermark() >= leader.epoch_start && !leader.is_refilling && !log.start_is_guessed();
    let is_wanted =
        !host.image.stored_topic(id.topic)?.is_internal() && (settings.is_archived || manifest.is_some());
    (is_known && is_wanted).then(|| {
        let unwanted = Some(unwanted(host, id, settings, now)).filter(|it| *it > log.local_start());
        Standing::new(
            (id, leader.epoch),
            log,
            settings,
            manifest,
            leader.committed_start(log),
            unwanted.unwrap_or_default(),
        )
    })
}
