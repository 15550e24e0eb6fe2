//! The checks of what the object store holds: all that a replica has evicted, recovery points that show each transaction
//! whole or not at all, restored topics that equal their points, and no garbage.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use raftline_archive::{Catalog, Manifest, Objects, RecoveryPoint, Round, Store, read};
use raftline_metadata::{ImportedTopic, Topic};
use raftline_proto::batch::Batch;
use raftline_proto::{ControllerEpoch, Offset, PartitionId};
use raftline_storage::Aborted;

use crate::audit::latest;
use crate::ledger::{Content, contents};
use crate::store::at_once;
use crate::world::{Host, World};

/// A record, and whether its transaction has committed. `None` while that is open.
type Stored = (Offset, Content, Option<bool>);

#[derive(Default)]
pub struct Backups {
    points: Vec<Point>,
    /// By restored partition: its start, and the records of its point.
    imports: BTreeMap<PartitionId, (Offset, Vec<Stored>)>,
    /// By controller: the newest catalog in the store when it was deposed. Its successor may miss any later one.
    last_catalogs: BTreeMap<ControllerEpoch, Option<String>>,
    /// The calm has had a recovery point, after which the store held nothing else.
    is_clean: bool,
}

struct Point {
    round: Round,
    /// With whether each is compacted, and its offsets.
    partitions: Vec<(PartitionId, bool, std::ops::Range<Offset>, Vec<Stored>)>,
    /// The last committed transaction of each transactional id, as its group's offset shows it.
    last_commits: BTreeMap<String, usize>,
}

/// Reads a manifest's offsets as a restore does, or as a consumer does.
fn batches(
    objects: &Objects,
    manifest: &Manifest,
    mut offsets: std::ops::Range<Offset>,
    takes_tails: bool,
    aborted: &mut Aborted,
) -> Vec<Batch> {
    let mut all = Vec::new();
    while !offsets.is_empty() {
        let found = at_once(read::read(objects, manifest, offsets.clone(), usize::MAX, takes_tails));
        let found = found.unwrap_or_else(|error| panic!("the store lacks {offsets:?}: {error}"));
        offsets.start = found.batches.last().map_or(offsets.end, |last| last.header().end_offset());
        for header in found.batches.iter().map(Batch::header) {
            found.aborted.of(header).into_iter().for_each(|it| aborted.insert(header.base_offset, it));
        }
        all.extend(found.batches);
    }
    all
}

/// The records from `start` on, each with what the markers after it say.
fn outcomes(batches: &[Batch], start: Offset) -> Vec<Stored> {
    let (mut markers, mut all) = (BTreeMap::new(), Vec::new());
    for batch in batches.iter().rev() {
        markers.extend(batch.marker().map(|marker| (marker.writer.id, marker.commits)));
        let producer = batch.header().producer.filter(|_| batch.header().transactional);
        let commits = producer.map_or(Some(true), |stamp| markers.get(&stamp.id).copied());
        all.extend(contents(slice::from_ref(batch)).map(|(offset, content)| (offset, content, commits)));
    }
    all.retain(|(offset, ..)| *offset >= start);
    all.sort_by_key(|(offset, ..)| *offset);
    all
}

impl Backups {
    /// Whether a restored record's transaction was open in the recovery point. It may have committed in the original topic.
    pub fn restore_aborts(&self, id: PartitionId, offset: Offset) -> bool {
        let mut stored = self.imports.get(&id).into_iter().flat_map(|(_, stored)| stored);
        stored.any(|(at, _, commits)| *at == offset && commits.is_none())
    }
}

impl World {
    pub fn committed_ends(&self) -> BTreeMap<PartitionId, Offset> {
        let ids = self.quorum.image.topics().flat_map(Topic::partitions_with_ids);
        ids.map(|(id, _)| (id, self.ledger.committed_end(id))).collect()
    }

    /// The one that the next archivist would go on from.
    fn newest_catalog(&self) -> Catalog {
        let bucket = &self.archive.bucket;
        let newest = at_once(bucket.list("catalogs")).unwrap().pop();
        newest
            .map(|name| Catalog::decode(at_once(bucket.get(&name, None)).unwrap(), &name).unwrap())
            .unwrap_or_default()
    }

    fn objects(&self, catalog: &Catalog) -> Objects {
        Objects { store: Arc::new(self.archive.bucket.clone()), mounts: catalog.head.mounts.clone() }
    }

    /// Adds the aborted transactions among them to `aborted`.
    pub fn evicted_batches(
        &self,
        id: PartitionId,
        offsets: std::ops::Range<Offset>,
        aborted: &mut Aborted,
    ) -> Result<Vec<Batch>, &'static str> {
        if offsets.is_empty() {
            return Ok(Vec::new());
        }
        let catalog = self.newest_catalog();
        let manifest = catalog.manifest(id).unwrap_or_else(|| panic!("the store has nothing of {id}"));
        if offsets.start.0 < manifest.start {
            return Err("has not heard that its oldest records were deleted");
        }
        Ok(batches(&self.objects(&catalog), manifest, offsets, false, aborted))
    }

    /// Whichever controller is active next must find all that any replica has evicted, and every point that is listed.
    pub fn audit_store(&mut self) {
        let catalog = self.newest_catalog();
        let reads = self.chance(0.2);
        for process in self.machines.values().filter_map(|machine| machine.process.as_ref()) {
            for id in process.log_ids().filter(|id| self.quorum.image.stored_topic(id.topic).is_some()) {
                let (log, manifest) =
                    (process.shard(id).logs().get(id), catalog.manifest(id).cloned().unwrap_or_default());
                let import =
                    self.quorum.image.stored_topic(id.topic).and_then(|topic| topic.import(id.index));
                if let Some(import) = import.filter(|import| log.end() >= import.own_start()) {
                    let is_left_open = log.open_transactions().any(|open| open.first < import.end);
                    assert!(!is_left_open, "{id} is restored with an open transaction");
                }
                let evicted = log.start().max(Offset(manifest.start))..log.local_start();
                if !evicted.is_empty() && !log.start_is_guessed() {
                    assert!(
                        manifest.end() >= evicted.end,
                        "{id} has evicted {evicted:?}, which the store lacks"
                    );
                    _ = reads.then(|| {
                        batches(&self.objects(&catalog), &manifest, evicted, false, &mut Aborted::default())
                    });
                }
            }
        }
        if let Some(oldest) = catalog.head.points.first().filter(|_| reads) {
            let point =
                at_once(RecoveryPoint::find(self.objects(&catalog).store, Some(oldest.unix_ms))).unwrap();
            assert_eq!(at_once(point.verify()).unwrap().faults, [""; 0], "a recovery point is not whole");
        }
    }

    pub fn note_last_catalog(&mut self, epoch: ControllerEpoch) {
        let newest = at_once(self.archive.bucket.list("catalogs")).unwrap().pop();
        self.archive.backups.last_catalogs.insert(epoch, newest);
    }

    pub fn check_counts(&self, epoch: ControllerEpoch, catalog: &Catalog) {
        let (name, last) =
            (Some(catalog.head.round.catalog_name()), self.archive.backups.last_catalogs.get(&epoch));
        assert!(last.is_none_or(|last| name <= *last), "{name:?} counts, and a deposed controller stored it");
    }

    /// A catalog counts. If it is a recovery point, it must have what was committed and acknowledged `before` its round.
    pub fn on_catalog(&mut self, catalog: &Catalog, before: Option<(BTreeMap<PartitionId, Offset>, u64)>) {
        let Some((committed, last_answer)) = before else { return };
        let source =
            at_once(RecoveryPoint::load(self.objects(catalog), *catalog.head.points.last().unwrap()))
                .unwrap();
        let mut point =
            Point { round: catalog.head.round, partitions: Vec::new(), last_commits: BTreeMap::new() };
        for (topic, id) in
            source.topics().flat_map(|topic| topic.partitions_with_ids().map(move |(id, _)| (topic, id)))
        {
            let manifest = catalog.manifest(id).cloned().unwrap_or_default();
            let offsets = Offset(manifest.start)..manifest.end();
            assert!(
                committed.get(&id).is_none_or(|end| *end <= offsets.end),
                "{id} ends too early in a recovery point"
            );
            let all = batches(&source.objects, &manifest, offsets.clone(), true, &mut Aborted::default());
            // Another cluster's transactions, and those from before a restore, have had their own fates.
            let (own, compacts) = (offsets.start.max(self.own_start(id)), topic.settings.compacts);
            if own < offsets.end && topic.as_copy().is_none() {
                let first = all.partition_point(|batch| batch.header().end_offset() <= own);
                self.ledger.on_read(id, own, &all[first..], compacts);
                point.partitions.push((id, compacts, own..offsets.end, outcomes(&all, own)));
            }
        }
        let groups = at_once(source.offsets()).unwrap().concat();
        let ends = point.partitions.iter().map(|(id, _, offsets, _)| (*id, offsets.end));
        self.queues.jobs.check_point(&groups, last_answer, &ends.collect());
        for group in groups.into_iter().filter(|group| !group.shares) {
            point.last_commits.insert(group.group, group.offsets[0].offset as usize);
        }
        self.archive.backups.points.push(point);
    }

    /// With a catalog: it is a recovery point, and a sweep has just ended.
    pub fn audit_garbage(&mut self, catalog: Option<&Arc<Catalog>>) {
        let Some(catalog) = catalog.filter(|it| it.head.imports.is_empty() && it.head.points.len() == 1)
        else {
            return;
        };
        let objects = self.objects(catalog);
        let unread = self.archive.bucket.unread_after(|| {
            at_once(at_once(RecoveryPoint::find(objects.store.clone(), None)).unwrap().offsets()).unwrap();
            for manifest in catalog.manifests.values() {
                let mut walk = read::Walk::new(&manifest.entries, Offset(0)..manifest.end());
                while let Some(entry) = at_once(walk.next(&objects, &|_| true)).unwrap() {
                    at_once(read::block(&objects, &entry, 0)).unwrap();
                }
            }
        });
        self.trace(format_args!("the store has these objects to spare: {unread:?}"));
        let image = &self.quorum.image;
        self.archive.backups.is_clean |=
            unread.is_empty() && catalog.manifests.keys().all(|id| image.partition(*id).is_some());
    }

    /// The active controller is about to create a restored topic.
    pub fn on_import(&mut self, topic: &ImportedTopic) {
        let (catalog, image) = (self.newest_catalog(), &self.quorum.image);
        if image.stored_topic(topic.id).is_some() || image.was_purged(topic.id) {
            return;
        } else if image.topic_named(&topic.name).is_some() {
            // As the status tells an operator to.
            let deletion = self.deletion(topic.name.clone());
            self.ask_controller(Host::Client, deletion, |_, _| {});
        }
        for id in (0..topic.handovers.len() as u32).map(|index| PartitionId::new(topic.id, index)) {
            let manifest = catalog.manifest(id).cloned().unwrap_or_default();
            let (start, objects) = (Offset(manifest.start), self.objects(&catalog));
            let all = batches(&objects, &manifest, start..manifest.end(), true, &mut Aborted::default());
            self.archive.backups.imports.insert(id, (start, outcomes(&all, start)));
        }
    }

    /// `batches` are all that a replica of a restored topic holds below its own start.
    pub fn audit_import(
        &self,
        topic: &Topic,
        id: PartitionId,
        start: Offset,
        batches: &[Batch],
        aborted: &Aborted,
    ) {
        let Some((first, stored)) = self.archive.backups.imports.get(&id) else { return };
        let is_kept = topic.settings.retention_bytes.is_none();
        assert!(
            !is_kept || start <= self.ledger.deleted_until(id).max(*first),
            "{id} starts at {start} after its restore"
        );
        let held = batches
            .iter()
            .filter(|batch| aborted.of(batch.header()).is_none())
            .flat_map(|it| contents(slice::from_ref(it)));
        let held = Vec::from_iter(held.filter(|(offset, _)| *offset >= start));
        let expected =
            stored.iter().filter(|(offset, _, commits)| *offset >= start && *commits == Some(true));
        let expected = Vec::from_iter(expected.map(|(offset, content, _)| (*offset, *content)));
        if !topic.settings.compacts {
            return assert_eq!(held, expected, "{id} differs from its recovery point");
        }
        // Whatever has been written since may have replaced a value.
        let (mut held, mut expected) = (latest(held), latest(expected));
        for key in self.ledger.keys_from(id, self.own_start(id)) {
            held.remove(&key);
            expected.remove(&key);
        }
        assert_eq!(held, expected, "{id} has other values than its recovery point");
    }

    /// For the end of a run, when the ledger has every record and the fates of the transactions are known.
    pub fn audit_points(&mut self) -> Result<(), String> {
        if self.plan.has_store && !self.archive.backups.is_clean {
            return Err("there is no recovery point, or the store has garbage".into());
        }
        for Point { round, partitions, last_commits } in std::mem::take(&mut self.archive.backups.points) {
            for (id, compacts, offsets, stored) in partitions {
                let fates = &self.transactors.fates;
                for (offset, content, commits) in &stored {
                    let Some((number, name)) = fates.transaction_of(content) else { continue };
                    let last = last_commits.get(name).copied().unwrap_or(0);
                    let is_whole = if *commits == Some(true) { number <= last } else { last != number };
                    assert!(
                        is_whole,
                        "point {round} has a part of transaction {number}, at offset {offset} of {id}"
                    );
                }
                if !compacts || self.quorum.image.stored_topic(id.topic).is_none() {
                    continue;
                }
                let here = BTreeMap::from_iter(
                    stored.iter().map(|(offset, _, commits)| (*offset, *commits == Some(true))),
                );
                let written = Vec::from_iter(
                    self.ledger.account(id).records.range(offsets).map(|(offset, it)| (*offset, *it)),
                );
                let counts = |(offset, content): &(Offset, Content)| {
                    here.get(offset).copied().or(fates.counts(content))
                };
                let unsure =
                    Vec::from_iter(written.iter().filter(|it| counts(it).is_none()).map(|(_, it)| it.key));
                let is_sure =
                    |it: &(Offset, Content)| counts(it) == Some(true) && !unsure.contains(&it.1.key);
                let held = stored.iter().map(|(offset, content, _)| (*offset, *content)).filter(is_sure);
                assert_eq!(
                    latest(held),
                    latest(written.iter().copied().filter(is_sure)),
                    "{id} has other values in point {round}"
                );
            }
        }
        Ok(())
    }
}
