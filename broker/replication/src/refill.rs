//! A leader that takes records from the object store before it takes any from a producer.
//!
//! That is the leader of a restored partition, or one whose log lacks committed records that the store has, as after a
//! forced election. It leaves to the store what it may, and appends the rest with its offsets and leader epochs as they
//! were. Whichever leader does so appends the same batches, so followers copy and truncate as always.

use std::sync::Arc;

use bytes::Bytes;
use raftline_archive::Manifest;
use raftline_metadata::Settings;
use raftline_metadata::mirror::Handover;
use raftline_proto::batch::Batch;
use raftline_proto::{Error, LeaderEpoch, Now, Offset, PartitionId};

use super::effect::Effect;
use super::host::Host;
use super::leader_log::LeaderLog;
use super::log_summary::Event;
use super::mirror;

/// What a leader wants next: the batches from `from` on.
pub struct Refill {
    pub manifest: Arc<Manifest>,
    pub from: Offset,
}

/// Before a new leadership in `epoch`: cuts the log back to what it shares with the store, if the store has more. Returns
/// whether the leader must refill it.
pub(super) fn prepare(host: &mut Host, id: PartitionId, epoch: LeaderEpoch, settings: &Settings) -> bool {
    let Some(manifest) = usable_manifest(host, id, epoch).cloned() else {
        return import(host, id).is_some_and(|import| host.logs.get(id).end() < import.own_start());
    };
    let log = host.logs.get(id);
    let (shared, end) = (manifest.shared_with(log), log.end());
    if shared < manifest.end() && log.last_epoch() <= manifest.last_epoch() {
        // The store may lack tombstones for records that this log has.
        if settings.compacts && shared.0 < manifest.compacted.tombstones_removed_until {
            host.logs.set_aside(id);
        } else if shared < end {
            host.logs.split_off(id, shared);
        }
        if import(host, id).is_none_or(|import| end >= import.own_start()) {
            host.note(Event::Refilled, id, format_args!(" from offset {shared} to {}", manifest.end()));
        }
        return true;
    }
    import(host, id).is_some_and(|import| end < import.own_start())
}

/// Takes a damaged segment out of a partition's only replica, if the store has all that the log had.
pub(super) fn cut_damage(host: &mut Host, id: PartitionId, epoch: LeaderEpoch) {
    let log = host.logs.get(id);
    let has_all = |it: &Arc<Manifest>| it.end() == log.end() && it.shared_with(log) == log.end();
    if log.has_only_rot() && usable_manifest(host, id, epoch.next()).is_some_and(has_all) {
        host.logs.cut_damage(id);
    }
}

/// What to read next. `None` while the leader waits for the catalog, and once it is done.
pub(super) fn wanted(led: &mut LeaderLog<'_>, now: Now) -> Result<Option<Refill>, Error> {
    let (id, import) = (led.id, import(led.host, led.id));
    let manifest = led.host.manifest(id).cloned().unwrap_or_default();
    if !led.leader.is_refilling
        || import.is_some_and(|import| led.log().end().max(manifest.end()) < import.end)
    {
        return Ok(None);
    }
    let local_start = Offset(if led.leader.settings.compacts { manifest.start } else { manifest.settled });
    if led.log().end() < local_start {
        led.host.logs.restart_after_evicted(id, Offset(manifest.start), local_start, Bytes::new())?;
        led.offer_to_followers();
        led.host.effects.push(Effect::Changed(id));
    }
    if led.log().end() < manifest.end() {
        return Ok(Some(Refill { from: led.log().end(), manifest }));
    }
    let promotion = led.leader.mirror.as_ref().and_then(|role| role.handover);
    import.into_iter().chain(promotion).for_each(|handover| mirror::take_over(led, handover, now));
    led.host.logs.advance_start(id, Offset(manifest.start));
    // Readers have been told of these records before, so none is told an earlier end.
    (led.leader.is_refilling, led.leader.epoch_start) = (false, led.log().end());
    led.host.effects.push(Effect::Changed(id));
    Ok(None)
}

/// Appends what was read for `refill`. No batches mean that compaction has left none.
pub(super) fn append(
    led: &mut LeaderLog<'_>,
    refill: &Refill,
    batches: Vec<Batch>,
    now: Now,
) -> Result<(), Error> {
    if !led.leader.is_refilling || led.log().end() != refill.from {
        return Ok(());
    }
    led.require_disk_space()?;
    if batches.is_empty() {
        mirror::extend(led, refill.manifest.end(), now);
    }
    for batch in batches {
        let (header, log) = (batch.header(), led.log());
        let follows = header.base_offset >= log.end() || log.size() == 0;
        if !follows || header.leader_epoch > led.leader.epoch || Some(header.leader_epoch) < log.last_epoch()
        {
            let why =
                format!("the object store's batch at offset {} does not follow its log", header.base_offset);
            return led.refuse(raftline_proto::ErrorCode::BadObject, &why);
        }
        led.append(batch, now);
    }
    Ok(())
}

fn import(host: &Host, id: PartitionId) -> Option<Handover> {
    host.image.stored_topic(id.topic)?.import(id.index)
}

/// A mirror's copy fills itself from its source, and a manifest from a later leader is not this one's business.
fn usable_manifest(host: &Host, id: PartitionId, epoch: LeaderEpoch) -> Option<&Arc<Manifest>> {
    let (topic, manifest) = (host.image.stored_topic(id.topic)?, host.manifest(id)?);
    let fork = topic.mirrored.as_ref().and_then(|state| state.forks.get(id.index as usize));
    let is_current =
        manifest.last_epoch() < Some(epoch) && fork.is_none_or(|it| manifest.last_epoch() >= Some(it.epoch));
    (topic.as_copy().is_none() && is_current).then_some(manifest)
}
