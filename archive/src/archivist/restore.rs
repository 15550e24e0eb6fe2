//! Restoring from a recovery point.
//!
//! A restore is decided by one catalog, which has the point's manifests under new topic ids and an [`Import`] that says
//! what is left to do. Whichever controller is active then stores the groups' offsets, creates the topics, and copies the
//! objects. The leaders fill their logs from the manifests. Nothing in the old store is ever changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use raftline_metadata::mirror::Handover;
use raftline_metadata::{Image, ImportedTopic, Topic, Values};
use raftline_proto::internal::GroupBackup;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId, TopicId, ids, v1};

use super::Archivist;
use super::point::{RecoveryPoint, object_names};
use crate::catalog::{Catalog, Import, Mount, Renumbering};
use crate::manifest::Manifest;
use crate::messages::{Offsets, Step};
use crate::objects::Objects;
use crate::round::Round;
use crate::store::Pending;

const NAMED: usize = 10;
const TOPICS_AT_ONCE: usize = 256;
const COPIES_AT_ONCE: usize = 2;

pub struct Restore {
    pub request: v1::RestoreClusterRequest,
    pub user: Option<String>,
}

impl Archivist {
    /// Checks a restore, and unless it is a dry run decides it. [`apply_imports`](Self::apply_imports) carries it out.
    pub async fn restore(
        &mut self,
        Restore { request, user }: Restore,
    ) -> Result<v1::RestoreClusterResponse, Error> {
        let source = RecoveryPoint::find(self.store.open(&request.url)?, request.at_unix_ms).await?;
        let (image, topics) = (self.cluster.current_image().await?, chosen(&source, &request.topics)?);
        let groups = renumbered(source.offsets().await?, &topics.iter().map(|it| (it.id, it.id)).collect());
        let report =
            report(&source, &topics, groups.iter().map(Vec::len).sum(), &image, request.topics.is_empty());
        let imports = &self.catalog.head.imports;
        if imports
            .iter()
            .any(|import| !request.request_id.is_empty() && import.request_id == request.request_id)
        {
            return Ok(report);
        } else if imports.iter().any(|import| !import.is_applied) {
            return Err(refusal(
                "an earlier restore is not finished",
                "`raftline cluster status` says what it waits for",
            ));
        }
        let taken =
            Vec::from_iter(topics.iter().map(|it| &it.name).filter(|name| image.topic_named(name).is_some()));
        if !taken.is_empty() {
            let why = format!(
                "this cluster has topics of these names: {}",
                ids::list_some(&taken, NAMED, taken.len())
            );
            return Err(refusal(
                &why,
                "restore into a new cluster, delete those topics, or choose others with --topic",
            ));
        }
        let numbered = Vec::from_iter(topics.iter().map(|topic| (*topic, self.cluster.new_topic_id())));
        for chunk in numbered.chunks(TOPICS_AT_ONCE) {
            let checks = chunk
                .iter()
                .map(|(topic, id)| self.cluster.check_topic(imported(&source, topic, *id, &image)));
            try_join_all(Vec::from_iter(checks)).await?;
        }
        if request.dry_run {
            let missing_objects =
                source.missing_objects(&topics.iter().map(|topic| topic.id).collect()).await?;
            return Ok(v1::RestoreClusterResponse { missing_objects, ..report });
        }
        let (mut catalog, url) = (self.begin_round(), source.objects.store.url().to_owned());
        let mount = self.round.mount();
        for (topic, new) in &numbered {
            for (old, _) in topic.partitions_with_ids() {
                let Some(mut manifest) = source.catalog.manifest(old).map(|it| Manifest::clone(it)) else {
                    continue;
                };
                manifest.entries.iter_mut().for_each(|entry| entry.place.mount.insert_str(0, &mount));
                catalog.manifests.insert(PartitionId::new(*new, old.index), Arc::new(manifest));
            }
        }
        // The old cluster may itself have been restored, and not have copied everything yet.
        let nested = source
            .objects
            .mounts
            .iter()
            .map(|it| Mount { prefix: format!("{mount}{}", it.prefix), ..it.clone() });
        catalog.head.mounts.extend(nested.chain([Mount { prefix: mount.clone(), url: url.clone() }]));
        catalog.head.imports.push(Import {
            round: self.round,
            url,
            point: source.point,
            topics: numbered
                .iter()
                .map(|(old, new)| Renumbering { old: old.id.to_bytes(), new: new.to_bytes() })
                .collect(),
            is_whole: request.topics.is_empty(),
            is_applied: false,
            user,
            request_id: Bytes::copy_from_slice(&request.request_id),
        });
        self.commit(catalog).await.map(|()| report)
    }

    /// Brings the restores that have been decided into the metadata and the groups. It is harmless to repeat.
    pub async fn apply_imports(&mut self) -> Result<(), Error> {
        let Some(at) = self.catalog.head.imports.iter().position(|import| !import.is_applied) else {
            return Ok(());
        };
        let (mut catalog, import) = (self.begin_round(), self.catalog.head.imports[at].clone());
        let (source, numbers) = (source_of(&self.objects(), &import).await?, numbers(&import)?);
        if import.is_whole {
            self.cluster.import_rules(source.image.clone(), import.user.clone()).await?;
        }
        let (image, brokers, _) = self.begin().await?;
        let mut offsets = renumbered(source.offsets().await?, &numbers);
        offsets.retain(|groups| !groups.is_empty());
        // Before the topics, so that a consumer which is waiting for one finds its place in it.
        for groups in offsets {
            let count = groups.len();
            let replies = self.ask_all(&brokers, Step::RestoreOffsets(Offsets { groups })).await;
            if BTreeSet::from_iter(replies.values().flatten().flat_map(|reply| &reply.restored_groups)).len()
                < count
            {
                let cause = replies
                    .into_values()
                    .find_map(Result::err)
                    .map_or("a coordinator has moved".into(), |it| it.message);
                return Err(Error::new(
                    ErrorCode::Unavailable,
                    format!("cannot store the groups' offsets yet: {cause}"),
                ));
            }
        }
        let topics = source
            .topics()
            .filter_map(|topic| Some(imported(&source, topic, *numbers.get(&topic.id)?, &image)));
        for chunk in Vec::from_iter(topics).chunks(TOPICS_AT_ONCE) {
            let creations =
                chunk.iter().map(|topic| self.cluster.import_topic(topic.clone(), import.user.clone()));
            try_join_all(Vec::from_iter(creations)).await?;
        }
        catalog.head.imports[at].is_applied = true;
        self.commit(catalog).await
    }

    /// Copies the objects of the first restore that still depends on another store. It may run beside later rounds.
    pub fn copy_import(&self) -> Option<Pending<'static, Round>> {
        let import = self.catalog.head.imports.first().filter(|import| import.is_applied)?.clone();
        let (own, catalog) = (self.objects(), self.catalog.clone());
        Some(Box::pin(async move {
            let (mount, topics) =
                (import.round.mount(), BTreeSet::from_iter(numbers(&import)?.into_values()));
            // What the manifests no longer name has expired or was replaced, and needs no copy.
            let mut missing = object_names(&own, &catalog, Some(&topics)).await?;
            missing.retain(|name| name.starts_with(&mount));
            own.store
                .list(mount.trim_end_matches('/'))
                .await?
                .iter()
                .for_each(|name| _ = missing.remove(name));
            let own = &own;
            let copy =
                |name: String| async move { own.store.put(&name, vec![own.get(&name, None).await?.0]).await };
            while !missing.is_empty() {
                try_join_all(Vec::from_iter(
                    std::iter::from_fn(|| missing.pop_first()).take(COPIES_AT_ONCE).map(copy),
                ))
                .await?;
            }
            Ok(import.round)
        }))
    }

    /// Takes the result of [`copy_import`](Self::copy_import), and the catalog that counted when that began.
    pub async fn on_copied(&mut self, round: Round, copied: &Catalog) -> Result<(), Error> {
        let mut catalog = self.begin_round();
        catalog.head.imports.retain(|import| import.round != round);
        catalog.head.mounts.retain(|mount| !mount.prefix.starts_with(&round.mount()));
        // The points in between may name objects that were not copied.
        catalog.head.points.retain(|point| !(round..copied.head.round).contains(&point.round));
        self.commit(catalog).await
    }
}

async fn source_of(own: &Objects, import: &Import) -> Result<RecoveryPoint, Error> {
    RecoveryPoint::load(Objects { store: own.store.open(&import.url)?, mounts: Vec::new() }, import.point)
        .await
}

fn numbers(import: &Import) -> Result<BTreeMap<TopicId, TopicId>, Error> {
    import
        .topics
        .iter()
        .map(|it| Ok((TopicId::from_bytes(&it.old)?, TopicId::from_bytes(&it.new)?)))
        .collect()
}

fn refusal(why: &str, help: &str) -> Error {
    Error::new(ErrorCode::Refused, format!("cannot restore: {why}")).with_help(help)
}

fn chosen<'a>(source: &'a RecoveryPoint, names: &[String]) -> Result<Vec<&'a Topic>, Error> {
    let (all, names) =
        (Vec::from_iter(source.topics()), BTreeSet::from_iter(names.iter().map(String::as_str)));
    let known = BTreeSet::from_iter(all.iter().map(|topic| &*topic.name));
    if let Some(name) = names.difference(&known).next() {
        let why = match source.image.topic_named(name) {
            Some(topic) if topic.is_internal() => {
                format!("topic {name:?} is internal; offsets come with their topics")
            }
            Some(_) => format!("topic {name:?} had remote.storage.enable=false"),
            None => format!("the recovery point has no topic {name:?}"),
        };
        return Err(refusal(
            &why,
            "`--dry-run` without `--topic` lists the topics, and `--at` chooses an earlier point",
        ));
    }
    Ok(all.into_iter().filter(|topic| names.is_empty() || names.contains(&*topic.name)).collect())
}

/// It keeps the settings that it had from its old cluster, unless it would get the same from this one.
fn imported(source: &RecoveryPoint, topic: &Topic, id: TopicId, image: &Image) -> ImportedTopic {
    let manifests = || topic.partitions_with_ids().map(|(id, _)| source.catalog.manifest(id));
    let handover = |manifest: Option<&Arc<Manifest>>| {
        let (end, aborted) = manifest.map_or((Offset(0), 0), |it| (it.end(), it.open_transactions));
        Handover { end, stable: end, aborted }
    };
    ImportedTopic {
        name: topic.name.to_string(),
        id,
        replicas: image.room_for_replicas(topic.replica_count()),
        settings: topic.settings.overrides_under(&image.settings().of_topic(&topic.name, Values::new())),
        last_epoch: topic.partitions.iter().map(|partition| partition.leader_epoch).max().unwrap_or_default(),
        handovers: manifests().map(handover).collect(),
    }
}

/// The offsets in these topics, under their new ids.
fn renumbered(mut all: Vec<Vec<GroupBackup>>, numbers: &BTreeMap<TopicId, TopicId>) -> Vec<Vec<GroupBackup>> {
    for groups in &mut all {
        groups.retain_mut(|group| {
            group.offsets.retain_mut(|offset| {
                let new = TopicId::from_bytes(&offset.topic_id).ok().and_then(|old| numbers.get(&old));
                new.map(|new| offset.topic_id = new.to_bytes()).is_some()
            });
            !group.offsets.is_empty()
        });
    }
    all
}

fn report(
    source: &RecoveryPoint,
    topics: &[&Topic],
    groups: usize,
    image: &Image,
    is_whole: bool,
) -> v1::RestoreClusterResponse {
    let restored = topics.iter().map(|topic| {
        let manifests = || topic.partitions_with_ids().filter_map(|(id, _)| source.catalog.manifest(id));
        v1::RestoredTopic {
            name: topic.name.to_string(),
            partitions: topic.partitions.len() as u32,
            replicas: image.room_for_replicas(topic.replica_count()) as u32,
            former_replicas: topic.replica_count() as u32,
            offsets: manifests().map(|it| it.end() - Offset(it.start)).sum(),
            bytes: manifests().map(|it| it.bytes()).sum(),
            aborted_transactions: manifests().map(|it| u64::from(it.open_transactions)).sum(),
        }
    });
    let (access, count) = (source.image.access(), |count: usize| if is_whole { count as u64 } else { 0 });
    let unstored = source.image.topics().filter(|topic| is_whole && !topic.settings.is_archived);
    v1::RestoreClusterResponse {
        point_unix_ms: source.point.unix_ms,
        oldest_point_unix_ms: source.oldest_ms,
        topics: restored.collect(),
        groups: groups as u64,
        missing_objects: Vec::new(),
        users: count(access.users().len()),
        acls: count(access.acl_count()),
        unstored_topics: unstored.map(|topic| topic.name.to_string()).collect(),
        kept_users: access
            .users()
            .filter(|user| is_whole && image.access().user(&user.name).is_some())
            .map(|user| user.name.to_string())
            .collect(),
    }
}
