//! The calls of groups, in both protocols.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftline_coordinator::group::{
    self, Commit, ConsumerAnswer, ConsumerBeat, Description, Heartbeat, Join, JoinOutcome, Matches,
    MemberRef, PARTITIONS, PartitionResults, Summary, SyncRequest, Synced, TopicOffsets, Withheld, Within,
    partition_for,
};
use raftline_coordinator::runtime::StateMachine;
use raftline_metadata::access::Operation::{self, Delete, Describe, Read, Write};
use raftline_metadata::access::{Resource, Rights};
use raftline_metadata::{Broker, OFFSETS_TOPIC};
use raftline_proto::batch::Writer;
use raftline_proto::internal::GroupCopy;
use raftline_proto::internal::group_copied::Fate;
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_server::Caller;
use tokio::time::timeout;

use super::remote::{Claim, RemoteTransactions};
use super::runtime::Coordinators;
use super::term::{Callers, Core, Term, in_time, replicated, send};
use crate::blocking::blocking;
use crate::confirm::{self, Confirmer};
use crate::metadata::Metadata;
use crate::metadata::permit_group;
use crate::metrics::Metrics;
use crate::replicas::SharedReplicas;

#[derive(Default)]
pub struct GroupCallers {
    joins: Callers<JoinOutcome>,
    syncs: Callers<Synced>,
    beats: Callers<ConsumerAnswer>,
    pub(super) others: Callers<()>,
}

impl Core for group::Coordinator {
    const TOPIC: &str = OFFSETS_TOPIC;
    const SUBJECT: &str = "group";
    type Waiting = GroupCallers;
    type Helper = ();

    fn deliver(&mut self, waiting: &mut GroupCallers) -> bool {
        for effect in self.take_effects() {
            match effect {
                group::Effect::Joined(ticket, answer) => send(&mut waiting.joins, ticket, answer),
                group::Effect::Synced(ticket, answer) => send(&mut waiting.syncs, ticket, answer),
                group::Effect::Beat(ticket, answer) => send(&mut waiting.beats, ticket, answer),
                group::Effect::Done(ticket, answer) => send(&mut waiting.others, ticket, answer),
            }
        }
        false
    }
}

pub struct Groups {
    pub(super) coordinators: Arc<Coordinators<group::Coordinator>>,
    replicas: Arc<SharedReplicas>,
    pub(super) metadata: Arc<Metadata>,
    confirmer: Confirmer,
    transactions: Arc<RemoteTransactions>,
    metrics: Arc<Metrics>,
}

impl Groups {
    pub(crate) fn new(
        coordinators: Arc<Coordinators<group::Coordinator>>,
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        confirmer: &Confirmer,
        transactions: &Arc<RemoteTransactions>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        Self {
            coordinators,
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            confirmer: confirmer.clone(),
            transactions: transactions.clone(),
            metrics: metrics.clone(),
        }
    }

    /// Returns only if a coordinator panics.
    pub(crate) async fn run(&self) -> Error {
        self.coordinators.clone().run().await
    }

    pub async fn find_coordinator(&self, rights: &Rights, group: &str) -> Result<Broker, Error> {
        permit_group(rights, Describe, group)?;
        self.coordinators.locate(group).await
    }

    /// The partition that takes a group's commits, for a caller who may make them.
    pub async fn offsets_partition(&self, rights: &Rights, group: &str) -> Result<PartitionId, Error> {
        permit_group(rights, Read, group)?;
        Ok(PartitionId::new(self.coordinators.create_topic().await?, partition_for(group)))
    }

    /// Whether this broker takes itself for the group's coordinator, but hears neither a controller nor
    /// any in-sync follower. It can then commit nothing, and has most likely been deposed.
    pub fn coordinates_cut_off(&self, group: &str) -> bool {
        let (me, image) = (self.metadata.own_id(), self.metadata.latest());
        let id =
            image.topic_named(OFFSETS_TOPIC).map(|topic| PartitionId::new(topic.id, partition_for(group)));
        id.and_then(|id| Some((id, image.partition(id)?.1))).is_some_and(|(id, partition)| {
            partition.leader == Some(me)
                && partition.isr.len() > 1
                && self.metrics.has_lost_controllers()
                && self
                    .replicas
                    .read(id, |replicas| !partition.isr.iter().any(|&id| replicas.has_leader_stream(id)))
        })
    }

    /// Waits until whatever the member is to be told is replicated.
    pub async fn consumer_heartbeat(
        &self,
        caller: &Caller,
        mut beat: ConsumerBeat,
    ) -> Result<ConsumerAnswer, Error> {
        // A pattern's matches are kept until the topics or the rules change, so both come from one image.
        let image = self.metadata.image()?;
        let rights = image.rights(&caller.identity).before(caller.link.clone());
        let term = self.term_for(&rights, Read, &beat.group).await?;
        beat.topics
            .iter()
            .flatten()
            .try_for_each(|topic| rights.require(Describe, Resource::Topic(topic)))?;
        if let Some(pattern) = term.with(|core, _| core.pattern_to_match(&beat, &image))? {
            beat.matches = Some(blocking(move || Matches::find(pattern, &image, &rights)).await?);
        }
        let ((), answer) = term.ask(
            |waiting| &mut waiting.beats,
            |core, ticket, now| core.consumer_heartbeat(&beat, ticket, &*self.metadata.image()?, now),
        )?;
        in_time(answer).await
    }

    /// Checks the epoch of a member that asks for its group's offsets.
    pub async fn check_reader(
        &self,
        rights: &Rights,
        group: &str,
        who: &MemberRef,
        epoch: i32,
    ) -> Result<(), Error> {
        self.term_for(rights, Describe, group).await?.with(|core, _| core.check_reader(group, who, epoch))?
    }

    /// Waits for the rebalance that it takes part in.
    pub async fn join(&self, rights: &Rights, join: Join) -> Result<JoinOutcome, Error> {
        let term = self.term_for(rights, Read, &join.group).await?;
        term.ask(
            |waiting| &mut waiting.joins,
            |core, ticket, now| core.join(join, ticket, &*self.metadata.image()?, now),
        )?
        .1
        .answer()
        .await
    }

    /// Waits until the leader's assignment is replicated.
    pub async fn sync(&self, rights: &Rights, sync: SyncRequest) -> Result<Synced, Error> {
        let term = self.term_for(rights, Read, &sync.group).await?;
        term.ask(|waiting| &mut waiting.syncs, |core, ticket, now| core.sync(sync, ticket, now))?
            .1
            .answer()
            .await
    }

    /// Waits for up to `max_wait`, and fails as soon as the member has something to do.
    pub async fn heartbeat(&self, rights: &Rights, beat: &Heartbeat) -> Result<(), Error> {
        let term = self.term_for(rights, Read, &beat.group).await?;
        let (wait, news) =
            term.ask(|waiting| &mut waiting.others, |core, ticket, now| core.heartbeat(beat, ticket, now))?;
        if wait.is_zero() { Ok(()) } else { timeout(wait, news.answer()).await.unwrap_or(Ok(())) }
    }

    pub async fn leave(
        &self,
        rights: &Rights,
        group: &str,
        members: &[MemberRef],
    ) -> Result<PartitionResults, Error> {
        self.term_for(rights, Read, group).await?.with(|core, now| core.leave(group, members, now))?
    }

    /// Waits until the accepted offsets are replicated.
    pub async fn commit_offsets(&self, rights: &Rights, commit: &Commit) -> Result<PartitionResults, Error> {
        let term = self.term_for(rights, Read, &commit.group).await?;
        let (sieve, offsets) = Sieve::readable(rights, &commit.offsets, |one| &one.topic);
        let commit =
            Commit { group: commit.group.clone(), member: commit.member.clone(), offsets, ..*commit };
        let action = || {
            let is_from_outside =
                commit.generation.is_none() && commit.within.is_none() && !commit.offsets.is_empty();
            let topics = || naming(commit.offsets.iter().map(|one| &one.topic));
            is_from_outside.then(|| {
                format!(
                    "reset the offsets of group {:?} in {}, by a commit from outside the group",
                    commit.group,
                    topics()
                )
            })
        };
        let stored = rights.reset(action, async {
            replicated(term.ask(
                |waiting| &mut waiting.others,
                |core, ticket, now| core.commit(&commit, ticket, &*self.metadata.image()?, now),
            )?)
            .await
        });
        Ok(sieve.merge(stored.await?))
    }

    /// As [`commit_offsets`](Self::commit_offsets), but they count only if the producer's transaction commits.
    pub async fn commit_offsets_within(
        &self,
        rights: &Rights,
        mut commit: Commit,
        claim: &Claim,
        writer: Writer,
    ) -> Result<PartitionResults, Error> {
        rights.require(Write, Resource::TransactionalId(&claim.name))?;
        let partition = self.term_for(rights, Read, &commit.group).await?.led.partition;
        let (guard, must_ask) =
            self.replicas.read(partition, |replicas| replicas.verification_guard(partition, writer))?;
        if must_ask {
            self.transactions.verify(claim, writer, &[partition].into()).await?;
        }
        commit.within = Some(Within { writer, guard });
        self.commit_offsets(rights, &commit).await
    }

    /// Stores the offsets that a mirror has read from its source, and waits until they are replicated.
    pub async fn copy_offsets(&self, copy: &GroupCopy) -> Result<Vec<Fate>, Error> {
        let term = self.term_for(&Rights::ALL, Read, &copy.group).await?;
        let fates = term.ask(
            |waiting| &mut waiting.others,
            |core, ticket, now| core.copy_offsets(copy, ticket, &*self.metadata.image()?, now),
        )?;
        replicated(fates).await
    }

    /// For the groups in one partition of their topic.
    pub async fn rewind_offsets(&self, partition: u32) -> Result<(), Error> {
        let term = self.coordinators.term_at(partition).await?;
        let done = term.ask(
            |waiting| &mut waiting.others,
            |core, ticket, _| core.rewind_offsets(ticket, &*self.metadata.image()?),
        )?;
        replicated(done).await
    }

    /// The partitions whose offsets a transaction may yet change, by topic name. Ask before reading the offsets.
    pub async fn unstable_offsets(
        &self,
        rights: &Rights,
        group: &str,
    ) -> Result<BTreeMap<String, BTreeSet<u32>>, Error> {
        let term = self.term_for(rights, Describe, group).await?;
        self.confirm_coordinating(&term).await?;
        let (log, image) = (self.coordinators.log_state(term.led)?, self.metadata.image()?);
        let mut unstable = term.with(|core, now| {
            core.catch_up(&log, now);
            core.unstable(group, &image)
        })?;
        unstable.retain(|topic, _| rights.sees_topic(topic));
        Ok(unstable)
    }

    /// The group's offsets in these topics, or in all, by topic name. They include every commit that was acknowledged
    /// before this call, and the `latest` also those that were still on their way to the log.
    pub async fn fetch_offsets(
        &self,
        rights: &Rights,
        group: &str,
        topics: Option<&[String]>,
        latest: bool,
    ) -> Result<(BTreeMap<String, TopicOffsets>, Withheld), Error> {
        let term = self.term_for(rights, Describe, group).await?;
        if latest {
            replicated(
                term.ask(|waiting| &mut waiting.others, |core, ticket, _| core.confirm(group, ticket))?,
            )
            .await?;
        } else {
            self.confirm_coordinating(&term).await?;
        }
        // A marker is acknowledged before the coordinator's task has seen it.
        let (log, image) = (self.coordinators.log_state(term.led), self.metadata.image()?);
        let (mut offsets, withheld) = term.with(|core, now| {
            log.iter().for_each(|log| core.catch_up(log, now));
            (core.offsets(group, topics, &image), core.withheld(group, topics.unwrap_or_default(), &image))
        })?;
        offsets.retain(|topic, _| rights.sees_topic(topic));
        Ok((offsets, withheld))
    }

    pub(super) async fn confirm_coordinating(&self, term: &Term<group::Coordinator>) -> Result<(), Error> {
        match self
            .confirmer
            .confirm_leading(vec![term.led.partition], confirm::PATIENCE)
            .await
            .into_values()
            .next()
        {
            Some(error) => Err(Error { code: ErrorCode::NotCoordinator, ..error }),
            // The leadership that was confirmed may be a later one.
            None => self
                .replicas
                .read(term.led.partition, |replicas| replicas.bounds(term.led))
                .map(drop)
                .map_err(|error| Error { code: ErrorCode::NotCoordinator, ..error }),
        }
    }

    pub async fn delete_offsets(
        &self,
        rights: &Rights,
        group: &str,
        partitions: &[(String, u32)],
    ) -> Result<PartitionResults, Error> {
        let term = self.term_for(rights, Delete, group).await?;
        let (sieve, partitions) = Sieve::readable(rights, partitions, |(topic, _)| topic);
        let topics = naming(partitions.iter().map(|(topic, _)| topic));
        let action =
            (!partitions.is_empty()).then(|| format!("delete the offsets of group {group:?} in {topics}"));
        let deleted = rights.change(action, async {
            replicated(term.ask(
                |waiting| &mut waiting.others,
                |core, ticket, _| core.delete_offsets(group, &partitions, ticket, &*self.metadata.image()?),
            )?)
            .await
        });
        Ok(sieve.merge(deleted.await?))
    }

    pub async fn describe(&self, rights: &Rights, group: &str) -> Result<Description, Error> {
        self.term_for(rights, Describe, group).await?.with(|core, _| core.describe(group))?
    }

    pub async fn delete(&self, rights: &Rights, group: &str) -> Result<(), Error> {
        let term = self.term_for(rights, Delete, group).await?;
        let delete = || term.ask(|waiting| &mut waiting.others, |core, ticket, _| core.delete(group, ticket));
        rights.change(format!("delete group {group:?}"), async { replicated(delete()?).await }).await
    }

    /// The groups that this broker coordinates, in order of name. It fails rather than leave any out.
    pub async fn list(&self, rights: &Rights) -> Result<Vec<Summary>, Error> {
        let mut groups = Vec::new();
        for index in 0..PARTITIONS {
            if let Some(term) = self.coordinators.term(index).await? {
                term.with(|core, _| groups.extend(core.list()))?;
            }
        }
        groups.retain(|group: &Summary| rights.sees_group(&group.name));
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    /// The groups that are loaded here, with their commits. This waits for no load, and copies every
    /// commit, so it belongs off the async runtime.
    pub fn loaded(&self) -> Vec<(Description, BTreeMap<String, TopicOffsets>)> {
        let (image, mut groups) = (self.metadata.latest(), Vec::new());
        for term in self.coordinators.serving() {
            for Summary { name, .. } in
                term.with(|core, _| core.list().collect::<Vec<_>>()).unwrap_or_default()
            {
                let found = term
                    .with(|core, _| Some((core.describe(&name).ok()?, core.offsets(&name, None, &image))));
                groups.extend(found.ok().flatten());
            }
        }
        groups
    }

    /// The only way to a group, and so the place where its rights are checked.
    pub(super) async fn term_for(
        &self,
        rights: &Rights,
        operation: Operation,
        group: &str,
    ) -> Result<Arc<Term<group::Coordinator>>, Error> {
        permit_group(rights, operation, group)?;
        self.coordinators.term_of(group).await
    }
}

/// For the audit trail.
pub(crate) fn naming<'a>(topics: impl Iterator<Item = &'a String>) -> String {
    let topics = BTreeSet::from_iter(topics);
    raftline_proto::ids::list_some(topics.iter().map(|topic| format!("topic {topic:?}")), 10, topics.len())
}

/// The verdicts of the authorizer on a list of partitions, of which the coordinator gets those that passed.
struct Sieve(PartitionResults);

impl Sieve {
    fn readable<T: Clone>(rights: &Rights, items: &[T], topic: impl Fn(&T) -> &str) -> (Sieve, Vec<T>) {
        let verdicts: PartitionResults =
            items.iter().map(|item| rights.require(Read, Resource::Topic(topic(item)))).collect();
        let passed =
            items.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok()).map(|(item, _)| item.clone());
        let passed = passed.collect();
        (Sieve(verdicts), passed)
    }

    fn merge(mut self, of_passed: PartitionResults) -> PartitionResults {
        self.0
            .iter_mut()
            .filter(|verdict| verdict.is_ok())
            .zip(of_passed)
            .for_each(|(place, verdict)| *place = verdict);
        self.0
    }
}
