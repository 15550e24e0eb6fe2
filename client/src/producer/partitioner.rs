//! Chooses the partition of a record.

use std::sync::Arc;

use crate::ProducerRecord;
use crate::routes::Route;

/// Chooses a partition for each record that names none.
pub trait Partitioner: Send + Sync + 'static {
    /// Returns a number below `partitions.count()`; any other fails the record.
    ///
    /// It runs under the producer's lock, so it must be quick and must not call the producer.
    fn partition(&self, record: &ProducerRecord<'_>, partitions: &mut Partitions) -> u32;
}

/// Hashes the key, to the same partition as Kafka's Java client. Records with no key stick to one
/// partition for a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultPartitioner;

/// Deals records to the partitions in turn. It ignores keys, which gives up order per key.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobinPartitioner;

/// Sticks to one partition for a batch. It ignores keys so that a hot key spreads, which gives up
/// order per key.
#[derive(Clone, Copy, Debug, Default)]
pub struct UniformStickyPartitioner;

impl Partitioner for DefaultPartitioner {
    fn partition(&self, record: &ProducerRecord<'_>, partitions: &mut Partitions) -> u32 {
        match record.key {
            Some(key) => partitions.of_key(key),
            None => partitions.sticky(),
        }
    }
}

impl Partitioner for RoundRobinPartitioner {
    fn partition(&self, _: &ProducerRecord<'_>, partitions: &mut Partitions) -> u32 {
        partitions.next_in_turn()
    }
}

impl Partitioner for UniformStickyPartitioner {
    fn partition(&self, _: &ProducerRecord<'_>, partitions: &mut Partitions) -> u32 {
        partitions.sticky()
    }
}

/// The partitions of a record's topic, and the usual ways to pick one.
#[derive(Debug)]
pub struct Partitions {
    route: Arc<Route>,
    any_leader: bool,
    turn: u32,
    /// The sticky partition, and the bytes that it has been given.
    sticky: Option<(u32, usize)>,
}

impl Partitions {
    /// The number of partitions, which is at least 1.
    pub fn count(&self) -> u32 {
        self.route.leaders.len() as u32
    }

    /// Whether a partition had a leader when last heard of. Records for one that has none wait.
    pub fn has_leader(&self, partition: u32) -> bool {
        self.route.leader(partition).is_some()
    }

    /// The partition to which Kafka's Java client sends `key`: its murmur2 hash, modulo the count.
    pub fn of_key(&self, key: &[u8]) -> u32 {
        raftline_proto::partition_of_key(key, self.count())
    }

    /// Another partition at each call, passing over those with no leader.
    pub fn next_in_turn(&mut self) -> u32 {
        loop {
            self.turn = self.turn.wrapping_add(1) % self.count();
            if !self.any_leader || self.has_leader(self.turn) {
                return self.turn;
            }
        }
    }

    /// The same partition until its batch is sent or has reached the batch size, and then the next.
    pub fn sticky(&mut self) -> u32 {
        let sticky = self.sticky.unwrap_or_else(|| (self.next_in_turn(), 0));
        self.sticky.insert(sticky).0
    }

    /// `turn` should be random, or else short-lived producers would all write to one partition.
    pub(super) fn new(route: Arc<Route>, turn: u32) -> Self {
        Self { any_leader: route.leaders.iter().any(Option::is_some), route, turn, sticky: None }
    }

    pub(super) fn route(&self) -> &Arc<Route> {
        &self.route
    }

    pub(super) fn reroute(&mut self, route: Arc<Route>) {
        *self = Self::new(route, self.turn);
    }

    pub(super) fn on_append(&mut self, partition: u32, bytes: usize, batch_size: usize) {
        self.sticky.take_if(|(sticky, given)| {
            *given += if *sticky == partition { bytes } else { 0 };
            *given >= batch_size
        });
    }

    pub(super) fn on_batch_closed(&mut self, partition: u32) {
        self.sticky.take_if(|(sticky, _)| *sticky == partition);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routes::tests::route;

    #[test]
    fn a_negative_hash_loses_its_sign_bit_and_is_not_negated() {
        let mut partitions = Partitions::new(route(&["a"; 10]), 0);
        let partition =
            DefaultPartitioner.partition(&ProducerRecord::new("t").key("foobar"), &mut partitions);
        assert_eq!(partition, ((1 << 31) - 790332482) % 10);
    }

    #[test]
    fn round_robin_passes_over_partitions_with_no_leader() {
        let turns = |leaders| {
            let mut partitions = Partitions::new(route(leaders), u32::MAX);
            [(); 4].map(|()| RoundRobinPartitioner.partition(&ProducerRecord::new("t"), &mut partitions))
        };
        assert_eq!(turns(&["a", "", "a"]), [0, 2, 0, 2]);
        assert_eq!(turns(&["", "", ""]), [0, 1, 2, 0]);
    }

    #[test]
    fn a_hot_key_moves_on_with_each_full_or_closed_batch() {
        let mut partitions = Partitions::new(route(&["a"; 3]), 2);
        let send = |partitions: &mut Partitions| {
            let record = ProducerRecord::new("t").key("hot");
            let partition = UniformStickyPartitioner.partition(&record, partitions);
            partitions.on_append(partition, 50, 100);
            partition
        };
        assert_eq!([(); 3].map(|()| send(&mut partitions)), [0, 0, 1]);
        partitions.on_batch_closed(1);
        assert_eq!(send(&mut partitions), 2);
    }
}
