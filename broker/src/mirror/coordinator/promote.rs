//! Carries out a [`Promotion`]. If this is given up halfway, the coordinator's next step lets the topics copy again.

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::mirror::{Audit, Phase};
use raftline_metadata::{Image, OFFSETS_TOPIC};
use raftline_mirror::promotion::{Ends, Promotion};
use raftline_mirror::topics::{Standing, standing};
use raftline_mirror::{SourceGroup, Survey, naming};
use raftline_proto::internal::CoordinatorRequest;
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::v1::PromoteMirrorResponse;
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_source::Edge;
use tokio::time::{Instant, sleep, timeout};

use super::groups::Occasion;
use super::{Coordinator, SOURCE_PATIENCE};

/// The source must take no write and no commit for this long.
const QUIET: Duration = Duration::from_secs(2);
/// Or for this long, if a member may have read records that it has yet to commit. Clients do that every 5 s by default.
const AUTO_COMMIT: Duration = Duration::from_secs(6);
const DRAIN_PATIENCE: Duration = Duration::from_secs(60);
/// For each other step. It outlasts a failover on either side.
const PATIENCE: Duration = Duration::from_secs(15);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// One promotion under way.
struct Run<'a> {
    coordinator: &'a Coordinator,
    promotion: Promotion,
    user: Option<&'a str>,
    is_whole: bool,
    response: PromoteMirrorResponse,
}

impl Coordinator {
    pub async fn promote(&self, request: CoordinatorRequest) -> Result<PromoteMirrorResponse, Error> {
        let (_turn, asked) = (self.promoting.lock().await, request.promotion.unwrap_or_default());
        if !asked.force && !asked.dry_run && !self.mirror()?.1.is_closed {
            self.follow_topics().await.map_err(unanswered)?;
        }
        let (image, mirror) = self.mirror()?;
        let promotion = Promotion::new(&image, &mirror, &asked.topics, request.deletes)?;
        promotion.check_phases(&image, asked.force)?;
        let (user, is_whole, response) =
            (request.user.as_deref(), asked.topics.is_empty(), Default::default());
        let mut run = Run { coordinator: self, promotion, user, is_whole, response };
        let outcome = match asked.force || run.promotion.topic_ids().is_empty() {
            true => run.forced(asked.dry_run, request.deletes).await,
            false => run.planned(asked.dry_run).await,
        };
        if outcome.is_err() && !asked.dry_run {
            _ = run.enter(Phase::Copying).await;
        }
        // The caller must not repeat it unasked: it may have taken a minute.
        outcome.map(|()| run.response).map_err(|error| {
            if error.is_retriable() { Error { code: ErrorCode::Refused, ..error } } else { error }
        })
    }
}

impl Run<'_> {
    async fn planned(&mut self, dry_run: bool) -> Result<(), Error> {
        let (home, started) = (&self.coordinator.home, Instant::now());
        self.check_all_taken().await?;
        let (before, groups_before) =
            (self.source_offsets(Edge::HighWatermark).await?, self.source_groups().await?);
        let may_be_reading =
            groups_before.iter().any(|group| group.has_members && is_behind(group, &home.image(), &before));
        sleep(if may_be_reading {
            AUTO_COMMIT
        } else {
            QUIET.saturating_sub(started.elapsed()).max(QUIET * 3 / 4)
        })
        .await;
        let ends = self.source_offsets(Edge::HighWatermark).await?;
        self.promotion.check_unwritten(&home.image(), &before, &ends)?;
        self.promotion.check_decided(&home.image(), &ends, &self.source_offsets(Edge::LastStable).await?)?;
        if !dry_run {
            self.enter(Phase::Draining).await?;
            self.wait(DRAIN_PATIENCE, |image, survey| self.promotion.undrained(image, survey, &ends)).await?;
            self.enter(Phase::Sealed).await?;
        }
        let (image, survey) =
            self.wait(PATIENCE, |image, survey| self.unsettled(image, survey, dry_run)).await?;
        self.response.topics = self.promotion.report(&image, &survey, &ends)?;
        let groups = self.source_groups().await?;
        self.check_unmoved(&groups_before, &groups)?;
        self.note_groups(&groups);
        self.copy_groups(&groups, dry_run).await?;
        self.check_all_taken().await?;
        if dry_run {
            return Ok(());
        }
        self.coordinator.follow_access().await?;
        self.promotion.check_unwritten(&image, &ends, &self.source_offsets(Edge::HighWatermark).await?)?;
        self.open(&image, &survey, Some(&ends)).await
    }

    /// A mirror that is being deleted leaves its source alone.
    async fn forced(&mut self, dry_run: bool, deletes: bool) -> Result<(), Error> {
        let (coordinator, topics) = (self.coordinator, self.promotion.topic_ids().to_vec());
        let layout = if deletes || topics.is_empty() { None } else { Some(coordinator.layout().await) };
        if !dry_run {
            self.enter(Phase::Sealed).await?;
        }
        let (image, survey) =
            self.wait(PATIENCE, |image, survey| self.unsettled(image, survey, dry_run)).await?;
        let mut ends = Ends::new();
        match layout {
            Some(Ok(layout)) => {
                ends = coordinator.offsets(&image, &layout, &topics, Edge::HighWatermark).await.0;
                let last_copy = async {
                    let groups = self.source_groups().await?;
                    self.note_groups(&groups);
                    self.copy_groups(&groups, dry_run).await
                };
                if !matches!(timeout(SOURCE_PATIENCE, last_copy).await, Ok(Ok(()))) {
                    self.note_old_groups();
                }
            }
            Some(Err(error)) => {
                self.response
                    .notes
                    .push(format!("the source cannot be asked for its latest records: {error}"));
                self.note_old_groups();
            }
            None => {}
        }
        self.response.topics = self.promotion.report(&image, &survey, &ends)?;
        let unaudited =
            self.promotion.topics(&image)?.into_iter().filter(|(_, state)| state.audit != Audit::NotNeeded);
        self.note(
            "these topics may still have keys that the source has deleted",
            unaudited.map(|(topic, _)| &*topic.name),
        );
        if dry_run { Ok(()) } else { self.open(&image, &survey, None).await }
    }

    /// A whole mirror is not promoted while it lacks a topic that it selects.
    async fn check_all_taken(&self) -> Result<(), Error> {
        let (layout, (image, mirror)) =
            (self.coordinator.layout().await.map_err(unanswered)?, self.coordinator.mirror()?);
        let is_lacking = |name: &&String| {
            self.is_whole && matches!(standing(&image, &mirror, name), Standing::New | Standing::Taken(_))
        };
        let Some(name) = layout.topics.keys().find(is_lacking) else { return Ok(()) };
        let why = self
            .coordinator
            .notes
            .lock()
            .refused
            .get(name)
            .cloned()
            .unwrap_or("it is new at the source".into());
        let help = "leave it out with `raftline mirror alter --exclude`, or promote the others with --topic";
        Err(self.promotion.refusal(&format!("topic {name} is not copied: {why}"), help))
    }

    /// A dry run leaves the topics copying, so they need only have leaders.
    fn unsettled(&self, image: &Image, survey: &Survey, dry_run: bool) -> Result<Option<String>, Error> {
        let is_known =
            dry_run && self.promotion.topics(image)?.iter().all(|(topic, _)| survey.of(topic).is_some());
        if is_known { Ok(None) } else { self.promotion.unsettled(image, survey) }
    }

    /// Of every partition. It fails if the source has gained one.
    async fn source_offsets(&self, edge: Edge) -> Result<Ends, Error> {
        let attempt = || async {
            let (layout, image) = (self.coordinator.layout().await?, self.coordinator.home.image());
            self.promotion.check_present(&image, &layout)?;
            let mut topics = self.promotion.topics(&image)?.into_iter();
            let has_grown =
                |name: &str, count| layout.topics.get(name).is_some_and(|it| it.leaders.len() > count);
            if let Some((topic, _)) = topics.find(|(topic, _)| has_grown(&topic.name, topic.partitions.len()))
            {
                return Err(self.promotion.refusal(
                    &format!("topic {} has new partitions at the source", topic.name),
                    "try again",
                ));
            }
            let (ends, error) =
                self.coordinator.offsets(&image, &layout, self.promotion.topic_ids(), edge).await;
            error.map_or(Ok(ends), Err)
        };
        persist(attempt).await.map_err(unanswered)
    }

    /// All that have offsets in the topics, none of which an open transaction may still change.
    async fn source_groups(&self) -> Result<Vec<SourceGroup>, Error> {
        let (image, mirror) = self.coordinator.mirror()?;
        let attempt = || async {
            let layout = self.coordinator.source.layout(Some(&[OFFSETS_TOPIC])).await?;
            let found = self.coordinator.read_groups(&image, self.promotion.topic_ids()).await;
            let unstable =
                found.groups.iter().find(|group| group.offsets.iter().any(|it| it.offset.is_none()));
            let why = match (found.error, unstable) {
                (Some(error), _) => error.message,
                (_, Some(group)) => {
                    format!("an open transaction may still change the offsets of group {:?}", group.name)
                }
                _ if layout.topics.values().any(|topic| topic.leaders.contains(&None)) => {
                    "some have no coordinator".into()
                }
                _ => return Ok(found.groups),
            };
            Err(Error::new(ErrorCode::SourceFailed, format!("cannot read the source's groups: {why}")))
        };
        if mirror.spec.no_groups { Ok(Vec::new()) } else { persist(attempt).await }
    }

    fn check_unmoved(&self, before: &[SourceGroup], after: &[SourceGroup]) -> Result<(), Error> {
        let positions = |group: &SourceGroup| {
            std::collections::BTreeSet::from_iter(
                group.offsets.iter().map(|it| (it.topic.clone(), it.partition, it.offset)),
            )
        };
        let earlier = |name: &String| {
            before.binary_search_by(|it| it.name.cmp(name)).ok().map(|at| positions(&before[at]))
        };
        match after.iter().find(|group| earlier(&group.name) != Some(positions(group))) {
            Some(group) => Err(self.promotion.refusal(
                &format!("group {:?} is still committing at the source", group.name),
                "stop its consumers, or let them reach the end",
            )),
            None => Ok(()),
        }
    }

    async fn copy_groups(&mut self, groups: &[SourceGroup], dry_run: bool) -> Result<(), Error> {
        let occasion = if dry_run { Occasion::DryRun } else { Occasion::Last };
        let out_of_step =
            persist(|| self.coordinator.copy_groups(groups, self.promotion.topic_ids(), occasion)).await?;
        self.response.groups = groups.len().saturating_sub(out_of_step.count()) as u64;
        self.response.notes.extend(out_of_step.notes());
        Ok(())
    }

    fn note_groups(&mut self, groups: &[SourceGroup]) {
        let live = groups.iter().filter(|group| group.has_members).map(|group| group.name.as_str());
        self.note(
            "these groups have members at the source, whose commits are not copied after the promotion",
            live,
        );
    }

    fn note_old_groups(&mut self) {
        let age = self.coordinator.notes.lock().groups_read_at.map(|at| at.elapsed().as_secs() + 1);
        let when = age.map_or("at an unknown time".into(), |age| format!("{age} s ago"));
        self.response.groups = 0;
        self.response
            .notes
            .push(format!("the groups' offsets were last copied {when}, so consumers may repeat records"));
    }

    fn note<'a>(&mut self, what: &str, names: impl Iterator<Item = &'a str>) {
        self.response.notes.extend(naming(what, names));
    }

    /// A leader may change a topic's state at the same moment.
    async fn enter(&self, phase: Phase) -> Result<(), Error> {
        let (home, mut attempts) = (&self.coordinator.home, 0..3);
        loop {
            let marks = self.promotion.enter(&home.image(), &phase)?;
            if marks.marks.is_empty() {
                return Ok(());
            }
            match home.change(self.coordinator.id, self.user, Kind::Marks(marks)).await {
                Err(error) if error.code == ErrorCode::Refused && attempts.next().is_some() => {
                    sleep(10 * SHORTEST_PAUSE).await
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Surveys the topics until nothing `hinders`.
    async fn wait(
        &self,
        patience: Duration,
        hinders: impl Fn(&Image, &Survey) -> Result<Option<String>, Error>,
    ) -> Result<(Arc<Image>, Survey), Error> {
        let (home, started) = (&self.coordinator.home, Instant::now());
        loop {
            let image = home.image();
            let survey = home.survey(&image, self.promotion.topic_ids()).await;
            match hinders(&image, &survey)? {
                None => return Ok((image, survey)),
                Some(why) if started.elapsed() >= patience => {
                    return Err(self
                        .promotion
                        .refusal(&why, "try again once `raftline mirror status` shows no lag"));
                }
                Some(_) => sleep((started.elapsed() / 10).clamp(SHORTEST_PAUSE, QUIET / 4)).await,
            }
        }
    }

    async fn open(&self, image: &Image, survey: &Survey, ends: Option<&Ends>) -> Result<(), Error> {
        let marks = self.promotion.open(image, survey, ends)?;
        self.coordinator.home.change(self.coordinator.id, self.user, Kind::Marks(marks)).await.map(drop)
    }
}

fn is_behind(group: &SourceGroup, image: &Image, ends: &Ends) -> bool {
    group.offsets.iter().any(|one| {
        let end = image
            .topic_named(&one.topic)
            .and_then(|topic| ends.get(&PartitionId::new(topic.id, one.partition)));
        end.is_some_and(|end| one.offset < Some(end.0 as i64))
    })
}

/// Repeats an attempt through a failover on either side.
async fn persist<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error)
                if (error.is_retriable() || error.code == ErrorCode::SourceFailed)
                    && started.elapsed() < PATIENCE =>
            {
                sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, QUIET / 4)).await;
            }
            outcome => return outcome,
        }
    }
}

fn unanswered(error: Error) -> Error {
    match error.code {
        ErrorCode::SourceFailed => {
            error.with_help("if the source is gone for good, --force promotes what has been copied")
        }
        _ => error,
    }
}
