//! Reading a recovery point, of this cluster or another.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use raftline_metadata::{Image, SnapshotReader, Topic};
use raftline_proto::internal::GroupBackup;
use raftline_proto::{Error, ErrorCode, Offset, TopicId};

use crate::catalog::{Catalog, Point};
use crate::format::damaged;
use crate::manifest::Entry;
use crate::messages::Offsets;
use crate::objects::{Objects, StoredBytes};
use crate::read::{self, Walk};
use crate::round::{DATA, IMPORTED};
use crate::store::Store;

const ALL: std::ops::Range<Offset> = Offset(0)..Offset(u64::MAX);
const BLOCKS_AT_ONCE: usize = 16;
/// A verification ends with this many faults.
const MAX_FAULTS: usize = 100;

pub struct RecoveryPoint {
    pub point: Point,
    /// The time of the oldest point in its store.
    pub oldest_ms: i64,
    pub catalog: Catalog,
    pub image: Image,
    pub objects: Objects,
}

#[derive(Debug, Default)]
pub struct Verified {
    pub objects: u64,
    pub bytes: u64,
    /// Each names an object, and the partition that needs it.
    pub faults: Vec<String>,
}

impl RecoveryPoint {
    /// The last point in a store that is not after `at_ms`, or else the newest.
    pub async fn find(store: Arc<dyn Store>, at_ms: Option<i64>) -> Result<RecoveryPoint, Error> {
        let newest = match Catalog::newest(&*store, None).await? {
            Some(round) => Catalog::load(&*store, round).await?,
            None => Catalog::default(),
        };
        let (points, url) = (&newest.head.points, store.url());
        let point =
            points.iter().rfind(|point| at_ms.is_none_or(|at| point.unix_ms <= at)).ok_or_else(|| {
                let (message, help) = match points.first() {
                    Some(_) => {
                        ("has no recovery point that early", "`--dry-run` without `--at` shows the oldest")
                    }
                    None => {
                        ("has no recovery point", "give the URL that the old cluster had as --object-store")
                    }
                };
                Error::new(ErrorCode::StoreFailed, format!("{url} {message}")).with_help(help)
            })?;
        let found =
            RecoveryPoint::load(Objects { store, mounts: newest.head.mounts.clone() }, *point).await?;
        Ok(RecoveryPoint { oldest_ms: points[0].unix_ms, ..found })
    }

    pub async fn load(objects: Objects, point: Point) -> Result<RecoveryPoint, Error> {
        let (catalog, mut reader) =
            (Catalog::load(&*objects.store, point.round).await?, SnapshotReader::default());
        let unreadable = |error| damaged(&point.round.catalog_name(), format!("its metadata: {error}"));
        for place in &catalog.head.image {
            reader.push(objects.message::<StoredBytes>(place).await?.bytes).map_err(unreadable)?;
        }
        Ok(RecoveryPoint {
            point,
            oldest_ms: point.unix_ms,
            image: reader.finish().map_err(unreadable)?,
            catalog,
            objects,
        })
    }

    /// Those that it can restore.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.image.topics().filter(|topic| topic.settings.is_archived && !topic.is_internal())
    }

    /// The groups' offsets, in messages of a bounded size.
    pub async fn offsets(&self) -> Result<Vec<Vec<GroupBackup>>, Error> {
        let mut all = Vec::new();
        for place in &self.catalog.head.offsets {
            all.push(self.objects.message::<Offsets>(place).await?.groups);
        }
        Ok(all)
    }

    /// Some of the objects that these topics need and that the store does not list. It reads no records.
    pub(super) async fn missing_objects(&self, topics: &BTreeSet<TopicId>) -> Result<Vec<String>, Error> {
        let Objects { store, mounts } = &self.objects;
        let mut missing = object_names(&self.objects, &self.catalog, Some(topics)).await?;
        missing.retain(|name| !mounts.iter().any(|mount| name.starts_with(&mount.prefix)));
        for folder in [DATA, IMPORTED] {
            store.list(folder).await?.iter().for_each(|name| _ = missing.remove(name));
        }
        Ok(missing.into_iter().take(MAX_FAULTS).map(|name| format!("{}/{name}", store.url())).collect())
    }

    /// Reads and checks every block that a restore could need.
    pub async fn verify(&self) -> Result<Verified, Error> {
        let (mut verified, mut names) = (Verified::default(), BTreeSet::new());
        verified.note("the groups' offsets", self.offsets().await)?;
        for (id, _) in self.topics().flat_map(Topic::partitions_with_ids) {
            let Some(manifest) = self.catalog.manifest(id).filter(|_| verified.faults.len() < MAX_FAULTS)
            else {
                continue;
            };
            let (name, mut reached) = (self.image.partition_name(id), Some(manifest.start));
            let (mut walk, mut blocks) =
                (Walk::new(&manifest.entries, Offset(manifest.start)..ALL.end), Vec::new());
            loop {
                let Some(next) = verified.note(&name, walk.next(&self.objects, &|_| true).await)? else {
                    reached = None;
                    continue;
                };
                if let Some(gap) =
                    reached.filter(|reached| next.as_ref().is_some_and(|it| it.from > *reached))
                {
                    verified.note::<()>(&name, Err(read::unlisted(Offset(gap))))?;
                }
                reached = next.as_ref().map(|entry| entry.end);
                blocks.extend(next);
                if blocks.len() == BLOCKS_AT_ONCE || reached.is_none() {
                    names.extend(blocks.iter().map(|entry| entry.place.name()));
                    self.verify_blocks(&name, std::mem::take(&mut blocks), &mut verified).await?;
                }
                if reached.is_none() || verified.faults.len() >= MAX_FAULTS {
                    break;
                }
            }
        }
        verified.faults.dedup();
        Ok(Verified { objects: names.len() as u64, ..verified })
    }

    async fn verify_blocks(
        &self,
        name: &str,
        blocks: Vec<Entry>,
        verified: &mut Verified,
    ) -> Result<(), Error> {
        let check = |entry: Entry| async move {
            Ok::<_, Error>(read::block(&self.objects, &entry, 0).await.map(|_| entry.place.len))
        };
        for outcome in try_join_all(Vec::from_iter(blocks.into_iter().map(check))).await? {
            verified.bytes += verified.note(name, outcome)?.unwrap_or(0);
        }
        Ok(())
    }
}

impl Verified {
    /// Notes a bad object, and fails for anything else.
    fn note<T>(&mut self, whose: &str, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if error.code == ErrorCode::BadObject => self.faults.push(format!("{whose}: {error}")),
            outcome => return outcome.map(Some),
        }
        Ok(None)
    }
}

/// The names of all objects that a catalog's manifests lead to, in these topics or in all.
pub(super) async fn object_names(
    objects: &Objects,
    catalog: &Catalog,
    topics: Option<&BTreeSet<TopicId>>,
) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for (id, manifest) in &catalog.manifests {
        let mut walk = Walk::new(&manifest.entries, ALL);
        while topics.is_none_or(|topics| topics.contains(&id.topic)) {
            let mut opened = |page: &Entry| _ = names.insert(page.place.name());
            let Some(entry) = walk.next_as_low_as(1, objects, &|_| true, &mut opened).await? else { break };
            names.insert(entry.place.name());
        }
    }
    Ok(names)
}
