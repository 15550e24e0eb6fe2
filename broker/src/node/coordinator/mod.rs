//! The shell around the coordinators of [groups](crate::group) and of [transactions](crate::transaction). The
//! group calls of every protocol enter here.
//!
//! Each led partition of their two topics has a coordinator behind a lock of its own, which is
//! never held together with the replicas' lock. Requests enter it directly. Its task, in `driver`,
//! loads it, moves its writes to the log and keeps its time.
//!
//! A call for a group may fail with `NotCoordinator`, `CoordinatorLoading` or
//! `CoordinatorNotAvailable`. Dropping a call undoes nothing.

mod consumer;
mod cores;
mod discovery;
mod driver;
mod markers;
mod remote;
mod term;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::access::Operation::{Delete, Describe, Read, Write};
use raftline_metadata::access::{Resource, Rights};
use raftline_proto::batch::Writer;
use raftline_proto::{Error, ErrorCode};
use tokio::sync::watch;
use tokio::time::timeout;

pub use driver::run;
pub use remote::Claim;

use cores::Core;
use raftline_coordinator::group::{
    Commit, Description, Heartbeat, Join, JoinOutcome, MemberRef, PARTITIONS, PartitionResults, Summary,
    SyncRequest, Synced, TopicOffsets, Within,
};
use raftline_coordinator::{group, transaction};
use term::{Pending, Term};

use super::peers::Peers;
use super::{Node, confirm};

/// How long a change may wait for its replicas: longer than it takes to fence a frozen one.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Coordinating {
    groups: Coordinators<group::Coordinator>,
    transactions: Coordinators<transaction::Coordinator>,
    /// Verification calls can wait on marker writes, so each kind has its own connections.
    asking: Peers,
    marking: Peers,
}

/// The state of each partition of an internal topic on this broker.
struct Coordinators<C: Core> {
    slots: Vec<watch::Sender<Slot<C>>>,
    /// Lets one of many first calls create the topic.
    creating: tokio::sync::Mutex<()>,
}

enum Slot<C: Core> {
    /// Not led, or not loaded yet.
    Vacant,
    Serving(Arc<Term<C>>),
    /// This broker leads the partition, but cannot read its log.
    Failed(Error),
}

impl<C: Core> Coordinators<C> {
    /// The coordinators that are loaded. This waits for no load.
    fn serving(&self) -> impl Iterator<Item = Arc<Term<C>>> {
        self.slots.iter().filter_map(|slot| {
            if let Slot::Serving(term) = &*slot.borrow() { Some(term.clone()) } else { None }
        })
    }
}

impl<C: Core> Default for Coordinators<C> {
    fn default() -> Self {
        Self {
            slots: (0..PARTITIONS).map(|_| watch::Sender::new(Slot::Vacant)).collect(),
            creating: Default::default(),
        }
    }
}

impl Node {
    /// Waits for the rebalance that it takes part in.
    pub async fn join_group(&self, rights: &Rights, join: Join) -> Result<JoinOutcome, Error> {
        let term = self.term_for(rights, Read, &join.group).await?;
        term.ask(
            |waiting| &mut waiting.joins,
            |core, ticket, now| core.join(join, ticket, &*self.image()?, now),
        )?
        .1
        .answer()
        .await
    }

    /// Waits until the leader's assignment is replicated.
    pub async fn sync_group(&self, rights: &Rights, sync: SyncRequest) -> Result<Synced, Error> {
        let term = self.term_for(rights, Read, &sync.group).await?;
        term.ask(|waiting| &mut waiting.syncs, |core, ticket, now| core.sync(sync, ticket, now))?
            .1
            .answer()
            .await
    }

    /// Waits for up to `max_wait`, and fails as soon as the member has something to do.
    pub async fn group_heartbeat(&self, rights: &Rights, beat: &Heartbeat) -> Result<(), Error> {
        let term = self.term_for(rights, Read, &beat.group).await?;
        let (wait, news) =
            term.ask(|waiting| &mut waiting.others, |core, ticket, now| core.heartbeat(beat, ticket, now))?;
        if wait.is_zero() { Ok(()) } else { timeout(wait, news.answer()).await.unwrap_or(Ok(())) }
    }

    pub async fn leave_group(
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
        let accepted = term.ask(
            |waiting| &mut waiting.others,
            |core, ticket, now| core.commit(&commit, ticket, &*self.image()?, now),
        )?;
        Ok(sieve.merge(replicated(accepted).await?))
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
        let (guard, must_ask) = self.read(|replicas| replicas.verification_guard(partition, writer))?;
        if must_ask {
            self.verify_transaction(claim, writer, &[partition].into()).await?;
        }
        commit.within = Some(Within { writer, guard });
        self.commit_offsets(rights, &commit).await
    }

    /// The partitions whose offsets a transaction may yet change, by topic name. Ask before reading the offsets.
    pub async fn unstable_offsets(
        &self,
        rights: &Rights,
        group: &str,
    ) -> Result<BTreeMap<String, BTreeSet<u32>>, Error> {
        let term = self.term_for(rights, Describe, group).await?;
        self.confirm_coordinating(&term).await?;
        let (log, image) = (self.progress(term.led)?, self.image()?);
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
    ) -> Result<BTreeMap<String, TopicOffsets>, Error> {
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
        let (log, image) = (self.progress(term.led), self.image()?);
        let mut offsets = term.with(|core, now| {
            log.iter().for_each(|log| core.catch_up(log, now));
            core.offsets(group, topics, &image)
        })?;
        offsets.retain(|topic, _| rights.sees_topic(topic));
        Ok(offsets)
    }

    async fn confirm_coordinating(&self, term: &Term<group::Coordinator>) -> Result<(), Error> {
        match self.confirm_leading([term.led.partition], confirm::PATIENCE).await.into_values().next() {
            Some(error) => Err(Error { code: ErrorCode::NotCoordinator, ..error }),
            // The leadership that was confirmed may be a later one.
            None => self
                .read(|replicas| replicas.bounds(term.led))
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
        let accepted = term.ask(
            |waiting| &mut waiting.others,
            |core, ticket, _| core.delete_offsets(group, &partitions, ticket, &*self.image()?),
        )?;
        Ok(sieve.merge(replicated(accepted).await?))
    }

    pub async fn describe_group(&self, rights: &Rights, group: &str) -> Result<Description, Error> {
        self.term_for(rights, Describe, group).await?.with(|core, _| core.describe(group))?
    }

    pub async fn delete_group(&self, rights: &Rights, group: &str) -> Result<(), Error> {
        let term = self.term_for(rights, Delete, group).await?;
        replicated(term.ask(|waiting| &mut waiting.others, |core, ticket, _| core.delete(group, ticket))?)
            .await
    }

    /// The groups that this broker coordinates, in order of name. It fails rather than leave any out.
    pub async fn list_groups(&self, rights: &Rights) -> Result<Vec<Summary>, Error> {
        let mut groups = Vec::new();
        for index in 0..PARTITIONS {
            if let Some(term) = self.term::<group::Coordinator>(index).await? {
                term.with(|core, _| groups.extend(core.list()))?;
            }
        }
        groups.retain(|group: &Summary| rights.sees_group(&group.name));
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    /// The groups that are loaded here, with their commits. This waits for no load, and copies every
    /// commit, so it belongs off the async runtime.
    pub fn loaded_groups(&self) -> Vec<(Summary, BTreeMap<String, TopicOffsets>)> {
        let (image, mut groups) = (self.image.borrow().clone(), Vec::new());
        for term in self.coordinating.groups.serving() {
            for group in term.with(|core, _| core.list().collect::<Vec<_>>()).unwrap_or_default() {
                let commits = term.with(|core, _| core.offsets(&group.name, None, &image));
                groups.extend(commits.map(|commits| (group, commits)));
            }
        }
        groups
    }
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

async fn replicated<T>((accepted, done): (T, Pending<()>)) -> Result<T, Error> {
    in_time(done).await.map(|()| accepted)
}

async fn in_time<T>(pending: Pending<T>) -> Result<T, Error> {
    let late = |_| {
        let seconds = WRITE_PATIENCE.as_secs();
        let message = format!("the coordinator could not replicate the change within {seconds} s");
        Error::new(ErrorCode::TimedOut, message)
    };
    timeout(WRITE_PATIENCE, pending.answer()).await.map_err(late)?
}
