//! The decisions of the active controller, with no I/O, clock or randomness.
//!
//! The caller feeds a [`Decider`] with [`Command`]s, which get a reply, and [`Event`]s, which are
//! news about brokers. Whenever [`Decider::due`] has come it asks for a [`Round`], commits the
//! round's entry, and only then sends the replies and carries the effects out. If the entry does not
//! commit, the caller throws the decider away.
//!
//! That is always safe, because a decider holds only soft state. Every entry leaves a valid image,
//! and a new decider checks every partition against the rules, so it finishes whatever work its
//! predecessor left half done.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod access;
mod adopt_logs;
mod ailments;
mod brokers;
mod command;
mod draft;
mod elections;
mod growth;
mod internal;
mod leaders;
mod liveness;
mod moves;
mod operations;
mod placement;
pub mod plan;
mod proposals;
pub mod quorum_recovery;
mod refused;
mod repair;
mod settings;
#[cfg(test)]
mod tests;
mod topics;
mod unclean_recovery;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use raftline_metadata::{ApplyError, Broker, Feature, Image, Level, Record, Values, Voter};
use raftline_proto::{
    BrokerId, ClusterId, ControllerEpoch, ControllerId, Error, ErrorCode, IncarnationId, Now, PartitionId,
    ids,
};

pub use access::{AccessChange, FirstAccess, SetUser};
pub use brokers::verify;
pub use command::{
    AlterSettings, AlterTopic, Caller, Command, CreateTopic, Effect, Event, LogEnd, Proposal, ProposalKind,
    Registration, Reply, Round, Symptoms, Ticket,
};
pub use leaders::Appointment;
pub use operations::Operation;
pub use proposals::MAX_PROPOSALS;
pub use upgrade::Announcements;

use self::brokers::Arrival;
use self::draft::Draft;
use self::leaders::Returns;
use self::liveness::Session;
use self::placement::Placer;
use self::repair::Sweep;
use self::unclean_recovery::Recovery;

/// The size at which an entry takes no more changes.
pub const ENTRY_BYTES: usize = 1 << 20;

const MAX_QUEUED_COMMANDS: usize = 20_000;

/// Who decides, and under which limits.
#[derive(Clone, Debug)]
pub struct DeciderConfig {
    pub id: ControllerId,
    pub epoch: ControllerEpoch,
    pub voters: Vec<Voter>,
    /// Used only if the cluster has not been founded yet.
    pub founding: Founding,
    /// `None` if this controller does not authenticate.
    pub first_access: Option<FirstAccess>,
    pub session_timeout: Duration,
    /// [`ENTRY_BYTES`], or less to make small clusters work in slices too.
    pub entry_bytes: usize,
}

/// What a new cluster starts with.
#[derive(Clone, Debug)]
pub struct Founding {
    pub id: ClusterId,
    /// The highest level that all founding controllers speak.
    pub level: Level,
    /// Checked, and in canonical form. At a level with no cluster settings they are left out.
    pub settings: Values,
}

impl Founding {
    pub fn new(id: ClusterId) -> Founding {
        Founding { id, level: Level::NEWEST, settings: Values::new() }
    }
}

#[derive(Debug)]
pub struct Decider {
    decider_config: DeciderConfig,
    queue: VecDeque<(Ticket, Command)>,
    /// One for each registered broker.
    sessions: BTreeMap<BrokerId, Session>,
    arrivals: BTreeMap<BrokerId, Arrival>,
    /// Runs that knew of their registration before another took their place, the latest first.
    replaced_incarnations: VecDeque<(BrokerId, IncarnationId)>,
    sweeps: BTreeMap<BrokerId, Sweep>,
    recovery: Recovery,
    ward: ailments::Ward,
    placer: Placer,
    /// The moving partitions that may be able to take a step.
    stirred_moves: BTreeSet<PartitionId>,
    returns: Returns,
    grown_in: Option<growth::Room>,
    refused_topics: refused::RefusedTopics,
    /// Silence before this time does not count: this controller was not listening.
    listening_since: Duration,
    /// When a broker last registered.
    last_arrival: Duration,
    last_round: Duration,
    due: Duration,
}

/// How far a command got in one round.
enum CommandOutcome {
    Done(Reply),
    /// The entry is full. The command runs again, from the start, in the next round.
    Again,
    /// The command is answered when a sweep of the partitions has finished.
    Parked,
}

impl Decider {
    /// `image` must include every entry of earlier controller epochs.
    pub fn new(decider_config: DeciderConfig, image: &Image, now: Now) -> Decider {
        let brokers = image.brokers().count();
        let inherit = |broker: &Broker| (broker.id, Session::inherited(broker.epoch, brokers, now));
        Decider {
            decider_config,
            queue: VecDeque::new(),
            sessions: image.brokers().map(inherit).collect(),
            arrivals: BTreeMap::new(),
            replaced_incarnations: VecDeque::new(),
            sweeps: image.brokers().map(|broker| (broker.id, Sweep::audit(broker))).collect(),
            recovery: Recovery::default(),
            ward: Default::default(),
            placer: Placer::default(),
            stirred_moves: image.moving().collect(),
            returns: Returns::default(),
            grown_in: None,
            refused_topics: Default::default(),
            listening_since: now.uptime,
            last_arrival: now.uptime,
            last_round: now.uptime,
            due: Duration::ZERO,
        }
    }

    /// Queues a command. Some later round holds the one reply to `ticket`.
    pub fn submit(&mut self, ticket: Ticket, command: Command) -> Result<(), Error> {
        if self.queue.len() >= MAX_QUEUED_COMMANDS {
            let message = format!("the controller is busy: {MAX_QUEUED_COMMANDS} requests are waiting");
            return Err(Error::new(ErrorCode::Unavailable, message));
        }
        self.queue.push_back((ticket, command));
        self.due = Duration::ZERO;
        Ok(())
    }

    /// The uptime at which the next round is wanted.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// Decides on `image`, which must include the entry of the previous round. An error is a broken
    /// invariant, caught before it could reach the log.
    pub fn decide(&mut self, image: &Image, now: Now) -> Result<Round, ApplyError> {
        let mut draft = Draft::new(image, self.decider_config.entry_bytes);
        self.take_office(&mut draft)?;
        self.review_sessions(&mut draft, now)?;
        self.review_health(&mut draft, now)?;
        self.run_commands(&mut draft, now)?;
        self.repair(&mut draft, now)?;
        self.note_changes(&mut draft, image, now);
        self.recover(&mut draft, now)?;
        self.grow_topics(&mut draft)?;
        self.note_changes(&mut draft, image, now);
        self.advance_moves(&mut draft)?;
        self.return_leaders(&mut draft, now)?;
        self.note_changes(&mut draft, image, now);
        if !self.queue.is_empty() || !self.sweeps.is_empty() || !self.stirred_moves.is_empty() {
            self.due = Duration::ZERO;
        }
        Ok(draft.finish(self.ward.time(now)))
    }

    /// Passes the partitions that the draft has changed on to whatever waits for such changes.
    fn note_changes(&mut self, draft: &mut Draft, before: &Image, now: Now) {
        for id in draft.take_changed() {
            let Some((_, partition)) = draft.image().partition(id) else { continue };
            self.returns.consider(id, partition, now);
            self.recovery.consider(draft.image(), id, partition, now);
            if partition.moving.is_some() {
                self.stirred_moves.insert(id);
            } else if before.partition(id).is_none_or(|(_, old)| old.replicas[0] != partition.replicas[0]) {
                self.placer.recount();
            }
        }
    }

    fn take_office(&mut self, draft: &mut Draft) -> Result<(), ApplyError> {
        let DeciderConfig { id, epoch, ref voters, ref founding, .. } = self.decider_config;
        if draft.image().cluster_id().is_none() {
            let cause = format!("controller {id} founded the cluster");
            draft.push(
                cause.clone(),
                vec![Record::ClusterFounded { id: founding.id, level: founding.level }],
            )?;
            if !founding.settings.is_empty() && draft.image().has(Feature::ClusterSettings) {
                draft.push(cause, vec![Record::ClusterSettingsSet(founding.settings.clone())])?;
            }
        }
        if draft.image().controller() != Some((id, epoch)) {
            let cause = format!("controller {id} was elected in epoch {epoch}");
            draft.push(cause, vec![Record::ControllerElected { id, epoch }])?;
        }
        if draft.image().voters() != voters {
            let cause = format!("the voters are {}", ids::list(voters.iter().map(|voter| voter.id)));
            draft.push(cause, vec![Record::QuorumSet(voters.clone())])?;
        }
        self.decider_config.first_access.take().map_or(Ok(()), |first| access::start(draft, &first))
    }

    fn set_voters(
        &mut self,
        draft: &mut Draft,
        voters: &[Voter],
        cause: &str,
    ) -> Result<CommandOutcome, Failure> {
        self.decider_config.voters = voters.to_vec();
        draft.push(cause.into(), vec![Record::QuorumSet(voters.to_vec())])?;
        Ok(CommandOutcome::Done(Reply::Done))
    }

    fn run_commands(&mut self, draft: &mut Draft, now: Now) -> Result<(), ApplyError> {
        // Commands get half of the entry, so that a flood of them cannot hold repair up.
        while draft.room() > self.decider_config.entry_bytes / 2
            && let Some((ticket, command)) = self.queue.pop_front()
        {
            let progress = self.run(draft, ticket, &command, now);
            draft.user = None;
            match progress {
                Ok(CommandOutcome::Done(reply)) => draft.reply(ticket, Ok(reply)),
                Ok(CommandOutcome::Parked) => {}
                Ok(CommandOutcome::Again) => {
                    self.queue.push_front((ticket, command));
                    break;
                }
                Err(Failure::Refused(error)) => draft.reply(ticket, Err(error)),
                Err(Failure::Broken(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn run(
        &mut self,
        draft: &mut Draft,
        ticket: Ticket,
        command: &Command,
        now: Now,
    ) -> Result<CommandOutcome, Failure> {
        match command {
            Command::By(user, command) => {
                draft.user = Some(user.clone());
                self.run(draft, ticket, command, now)
            }
            Command::Access(change) => access::change(draft, change),
            Command::Register(registration) => self.register(draft, ticket, registration, now),
            Command::SetVoters { voters, cause } => self.set_voters(draft, voters, cause),
            Command::AlterPartitions { caller, proposals } => {
                self.alter_partitions(draft, caller, proposals, now)
            }
            Command::Operate(operation) => self.operate(draft, operation, now),
            Command::AlterSettings(request) => settings::alter(draft, request),
            Command::Upgrade { heard, dry_run } => self.upgrade(draft, heard, *dry_run),
            Command::CreateTopic(request) => self.create_topic(draft, request, now),
            Command::AlterTopic(request) => self.alter_topic(draft, request),
            Command::DeleteTopic { name, id } => self.delete_topic(draft, name, *id),
        }
    }

    fn wake_by(&mut self, uptime: Duration) {
        self.due = self.due.min(uptime);
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Refused(#[from] Error),
    #[error(transparent)]
    Broken(#[from] ApplyError),
}

fn refuse<T, E: From<Error>>(code: ErrorCode, message: String, help: impl Into<String>) -> Result<T, E> {
    Err(Error::new(code, message).with_help(help).into())
}
