//! The follower's end of the stream from one leader.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use raftline_metadata::Settings;
use raftline_proto::batch::Batch;
use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{Follow, FollowerMessage, Progress, Update};
use raftline_proto::{BrokerId, Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::LogConfig;

use super::effect::Effect;
use super::host::{Host, log_config};
use super::log_summary::Event;

/// How many bytes of batches a leader may have on their way to one follower.
const WINDOW_BYTES: u64 = 8 << 20;
/// Less credit than this waits for a message that is sent anyway.
const CREDIT_STEP_BYTES: u64 = WINDOW_BYTES / 8;
const MESSAGE_PARTITIONS: usize = 10_000;

/// The partitions that this broker follows, and the stream to each of their leaders.
#[derive(Default)]
pub(super) struct FollowerStreams {
    followed: BTreeMap<PartitionId, Following>,
    streams: BTreeMap<BrokerId, FollowerStream>,
    /// Numbers the `Follow` requests.
    last_token: u64,
}

pub(super) struct Following {
    pub settings: Arc<Settings>,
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
    pub fn new(leader: BrokerId, epoch: LeaderEpoch, settings: Arc<Settings>) -> Self {
        Self { settings, leader, epoch, standing: None, held_by_all: Offset(0), probe: 0 }
    }
}

#[derive(Default)]
struct FollowerStream {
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

impl FollowerStreams {
    pub fn get(&self, id: PartitionId) -> Option<&Following> {
        self.followed.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = PartitionId> {
        self.followed.keys().copied()
    }

    /// Takes a partition out while its role is decided. Its place on the stream stays until [`stop`](Self::stop).
    pub fn remove(&mut self, id: PartitionId) -> Option<Following> {
        self.followed.remove(&id)
    }

    pub fn insert(&mut self, id: PartitionId, following: Following) {
        self.followed.insert(id, following);
    }

    pub fn start(&mut self, host: &mut Host, id: PartitionId, leader: BrokerId) {
        let stream = self.streams.entry(leader).or_insert_with(|| {
            host.effects.push(Effect::Connect(leader));
            FollowerStream::default()
        });
        stream.partitions.insert(id);
        self.follow_again(host, id, leader);
    }

    pub fn stop(&mut self, host: &mut Host, id: PartitionId, leader: BrokerId) {
        let Some(stream) = self.streams.get_mut(&leader) else { return };
        for set in [&mut stream.partitions, &mut stream.to_follow, &mut stream.to_report] {
            set.remove(&id);
        }
        if stream.partitions.is_empty() {
            self.streams.remove(&leader);
            host.effects.push(Effect::Disconnect(leader));
        }
    }

    fn follow_again(&mut self, host: &mut Host, id: PartitionId, leader: BrokerId) {
        if let Some(following) = self.followed.get_mut(&id) {
            following.standing = None;
        }
        if let Some(stream) = self.streams.get_mut(&leader)
            && stream.to_follow.insert(id)
            && stream.to_follow.len() == 1
        {
            host.effects.push(Effect::FollowerStreamReady(leader));
        }
    }

    pub fn on_connected(&mut self, host: &mut Host, leader: BrokerId) {
        let Some(stream) = self.streams.get_mut(&leader) else { return };
        stream.owed_credit = WINDOW_BYTES;
        for id in stream.partitions.clone() {
            self.follow_again(host, id, leader);
        }
    }

    pub fn report_progress(&mut self, host: &mut Host, id: PartitionId) {
        if let Some(following) = self.followed.get(&id)
            && let Some(stream) = self.streams.get_mut(&following.leader)
            && stream.to_report.insert(id)
            && stream.to_report.len() == 1
        {
            host.effects.push(Effect::FollowerStreamReady(following.leader));
        }
    }

    pub fn offer_credit(&self, host: &mut Host) {
        if has_room(host) {
            let owed = self.streams.iter().filter(|(_, stream)| stream.owed_credit >= CREDIT_STEP_BYTES);
            host.effects.extend(owed.map(|(&leader, _)| Effect::FollowerStreamReady(leader)));
        }
    }

    pub fn poll(&mut self, host: &Host, leader: BrokerId) -> Option<FollowerMessage> {
        let has_room = has_room(host);
        let stream = self.streams.get_mut(&leader)?;
        let mut message = FollowerMessage::default();
        while message.follows.len() + message.progress.len() < MESSAGE_PARTITIONS
            && let Some(id) = stream.to_follow.pop_first().or_else(|| stream.to_report.pop_first())
        {
            let Some(following) = self.followed.get_mut(&id) else {
                continue;
            };
            let log = host.logs.get(id);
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
        if has_room && (has_news || stream.owed_credit >= CREDIT_STEP_BYTES) {
            message.credit = std::mem::take(&mut stream.owed_credit);
        }
        (has_news || message.credit > 0).then_some(message)
    }

    pub fn on_updates(
        &mut self,
        host: &mut Host,
        leader: BrokerId,
        updates: Vec<VerifiedUpdate>,
        now: Now,
    ) -> Result<(), Error> {
        for VerifiedUpdate { id, update, batches } in updates {
            if let Some(stream) = self.streams.get_mut(&leader) {
                stream.owed_credit += batches.iter().map(|batch| batch.header().len as u64).sum::<u64>();
            }
            // Tokens are never used twice, so this drops whatever an earlier leader or epoch sent.
            let Some(following) = self.followed.get_mut(&id) else {
                continue;
            };
            if following.standing.as_ref().is_none_or(|(token, _)| *token != update.token) {
                continue;
            }
            following.held_by_all = Offset(update.held_by_all);
            following.probe = following.probe.max(update.probe);
            let owes_an_answer =
                following.standing.as_ref().is_some_and(|(_, (_, answered))| *answered < update.probe);
            let (epoch, config) =
                (following.epoch, LogConfig { is_copy: true, ..log_config(&following.settings) });
            if let Some(ending) = update.ending {
                on_ending(host, id, ending, Offset(update.log_start))?;
                self.follow_again(host, id, leader);
                continue;
            }
            if Offset(update.from) != host.logs.get(id).end() {
                return Err(misfit(host, id, Offset(update.from)));
            }
            if update.from < update.tombstones_removed_until {
                host.logs.inherit_tombstones_removed_until(id, Offset(update.tombstones_removed_until));
            }
            for batch in batches {
                append_copy(host, id, batch, epoch, config, now)?;
            }
            host.logs.set_high_watermark(id, Offset(update.high_watermark));
            host.logs.advance_start(id, Offset(update.log_start));
            if owes_an_answer {
                self.report_progress(host, id);
            }
        }
        self.offer_credit(host);
        Ok(())
    }
}

fn has_room(host: &Host) -> bool {
    !host.logs.is_backlogged() && !host.logs.is_full()
}

fn on_ending(host: &mut Host, id: PartitionId, ending: Ending, leader_start: Offset) -> Result<(), Error> {
    match ending {
        Ending::Dropped(_) => {}
        Ending::Diverged(diverged) => {
            let log = host.logs.get(id);
            let old_end = log.end();
            let end = match log.epoch_end(LeaderEpoch(diverged.epoch)) {
                // The end of an epoch that this log never had may lie inside one of its batches.
                (Some(epoch), end) if epoch.0 < diverged.epoch => end,
                (_, end) => end.min(Offset(diverged.end)),
            };
            // Only a forced election, or more faults than the topic survives, takes back a commit.
            let event = if end.max(log.start()) < log.high_watermark() {
                host.logs.set_aside_from(id, end);
                Event::Disowned
            } else {
                host.logs.truncate(id, end);
                Event::Truncated
            };
            host.note(event, id, format_args!(" from offset {old_end} to {end}"));
        }
        Ending::Restart(restart) => {
            let log = host.logs.get(id);
            let is_disowned = restart.disowns && leader_start.max(log.start()) < log.high_watermark();
            let has_later_records = log.end() > leader_start;
            if log.size() > 0 {
                let event = if is_disowned {
                    Event::Disowned
                } else if has_later_records {
                    Event::Truncated
                } else {
                    Event::Restarted
                };
                host.note(event, id, format_args!(" to offset {leader_start}"));
            }
            // This log may hold the only copy of records that the recovered metadata does not know.
            if is_disowned || (host.predates_recovery(id) && has_later_records) {
                host.logs.set_aside(id);
            }
            host.logs.restart_at(id, leader_start, restart.producers)?;
        }
    }
    Ok(())
}

/// A batch's offset and epoch are outside its checksum, so they are checked against the log.
fn append_copy(
    host: &mut Host,
    id: PartitionId,
    batch: Batch,
    epoch: LeaderEpoch,
    config: LogConfig,
    now: Now,
) -> Result<(), Error> {
    let (log, header) = (host.logs.get(id), batch.header());
    // The leader's log may start inside its first batch.
    let holds_start = log.size() == 0 && header.end_offset() > log.end();
    if (header.base_offset < log.end() && !holds_start)
        || header.leader_epoch > epoch
        || Some(header.leader_epoch) < log.last_epoch()
    {
        return Err(misfit(host, id, header.base_offset));
    }
    host.logs.append(id, batch, config, now);
    Ok(())
}

fn misfit(host: &Host, id: PartitionId, offset: Offset) -> Error {
    let (name, end) = (host.image.partition_name(id), host.logs.get(id).end());
    Error::new(
        ErrorCode::CorruptBatch,
        format!("what was sent for {name} at offset {offset} does not follow offset {end}"),
    )
}
