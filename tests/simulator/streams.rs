//! Replication streams. Each delivers in order until it breaks, and either end may notice that late.

use std::collections::{BTreeMap, VecDeque};

use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{FollowerMessage, Update};
use raftline_proto::{BrokerId, Now, PartitionId};
use raftline_replication::{LeaderStreamId, VerifiedUpdate};

use crate::broker::Incarnation;
use crate::world::{World, ms};

#[derive(Default)]
pub struct Streams {
    /// For each follower and leader that should be connected, their stream if they have one.
    wanted: BTreeMap<(Incarnation, BrokerId), Option<u64>>,
    open: BTreeMap<u64, Stream>,
}

struct Stream {
    follower: Incarnation,
    leader: Incarnation,
    stream: LeaderStreamId,
    to_leader: VecDeque<FollowerMessage>,
    to_follower: VecDeque<Vec<Update>>,
}

impl World {
    pub fn connect(&mut self, follower: Incarnation, leader: BrokerId) {
        self.streams.wanted.insert((follower, leader), None);
        self.open_stream(follower, leader);
    }

    pub fn disconnect(&mut self, follower: Incarnation, leader: BrokerId) {
        if let Some(Some(stream)) = self.streams.wanted.remove(&(follower, leader)) {
            self.break_stream(stream);
        }
    }

    pub fn close_streams_of(&mut self, incarnation: Incarnation) {
        self.streams.wanted.retain(|(follower, _), _| *follower != incarnation);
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

    /// Opens the streams that a follower lacks, and shows its leaders that it is alive.
    pub fn ping_streams(&mut self, incarnation: Incarnation) {
        let wanted = self.streams.wanted.iter().filter(|((follower, _), _)| *follower == incarnation);
        for (leader, stream) in wanted.map(|(&(_, leader), &stream)| (leader, stream)).collect::<Vec<_>>() {
            match stream {
                Some(id) => self.send_to_leader(id, FollowerMessage::default()),
                None => self.open_stream(incarnation, leader),
            }
        }
    }

    fn streams_where(&self, holds: impl Fn(&Stream) -> bool) -> Vec<u64> {
        self.streams.open.iter().filter(|(_, stream)| holds(stream)).map(|(&id, _)| id).collect()
    }

    fn is_cut(&self, one: Incarnation, other: Incarnation) -> bool {
        self.blocked.contains(&(one.host(), other.host()))
            || self.blocked.contains(&(other.host(), one.host()))
    }

    fn open_stream(&mut self, follower: Incarnation, leader_id: BrokerId) {
        let Some(leader) = self.current_run(leader_id).filter(|&leader| !self.is_cut(follower, leader))
        else {
            return;
        };
        let (time, epoch) = (self.time, self.process(follower).unwrap().registration.unwrap().0.epoch);
        let Some(process) = self
            .process(leader)
            .filter(|process| process.registration.is_some() && process.paused_until <= time)
        else {
            return;
        };
        let Ok(stream) = process.replicas.open_leader_stream(follower.id, epoch) else { return };
        let id = self.serial();
        self.streams.open.insert(
            id,
            Stream { follower, leader, stream, to_leader: VecDeque::new(), to_follower: VecDeque::new() },
        );
        self.streams.wanted.insert((follower, leader_id), Some(id));
        self.core(follower).on_leader_connected(leader_id);
        self.wake_source(follower, leader_id);
    }

    fn break_stream(&mut self, id: u64) {
        let Some(Stream { follower, leader, stream, .. }) = self.streams.open.remove(&id) else { return };
        self.streams.wanted.entry((follower, leader.id)).and_modify(|stream| *stream = None);
        let delay = self.delay(ms(2000));
        self.later_in(leader, delay, move |world, _| world.core(leader).close_leader_stream(stream));
    }

    pub fn wake_source(&mut self, follower: Incarnation, leader: BrokerId) {
        let delay = self.delay(ms(20));
        self.later_in(follower, delay, move |world, _| {
            let Some(&Some(id)) = world.streams.wanted.get(&(follower, leader)) else { return };
            while let Some(message) = world.core(follower).poll_follower_stream(leader) {
                world.send_to_leader(id, message);
            }
        });
    }

    fn send_to_leader(&mut self, id: u64, message: FollowerMessage) {
        let Some(stream) = self.streams.open.get_mut(&id) else { return };
        stream.to_leader.push_back(message);
        let (leader, delay) = (stream.leader, self.delay(self.plan.network_delay));
        self.later_in(leader, delay, move |world, now| {
            let Some(stream) = world.live_stream(id) else { return };
            let (stream, message) = (stream.stream, stream.to_leader.pop_front().unwrap());
            if world.core(leader).on_follower_message(stream, message, now).is_err() {
                world.break_stream(id);
            }
        });
    }

    /// A stream between hosts that are cut off from each other breaks when it is used.
    fn live_stream(&mut self, id: u64) -> Option<&mut Stream> {
        let Stream { follower, leader, .. } = *self.streams.open.get(&id)?;
        if self.is_cut(follower, leader) {
            self.break_stream(id);
        }
        self.streams.open.get_mut(&id)
    }

    pub fn wake_leader_stream(&mut self, leader: Incarnation, follower: BrokerId) {
        let delay = self.delay(ms(20));
        self.later_in(leader, delay, move |world, _| {
            for id in world.streams_where(|stream| stream.leader == leader && stream.follower.id == follower)
            {
                while world.poll_leader_stream(id) {}
            }
        });
    }

    /// Returns whether there may be more.
    fn poll_leader_stream(&mut self, id: u64) -> bool {
        let Stream { follower, leader, stream, .. } = self.streams.open[&id];
        let Ok(output) = self.core(leader).poll_leader_stream(stream) else {
            self.break_stream(id);
            return false;
        };
        for read in output.reads {
            let [before, after] = [(); 2].map(|()| self.delay(self.plan.disk_delay));
            self.later_in(leader, before, move |world, _| {
                let done = read.run();
                world.later_in(leader, after, move |world, now| world.core(leader).on_leader_read(done, now));
            });
        }
        if output.updates.is_empty() {
            return false;
        }
        self.streams.open.get_mut(&id).unwrap().to_follower.push_back(output.updates);
        let delay = self.delay(self.plan.network_delay);
        self.later_in(follower, delay, move |world, now| world.deliver_updates(id, now));
        true
    }

    fn deliver_updates(&mut self, id: u64, now: Now) {
        let Some(stream) = self.live_stream(id) else { return };
        let (follower, leader, updates) =
            (stream.follower, stream.leader.id, stream.to_follower.pop_front().unwrap());
        for update in &updates {
            let (order, offset) = match &update.ending {
                Some(Ending::Diverged(diverged)) => ("truncate", diverged.end),
                Some(Ending::Restart(_)) => ("start afresh", update.log_start),
                Some(Ending::Dropped(_)) | None => continue,
            };
            let id = PartitionId::from_wire(&update.topic_id, update.partition).unwrap();
            let name = self.quorum.image.partition_name(id);
            self.trace(format_args!("broker {leader} tells {} to {order} at {name} {offset}", follower.id));
        }
        let updates = updates.into_iter().map(|update| VerifiedUpdate::new(update).unwrap()).collect();
        self.core(follower)
            .on_leader_updates(leader, updates, now)
            .expect("a leader sends what its follower can take");
    }
}
