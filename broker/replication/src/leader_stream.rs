//! The leader's end of the stream to one follower.
//!
//! The follower says once where each partition's log ends. From there the leader pushes batches as
//! they are appended, before its own sync, for as long as the follower gives it credit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use raftline_proto::batch::Batch;
use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{Diverged, Follow, Progress, Restart, Update};
use raftline_proto::limits::MAX_PARTITIONS_PER_CLUSTER;
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId};
use raftline_storage::{Damage, DiskRead, Log, Read, ReadError};

use super::effect::Effect;
use super::host::Host;
use super::leader::{FollowerProgress, Leader, Link, Marks};
use super::led::LedPartitions;
use super::throttle::{Allowance, Throttle};

/// What one partition may send before the next has its turn.
const TURN_BYTES: usize = 1 << 20;
/// A message ends at either of these.
const MESSAGE_BYTES: usize = 1 << 20;
const MESSAGE_UPDATES: usize = 10_000;
const MAX_DISK_READS: usize = 2;

/// Names one stream, so that a replaced one is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaderStreamId {
    pub follower: BrokerId,
    token: u64,
}

/// The stream from each follower of the partitions that this broker leads.
pub(super) struct LeaderStreams {
    streams: BTreeMap<BrokerId, LeaderStream>,
    throttle: Throttle,
    /// When each broker last sent a message or changed state.
    heard: BTreeMap<BrokerId, Duration>,
    last_token: u64,
}

struct LeaderStream {
    id: LeaderStreamId,
    broker_epoch: BrokerEpoch,
    /// Below zero after a batch that was larger than what was left.
    credit: i64,
    /// Partitions with something to send; then those that wait for credit; then those that wait for
    /// the disk, which so never hold up fresh batches.
    ready: VecDeque<PartitionId>,
    starved: VecDeque<PartitionId>,
    cold: VecDeque<PartitionId>,
    /// The partitions that wait for the replication throttle. The first is served first, so that moves end one by
    /// one.
    held: BTreeSet<PartitionId>,
    disk_reads: usize,
    outbox: VecDeque<Update>,
    /// Follows from a follower whose metadata is ahead of ours.
    parked: BTreeMap<PartitionId, Follow>,
}

#[derive(Default)]
pub struct LeaderOutput {
    pub updates: Vec<Update>,
    /// Run each, and pass the result to [`Replicas::on_leader_read`](crate::Replicas::on_leader_read).
    pub reads: Vec<LeaderRead>,
}

pub struct LeaderRead {
    target: ReadTarget,
    read: DiskRead,
}

pub struct LeaderReadDone {
    target: ReadTarget,
    result: Result<Vec<Batch>, ReadError>,
}

struct ReadTarget {
    stream: LeaderStreamId,
    partition: PartitionId,
    token: u64,
    offsets: Range<Offset>,
}

impl LeaderRead {
    /// Blocks on the disk.
    pub fn run(self) -> LeaderReadDone {
        LeaderReadDone { target: self.target, result: self.read.run() }
    }
}

impl LeaderReadDone {
    pub(super) fn damage(&self) -> Option<(PartitionId, Damage)> {
        let Err(ReadError::Damaged(damage)) = &self.result else { return None };
        Some((self.target.partition, damage.clone()))
    }
}

impl LeaderStream {
    fn send(&mut self, id: PartitionId, link: &mut Link, log: &Log, marks: Marks, batches: Vec<Batch>) {
        let from = link.next;
        link.next = batches.last().map_or(from, |batch| batch.header().end_offset());
        link.told = marks;
        self.credit -= bytes_in(&batches);
        link.busy = link.next < log.end();
        if link.busy {
            self.ready.push_back(id);
        }
        let batches = batches.into_iter().map(Batch::into_bytes).collect();
        self.outbox.push_back(Update { from: from.0, batches, forgot_producers: true, ..link.update(id) });
    }

    fn end_follow(&mut self, id: PartitionId, token: u64, log: &Log, ending: Ending) {
        self.outbox.push_back(Update { ending: Some(ending), log_start: log.start().0, ..update(id, token) });
    }
}

fn bytes_in(batches: &[Batch]) -> i64 {
    batches.iter().map(|batch| batch.header().len as i64).sum()
}

fn update(id: PartitionId, token: u64) -> Update {
    Update { topic_id: id.topic.to_bytes(), partition: id.index, token, ..Default::default() }
}

impl Link {
    fn update(&self, id: PartitionId) -> Update {
        Update {
            from: self.next.0,
            high_watermark: self.told.high_watermark.0,
            log_start: self.told.start.0,
            held_by_all: self.told.held_by_all.0,
            probe: self.told.probe,
            tombstones_removed_until: self.tombstones_removed_until.0,
            ..update(id, self.token)
        }
    }

    /// Whether the log no longer has all that the follower needs next: records, or a tombstone for
    /// a record that the follower holds.
    fn has_missed_records(&self, log: &Log) -> bool {
        self.next < log.start()
            || self.next.max(self.tombstones_removed_until) < log.tombstones_removed_until()
    }
}

fn restart(log: &Log, disowns: bool) -> Ending {
    Ending::Restart(Restart { producers: log.producer_snapshot(), disowns })
}

/// What a follower must do before it can continue from where its log ends, if anything.
fn compare_logs(follow: &Follow, log: &Log) -> Option<Ending> {
    let end = Offset(follow.end);
    let Some(last_epoch) = follow.last_epoch.map(LeaderEpoch) else {
        // An empty follower's log may start later than the leader's. Its start must not go back, since it could be
        // elected meanwhile.
        return (end > log.end()).then(|| restart(log, false));
    };
    match log.epoch_end(last_epoch) {
        (Some(epoch), epoch_end) if epoch < last_epoch || epoch_end < end => {
            Some(Ending::Diverged(Diverged { epoch: epoch.0, end: epoch_end.0 }))
        }
        (Some(_), _) => None,
        // The two logs have no record in common.
        (None, _) => Some(restart(log, true)),
    }
}

fn current(
    leader_streams: &mut BTreeMap<BrokerId, LeaderStream>,
    id: LeaderStreamId,
) -> Option<&mut LeaderStream> {
    leader_streams.get_mut(&id.follower).filter(|stream| stream.id == id)
}

fn replaced() -> Error {
    Error::new(ErrorCode::Unavailable, "a newer stream has replaced this one")
}

impl LeaderStreams {
    pub fn new(now: Now) -> Self {
        Self { streams: BTreeMap::new(), throttle: Throttle::new(now), heard: BTreeMap::new(), last_token: 0 }
    }

    pub fn last_heard(&self, broker: BrokerId) -> Duration {
        self.heard.get(&broker).copied().unwrap_or_default()
    }

    pub fn note_sign_of_life(&mut self, broker: BrokerId, now: Now) {
        self.heard.insert(broker, now.uptime);
    }

    pub fn open(
        &mut self,
        host: &mut Host,
        led: &mut LedPartitions,
        follower: BrokerId,
        broker_epoch: BrokerEpoch,
    ) -> Result<LeaderStreamId, Error> {
        if host.image.broker(follower).is_some_and(|broker| broker.epoch > broker_epoch) {
            return Err(Error::new(
                ErrorCode::StaleBrokerEpoch,
                format!("broker {follower} has registered again"),
            ));
        }
        if let Some(old) = self.streams.get(&follower) {
            self.close(host, led, old.id);
        }
        self.last_token += 1;
        let id = LeaderStreamId { follower, token: self.last_token };
        let stream = LeaderStream {
            id,
            broker_epoch,
            credit: 0,
            ready: VecDeque::new(),
            starved: VecDeque::new(),
            cold: VecDeque::new(),
            held: BTreeSet::new(),
            disk_reads: 0,
            outbox: VecDeque::new(),
            parked: BTreeMap::new(),
        };
        self.streams.insert(follower, stream);
        Ok(id)
    }

    pub fn is_open(&self, follower: BrokerId) -> bool {
        self.streams.contains_key(&follower)
    }

    pub fn close(&mut self, host: &mut Host, led: &mut LedPartitions, id: LeaderStreamId) {
        if current(&mut self.streams, id).is_none() {
            return;
        }
        self.streams.remove(&id.follower);
        led.all_mut()
            .filter_map(|leader| leader.follower_mut(id.follower))
            .for_each(|follower| follower.link = None);
        host.effects.push(Effect::LeaderStreamReady(id.follower));
    }

    /// Takes in the credit of a message. The caller passes its other parts on, one at a time.
    pub fn on_message(
        &mut self,
        host: &mut Host,
        id: LeaderStreamId,
        credit: u64,
        now: Now,
    ) -> Result<(), Error> {
        let stream = current(&mut self.streams, id).ok_or_else(replaced)?;
        if stream.parked.len() + stream.outbox.len() > MAX_PARTITIONS_PER_CLUSTER {
            return Err(Error::new(
                ErrorCode::LimitExceeded,
                "the follower names more partitions than a cluster has",
            ));
        }
        self.heard.insert(id.follower, now.uptime);
        stream.credit = stream.credit.saturating_add_unsigned(credit);
        if stream.credit > 0 && !(stream.starved.is_empty() && stream.held.is_empty()) {
            stream.ready.append(&mut stream.starved);
            host.effects.push(Effect::LeaderStreamReady(id.follower));
        }
        Ok(())
    }

    /// Returns whether the follower now copies the partition.
    pub fn on_follow(
        &mut self,
        host: &mut Host,
        led: &mut LedPartitions,
        from: BrokerId,
        id: PartitionId,
        follow: Follow,
        now: Now,
    ) -> bool {
        let Some(stream) = self.streams.get_mut(&from) else { return false };
        stream.parked.remove(&id);
        let epoch = LeaderEpoch(follow.leader_epoch);
        let leader = led.get_mut(id).filter(|leader| leader.epoch == epoch);
        let Some(follower) = leader.and_then(|leader| leader.follower_mut(from)) else {
            // A follower that is behind follows again when it reads the change.
            let is_behind = host.image.was_deleted(id.topic)
                || host.image.partition(id).is_some_and(|(_, partition)| partition.leader_epoch > epoch);
            if !is_behind {
                stream.parked.insert(id, follow);
            }
            return false;
        };
        let log = host.logs.get(id);
        follower.reset();
        // Compaction removes only committed tombstones, so an electable follower has missed none. A rebuilt log
        // only estimates what was removed, and must not make such a follower discard its copy.
        let holds_all_committed = follower.is_electable()
            && host.image.broker(from).is_some_and(|broker| broker.epoch == stream.broker_epoch);
        let link = Link {
            token: follow.token,
            broker_epoch: stream.broker_epoch,
            next: Offset(follow.end),
            told: Marks::default(),
            // An empty log holds nothing that a missing tombstone could have deleted.
            tombstones_removed_until: match follow.last_epoch {
                Some(_) if !holds_all_committed => Offset(follow.tombstones_removed_until),
                _ => log.tombstones_removed_until(),
            },
            busy: false,
            allowance: Allowance::default(),
        };
        // The follower's previous leader may have kept a transaction's records, while this leader has removed the
        // marker.
        let may_miss_a_marker = follow.has_open_transaction
            && !(follower.copies_this_log || holds_all_committed)
            && link.next < log.tombstones_removed_until();
        let starts_afresh = may_miss_a_marker || link.has_missed_records(log);
        if let Some(ending) =
            compare_logs(&follow, log).or_else(|| starts_afresh.then(|| restart(log, false)))
        {
            stream.end_follow(id, follow.token, log, ending);
            host.effects.push(Effect::LeaderStreamReady(from));
            return false;
        }
        (follower.link, follower.copies_this_log) = (Some(link), true);
        follower.on_progress(
            Offset(follow.durable_start)..Offset(follow.durable.min(follow.end)),
            log,
            &host.image,
            now,
        );
        true
    }

    /// Returns whether the partition's leader has taken the progress in.
    pub fn on_progress(
        &mut self,
        host: &mut Host,
        led: &mut LedPartitions,
        from: BrokerId,
        id: PartitionId,
        progress: &Progress,
        now: Now,
    ) -> bool {
        let Progress { token, durable_start, durable, probe, .. } = *progress;
        if let Some(follower) = led.get_mut(id).and_then(|leader| leader.follower_mut(from))
            && let Some(sent) =
                follower.link.as_ref().filter(|link| link.token == token).map(|link| link.next)
        {
            if probe > follower.answered {
                follower.answered = probe;
                host.effects.push(Effect::Readable(id));
            }
            follower.on_progress(
                Offset(durable_start)..Offset(durable).min(sent),
                host.logs.get(id),
                &host.image,
                now,
            );
            return true;
        }
        let parked = self.streams.get_mut(&from).and_then(|stream| stream.parked.get_mut(&id));
        if let Some(parked) = parked.filter(|parked| parked.token == token) {
            (parked.durable_start, parked.durable) = (durable_start, durable);
        }
        false
    }

    /// The follows that have waited for newer metadata on this partition.
    pub fn take_parked(&mut self, id: PartitionId) -> Vec<(BrokerId, Follow)> {
        self.streams
            .iter_mut()
            .filter_map(|(&from, stream)| Some((from, stream.parked.remove(&id)?)))
            .collect()
    }

    pub fn parked_ids(&self) -> Vec<PartitionId> {
        self.streams.values().flat_map(|stream| stream.parked.keys().copied()).collect()
    }

    pub fn drop_follower(&mut self, host: &mut Host, id: PartitionId, follower: FollowerProgress) {
        if let (Some(link), Some(stream)) = (follower.link, self.streams.get_mut(&follower.id)) {
            stream.end_follow(id, link.token, host.logs.get(id), Ending::Dropped(true));
            host.effects.push(Effect::LeaderStreamReady(follower.id));
        }
    }

    /// Queues the partition for each follower that has not been sent all there is to know of it.
    pub fn offer(&mut self, host: &mut Host, id: PartitionId, leader: &mut Leader) {
        let log = host.logs.get(id);
        let (marks, can_commit) = (leader.marks(log), leader.can_commit());
        for follower in &mut leader.followers {
            let throttled = follower.is_throttled(can_commit);
            let (Some(link), Some(stream)) = (&mut follower.link, self.streams.get_mut(&follower.id)) else {
                continue;
            };
            if link.busy && (!throttled || link.allowance.is_left()) && stream.held.remove(&id) {
                link.busy = false;
            }
            if link.busy {
                // A follower whose disk is full gives no credit, and needs retention most of all.
                if stream.credit <= 0 && (link.told.start < marks.start || link.told.probe < marks.probe) {
                    link.told = marks;
                    stream.outbox.push_back(link.update(id));
                    host.effects.push(Effect::LeaderStreamReady(follower.id));
                }
            } else if link.next < log.end() || link.told != marks {
                link.busy = true;
                stream.ready.push_back(id);
                if stream.ready.len() == 1 {
                    host.effects.push(Effect::LeaderStreamReady(follower.id));
                }
            }
        }
    }

    pub fn resume_throttled(&mut self, host: &mut Host, now: Now) {
        self.throttle.fill(host.image.throttle(), now);
        let waiting =
            self.streams.values().filter(|stream| self.throttle.is_open() && !stream.held.is_empty());
        host.effects.extend(waiting.map(|stream| Effect::LeaderStreamReady(stream.id.follower)));
    }

    pub fn poll(
        &mut self,
        host: &Host,
        led: &mut LedPartitions,
        id: LeaderStreamId,
    ) -> Result<LeaderOutput, Error> {
        let stream = current(&mut self.streams, id).ok_or_else(replaced)?;
        let mut output = LeaderOutput::default();
        let mut size = 0;
        while size < MESSAGE_BYTES && output.updates.len() < MESSAGE_UPDATES {
            if let Some(update) = stream.outbox.pop_front() {
                size += prost::Message::encoded_len(&update);
                output.updates.push(update);
                continue;
            }
            let may_read = stream.disk_reads < MAX_DISK_READS;
            let may_resume = may_read && stream.credit > 0 && self.throttle.is_open();
            let next = stream.ready.pop_front().or_else(|| stream.cold.pop_front_if(|_| may_read));
            let Some(partition) = next.or_else(|| may_resume.then(|| stream.held.pop_first())?) else {
                break;
            };
            let Some(leader) = led.get_mut(partition) else { continue };
            let log = host.logs.get(partition);
            let (marks, can_commit) = (leader.marks(log), leader.can_commit());
            let Some(follower) = leader.follower_mut(id.follower) else { continue };
            let throttled = follower.is_throttled(can_commit);
            let Some(link) = follower.link.as_mut().filter(|link| link.busy) else { continue };
            if link.has_missed_records(log) {
                stream.end_follow(partition, link.token, log, restart(log, false));
                follower.reset();
            } else if link.next == log.end() {
                stream.send(partition, link, log, marks, Vec::new());
            } else if stream.credit <= 0 {
                stream.starved.push_back(partition);
            } else if let Some(granted) = self.throttle.grant(&mut link.allowance, throttled) {
                match host.logs.read(partition, link.next, log.end(), TURN_BYTES.min(granted)) {
                    Read::Ready(batches) if batches.is_empty() => {
                        link.busy = false;
                        leader.bare_end = Some(log.end());
                        led.unsettle(partition);
                    }
                    Read::Ready(batches) => {
                        self.throttle.charge(&mut link.allowance, bytes_in(&batches));
                        stream.send(partition, link, log, marks, batches);
                    }
                    Read::Disk(read) if may_read => {
                        stream.disk_reads += 1;
                        let offsets = link.next..log.end();
                        let target = ReadTarget { stream: id, partition, token: link.token, offsets };
                        output.reads.push(LeaderRead { target, read });
                    }
                    Read::Disk(_) => stream.cold.push_back(partition),
                }
            } else {
                stream.held.insert(partition);
            }
        }
        Ok(output)
    }

    pub fn on_read(&mut self, host: &mut Host, led: &mut LedPartitions, done: LeaderReadDone) {
        let ReadTarget { stream, partition, token, offsets } = done.target;
        let Some(stream) = current(&mut self.streams, stream) else { return };
        stream.disk_reads -= 1;
        host.effects.push(Effect::LeaderStreamReady(stream.id.follower));
        let Some(leader) = led.get_mut(partition) else { return };
        let log = host.logs.get(partition);
        let marks = leader.marks(log);
        let link = leader.follower_mut(stream.id.follower).and_then(|follower| follower.link.as_mut());
        let Some(link) = link.filter(|link| link.token == token && link.next == offsets.start) else {
            return;
        };
        match done.result {
            Ok(batches) if !batches.is_empty() => {
                self.throttle.charge(&mut link.allowance, bytes_in(&batches));
                stream.send(partition, link, log, marks, batches);
            }
            // The next tick tries again.
            result => {
                link.busy = false;
                if result.is_ok() {
                    leader.bare_end = Some(offsets.end);
                }
                led.unsettle(partition);
            }
        }
    }
}
