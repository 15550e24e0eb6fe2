//! What one broker does for a whole mirror: it follows the source's topics, groups and rules, tells how far the mirror
//! is, and promotes it.
//!
//! Two brokers may both take themselves for the coordinator for a moment. That is harmless, since every change names
//! the state that it was decided on.

mod groups;
mod promote;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::Image;
use raftline_metadata::mirror::{Mirror, Selector, view};
use raftline_mirror::groups::Sent;
use raftline_mirror::promotion::Ends;
use raftline_mirror::{Layout, loops, status};
use raftline_proto::v1::DescribeMirrorResponse;
use raftline_proto::{Error, ErrorCode, MirrorId, TopicId};
use raftline_source::{Edge, Place, Source};
use tokio::time::{Instant, sleep, timeout};

use super::home::Home;
use crate::blocking::blocking;

const TOPICS_INTERVAL: Duration = Duration::from_secs(3);
const GROUPS_INTERVAL: Duration = Duration::from_secs(1);
const STEPS_INTERVAL: Duration = Duration::from_millis(250);
const STATUS_INTERVAL: Duration = Duration::from_secs(5);
/// On a large source, each job rests this many times as long as it has worked, up to a limit.
const PAUSE_FACTOR: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Someone who asks what is wrong waits no longer for the source.
const SOURCE_PATIENCE: Duration = Duration::from_secs(4);

pub struct Coordinator {
    home: Arc<Home>,
    source: Arc<Source>,
    id: MirrorId,
    notes: Mutex<Notes>,
    /// Held while offsets are on their way to the groups' coordinators.
    sent: tokio::sync::Mutex<Sent>,
    /// Held for the length of a promotion.
    promoting: tokio::sync::Mutex<()>,
}

/// What the jobs have last found.
#[derive(Default)]
struct Notes {
    /// By name, why topics were not taken, or do not have their sources' shape.
    refused: BTreeMap<String, String>,
    /// By job, why it did not get done.
    problems: BTreeMap<&'static str, String>,
    /// A line for each of the source's ACLs and quotas that has no like here.
    left_out: Vec<String>,
    /// Those that would go on here where they are at the source, and lines about the others.
    groups: usize,
    out_of_step: Vec<String>,
    groups_tried_at: Option<Instant>,
    groups_read_at: Option<Instant>,
    status: Option<(Instant, DescribeMirrorResponse)>,
}

impl Coordinator {
    pub fn new(home: &Arc<Home>, source: &Arc<Source>, id: MirrorId) -> Coordinator {
        let (notes, sent, promoting) = Default::default();
        Coordinator { home: home.clone(), source: source.clone(), id, notes, sent, promoting }
    }

    pub async fn run(self: Arc<Self>) {
        let (metadata, me) = (&self.home.node.metadata, self.home.node.config.id);
        let is_wanted = |image: &Image| {
            let has_work = |mirror: &Arc<Mirror>| {
                !mirror.is_closed || image.mirrored_by(self.id).any(|(_, it)| !it.is_promoted())
            };
            image.mirror_coordinator(self.id) == Some(me) && image.mirror(self.id).is_some_and(has_work)
        };
        loop {
            metadata.image_when(is_wanted).await;
            let jobs = async {
                tokio::join!(
                    self.repeat("follow the source's topics", TOPICS_INTERVAL, || self
                        .unless_paused(self.follow_topics())),
                    self.repeat("copy ACLs and quotas", TOPICS_INTERVAL, || self
                        .unless_paused(self.follow_access())),
                    self.repeat("copy all groups' offsets", GROUPS_INTERVAL, || self
                        .unless_paused(self.follow_groups())),
                    self.repeat("move the topics on", STEPS_INTERVAL, || self.take_steps()),
                    self.repeat("compare topics with the source", STEPS_INTERVAL, || self.audit()),
                    self.repeat("measure the lag", STATUS_INTERVAL, || async {
                        self.describe().await.map(drop)
                    }),
                )
            };
            tokio::select! {
                _ = jobs => {}
                _ = metadata.image_when(|image| !is_wanted(image)) => {}
            }
            // Another broker may see the groups commit meanwhile.
            *self.sent.lock().await = Sent::default();
            *self.notes.lock() = Notes::default();
        }
    }

    /// The last description, unless it is too old to go by. Groups that were never read are as old as the first attempt.
    pub fn recent_status(&self) -> Option<DescribeMirrorResponse> {
        let is_coordinator = self.home.image().mirror_coordinator(self.id) == Some(self.home.node.config.id);
        let notes = self.notes.lock();
        let (_, status) =
            notes.status.clone().filter(|(at, _)| is_coordinator && at.elapsed() < 2 * LONGEST_PAUSE)?;
        let unread_ms = notes.groups_tried_at.map(|at| at.elapsed().as_millis() as u64);
        Some(DescribeMirrorResponse { groups_age_ms: status.groups_age_ms.or(unread_ms), ..status })
    }

    pub async fn describe(&self) -> Result<DescribeMirrorResponse, Error> {
        let layout = self.layout().await;
        let (image, mirror) = self.mirror()?;
        let ids = Vec::from_iter(image.mirrored_by(self.id).map(|(topic, _)| topic.id));
        let ends = match &layout {
            Ok(layout) => self.offsets(&image, layout, &ids, Edge::HighWatermark).await.0,
            Err(_) => Ends::new(),
        };
        let copied = Vec::from_iter(
            image.mirrored_by(self.id).filter(|(_, it)| !it.is_promoted()).map(|(it, _)| it.id),
        );
        let survey = self.home.survey(&image, &copied).await;
        let surplus = layout.as_ref().map(|layout| status::surplus(&image, &mirror, layout, &ends));
        let copied_back = self.copied_back(&image, &surplus.unwrap_or_default()).await;
        let notes = &mut *self.notes.lock();
        let found = status::Findings {
            layout: layout.as_ref().ok(),
            ends: &ends,
            survey: &survey,
            refused: &notes.refused,
            copied_back: &copied_back,
        };
        let topics = status::topics(&image, &mirror, &found);
        // Each job would only say again that the source does not answer.
        let problems =
            notes.problems.iter().filter(|_| layout.is_ok()).map(|(job, why)| format!("cannot {job}: {why}"));
        let status = DescribeMirrorResponse {
            mirror: Some(view::summary_of(
                &mirror,
                &Vec::from_iter(topics.iter().map(|topic| topic.state())),
            )),
            topics,
            problems: problems
                .chain(status::left_behind(&image, &mirror, &found))
                .chain(notes.out_of_step.iter().chain(&notes.left_out).cloned())
                .collect(),
            source_problem: layout.err().map(|error| error.message).unwrap_or_default(),
            groups: notes.groups as u64,
            groups_age_ms: notes.groups_read_at.map(|at| at.elapsed().as_millis() as u64),
        };
        notes.status = Some((Instant::now(), status.clone()));
        Ok(status)
    }

    /// Which of the source's topics with these names are copies of this cluster's, as far as it tells.
    async fn copied_back(&self, image: &Image, names: &[&str]) -> BTreeSet<String> {
        let Ok(Ok(settings)) = timeout(SOURCE_PATIENCE, self.source.settings(names)).await else {
            return BTreeSet::new();
        };
        let follows = |(name, settings): (_, Result<Vec<_>, _>)| {
            loops::follows_this_cluster(image, &settings.ok()?).then_some(name)
        };
        settings.into_iter().filter_map(follows).collect()
    }

    async fn repeat<F: Future<Output = Result<(), Error>>>(
        &self,
        what: &'static str,
        interval: Duration,
        job: impl Fn() -> F,
    ) {
        loop {
            let (started, outcome) = (Instant::now(), job().await);
            let worked = if outcome.is_ok() { started.elapsed() } else { Duration::ZERO };
            match outcome {
                Ok(()) => _ = self.notes.lock().problems.remove(what),
                Err(error) if self.notes.lock().problems.insert(what, error.message.clone()).is_none() => {
                    let name = self.mirror().map(|(_, mirror)| mirror.name.clone()).unwrap_or_default();
                    tracing::warn!("mirror {name} cannot {what}: {error}");
                }
                Err(_) => {}
            }
            sleep((worked * PAUSE_FACTOR).clamp(interval, LONGEST_PAUSE)).await;
        }
    }

    async fn unless_paused(&self, job: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        if self.mirror()?.1.is_paused { Ok(()) } else { job.await }
    }

    fn mirror(&self) -> Result<(Arc<Image>, Arc<Mirror>), Error> {
        let image = self.home.image();
        let mirror = image.require_mirror(self.id)?.clone();
        Ok((image, mirror))
    }

    /// With the topics that the mirror selects, or has taken.
    async fn layout(&self) -> Result<Layout, Error> {
        let silent = |_| Error::new(ErrorCode::SourceFailed, "the source does not answer");
        let mut layout = timeout(SOURCE_PATIENCE, self.source.layout(None)).await.map_err(silent)??;
        let (image, mirror) = self.mirror()?;
        blocking(move || {
            let selector = Selector::new(&mirror.spec)?;
            let is_taken = |name: &str| {
                image
                    .topic_named(name)
                    .and_then(|topic| topic.mirrored.as_ref())
                    .is_some_and(|it| it.mirror == mirror.id)
            };
            layout.topics.retain(|name, _| is_taken(name) || selector.selects(name));
            Ok(layout)
        })
        .await
    }

    /// Of the topics' partitions at the source, and why the first that is left out is.
    async fn offsets(
        &self,
        image: &Image,
        layout: &Layout,
        topics: &[TopicId],
        edge: Edge,
    ) -> (Ends, Option<Error>) {
        let (mut ids, mut places, mut error) = (Vec::new(), Vec::new(), None);
        for topic in topics.iter().filter_map(|id| image.topic(*id)) {
            let source = layout.topics.get(&*topic.name);
            let source = source
                .filter(|it| !it.replaces(topic.mirrored.as_ref().and_then(|state| state.source_topic)));
            for (id, _) in topic.partitions_with_ids() {
                let Some(route) = source.and_then(|source| source.leader(id.index)) else {
                    let why = || {
                        format!("{} is gone at the source, or has no leader there", image.partition_name(id))
                    };
                    error.get_or_insert_with(|| Error::new(ErrorCode::SourceFailed, why()));
                    continue;
                };
                ids.push(id);
                places.push(Place { topic: &topic.name, partition: id.index, route });
            }
        }
        let answers = ids.into_iter().zip(self.source.offsets(&layout.brokers, &places, edge).await);
        let known = answers
            .filter_map(|(id, answer)| Some((id, answer.map_err(|why| _ = error.get_or_insert(why)).ok()?)));
        (known.collect(), error)
    }
}
