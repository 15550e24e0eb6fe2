//! The follower's end of the stream from one leader.

use std::collections::BTreeSet;
use std::ops::Range;

use raftline_proto::batch::Batch;
use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{Follow, FollowerMessage, Progress, Update};
use raftline_proto::{BrokerId, Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::LogConfig;

use super::log_summary::Event;
use super::{Effect, Replica, Replicas, Role, log_config};

/// How many bytes of batches a leader may have on their way to one follower.
const WINDOW_BYTES: u64 = 8 << 20;
/// Less credit than this waits for a message that is sent anyway.
const CREDIT_STEP_BYTES: u64 = WINDOW_BYTES / 8;
const MESSAGE_PARTITIONS: usize = 10_000;

pub(super) struct Following {
    pub leader: BrokerId,
    pub epoch: LeaderEpoch,
    /// The token of the `Follow` request that is open at the leader, and the durable offsets and the probe that were
    /// last reported under that token.
    standing: Option<(u64, (Range<Offset>, u64))>,
    /// These two are as the leader last said.
    pub held_by_all: Offset,
    probe: u64,
}

impl Following {
    pub fn new(leader: BrokerId, epoch: LeaderEpoch) -> Self {
        Self { leader, epoch, standing: None, held_by_all: Offset(0), probe: 0 }
    }
}

#[derive(Default)]
pub(super) struct FollowerStream {
    partitions: BTreeSet<PartitionId>,
    to_follow: BTreeSet<PartitionId>,
    to_report: BTreeSet<PartitionId>,
    owed_credit: u64,
}

/// An update whose batches match their checksums. That is checked before the core is entered.
pub struct VerifiedUpdate {
    id: PartitionId,
    update: Update,
    batches: Vec<Batch>,
}

impl VerifiedUpdate {
    pub fn new(mut update: Update) -> Result<Self, Error> {
        let batches = update
            .batches
            .drain(..)
            .map(|mut bytes| Batch::split_from(&mut bytes))
            .collect::<Result<_, _>>()?;
        Ok(Self { id: PartitionId::from_wire(&update.topic_id, update.partition)?, update, batches })
    }
}

impl Replicas {
    pub(super) fn start_following(&mut self, id: PartitionId, leader: BrokerId) {
        let source = self.follower_streams.entry(leader).or_insert_with(|| {
            self.effects.push(Effect::Connect(leader));
            FollowerStream::default()
        });
        source.partitions.insert(id);
        self.follow_again(id, leader);
    }

    pub(super) fn stop_following(&mut self, id: PartitionId, leader: BrokerId) {
        let Some(source) = self.follower_streams.get_mut(&leader) else { return };
        for set in [&mut source.partitions, &mut source.to_follow, &mut source.to_report] {
            set.remove(&id);
        }
        if source.partitions.is_empty() {
            self.follower_streams.remove(&leader);
            self.effects.push(Effect::Disconnect(leader));
        }
    }

    fn follow_again(&mut self, id: PartitionId, leader: BrokerId) {
        if let Some(Replica { role: Role::Follower(following), .. }) = self.replicas.get_mut(&id) {
            following.standing = None;
        }
        if let Some(source) = self.follower_streams.get_mut(&leader)
            && source.to_follow.insert(id)
            && source.to_follow.len() == 1
        {
            self.effects.push(Effect::FollowerStreamReady(leader));
        }
    }

    /// A new stream to `leader` is open, and knows nothing of the last.
    pub fn on_leader_connected(&mut self, leader: BrokerId) {
        let Some(source) = self.follower_streams.get_mut(&leader) else { return };
        source.owed_credit = WINDOW_BYTES;
        for id in source.partitions.clone() {
            self.follow_again(id, leader);
        }
    }

    pub(super) fn report_progress(&mut self, id: PartitionId) {
        if let Some(Replica { role: Role::Follower(following), .. }) = self.replicas.get(&id)
            && let Some(source) = self.follower_streams.get_mut(&following.leader)
            && source.to_report.insert(id)
            && source.to_report.len() == 1
        {
            self.effects.push(Effect::FollowerStreamReady(following.leader));
        }
    }

    fn has_room(&self) -> bool {
        !self.logs.is_backlogged() && !self.logs.is_full()
    }

    pub(super) fn offer_credit(&mut self) {
        if self.has_room() {
            let owed =
                self.follower_streams.iter().filter(|(_, source)| source.owed_credit >= CREDIT_STEP_BYTES);
            self.effects.extend(owed.map(|(&leader, _)| Effect::FollowerStreamReady(leader)));
        }
    }

    /// The next message for a leader. Call it until there is none.
    pub fn poll_follower_stream(&mut self, leader: BrokerId) -> Option<FollowerMessage> {
        let has_room = self.has_room();
        let source = self.follower_streams.get_mut(&leader)?;
        let mut message = FollowerMessage::default();
        while message.follows.len() + message.progress.len() < MESSAGE_PARTITIONS
            && let Some(id) = source.to_follow.pop_first().or_else(|| source.to_report.pop_first())
        {
            let Some(Replica { role: Role::Follower(following), .. }) = self.replicas.get_mut(&id) else {
                continue;
            };
            let log = self.logs.get(id);
            let (topic_id, partition, held) =
                (id.topic.to_bytes(), id.index, log.durable_start()..log.durable_end());
            let (durable_start, durable, probe) = (held.start.0, held.end.0, following.probe);
            match &mut following.standing {
                Some((_, reported)) if reported.0 == held && reported.1 == probe => {}
                Some((token, reported)) => {
                    *reported = (held, probe);
                    message.progress.push(Progress {
                        topic_id,
                        partition,
                        token: *token,
                        durable,
                        durable_start,
                        probe,
                    });
                }
                None => {
                    self.last_token += 1;
                    following.standing = Some((self.last_token, (held, 0)));
                    message.follows.push(Follow {
                        topic_id,
                        partition,
                        leader_epoch: following.epoch.0,
                        token: self.last_token,
                        end: log.end().0,
                        last_epoch: log.last_epoch().map(|epoch| epoch.0),
                        durable,
                        durable_start,
                        tombstones_removed_until: log.tombstones_removed_until().0,
                        has_open_transaction: log.open_transactions().next().is_some(),
                    });
                }
            }
        }
        let has_news = !message.follows.is_empty() || !message.progress.is_empty();
        if has_room && (has_news || source.owed_credit >= CREDIT_STEP_BYTES) {
            message.credit = std::mem::take(&mut source.owed_credit);
        }
        (has_news || message.credit > 0).then_some(message)
    }

    /// After an error the stream must be closed.
    pub fn on_leader_updates(
        &mut self,
        leader: BrokerId,
        updates: Vec<VerifiedUpdate>,
        now: Now,
    ) -> Result<(), Error> {
        for VerifiedUpdate { id, update, batches } in updates {
            if let Some(source) = self.follower_streams.get_mut(&leader) {
                source.owed_credit += batches.iter().map(|batch| batch.header().len as u64).sum::<u64>();
            }
            // Tokens are never used twice, so this drops whatever an earlier leader or epoch sent.
            let Some(Replica { role: Role::Follower(following), settings }) = self.replicas.get_mut(&id)
            else {
                continue;
            };
            if following.standing.as_ref().is_none_or(|(token, _)| *token != update.token) {
                continue;
            }
            following.held_by_all = Offset(update.held_by_all);
            following.probe = following.probe.max(update.probe);
            let owes_an_answer =
                following.standing.as_ref().is_some_and(|(_, (_, answered))| *answered < update.probe);
            let (epoch, config) = (following.epoch, LogConfig { is_copy: true, ..log_config(settings) });
            if let Some(ending) = update.ending {
                self.on_ending(id, ending, Offset(update.log_start))?;
                self.follow_again(id, leader);
                continue;
            }
            if Offset(update.from) != self.logs.get(id).end() {
                return Err(self.misfit(id, Offset(update.from)));
            }
            if update.from < update.tombstones_removed_until {
                self.logs.inherit_tombstones_removed_until(id, Offset(update.tombstones_removed_until));
            }
            for batch in batches {
                self.append_copy(id, batch, epoch, config, now)?;
            }
            self.logs.set_high_watermark(id, Offset(update.high_watermark));
            self.logs.advance_start(id, Offset(update.log_start));
            if owes_an_answer {
                self.report_progress(id);
            }
        }
        self.offer_credit();
        Ok(())
    }

    fn on_ending(&mut self, id: PartitionId, ending: Ending, leader_start: Offset) -> Result<(), Error> {
        match ending {
            Ending::Dropped(_) => {}
            Ending::Diverged(diverged) => {
                let log = self.logs.get(id);
                let old_end = log.end();
                let end = match log.epoch_end(LeaderEpoch(diverged.epoch)) {
                    // The end of an epoch that this log never had may lie inside one of its batches.
                    (Some(epoch), end) if epoch.0 < diverged.epoch => end,
                    (_, end) => end.min(Offset(diverged.end)),
                };
                // Only a forced election, or more faults than the topic survives, takes back a commit.
                let event = if end.max(log.start()) < log.high_watermark() {
                    self.logs.set_aside_from(id, end);
                    Event::Disowned
                } else {
                    self.logs.truncate(id, end);
                    Event::Truncated
                };
                self.log_summary.note(event, || {
                    format!("{} from offset {old_end} to {end}", self.image.partition_name(id))
                });
            }
            Ending::Restart(restart) => {
                let log = self.logs.get(id);
                let is_disowned = restart.disowns && leader_start.max(log.start()) < log.high_watermark();
                if log.size() > 0 {
                    let event = if is_disowned {
                        Event::Disowned
                    } else if log.end() > leader_start {
                        Event::Truncated
                    } else {
                        Event::Restarted
                    };
                    self.log_summary.note(event, || {
                        format!("{} to offset {leader_start}", self.image.partition_name(id))
                    });
                }
                // This log may hold the only copy of records that the recovered metadata does not know.
                if is_disowned || (self.predates_recovery(id) && log.end() > leader_start) {
                    self.logs.set_aside(id);
                }
                self.logs.restart_at(id, leader_start, restart.producers)?;
            }
        }
        Ok(())
    }

    /// A batch's offset and epoch are outside its checksum, so they are checked against the log.
    fn append_copy(
        &mut self,
        id: PartitionId,
        batch: Batch,
        epoch: LeaderEpoch,
        config: LogConfig,
        now: Now,
    ) -> Result<(), Error> {
        let (log, header) = (self.logs.get(id), batch.header());
        // The leader's log may start inside its first batch.
        let holds_start = log.size() == 0 && header.end_offset() > log.end();
        if (header.base_offset < log.end() && !holds_start)
            || header.leader_epoch > epoch
            || Some(header.leader_epoch) < log.last_epoch()
        {
            return Err(self.misfit(id, header.base_offset));
        }
        self.logs.append(id, batch, config, now);
        Ok(())
    }

    fn misfit(&self, id: PartitionId, offset: Offset) -> Error {
        let (name, end) = (self.image.partition_name(id), self.logs.get(id).end());
        Error::new(
            ErrorCode::CorruptBatch,
            format!("what was sent for {name} at offset {offset} does not follow offset {end}"),
        )
    }
}
