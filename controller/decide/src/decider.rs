//! Runs the managers in order, once in each round, and routes commands and events to them.

use std::collections::VecDeque;
use std::time::Duration;

use raftline_metadata::{ApplyError, Image, Partition};
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode, Now, PartitionId};

use super::brokers::BrokerManager;
use super::command::Command;
use super::deletions::DeletionManager;
use super::draft::Draft;
use super::growth::TopicGrowth;
use super::leaders::PreferredLeaders;
use super::moves::MoveManager;
use super::office::DeciderConfig;
use super::round::{CommandOutcome, Event, Failure, Round, Ticket};
use super::topics::TopicManager;
use super::unclean_recovery::UncleanRecovery;
use super::{access, mirrors, operations, proposals, settings, upgrade};

const MAX_QUEUED_COMMANDS: usize = 20_000;

#[derive(Debug)]
pub struct Decider {
    config: DeciderConfig,
    queue: VecDeque<(Ticket, Command)>,
    due: Duration,
    brokers: BrokerManager,
    topics: TopicManager,
    deletions: DeletionManager,
    growth: TopicGrowth,
    partitions: PartitionManagers,
}

/// The managers that wait for partitions to change.
#[derive(Debug)]
struct PartitionManagers {
    recovery: UncleanRecovery,
    preferred: PreferredLeaders,
    moves: MoveManager,
}

impl PartitionManagers {
    fn consider(&mut self, image: &Image, id: PartitionId, partition: &Partition, now: Now) {
        self.recovery.consider(image, id, partition, now);
        self.preferred.consider(id, partition, now);
        self.moves.consider(id, partition);
    }
}

impl Decider {
    /// `image` must include every entry of earlier controller epochs.
    pub fn new(config: DeciderConfig, image: &Image, now: Now) -> Decider {
        Decider {
            queue: VecDeque::new(),
            due: Duration::ZERO,
            brokers: BrokerManager::new(image, config.session_timeout, now),
            topics: TopicManager::default(),
            deletions: DeletionManager::new(now),
            growth: TopicGrowth::default(),
            partitions: PartitionManagers {
                recovery: UncleanRecovery::default(),
                preferred: PreferredLeaders::default(),
                moves: MoveManager::new(image),
            },
            config,
        }
    }

    pub fn config(&self) -> &DeciderConfig {
        &self.config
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

    #[cfg(test)]
    pub(crate) fn drop_queued(&mut self, unwanted: impl Fn(&Command) -> bool) {
        self.queue.retain(|(_, command)| !unwanted(command));
    }

    /// Takes note of news about one registration. `image` is the one that the next round decides on.
    pub fn observe(&mut self, image: &Image, id: BrokerId, epoch: BrokerEpoch, event: Event, now: Now) {
        if self.brokers.observe(image, id, epoch, &event, now) {
            match event {
                Event::LogEnds(ends) => self.partitions.recovery.record(id, epoch, ends),
                Event::Evictions(evictions) => self.deletions.on_evictions(image, id, &evictions),
                _ => {}
            }
            self.due = Duration::ZERO;
        }
    }

    /// The uptime at which the next round is wanted.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// Decides on `image`, which must include the entry of the previous round. An error is a broken
    /// invariant, caught before it could reach the log.
    pub fn decide(&mut self, image: &Image, now: Now) -> Result<Round, ApplyError> {
        // There are at least ten rounds in each session timeout.
        let mut draft =
            Draft::new(image, self.config.entry_bytes, now.uptime + self.config.session_timeout / 10);
        self.config.take_office(&mut draft)?;
        self.brokers.review(&mut draft, now)?;
        self.run_commands(&mut draft, now)?;
        let visit =
            |image: &Image, id, partition: &Partition| self.partitions.consider(image, id, partition, now);
        let unfinished = self.brokers.repair(&mut draft, visit, now)?;
        self.queue.extend(unfinished.into_iter().map(|(ticket, new)| (ticket, Command::Register(new))));
        self.note_changes(&mut draft, image, now);
        self.partitions.recovery.run(&mut draft, &self.brokers, now)?;
        self.growth.run(&mut draft)?;
        self.note_changes(&mut draft, image, now);
        self.partitions.moves.advance(&mut draft, self.brokers.arrivals())?;
        self.partitions.preferred.run(&mut draft, self.brokers.arrivals(), now)?;
        self.note_changes(&mut draft, image, now);
        self.deletions.review(&mut draft, self.brokers.agreed_origin_ms(), now)?;
        let has_work =
            !self.queue.is_empty() || self.brokers.is_repairing() || self.partitions.moves.has_work();
        self.due = if has_work { Duration::ZERO } else { draft.due() };
        Ok(draft.finish(self.brokers.agreed_time(now)))
    }

    /// Passes the partitions that the draft has changed on to whatever waits for such changes.
    fn note_changes(&mut self, draft: &mut Draft, before: &Image, now: Now) {
        for id in draft.take_changed() {
            let Some((_, partition)) = draft.image().partition(id) else { continue };
            self.partitions.consider(draft.image(), id, partition, now);
            self.topics.on_changed(before.partition(id).map(|(_, old)| old), partition);
        }
    }

    fn run_commands(&mut self, draft: &mut Draft, now: Now) -> Result<(), ApplyError> {
        // Commands get half of the entry, so that a flood of them cannot hold repair up.
        while draft.room() > self.config.entry_bytes / 2
            && let Some((ticket, command)) = self.queue.pop_front()
        {
            let outcome = self.run(draft, ticket, &command, now);
            draft.user = None;
            match outcome {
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
        let arrivals = self.brokers.arrivals();
        match command {
            Command::By(user, command) => {
                draft.user = Some(user.clone());
                self.run(draft, ticket, command, now)
            }
            Command::Access(change) => access::change(draft, change),
            Command::Register(registration) => self.brokers.register(draft, ticket, registration, now),
            Command::SetVoters { voters, cause } => self.config.set_voters(draft, voters, cause),
            Command::AlterPartitions { caller, proposals } => {
                proposals::decide(draft, caller, proposals, arrivals, &mut self.partitions.preferred, now)
            }
            Command::Operate(operation) => {
                operations::run(draft, operation, &mut self.brokers, &mut self.deletions, now)
            }
            Command::AlterSettings(request) => {
                settings::alter(draft, request).inspect(|_| self.brokers.sweep_ailing(draft.image()))
            }
            Command::AlterGroup(request) => {
                crate::groups::alter(draft, request, &mut self.topics, arrivals, now)
            }
            Command::Upgrade { heard, dry_run } => upgrade::upgrade(draft, heard, arrivals, *dry_run),
            Command::CreateTopic(request) => self.topics.create(draft, request, arrivals, now),
            Command::AlterTopic(request) => {
                mirrors::check_alteration(draft.image(), request)?;
                self.topics
                    .alter(draft, request, arrivals)
                    .inspect(|_| self.brokers.sweep_ailing(draft.image()))
            }
            Command::Mirror(request) => {
                let (topics, deletions, agreed) =
                    (&mut self.topics, &mut self.deletions, self.brokers.agreed_time(now));
                mirrors::change(draft, request, mirrors::Managers { topics, deletions, arrivals, agreed })
            }
            Command::ImportTopic { topic, validate_only } => {
                crate::imports::topic(draft, topic, *validate_only, &mut self.topics, arrivals, now)
            }
            Command::ImportRules(old) => crate::imports::rules(draft, old),
            Command::SetStore(mark) => crate::imports::store(draft, mark.clone()),
            Command::DeleteTopic(request) => {
                let before = draft.image().clone();
                let outcome = self.deletions.delete(draft, request, self.brokers.agreed_time(now));
                let (was, is) = (before.topic_named(&request.name), draft.image().topic_named(&request.name));
                self.topics.on_replaced(was, is);
                was.filter(|_| is.is_none()).map_or(Ok(()), |deleted| mirrors::on_deleted(draft, deleted))?;
                outcome
            }
            Command::RestoreTopic(request) => {
                let (before, name) = (draft.image().clone(), &request.new_name);
                let outcome = self.deletions.restore(draft, request);
                self.topics.on_replaced(before.topic_named(name), draft.image().topic_named(name));
                let was = draft.image().topic_named(name).and_then(|topic| before.stored_topic(topic.id));
                was.filter(|was| *was.name != **name)
                    .map_or(Ok(()), |was| mirrors::on_renamed(draft, was))?;
                outcome
            }
            Command::PurgeTopic { name, id } => self.deletions.purge(draft, name, *id),
        }
    }
}
