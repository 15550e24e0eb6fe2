//! One round, with or without a recovery point.
//!
//! A point must show each transaction whole or not at all. So the coordinators hold back the markers of commits, and wait
//! for those under way to land. Then every commit has all its markers or none. The groups' offsets are noted before the
//! partitions' ends, so that no offset is ahead of its records or of what was made of them. The point is given up if a
//! hold ran out, or if any of the leaders that answered may have been deposed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use raftline_metadata::{Image, Topic};
use raftline_proto::{BrokerId, Error, ErrorCode, LeaderEpoch, PartitionId, TopicId};

use super::Archivist;
use crate::catalog::{Catalog, Point};
use crate::manifest::Manifest;
use crate::messages::{Begin, Reply, Request, Step, Upload};
use crate::objects::{NewObject, StoredBytes};
use crate::read::children;

/// Beyond this many points, the older ones are thinned out.
const MAX_POINTS: usize = 1500;
/// These are never thinned out.
const LATEST_POINTS: usize = 120;

type Replies = BTreeMap<BrokerId, Result<Reply, Error>>;

/// What has come of a round whose catalog counts, or that has changed nothing.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Why something was not uploaded, or why there is no recovery point although one was wanted.
    pub problem: Option<String>,
    /// An object that a broker has found missing or damaged.
    pub bad_object: Option<String>,
    pub has_point: bool,
    /// The next round should follow at once.
    pub is_behind: bool,
}

impl Archivist {
    pub async fn run_round(&mut self, wants_point: bool, spread: Duration) -> Result<Outcome, Error> {
        let (mut catalog, unix_ms) = (self.begin_round(), self.cluster.now().unix_ms);
        let (image, mut brokers, unready) = self.begin().await?;
        let mut problem = unready.as_ref().map(|error| error.message.clone());
        let cut = match wants_point {
            true => self.cut(&image, &brokers).await,
            false => Err(String::new()),
        };
        if cut.is_err() {
            // It fails on the brokers that have noted their ends already.
            self.ask_all(&brokers, Step::NoteEnds(())).await;
        }
        let upload = Upload { makes_point: cut.is_ok(), spread_ms: spread.as_millis() as u64, unix_ms };
        brokers.retain(|id| image.hosted_count(*id) > 0);
        let replies = self.ask_all(&brokers, Step::Upload(upload)).await;
        for (broker, reply) in &replies {
            let own =
                reply.as_ref().map_or_else(|error| Some(&error.message), |reply| reply.problem.as_ref());
            problem = problem.or(own.map(|what| format!("broker {broker}: {what}")));
        }
        let is_behind = replies.values().flatten().any(|reply| reply.is_behind);
        let bad_object = replies.values().flatten().find_map(|reply| reply.bad_object.clone());
        let bad_object =
            bad_object.or(unready.filter(|it| it.code == ErrorCode::BadObject).map(|it| it.message));
        let why = if is_behind { "is still being uploaded" } else { "was not uploaded to its end" };
        let cut = cut.and_then(|current| {
            let topics = current.topics().filter(|topic| topic.settings.is_archived && !topic.is_internal());
            let [_, groups] = self.cluster.coordinator_topics();
            // A coordinator that leads no other partition has the groups' offsets to upload all the same.
            let topics = Vec::from_iter(topics.chain(current.topic_named(groups)));
            require(&current, &replies, &topics, why).map(|()| current)
        });
        self.take_manifests(&mut catalog, &image, &replies).await?;
        let has_point = match cut {
            Ok(current) => {
                catalog.head.offsets =
                    replies.into_values().flatten().flat_map(|reply| reply.offsets).collect();
                self.add_point(&mut catalog, &current, unix_ms).await.map(|()| true)?
            }
            Err(why) => {
                problem = problem.or(wants_point.then_some(why));
                false
            }
        };
        if catalog != *self.catalog {
            self.commit(catalog).await?;
        }
        Ok(Outcome { problem, bad_object, has_point, is_behind })
    }

    /// Tells the brokers the catalog that counts. Returns those that have it, and why another has not.
    pub(super) async fn begin(&self) -> Result<(Image, Vec<BrokerId>, Option<Error>), Error> {
        let image = self.cluster.current_image().await?;
        let active =
            Vec::from_iter(image.brokers().map(|broker| broker.id).filter(|id| image.is_active(*id)));
        let begin = Begin { catalog: self.catalog.head.round, metadata_offset: image.offset().0 };
        let (mut ready, mut problem) = (Vec::new(), None);
        for (broker, reply) in self.ask_all(&active, Step::Begin(begin)).await {
            match reply {
                Ok(_) => ready.push(broker),
                Err(error) => problem = Some(Error::new(error.code, format!("broker {broker}: {error}"))),
            }
        }
        Ok((image, ready, problem))
    }

    pub(super) async fn ask_all(&self, brokers: &[BrokerId], step: Step) -> Replies {
        let request = Request { round: self.round, step: Some(step) };
        let calls = Vec::from_iter(brokers.iter().map(|id| self.cluster.ask(*id, request.clone())));
        brokers.iter().copied().zip(join_all(calls).await).collect()
    }

    /// Has the brokers note a state that can be restored. Returns the image that goes with it, or why there is none.
    async fn cut(&self, image: &Image, brokers: &[BrokerId]) -> Result<Image, String> {
        let names = self.cluster.coordinator_topics();
        let before = leaders(image, names);
        // No commit is held up for a point that cannot be made.
        if let Some((id, ..)) =
            before.iter().find(|(_, leader, _)| leader.is_none_or(|id| !brokers.contains(&id)))
        {
            return Err(format!("{} has no leader that answers", image.partition_name(*id)));
        }
        let [transactions, groups] = names.map(|name| Vec::from_iter(image.topic_named(name)));
        let noted = async {
            let held = self.ask_all(brokers, Step::HoldMarkers(())).await;
            require(
                image,
                &held,
                &transactions,
                "has a commit whose markers do not land, or is being loaded",
            )?;
            require(image, &self.ask_all(brokers, Step::NoteOffsets(())).await, &groups, "is being loaded")?;
            match self
                .ask_all(brokers, Step::NoteEnds(()))
                .await
                .into_iter()
                .find_map(|(id, it)| Some((id, it.err()?)))
            {
                Some((broker, error)) => Err(format!("broker {broker}: {error}")),
                None => Ok(()),
            }
        }
        .await;
        let released = self.ask_all(brokers, Step::ReleaseMarkers(())).await;
        noted?;
        require(image, &released, &transactions, "could not hold its markers back for long enough")?;
        let current = self.cluster.current_image().await.map_err(|error| error.message)?;
        if leaders(&current, names) != before {
            return Err("a leader or a topic changed while the partitions' ends were noted".into());
        }
        Ok(current)
    }

    /// A broker's word counts for the partitions that it led as the round began. It had all that any catalog has of those.
    async fn take_manifests(
        &self,
        catalog: &mut Catalog,
        image: &Image,
        replies: &Replies,
    ) -> Result<(), Error> {
        let mut names = 0;
        let mut all = Vec::new();
        for (broker, reply) in replies {
            all.extend(reply.iter().flat_map(|reply| &reply.changed).map(|changed| (broker, changed)));
        }
        for (broker, changed) in all {
            let id = PartitionId::from_wire(&changed.listed.topic_id, changed.listed.partition)?;
            if image
                .partition(id)
                .is_some_and(|(_, it)| (it.leader, it.leader_epoch.0) == (Some(*broker), changed.epoch))
            {
                let mut manifest = changed.listed.manifest.clone();
                self.page(&mut manifest, &mut names).await?;
                catalog.manifests.insert(id, Arc::new(manifest));
            }
        }
        let coming =
            catalog.head.imports.iter().filter(|import| !import.is_applied).flat_map(|import| &import.topics);
        let coming = BTreeSet::from_iter(coming.filter_map(|topic| TopicId::from_bytes(&topic.new).ok()));
        catalog
            .manifests
            .retain(|id, _| image.stored_topic(id.topic).is_some() || coming.contains(&id.topic));
        Ok(())
    }

    /// Opens the page that retention has reached, and makes new ones.
    async fn page(&self, manifest: &mut Manifest, names: &mut u64) -> Result<(), Error> {
        while let Some(first) =
            manifest.entries.first().filter(|first| first.height > 1 && first.from <= manifest.start)
        {
            match children(&self.objects(), first).await {
                Ok(entries) => _ = manifest.entries.splice(..1, entries),
                // It goes as a whole when all of it has expired.
                Err(error) if error.code == ErrorCode::BadObject => break,
                Err(error) => return Err(error),
            }
            manifest.advance_start(raftline_proto::Offset(manifest.start));
        }
        while let Some(run) = manifest.foldable(self.limits.page_entries) {
            *names += 1;
            let (mut object, entries) =
                (NewObject::new(self.round.object_name(0, *names)), &manifest.entries[run.clone()]);
            let page = object.add_list(entries.to_vec(), entries[0].height.max(1) + 1);
            object.put(&*self.store).await?;
            manifest.entries.splice(run, [page]);
        }
        Ok(())
    }

    async fn add_point(&self, catalog: &mut Catalog, image: &Image, unix_ms: i64) -> Result<(), Error> {
        let head = &mut catalog.head;
        if head.image_offset != image.offset().0 {
            let mut object = NewObject::new(self.round.object_name(0, 0));
            head.image = image.snapshot_chunks().map(|bytes| object.add(&StoredBytes { bytes })).collect();
            head.image_offset = image.offset().0;
            object.put(&*self.store).await?;
        }
        let (points, retention) = (&mut head.points, image.settings().backup_retention());
        let oldest_ms = self.cluster.now().expiry_ms().saturating_sub(retention.as_millis() as i64);
        points.drain(..points.iter().take_while(|point| point.unix_ms < oldest_ms).count());
        points.push(Point { round: self.round, unix_ms });
        if points.len() > MAX_POINTS {
            let gap = |at: &usize| points[at + 1].unix_ms.saturating_sub(points[at - 1].unix_ms);
            points.remove((1..MAX_POINTS - LATEST_POINTS).min_by_key(gap).unwrap_or(1));
        }
        Ok(())
    }
}

/// Fails unless each partition of these topics was spoken for by its leader in `image`.
fn require(image: &Image, replies: &Replies, topics: &[&Topic], why: &str) -> Result<(), String> {
    let done = replies.iter().flat_map(|(broker, reply)| {
        reply.iter().flat_map(|reply| &reply.done).filter_map(|led| Some((led.read().ok()?, Some(*broker))))
    });
    let done = BTreeSet::from_iter(done);
    let mut partitions = topics.iter().flat_map(|topic| topic.partitions_with_ids());
    match partitions.find(|(id, it)| !done.contains(&((*id, it.leader_epoch), it.leader))) {
        Some((id, _)) => Err(format!("{} {why}", image.partition_name(id))),
        None => Ok(()),
    }
}

/// The leader of each partition that a recovery point depends on.
fn leaders(
    image: &Image,
    coordinator_topics: [&str; 2],
) -> Vec<(PartitionId, Option<BrokerId>, LeaderEpoch)> {
    let topics =
        image.topics().filter(|it| it.settings.is_archived || coordinator_topics.contains(&&*it.name));
    topics.flat_map(Topic::partitions_with_ids).map(|(id, it)| (id, it.leader, it.leader_epoch)).collect()
}
