//! One shard's side of the streams to its leaders.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use raftline_metadata::Settings;
use raftline_proto::batch::Batch;
use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{Follow, FollowerMessage, Progress, Update};
use raftline_proto::{
    BrokerId, Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId, PartitionMap, PartitionSet,
};
use raftline_storage::LogConfig;
use smallvec::SmallVec;

use super::common::{PARTITIONS_PER_TURN, TopicBytes};
use super::effect::Effect;
use super::host::{Host, log_config};
use super::log_summary::Event;
use super::mirror;

/// The partitions that this shard follows, and what it has to tell each of their leaders.
#[derive(Default)]
pub(super) struct FollowerStreams {
    followed: PartitionMap<Following>,
    streams: BTreeMap<BrokerId, FollowerStream>,
    /// Numbers the `Follow` requests.
    last_token: u64,
    topic_bytes: TopicBytes,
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
    /// It is in its stream's queue.
    is_queued: bool,
    /// A consumer has read from this replica in this epoch, and the leader has been told so under the open token.
    pub has_readers: bool,
    told_of_readers: bool,
}

impl Following {
    pub fn new(leader: BrokerId, epoch: LeaderEpoch, settings: Arc<Settings>) -> Self {
        let (standing, held_by_all, probe, is_queued, has_readers, told_of_readers) = Default::default();
        Self {
            settings,
            leader,
            epoch,
            standing,
            held_by_all,
            probe,
            is_queued,
            has_readers,
            told_of_readers,
        }
    }
}

#[derive(Default)]
struct FollowerStream {
    /// The number of the stream that is open.
    number: u64,
    partitions: PartitionSet,
    /// Those that may have something to say.
    queue: VecDeque<PartitionId>,
    /// The requests up to this token were made on earlier streams.
    void_until: u64,
    /// How many of `partitions`, from the first, have not been looked at since the stream was opened.
    unvisited: usize,
    /// The leader has sent something on the stream that is open.
    is_heard: bool,
    /// Some of `partitions` may have readers.
    has_readers: bool,
}

/// An update whose batches match their checksums. That is checked before the core is entered.
pub struct VerifiedUpdate {
    id: PartitionId,
    update: Update,
    batches: SmallVec<[Batch; 1]>,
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

    pub(crate) fn partition(&self) -> PartitionId {
        self.id
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.batches.iter().map(|batch| batch.header().len as u64).sum()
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
        self.followed.swap_remove(&id)
    }

    pub fn insert(&mut self, id: PartitionId, following: Following) {
        self.followed.insert(id, following);
    }

    pub fn start(&mut self, host: &mut Host, id: PartitionId, leader: BrokerId) {
        let stream = self.streams.entry(leader).or_default();
        if stream.partitions.is_empty() {
            host.effects.push(Effect::Connect(leader));
        }
        stream.partitions.insert(id);
        stream.enqueue(host, id, leader);
    }

    pub fn stop(&mut self, host: &mut Host, id: PartitionId, leader: BrokerId) {
        let Some(stream) = self.streams.get_mut(&leader) else { return };
        stream.partitions.swap_remove(&id);
        if stream.partitions.is_empty() {
            *stream = FollowerStream { number: stream.number, ..FollowerStream::default() };
            host.effects.push(Effect::Disconnect(leader));
        }
    }

    /// Every partition must be followed again. [`poll`](Self::poll) visits them, a few at a time.
    ///
    /// A stream is opened when the last has failed, so this is also where the leader is lost. Returns the partitions
    /// whose readers may have to hear of that.
    pub fn on_connected(&mut self, leader: BrokerId, number: u64) -> impl Iterator<Item = PartitionId> {
        let stream = self.streams.entry(leader).or_default();
        stream.queue.clear();
        (stream.number, stream.void_until, stream.unvisited) =
            (number, self.last_token, stream.partitions.len());
        let was_read = std::mem::take(&mut stream.is_heard) && stream.has_readers;
        was_read.then_some(&stream.partitions).into_iter().flatten().copied()
    }

    pub fn on_heard(&mut self, leader: BrokerId, number: u64) {
        if let Some(stream) = self.streams.get_mut(&leader).filter(|stream| stream.number == number) {
            stream.is_heard = true;
        }
    }

    /// Notes that a consumer wants to read here. Returns whether it may: only while this replica is in sync, and hears
    /// its leader. Otherwise the consumer could wait here for records that never come.
    pub fn admit_reader(&mut self, host: &mut Host, id: PartitionId) -> bool {
        let Some(following) = self.followed.get_mut(&id) else { return false };
        let Some(stream) = self.streams.get_mut(&following.leader).filter(|stream| stream.is_heard) else {
            return false;
        };
        if !host.image.partition(id).is_some_and(|(_, partition)| partition.isr.contains(&host.id)) {
            return false;
        }
        stream.has_readers = true;
        if !std::mem::replace(&mut following.has_readers, true) {
            self.report_progress(host, id);
        }
        true
    }

    pub fn report_progress(&mut self, host: &mut Host, id: PartitionId) {
        if let Some(following) = self.followed.get_mut(&id)
            && !std::mem::replace(&mut following.is_queued, true)
            && let Some(stream) = self.streams.get_mut(&following.leader)
        {
            stream.enqueue(host, id, following.leader);
        }
    }

    /// Adds to a message for the stream with this number. Returns whether there is more.
    pub fn poll(
        &mut self,
        host: &Host,
        leader: BrokerId,
        number: u64,
        message: &mut FollowerMessage,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(&leader).filter(|stream| stream.number == number) else {
            return false;
        };
        for _ in 0..PARTITIONS_PER_TURN {
            let Some(id) = stream.next() else { return false };
            let Some(following) = self.followed.get_mut(&id).filter(|following| following.leader == leader)
            else {
                continue;
            };
            following.is_queued = false;
            following.standing.take_if(|(token, _)| *token <= stream.void_until);
            let log = host.logs.get(id);
            let (partition, held) = (id.index, log.durable_start()..log.durable_end());
            let (durable_start, durable, probe) = (held.start.0, held.end.0, following.probe);
            let has_readers = following.has_readers;
            let has_told = std::mem::replace(&mut following.told_of_readers, has_readers) == has_readers;
            match &mut following.standing {
                Some((_, reported)) if reported.0 == held && reported.1 == probe && has_told => {}
                Some((token, reported)) => {
                    *reported = (held, probe);
                    let (topic_id, token) = (self.topic_bytes.of(id.topic), *token);
                    message.progress.push(Progress {
                        topic_id,
                        partition,
                        token,
                        durable,
                        durable_start,
                        probe,
                        has_readers,
                    });
                }
                // What a crash could bring back would be unknown to the leader, which may be promoting a mirror.
                None if log.is_truncating() => {}
                None => {
                    self.last_token += 1;
                    following.standing = Some((self.last_token, (held, 0)));
                    message.follows.push(Follow {
                        topic_id: self.topic_bytes.of(id.topic),
                        partition,
                        leader_epoch: following.epoch.0,
                        token: self.last_token,
                        end: log.end().0,
                        last_epoch: log.last_epoch().map(|epoch| epoch.0),
                        durable,
                        durable_start,
                        tombstones_removed_until: log.tombstones_removed_until().0,
                        has_open_transaction: log.open_transactions().next().is_some(),
                        has_store: host.logs.may_evict(),
                        has_readers,
                    });
                }
            }
        }
        true
    }

    pub fn on_updates(
        &mut self,
        host: &mut Host,
        leader: BrokerId,
        updates: impl Iterator<Item = VerifiedUpdate>,
        now: Now,
    ) -> Result<(), Error> {
        for VerifiedUpdate { id, update, batches } in updates {
            // Tokens are never used twice, so this drops whatever an earlier leader or epoch sent.
            let Some(following) = self.followed.get_mut(&id).filter(|following| following.leader == leader)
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
            let (epoch, has_readers) = (following.epoch, following.has_readers);
            let config = LogConfig { is_copy: !has_readers, ..log_config(&following.settings) };
            if let Some(ending) = update.ending {
                on_ending(host, id, ending, Offset(update.log_start))?;
                following.standing = None;
                host.effects.extend(has_readers.then_some(Effect::Changed(id)));
                self.report_progress(host, id);
                continue;
            }
            let log = host.logs.get(id);
            let (start, high_watermark) = (log.start(), log.high_watermark());
            if Offset(update.from) != log.end() {
                return Err(misfit(host, id, Offset(update.from)));
            }
            if update.from < update.tombstones_removed_until {
                host.logs.inherit_tombstones_removed_until(id, Offset(update.tombstones_removed_until));
            }
            for batch in batches {
                append_copy(host, id, batch, epoch, config, now)?;
            }
            let committed = Offset(update.high_watermark).min(host.logs.get(id).end());
            if committed > high_watermark {
                host.commit(id, committed, has_readers);
            }
            if Offset(update.log_start) > start {
                host.logs.advance_start(id, Offset(update.log_start));
            }
            if owes_an_answer {
                self.report_progress(host, id);
            }
        }
        Ok(())
    }
}

impl FollowerStream {
    fn enqueue(&mut self, host: &mut Host, id: PartitionId, leader: BrokerId) {
        self.queue.push_back(id);
        if self.queue.len() == 1 {
            host.effects.push(Effect::FollowerStreamReady(leader));
        }
    }

    /// A removal moves the last of `partitions` into its place, so a visit from the last to the first misses none.
    fn next(&mut self) -> Option<PartitionId> {
        self.queue.pop_front().or_else(|| {
            self.unvisited = self.unvisited.min(self.partitions.len()).checked_sub(1)?;
            Some(self.partitions[self.unvisited])
        })
    }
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
                (Some(_), end) => end.min(Offset(diverged.end)),
                // The leader may have records where this log has a gap before its first batch.
                (None, end) => end.min(log.local_start()).min(Offset(diverged.end)),
            };
            // Only a reversed mirror, a forced election, or more faults than the topic survives, takes back a commit.
            let event = if mirror::fork(host, id) == Some(end) {
                host.logs.split_off(id, end);
                Event::Rewound
            } else if end.max(log.start()) < log.high_watermark() {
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
            let start = restart.evicted_from.map_or(leader_start, Offset);
            host.logs.restart_after_evicted(id, start, leader_start, restart.producers)?;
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
