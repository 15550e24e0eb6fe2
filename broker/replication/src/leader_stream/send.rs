//! What a leader sends: batches from memory or from the disk, within the follower's credit and the throttle.

use std::ops::Range;

use raftline_proto::batch::Batch;
use raftline_proto::internal::Update;
use raftline_proto::{Error, Now, Offset, PartitionId};
use raftline_storage::{Damage, DiskRead, Read, ReadError};

use super::stream::{bytes_in, restart};
use super::{LeaderStreams, replaced};
use crate::common::PARTITIONS_PER_TURN;
use crate::effect::Effect;
use crate::host::Host;
use crate::leader::{FollowerProgress, Leader};
use crate::led::LedPartitions;
use crate::stream_id::LeaderStreamId;

/// What one partition may send before the next has its turn.
const TURN_BYTES: usize = 1 << 20;
/// A message ends at either of these.
const MESSAGE_BYTES: usize = 1 << 20;
const MESSAGE_UPDATES: usize = 10_000;
/// What an update takes besides its batches, or a little more.
const UPDATE_BYTES: usize = 64;
const MAX_DISK_READS: usize = 2;

#[derive(Default)]
pub struct LeaderOutput {
    pub updates: Vec<Update>,
    /// Run each, and pass the result to [`Replicas::on_leader_read`](crate::Replicas::on_leader_read) in the shard of
    /// its partition.
    pub reads: Vec<LeaderRead>,
    size: usize,
}

impl LeaderOutput {
    pub(crate) fn is_full(&self) -> bool {
        self.size >= MESSAGE_BYTES || self.updates.len() >= MESSAGE_UPDATES
    }

    /// For one more turn. A long vector takes long to grow, which must not happen under a shard's lock.
    pub(crate) fn make_room(&mut self) {
        self.updates.reserve(self.updates.len().min(2 * PARTITIONS_PER_TURN));
    }

    fn add(&mut self, update: Update) {
        self.size += match update.ending {
            None => UPDATE_BYTES + update.batches.iter().map(|batch| batch.len()).sum::<usize>(),
            Some(_) => prost::Message::encoded_len(&update),
        };
        self.updates.push(update);
    }
}

/// How a shard's turn on a stream has ended.
pub(crate) struct Polled {
    pub credit_left: i64,
    pub has_more: bool,
    pub waits_for_credit: bool,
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
    pub fn partition(&self) -> PartitionId {
        self.target.partition
    }

    pub(crate) fn damage(&self) -> Option<(PartitionId, Damage)> {
        let Err(ReadError::Damaged(damage)) = &self.result else { return None };
        Some((self.target.partition, damage.clone()))
    }
}

impl LeaderStreams {
    /// Queues the partition for each follower that has not been sent all there is to know of it.
    pub fn offer(&mut self, host: &mut Host, id: PartitionId, leader: &mut Leader) {
        self.offer_to(host, id, leader, |_| true);
    }

    pub fn offer_to(
        &mut self,
        host: &mut Host,
        id: PartitionId,
        leader: &mut Leader,
        is_chosen: impl Fn(&FollowerProgress) -> bool,
    ) {
        let log = host.logs.get(id);
        let (marks, can_commit) = (leader.marks(log), leader.can_commit());
        for follower in leader.followers.iter_mut().filter(|follower| is_chosen(follower)) {
            let throttled = follower.is_throttled(can_commit);
            let Some(link) = &mut follower.link else { continue };
            let Some(stream) = self.streams.get_mut(&link.stream) else { continue };
            if link.busy && (!throttled || link.allowance.is_left()) && stream.held.remove(&id) {
                link.busy = false;
            }
            if link.busy {
                // A follower whose disk is full gives no credit, and needs retention most of all.
                if stream.is_starved && (link.told.start < marks.start || link.told.probe < marks.probe) {
                    link.told = marks;
                    let update = stream.update(id, link);
                    stream.outbox.push_back(update);
                    host.effects.push(Effect::LeaderStreamReady(stream.id));
                }
            } else if link.next < log.end() || link.told != marks {
                link.busy = true;
                stream.ready.push_back(id);
                if stream.ready.len() == 1 {
                    host.effects.push(Effect::LeaderStreamReady(stream.id));
                }
            }
        }
    }

    pub fn resume_throttled(&mut self, host: &mut Host, now: Now) {
        let throttle = &host.common.throttle;
        throttle.fill(host.image.throttle(), now);
        let waiting = self.streams.values().filter(|stream| !stream.held.is_empty() && throttle.is_open());
        host.effects.extend(waiting.map(|stream| Effect::LeaderStreamReady(stream.id)));
    }

    /// Adds to `output` what `credit` allows.
    pub fn poll(
        &mut self,
        host: &Host,
        led: &mut LedPartitions,
        id: LeaderStreamId,
        credit: i64,
        output: &mut LeaderOutput,
    ) -> Result<Polled, Error> {
        let (stream, throttle) = (self.streams.get_mut(&id).ok_or_else(replaced)?, &host.common.throttle);
        stream.credit += credit;
        if stream.credit > 0 {
            stream.ready.append(&mut stream.starved);
        }
        let mut has_more = true;
        // Most partitions take two steps: one to make the update, and one to take it from the outbox.
        for _ in 0..2 * PARTITIONS_PER_TURN {
            if output.is_full() {
                break;
            }
            if let Some(update) = stream.outbox.pop_front() {
                output.add(update);
                continue;
            }
            let may_read = stream.disk_reads < MAX_DISK_READS;
            let next = stream.ready.pop_front().or_else(|| stream.cold.pop_front_if(|_| may_read));
            let may_resume = next.is_none() && may_read && stream.credit > 0 && !stream.held.is_empty();
            let Some(partition) =
                next.or_else(|| (may_resume && throttle.is_open()).then(|| stream.held.pop_first())?)
            else {
                has_more = false;
                break;
            };
            let Some(leader) = led.get_mut(partition) else { continue };
            let log = host.logs.get(partition);
            let (marks, can_commit) = (leader.marks(log), leader.can_commit());
            let Some(follower) = leader.follower_mut(id.follower) else { continue };
            let throttled = follower.is_throttled(can_commit);
            let Some(link) = follower.link.as_mut().filter(|link| link.stream == id && link.busy) else {
                continue;
            };
            if link.has_missed_records(log) {
                stream.end_follow(partition, link.token, log, restart(log, false), None);
                follower.reset();
            } else if link.next == log.end() {
                stream.send(partition, link, log, marks, Vec::new());
            } else if stream.credit <= 0 {
                stream.starved.push_back(partition);
            } else if let Some(granted) = throttle.grant(&mut link.allowance, throttled) {
                match host.logs.read(partition, link.next, log.end(), TURN_BYTES.min(granted)) {
                    Read::Ready(batches) if batches.is_empty() => {
                        link.busy = false;
                        leader.bare_end = Some(log.end());
                        led.unsettle(partition);
                    }
                    Read::Ready(batches) => {
                        throttle.charge(&mut link.allowance, bytes_in(&batches));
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
        let credit_left = std::mem::take(&mut stream.credit);
        stream.is_starved = credit_left <= 0;
        let waits_for_credit = stream.is_starved && !(stream.starved.is_empty() && stream.held.is_empty());
        Ok(Polled { credit_left, has_more, waits_for_credit })
    }

    pub fn on_read(&mut self, host: &mut Host, led: &mut LedPartitions, done: LeaderReadDone) {
        let ReadTarget { stream, partition, token, offsets } = done.target;
        let Some(stream) = self.streams.get_mut(&stream) else { return };
        stream.disk_reads -= 1;
        host.effects.push(Effect::LeaderStreamReady(stream.id));
        let Some(leader) = led.get_mut(partition) else { return };
        let log = host.logs.get(partition);
        let marks = leader.marks(log);
        let link = leader.follower_mut(stream.id.follower).and_then(|follower| follower.link.as_mut());
        let Some(link) =
            link.filter(|link| link.stream == stream.id && link.token == token && link.next == offsets.start)
        else {
            return;
        };
        match done.result {
            Ok(batches) if !batches.is_empty() => {
                host.common.throttle.charge(&mut link.allowance, bytes_in(&batches));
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
