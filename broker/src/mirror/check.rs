//! Reads a source, and says what a mirror would carry over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use raftline_metadata::Image;
use raftline_metadata::mirror::{MAX_PARTITIONS_PER_MIRROR, Mirror, Selector};
use raftline_mirror::settings::translate;
use raftline_mirror::topics::{self, Standing};
use raftline_mirror::{Layout, SourceTopic, Survey, loops, naming};
use raftline_proto::v1::{CheckSourceResponse, CheckedTopic, MirrorSpec};
use raftline_proto::{Error, ErrorCode, LeaderEpoch};
use raftline_source::{Edge, Fetch, Place, Source};

use super::home::Home;
use crate::blocking::blocking;

/// A topic that nobody has, to learn whether the user may describe any topic at all.
const PROBE: &str = "raftline-mirror-probe";
/// A topic that is to follow its former copy must take no write for this long.
const QUIET: Duration = Duration::from_secs(2);
const PROBES_AT_ONCE: usize = 8;
const MAX_NOTES_OF_A_KIND: usize = 20;

pub struct Check<'a> {
    home: &'a Home,
    image: &'a Image,
    /// As it would be.
    mirror: &'a Mirror,
    source: Source,
    /// With the selected topics.
    layout: Layout,
    pub report: CheckSourceResponse,
}

impl<'a> Check<'a> {
    /// Finds all that would keep the mirror from working. It fails if the source cannot be read at all.
    pub async fn new(home: &'a Home, image: &'a Image, mirror: &'a Mirror) -> Result<Check<'a>, Error> {
        let source = home.source(&mirror.spec, &mirror.source_cluster_id);
        let (mut layout, selector) = (source.layout(None).await?, Selector::new(&mirror.spec)?);
        if image.cluster_id().is_some_and(|own| own.to_string() == layout.cluster_id) {
            return Err(Error::new(ErrorCode::InvalidRequest, "the source is this cluster itself"));
        }
        let missing = Vec::from_iter(
            selector.names().filter(|name| !layout.topics.contains_key(*name)).map(str::to_owned),
        );
        let layout = blocking(move || {
            layout.topics.retain(|name, _| selector.selects(name));
            layout
        });
        let layout = layout.await;
        let report =
            CheckSourceResponse { source_cluster_id: layout.cluster_id.clone(), ..Default::default() };
        let mut check = Check { home, image, mirror, source, layout, report };
        check.missing_topics(&missing).await?;
        check.topics().await?;
        check.groups().await?;
        Ok(check)
    }

    /// Reads the ACLs and the quotas: those that the mirror copies, or with `all` both kinds.
    pub async fn access(&mut self, all: bool) {
        let (spec, source, report) = (&self.mirror.spec, &self.source, &mut self.report);
        if (spec.acls || spec.quotas)
            && let Err(error) = self.home.node.gate.check_authenticates()
        {
            report.problems.push(format!("cannot copy ACLs or quotas: {error}"));
        }
        let acls = if all || spec.acls {
            Some(source.acls().await.map(|it| (it.rules.len(), it.left_out)))
        } else {
            None
        };
        let quotas = if all || spec.quotas {
            Some(source.quotas().await.map(|it| (it.rules.len(), it.left_out)))
        } else {
            None
        };
        for (found, count, is_copied, what, flag) in [
            (acls, &mut report.acls, spec.acls, "ACLs", "--acls"),
            (quotas, &mut report.quotas, spec.quotas, "quotas", "--quotas"),
        ] {
            match found {
                Some(Ok((rules, left_out))) => {
                    *count = Some(rules as u64);
                    report.notes.extend(
                        (rules > 0 && !is_copied).then(|| format!("{what} are copied only with {flag}")),
                    );
                    report.notes.extend(left_out.into_iter().take(MAX_NOTES_OF_A_KIND));
                }
                Some(Err(error)) if is_copied => {
                    report.problems.push(format!("cannot read the {what}: {error}"))
                }
                Some(Err(error)) => report.notes.push(format!("cannot read the {what}: {error}")),
                None => {}
            }
        }
    }

    /// Adds the sizes and the users, and reads the oldest batch of each topic.
    pub async fn measure(&mut self) {
        let (source, layout) = (&self.source, &self.layout);
        let sizes = source.sizes(layout).await;
        let probes =
            Vec::from_iter(layout.topics.iter().map(|(name, topic)| probe(source, layout, name, topic)));
        let probes: Vec<_> = stream::iter(probes).buffered(PROBES_AT_ONCE).collect().await;
        for (topic, (offsets, problem)) in self.report.topics.iter_mut().zip(probes) {
            topic.offsets = offsets;
            topic.bytes = sizes
                .as_ref()
                .ok()
                .filter(|_| offsets.is_some())
                .and_then(|sizes| sizes.get(&topic.name).copied());
            if topic.problem.is_empty() {
                topic.problem = problem.unwrap_or_default();
            }
        }
        let report = &mut self.report;
        let needs =
            report.topics.iter().map(|topic| Some(topic.bytes?.saturating_mul(topic.replicas.into())));
        report.needed_bytes =
            needs.into_iter().try_fold(0, |sum: u64, bytes| Some(sum.saturating_add(bytes?)));
        report.notes.extend(sizes.err().map(|error| format!("the sizes are unknown: {error}")));
        if report.topics.iter().any(|topic| topic.ignored_settings.contains_key("remote.storage.enable")) {
            report.notes.push("the sizes leave out the source's tiered storage, which is copied too".into());
        }
        report.scram_users = source.scram_user_count().await.ok().map(|count| count as u64);
        if report.scram_users > Some(0) {
            report.notes.push(
                "no request gives passwords: bring the SCRAM users over with `raftline user import`".into(),
            );
        }
        report.notes.push("transactional ids are not copied: a producer starts anew when it moves".into());
    }

    /// Leaves out the topics whose problems a change from the spec `old` cannot have caused. Those that were selected
    /// before count only if they are being copied, and the source is now reached in another way.
    pub fn drop_unaffected(&mut self, old: &MirrorSpec) -> Result<(), Error> {
        let (image, mirror, selector) = (self.image, self.mirror, Selector::new(old)?);
        let reconnects = (&old.from, &old.client_config) != (&mirror.spec.from, &mirror.spec.client_config);
        let is_copied = |name: &str| matches!(topics::standing(image, mirror, name), Standing::Copied(..));
        self.report
            .topics
            .retain(|topic| !selector.selects(&topic.name) || (reconnects && is_copied(&topic.name)));
        Ok(())
    }

    /// The first reason why the mirror cannot be created.
    pub fn refusal(&self) -> Option<Error> {
        let unfit = Vec::from_iter(self.report.topics.iter().filter(|topic| !topic.problem.is_empty()));
        let of_topic = unfit.split_first().map(|(first, others)| {
            let others = naming("; nor these", others.iter().map(|topic| topic.name.as_str()));
            let message = format!(
                "cannot mirror topic {}: {}{}",
                first.name,
                first.problem,
                others.unwrap_or_default()
            );
            Error::new(ErrorCode::Refused, message)
                .with_help("`raftline mirror check` lists them all, and --exclude leaves topics out")
        });
        self.report.problems.first().map(|problem| Error::new(ErrorCode::Refused, problem)).or(of_topic)
    }

    /// The source hides the topics that its user may not describe, unless they are asked for by name.
    async fn missing_topics(&mut self, named: &[String]) -> Result<(), Error> {
        let probe = (named.is_empty() && self.layout.topics.is_empty()).then_some(PROBE);
        let names = Vec::from_iter(named.iter().map(String::as_str).chain(probe));
        let denied = self.source.layout(Some(&names)).await?.denied;
        let lacks = "the source's user lacks the right Describe on";
        for name in names {
            match (denied.contains(name), name) {
                (true, PROBE) => self.report.problems.push(format!("no topic matches, and {lacks} topics")),
                (true, _) => self.report.problems.push(format!("{lacks} topic {name}")),
                (false, PROBE) => self.report.notes.push(
                    "no topic of the source matches yet; a pattern is one name, or a regular expression like orders.*, \
                     and --topic may be repeated".into(),
                ),
                (false, _) => self.report.notes.push(format!("the source has no topic {name} yet")),
            }
        }
        Ok(())
    }

    async fn topics(&mut self) -> Result<(), Error> {
        let (image, mirror, layout) = (self.image, self.mirror, &self.layout);
        let names = Vec::from_iter(layout.topics.keys().map(String::as_str));
        let mut settings = self.source.settings(&names).await?;
        let existing = Vec::from_iter(names.iter().filter_map(|name| Some(image.topic_named(name)?.id)));
        let earlier = self.home.survey(image, &existing).await;
        tokio::time::sleep(if mirror.spec.reverse { QUIET } else { Duration::ZERO }).await;
        let (survey, mut losses) = (self.home.survey(image, &existing).await, Vec::new());
        let ends = |survey: &Survey, topic| Some(Vec::from_iter(survey.of(topic)?.iter().map(|it| it.end)));
        let promotions = if mirror.spec.reverse { self.source.promotions().await? } else { Vec::new() };
        let promotions =
            BTreeMap::from_iter(promotions.iter().map(|promotion| (promotion.topic.as_str(), promotion)));
        for (name, source) in &layout.topics {
            let replicas = topics::replicas(image, source).unwrap_or(image.default_replicas());
            let settings = settings.remove(name).unwrap_or(Ok(Vec::new()));
            let problem = match (source.lacks, &settings, topics::standing(image, mirror, name)) {
                (Some(right), ..) => Some(format!("the source's user lacks the right {right} on it")),
                (_, Err(error), _) => Some(error.message.clone()),
                (_, Ok(settings), Standing::New | Standing::Taken(_))
                    if loops::follows_this_cluster(image, settings) =>
                {
                    Some(loops::REFUSAL.into())
                }
                (.., Standing::Taken(topic))
                    if mirror.spec.reverse && ends(&earlier, topic) != ends(&survey, topic) =>
                {
                    Some("it is still written here; stop its producers first".into())
                }
                (.., Standing::Taken(topic)) => {
                    let (promotion, states) =
                        (promotions.get(name.as_str()).copied(), survey.of(topic).unwrap_or_default());
                    let taken = topics::take_over(image, mirror, topic, source, promotion, &survey);
                    let lost = promotion
                        .filter(|_| taken.is_ok())
                        .into_iter()
                        .flat_map(|it| topics::beyond(it, &states));
                    losses.extend(
                        lost.map(|loss| format!("in topic {name}, {loss}, which the mirror sets aside")),
                    );
                    taken.err()
                }
                _ => None,
            };
            self.report.topics.push(CheckedTopic {
                name: name.clone(),
                partitions: source.leaders.len() as u32,
                replicas: replicas as u32,
                ignored_settings: translate(image, name, replicas, &settings.unwrap_or_default()).ignored,
                problem: problem.unwrap_or_default(),
                ..Default::default()
            });
        }
        self.report.notes.extend(losses);
        let partitions: usize = layout.topics.values().map(|topic| topic.leaders.len()).sum();
        if partitions > MAX_PARTITIONS_PER_MIRROR {
            let problem = format!(
                "the topics have {partitions} partitions, and one mirror at most {MAX_PARTITIONS_PER_MIRROR}"
            );
            self.report.problems.push(problem);
        }
        Ok(())
    }

    async fn groups(&mut self) -> Result<(), Error> {
        if self.mirror.spec.no_groups {
            return Ok(());
        }
        let found = self.source.groups(&BTreeSet::from_iter(self.layout.topics.keys().cloned())).await;
        let report = &mut self.report;
        report.groups = found.groups.into_iter().map(|group| group.name).collect();
        report.notes.extend(found.error.map(|error| format!("some groups cannot be read now: {error}")));
        let share_groups = found.share_groups.iter().map(String::as_str);
        report.notes.extend(naming("share groups are not copied, since there are none here", share_groups));
        if !self.source.may_describe_any_group().await? {
            let lacks = "the source's user lacks the right Describe on all groups";
            match report.groups.is_empty() {
                true => report
                    .problems
                    .push(format!("{lacks}, so no offsets would be copied; grant it, or pass --no-groups")),
                false => {
                    report.notes.push(format!("{lacks}, so only the groups that it may describe are copied"))
                }
            }
        }
        Ok(())
    }
}

/// How many offsets a topic has, and what is wrong with its oldest batch, where an old message format would be.
async fn probe(
    source: &Source,
    layout: &Layout,
    name: &str,
    topic: &SourceTopic,
) -> (Option<u64>, Option<String>) {
    let places = (0..)
        .zip(&topic.leaders)
        .filter_map(|(partition, route)| Some(Place { topic: name, partition, route: (*route)? }));
    let places = Vec::from_iter(places);
    let starts = source.offsets(&layout.brokers, &places, Edge::Start).await;
    let ends = source.offsets(&layout.brokers, &places, Edge::HighWatermark).await;
    let bounds = places
        .iter()
        .zip(starts.into_iter().zip(ends))
        .filter_map(|(place, (start, end))| Some((*place, start.ok()?, end.ok()?)));
    let bounds = Vec::from_iter(bounds);
    let sum = bounds.iter().fold(0, |sum: u64, (_, start, end)| sum.saturating_add(*end - *start));
    let offsets = (bounds.len() == topic.leaders.len()).then_some(sum);
    let Some(&(place, offset, _)) = bounds.iter().find(|(_, start, end)| start < end) else {
        return (offsets, None);
    };
    let Ok((reading, bytes)) =
        source.read(&layout.brokers[&place.route.broker], Fetch { place, offset }, 1).await
    else {
        return (offsets, None);
    };
    let checked = blocking(move || reading.with_batches(&bytes, offset, LeaderEpoch(0))).await;
    (
        offsets,
        checked
            .err()
            .map(|error| format!("cannot copy offset {offset} of partition {}: {error}", place.partition)),
    )
}
