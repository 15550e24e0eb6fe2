//! Replication streams. Each delivers in order until it breaks, and either end may notice that late.

use std::collections::{BTreeMap, VecDeque};

use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{FollowerMessage, Hello, Update};
use raftline_proto::{BrokerId, Now, PartitionId, ShardSet};
use raftline_replication::{
    FollowerReceiver, FollowerSender, LeaderReceiver, LeaderSender, LeaderStreamId, StreamSlot,
    VerifiedUpdate,
};

use crate::broker::Incarnation;
use crate::world::{World, ms};

#[derive(Default)]
pub struct Streams {
    open: BTreeMap<u64, Box<Stream>>,
}

struct Stream {
    follower: Incarnation,
    leader: Incarnation,
    slot: StreamSlot,
    follower_end: (FollowerSender, FollowerReceiver),
    leader_end: (LeaderSender, LeaderReceiver),
    /// The shards that have asked each sender for a poll.
    follower_ready: ShardSet,
    leader_ready: ShardSet,
    to_leader: VecDeque<FollowerMessage>,
    to_follower: VecDeque<Vec<Update>>,
}

impl World {
    pub fn want_stream(&mut self, follower: Incarnation, shard: usize, leader: BrokerId, is_wanted: bool) {
        self.process(follower).unwrap().wanted_streams.set(shard, leader, is_wanted);
        let delay = self.delay(ms(2));
        self.later_in(follower, delay, move |world, now| world.keep_streams(follower, now));
    }

    pub fn close_streams_of(&mut self, incarnation: Incarnation) {
        for id in self.streams_where(|stream| stream.follower == incarnation || stream.leader == incarnation)
        {
            self.break_stream(id);
        }
    }

    pub fn break_any_stream(&mut self) {
        if let Some(id) = self.pick(self.streams_where(|_| true)) {
            self.break_stream(id);
        }
    }

    /// Shows a follower's leaders that it is alive, gives the credit that a full disk held back, and opens the streams
    /// that it lacks.
    pub fn ping_streams(&mut self, follower: Incarnation, now: Now) {
        for id in self.streams_where(|stream| stream.follower == follower) {
            self.send_to_leader(id, FollowerMessage::default());
            if self.streams.open[&id].follower_end.0.owes_credit() {
                self.poll_follower_end(id);
            }
        }
        self.keep_streams(follower, now);
    }

    fn keep_streams(&mut self, follower: Incarnation, now: Now) {
        let mut slots = self.process(follower).unwrap().wanted_streams.slots();
        for id in self.streams_where(|stream| stream.follower == follower) {
            if !slots.remove(&self.streams.open[&id].slot) {
                self.break_stream(id);
            }
        }
        slots.into_iter().for_each(|slot| self.open_stream(follower, slot, now));
    }

    fn streams_where(&self, holds: impl Fn(&Stream) -> bool) -> Vec<u64> {
        self.streams.open.iter().filter(|(_, stream)| holds(stream)).map(|(&id, _)| id).collect()
    }

    fn is_cut(&self, one: Incarnation, other: Incarnation) -> bool {
        self.blocked.contains(&(one.host(), other.host()))
            || self.blocked.contains(&(other.host(), one.host()))
    }

    fn open_stream(&mut self, follower: Incarnation, slot: StreamSlot, now: Now) {
        let Some(leader) = self.current_run(slot.leader).filter(|&leader| !self.is_cut(follower, leader))
        else {
            // An attempt that gets no answer is how a follower learns that it has lost its leader.
            if self.plan.has_racks {
                FollowerSender::open(&mut self.shards(follower, now), slot);
            }
            return;
        };
        let (time, epoch) = (self.time, self.process(follower).unwrap().registration.unwrap().0.epoch);
        if !self
            .process(leader)
            .is_some_and(|process| process.registration.is_some() && process.paused_until <= time)
        {
            return;
        }
        let hello = Hello { index: slot.index, last_index: slot.last_index, ..Hello::default() };
        // Opening reads no clock, so the follower's time does for both ends.
        let Ok(leader_end) = LeaderSender::open(&mut self.shards(leader, now), follower.id, epoch, &hello)
        else {
            return;
        };
        let (id, follower_end) = (self.serial(), FollowerSender::open(&mut self.shards(follower, now), slot));
        let (follower_ready, leader_ready, to_leader, to_follower) = Default::default();
        let stream = Stream {
            follower,
            leader,
            slot,
            follower_end,
            leader_end,
            follower_ready,
            leader_ready,
            to_leader,
            to_follower,
        };
        self.streams.open.insert(id, Box::new(stream));
        self.poll_follower_end(id);
    }

    fn break_stream(&mut self, id: u64) {
        let Some(broken) = self.streams.open.remove(&id) else { return };
        let (delay, leader, stream) = (self.delay(ms(2000)), broken.leader, broken.leader_end.0.id());
        self.later_in(leader, delay, move |world, _| {
            world
                .process(leader)
                .unwrap()
                .shards
                .iter_mut()
                .for_each(|shard| shard.close_leader_stream(stream))
        });
    }

    /// Lends out a stream that is still open, beside the world.
    fn with_stream<R>(&mut self, id: u64, call: impl FnOnce(&mut World, &mut Stream) -> R) -> Option<R> {
        let mut stream = self.streams.open.remove(&id)?;
        let result = call(self, &mut stream);
        self.streams.open.insert(id, stream);
        Some(result)
    }

    pub fn wake_follower_end(&mut self, follower: Incarnation, leader: BrokerId, shard: usize) {
        let count = self.process(follower).unwrap().shards.len();
        let serves = |slot: StreamSlot| slot.leader == leader && slot.shards(count).any(|one| one == shard);
        for id in self.streams_where(|stream| stream.follower == follower && serves(stream.slot)) {
            self.streams.open.get_mut(&id).unwrap().follower_ready.insert(shard);
            self.poll_follower_end(id);
        }
    }

    fn poll_follower_end(&mut self, id: u64) {
        let (follower, delay) = (self.streams.open[&id].follower, self.delay(ms(20)));
        self.later_in(follower, delay, move |world, now| {
            let poll = |world: &mut World, Stream { follower_end, follower_ready, .. }: &mut Stream| {
                follower_end.0.poll(&mut world.shards(follower, now), std::mem::take(follower_ready))
            };
            while let Some(Some(message)) = world.with_stream(id, poll) {
                world.send_to_leader(id, message);
            }
        });
    }

    fn send_to_leader(&mut self, id: u64, message: FollowerMessage) {
        let Some(stream) = self.streams.open.get_mut(&id) else { return };
        stream.to_leader.push_back(message);
        let (leader, delay) = (stream.leader, self.delay(self.plan.network_delay));
        self.later_in(leader, delay, move |world, now| {
            world.break_if_cut(id);
            let receive = |world: &mut World, stream: &mut Stream| {
                stream.leader_end.1.receive(
                    &mut world.shards(leader, now),
                    stream.to_leader.pop_front().unwrap(),
                    now,
                )
            };
            match world.with_stream(id, receive) {
                Some(Ok(true)) => world.poll_leader_end(id),
                Some(Err(_)) => world.break_stream(id),
                _ => {}
            }
        });
    }

    /// A stream between hosts that are cut off from each other breaks when it is used.
    fn break_if_cut(&mut self, id: u64) {
        if self.streams.open.get(&id).is_some_and(|stream| self.is_cut(stream.follower, stream.leader)) {
            self.break_stream(id);
        }
    }

    pub fn wake_leader_end(&mut self, leader: Incarnation, stream: LeaderStreamId, shard: usize) {
        for id in self.streams_where(|one| one.leader == leader && one.leader_end.0.id() == stream) {
            self.streams.open.get_mut(&id).unwrap().leader_ready.insert(shard);
            self.poll_leader_end(id);
        }
    }

    fn poll_leader_end(&mut self, id: u64) {
        let (leader, delay) = (self.streams.open[&id].leader, self.delay(ms(20)));
        self.later_in(leader, delay, move |world, now| while world.send_to_follower(id, leader, now) {});
    }

    /// Returns whether there may be more.
    fn send_to_follower(&mut self, id: u64, leader: Incarnation, now: Now) -> bool {
        let poll = |world: &mut World, Stream { leader_end, leader_ready, .. }: &mut Stream| {
            leader_end.0.poll(&mut world.shards(leader, now), std::mem::take(leader_ready))
        };
        let Some(Ok(output)) = self.with_stream(id, poll) else {
            self.break_stream(id);
            return false;
        };
        for read in output.reads {
            let [before, after] = [(); 2].map(|()| self.delay(self.plan.disk_delay));
            self.later_in(leader, before, move |world, _| {
                let done = read.run();
                world.later_in(leader, after, move |world, now| {
                    world.core(leader, done.partition()).on_leader_read(done, now)
                });
            });
        }
        if output.updates.is_empty() {
            return false;
        }
        let stream = self.streams.open.get_mut(&id).unwrap();
        stream.to_follower.push_back(output.updates);
        let (follower, delay) = (stream.follower, self.delay(self.plan.network_delay));
        self.later_in(follower, delay, move |world, now| world.deliver_updates(id, now));
        true
    }

    fn deliver_updates(&mut self, id: u64, now: Now) {
        self.break_if_cut(id);
        let deliver = |world: &mut World, stream: &mut Stream| {
            let (follower, leader, updates) =
                (stream.follower, stream.leader.id, stream.to_follower.pop_front().unwrap());
            for update in &updates {
                let (order, offset) = match &update.ending {
                    Some(Ending::Diverged(diverged)) => ("truncate", diverged.end),
                    Some(Ending::Restart(_)) => ("start afresh", update.log_start),
                    Some(Ending::Dropped(_)) | None => continue,
                };
                let id = PartitionId::from_wire(&update.topic_id, update.partition).unwrap();
                let name = world.quorum.image.partition_name(id);
                world.trace(format_args!(
                    "broker {leader} tells {} to {order} at {name} {offset}",
                    follower.id
                ));
            }
            let updates = updates.into_iter().map(|update| VerifiedUpdate::new(update).unwrap()).collect();
            let received = stream.follower_end.1.receive(&mut world.shards(follower, now), updates);
            received.expect("a leader sends what its follower can take")
        };
        if self.with_stream(id, deliver) == Some(true) {
            self.poll_follower_end(id);
        }
    }
}
