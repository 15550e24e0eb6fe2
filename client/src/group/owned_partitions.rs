//! The partitions that a member holds, what the application knows of each, and what is to be committed.
//! No I/O and no clock.
//!
//! A partition that the application knows of is let go only after the application has been told, has
//! come back, and the last commit has been answered. The exception is a loss, after which nothing is
//! committed. Commits go one at a time and carry the latest offsets, so a retry never moves one back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use raftline_proto::TopicId;

use crate::{Error, ErrorKind, Position, Result, TopicPartition};

/// Commits that await their answer.
const MAX_TICKETS: usize = 10_000;

/// Errors that the application has not taken yet. Later ones are dropped.
const MAX_ERRORS: usize = 100;

pub(super) type Ticket = u64;

/// Where reading starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Start {
    pub topic_id: TopicId,
    /// `None` if there is no commit, and the reset policy is to fail.
    pub position: Option<Position>,
    pub is_committed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Notice {
    Assigned(Vec<(TopicPartition, Start)>),
    Revoked(Vec<TopicPartition>),
    Lost(Vec<TopicPartition>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// Its committed offset is being fetched.
    #[default]
    Loading,
    /// The application is yet to hear of it.
    Ready(Start),
    Active,
    /// The application is yet to hear that it must let go.
    Revoked,
    /// The application has heard, and may commit until it comes back.
    Told,
    /// It waits for its last commit.
    Releasing,
}

#[derive(Debug, Default)]
struct Holding {
    stage: Stage,
    topic_id: Option<TopicId>,
    /// The offset after what the application has received.
    received: Option<u64>,
    /// The offset to commit, until the coordinator has answered for it.
    due: Option<u64>,
    /// The last offset that was due, or else the one that was loaded.
    latest: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct OwnedPartitions {
    auto_commit: bool,
    held: BTreeMap<TopicPartition, Holding>,
    /// Each with the offset that the application had reached.
    lost: BTreeMap<TopicPartition, Option<u64>>,
    /// Where the application has got further since it last came back.
    unhandled: Vec<TopicPartition>,
    /// These two spare a search for each record.
    may_have_notice: bool,
    has_told: bool,
    tickets: BTreeMap<Ticket, Vec<TopicPartition>>,
    next_ticket: Ticket,
    /// The commit in flight, and the first ticket that it does not cover.
    sent: (BTreeMap<TopicPartition, u64>, Ticket),
    pub outcomes: Vec<(Ticket, Result<()>)>,
    pub errors: VecDeque<Error>,
}

impl Holding {
    fn is_known(&self) -> bool {
        matches!(self.stage, Stage::Active | Stage::Revoked | Stage::Told)
    }

    /// Returns whether it had nothing to commit before, and has now.
    fn want(&mut self, offset: Option<u64>) -> bool {
        let is_new = offset.is_some() && offset != self.latest;
        if is_new {
            self.latest = offset;
        }
        is_new && std::mem::replace(&mut self.due, offset).is_none()
    }
}

impl OwnedPartitions {
    pub fn new(auto_commit: bool) -> Self {
        Self { auto_commit, ..Self::default() }
    }

    pub fn all(&self) -> BTreeSet<TopicPartition> {
        self.held.keys().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The partitions that the application holds, as far as it knows.
    pub fn known(&self) -> Vec<TopicPartition> {
        self.select(Holding::is_known)
    }

    /// Those that the reader has been given, and is to go on with.
    pub fn active(&self) -> Vec<TopicPartition> {
        self.select(|holding| holding.stage == Stage::Active)
    }

    pub fn loading(&self) -> Vec<TopicPartition> {
        self.select(|holding| holding.stage == Stage::Loading)
    }

    pub fn topic_ids(&self) -> impl Iterator<Item = (&TopicPartition, TopicId)> {
        self.held.iter().filter_map(|(partition, holding)| Some((partition, holding.topic_id?)))
    }

    pub fn is_handing_over(&self) -> bool {
        self.held.values().any(|one| matches!(one.stage, Stage::Revoked | Stage::Told | Stage::Releasing))
    }

    pub fn has_untold_loss(&self) -> bool {
        !self.lost.is_empty()
    }

    pub fn are_all_active(&self) -> bool {
        self.held.values().all(|holding| holding.stage == Stage::Active)
    }

    pub fn add(&mut self, partition: TopicPartition) {
        self.held.entry(partition).or_default();
    }

    pub fn on_loaded(&mut self, partition: &TopicPartition, start: Start) {
        if let Some(holding) = self.held.get_mut(partition).filter(|one| one.stage == Stage::Loading) {
            (holding.stage, holding.topic_id) = (Stage::Ready(start), Some(start.topic_id));
            self.may_have_notice = true;
        }
    }

    /// Starts to hand over the partitions that `goes` picks. Returns whether there were any.
    pub fn revoke(&mut self, goes: impl Fn(&TopicPartition) -> bool) -> bool {
        let mut any = false;
        self.held.retain(|partition, holding| {
            if !goes(partition) {
                return true;
            } else if holding.stage == Stage::Active {
                (holding.stage, self.may_have_notice) = (Stage::Revoked, true);
            }
            any = true;
            !matches!(holding.stage, Stage::Loading | Stage::Ready(_))
        });
        any
    }

    /// Drops the partitions that `goes` picks, and fails their commits. Returns whether there were any.
    pub fn lose(&mut self, goes: impl Fn(&TopicPartition) -> bool, cause: &str) -> bool {
        let gone: BTreeMap<_, _> = self.held.extract_if(.., |partition, _| goes(partition)).collect();
        let known = gone.iter().filter(|(_, holding)| holding.is_known());
        self.lost.extend(known.map(|(partition, holding)| (partition.clone(), holding.received)));
        self.may_have_notice = true;
        let uncommitted = gone.iter().filter(|(_, holding)| {
            holding.due.is_some() || (self.auto_commit && holding.received > holding.latest)
        });
        let cause = Error::new(ErrorKind::CommitRefused, format!("this member has lost it: {cause}"))
            .with_help("its next owner goes on from the last commit, so some records may be read again");
        let refused = uncommitted.map(|(partition, _)| (partition.clone(), cause.clone())).collect();
        self.refuse(refused, Ticket::MAX);
        !gone.is_empty()
    }

    /// The next thing that the application must hear. It gets no record before it has heard all.
    pub fn next_notice(&mut self) -> Option<Notice> {
        if !self.may_have_notice {
            return None;
        } else if !self.lost.is_empty() {
            return Some(Notice::Lost(std::mem::take(&mut self.lost).into_keys().collect()));
        }
        let revoked = self.select(|holding| holding.stage == Stage::Revoked);
        if !revoked.is_empty() {
            self.advance(Stage::Revoked, Stage::Told);
            self.has_told = true;
            return Some(Notice::Revoked(revoked));
        }
        let mut assigned = Vec::new();
        for (partition, holding) in &mut self.held {
            let Stage::Ready(start) = holding.stage else { continue };
            holding.stage = Stage::Active;
            if let Some(Position::Offset(offset)) = start.position {
                (holding.received, holding.latest) = (Some(offset), start.is_committed.then_some(offset));
                self.unhandled.push(partition.clone());
            }
            assigned.push((partition.clone(), start));
        }
        self.may_have_notice = false;
        (!assigned.is_empty()).then_some(Notice::Assigned(assigned))
    }

    /// The application has received what lies before `offset`, or has chosen to go on from there.
    pub fn on_received(&mut self, partition: TopicPartition, offset: u64) {
        if let Some(holding) = self.held.get_mut(&partition).filter(|holding| holding.is_known())
            && holding.received.replace(offset) != Some(offset)
        {
            self.unhandled.push(partition);
        }
    }

    /// With the losses that the application has not heard of, so that a commit of these is refused.
    pub fn all_received(&self) -> BTreeMap<TopicPartition, u64> {
        let known = self.held.iter().filter(|(_, holding)| holding.is_known());
        let known = known.filter_map(|(partition, holding)| Some((partition.clone(), holding.received?)));
        known
            .chain(
                self.lost.iter().filter_map(|(partition, received)| Some((partition.clone(), (*received)?))),
            )
            .collect()
    }

    /// The application is done with all that it was given. Returns whether that leaves new work.
    pub fn on_return(&mut self) -> bool {
        let mut has_work = false;
        for partition in self.unhandled.drain(..).filter(|_| self.auto_commit) {
            if let Some(holding) = self.held.get_mut(&partition) {
                has_work |= holding.want(holding.received);
            }
        }
        if std::mem::take(&mut self.has_told) {
            self.advance(Stage::Told, Stage::Releasing);
            has_work = true;
        }
        has_work
    }

    /// Lets everything go without waiting for the application, and commits only what is due already.
    pub fn abandon(&mut self) {
        self.revoke(|_| true);
        self.held.values_mut().for_each(|holding| holding.stage = Stage::Releasing);
        self.unhandled.clear();
        self.lost.clear();
    }

    /// Asks for a commit of all of `offsets` or, if one is not the application's to commit, of none.
    pub fn commit(&mut self, offsets: BTreeMap<TopicPartition, u64>) -> Result<Ticket> {
        if self.tickets.len() >= MAX_TICKETS {
            let message = format!("{MAX_TICKETS} commits are waiting for the coordinator already");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        for (partition, &offset) in &offsets {
            let refusal = match self.held.get(partition).filter(|holding| holding.is_known()) {
                None => Error::new(ErrorKind::CommitRefused, "this member does not hold it"),
                Some(holding) if Some(offset) > holding.received => {
                    Error::new(ErrorKind::InvalidInput, "the records before it have not all been received")
                }
                Some(_) => continue,
            };
            return Err(refusal.during(format_args!("cannot commit offset {offset} of {partition}")));
        }
        for (partition, &offset) in &offsets {
            self.held.get_mut(partition).expect("it was just checked").want(Some(offset));
        }
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        match offsets.into_keys().filter(|partition| self.held[partition].due.is_some()).collect::<Vec<_>>() {
            partitions if partitions.is_empty() => self.outcomes.push((ticket, Ok(()))),
            partitions => _ = self.tickets.insert(ticket, partitions),
        }
        Ok(ticket)
    }

    /// Drops the partitions whose handover is complete.
    pub fn release(&mut self) {
        self.held.retain(|_, holding| holding.stage != Stage::Releasing || holding.due.is_some());
    }

    pub fn has_due(&self) -> bool {
        self.held.values().any(|holding| holding.due.is_some())
    }

    /// Whether someone waits for what is due.
    pub fn is_commit_urgent(&self) -> bool {
        !self.tickets.is_empty() || self.held.values().any(|holding| holding.stage == Stage::Releasing)
    }

    pub fn start_commit(&mut self) -> Vec<(TopicPartition, TopicId, u64)> {
        let due = self
            .held
            .iter()
            .filter_map(|(partition, one)| Some((partition.clone(), one.topic_id?, one.due?)));
        let due: Vec<_> = due.collect();
        self.sent = (
            due.iter().map(|(partition, _, offset)| (partition.clone(), *offset)).collect(),
            self.next_ticket,
        );
        due
    }

    /// The commit in flight is final: `refusal` says why a partition's offset was not stored.
    pub fn on_committed(&mut self, refusal: impl Fn(&TopicPartition) -> Option<Error>) {
        let (sent, first_uncovered) = std::mem::take(&mut self.sent);
        let mut refused = BTreeMap::new();
        for (partition, offset) in sent {
            let Some(holding) = self.held.get_mut(&partition) else { continue };
            let was_latest = holding.due.take_if(|due| *due == offset).is_some();
            if let Some(error) = refusal(&partition) {
                // Asking for the same offset again must reach the coordinator.
                holding.latest = holding.latest.filter(|_| !was_latest);
                refused.insert(partition, error);
            }
        }
        self.refuse(refused, first_uncovered);
        self.finish_tickets(first_uncovered);
    }

    pub fn report(&mut self, error: Error) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push_back(error);
        }
    }

    /// Tells whoever waits for these commits, or else the reader.
    fn refuse(&mut self, refused: BTreeMap<TopicPartition, Error>, first_uncovered: Ticket) {
        let describe =
            |(partition, error): (_, &Error)| error.during(format_args!("cannot commit {partition}"));
        let mut is_heard = false;
        self.tickets.retain(|&ticket, partitions| {
            let refusal = partitions.iter().find_map(|partition| refused.get_key_value(partition));
            let is_final = |(partition, _): &(&_, _)| {
                ticket < first_uncovered || self.held.get(*partition).is_none_or(|one| one.due.is_none())
            };
            let Some(refusal) = refusal.filter(is_final) else { return true };
            self.outcomes.push((ticket, Err(describe(refusal))));
            is_heard = true;
            false
        });
        if let Some(refusal) = refused.first_key_value().filter(|_| !is_heard) {
            self.report(describe(refusal));
        }
    }

    fn finish_tickets(&mut self, first_uncovered: Ticket) {
        let is_due =
            |partition: &TopicPartition| self.held.get(partition).is_some_and(|one| one.due.is_some());
        let done =
            self.tickets.extract_if(.., |&ticket, all| ticket < first_uncovered || !all.iter().any(is_due));
        self.outcomes.extend(done.map(|(ticket, _)| (ticket, Ok(()))));
    }

    fn advance(&mut self, from: Stage, to: Stage) {
        self.held.values_mut().filter(|holding| holding.stage == from).for_each(|holding| holding.stage = to);
    }

    fn select(&self, wanted: impl Fn(&Holding) -> bool) -> Vec<TopicPartition> {
        self.held
            .iter()
            .filter(|(_, holding)| wanted(holding))
            .map(|(partition, _)| partition.clone())
            .collect()
    }
}
