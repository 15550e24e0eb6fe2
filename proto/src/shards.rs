//! How a broker divides its partitions among shards, and the maps in which a shard finds them.
//!
//! Nothing here is stored or sent, so two brokers, or two runs of one, may differ in their number of shards.

use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::{IndexMap, IndexSet};

use crate::PartitionId;

pub const MAX_SHARDS: usize = u64::BITS as usize;

/// 2⁶⁴ divided by the golden ratio. Its multiples are spread evenly, also if only every third is taken.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

impl PartitionId {
    /// Which of `shards` has this partition.
    pub fn shard(self, shards: usize) -> usize {
        let topic = u128::from_be_bytes(self.topic.0) as u64;
        let point = topic.wrapping_add(self.index.into()).wrapping_mul(GOLDEN);
        ((u128::from(point) * shards as u128) >> u64::BITS) as usize
    }
}

/// Divides `items` among `shards`, each in their order.
pub fn by_shard<T>(
    shards: usize,
    items: impl IntoIterator<Item = T>,
    partition: impl Fn(&T) -> PartitionId,
) -> impl Iterator<Item = (usize, Vec<T>)> {
    let mut shares: Vec<Vec<T>> = (0..shards).map(|_| Vec::new()).collect();
    items.into_iter().for_each(|item| shares[partition(&item).shard(shards)].push(item));
    shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty())
}

/// As an iterator, it gives its shards in rising order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(u64);

impl ShardSet {
    pub fn all(shards: usize) -> ShardSet {
        (0..shards).collect()
    }

    pub fn insert(&mut self, shard: usize) {
        self.0 |= 1 << shard;
    }

    pub fn remove(&mut self, shard: usize) {
        self.0 &= !(1 << shard);
    }

    pub fn add(&mut self, others: ShardSet) {
        self.0 |= others.0;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Removes the first shard after `last`, or else the first of all.
    pub fn take_after(&mut self, last: usize) -> Option<usize> {
        let shard = ShardSet(self.0 & (!1 << last)).next().or_else(|| { *self }.next())?;
        self.remove(shard);
        Some(shard)
    }
}

impl Iterator for ShardSet {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let first = (self.0 != 0).then_some(self.0.trailing_zeros() as usize)?;
        self.remove(first);
        Some(first)
    }
}

impl FromIterator<usize> for ShardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(shards: I) -> ShardSet {
        ShardSet(shards.into_iter().fold(0, |set, shard| set | 1 << shard))
    }
}

/// A [`ShardSet`] that several threads add to.
#[derive(Debug, Default)]
pub struct SharedShardSet(AtomicU64);

impl SharedShardSet {
    pub fn insert(&self, shard: usize) {
        self.0.fetch_or(1 << shard, Ordering::AcqRel);
    }

    pub fn add(&self, shards: ShardSet) {
        self.0.fetch_or(shards.0, Ordering::AcqRel);
    }

    pub fn take(&self) -> ShardSet {
        // Reading first leaves the cache line shared while the set is empty.
        ShardSet(if self.0.load(Ordering::Acquire) == 0 { 0 } else { self.0.swap(0, Ordering::AcqRel) })
    }
}

/// Its order follows from the changes made to it, so cores stay repeatable. The hash is quick and has no secret: use
/// it only for partitions that exist, whose ids the controller drew.
pub type PartitionMap<T> = IndexMap<PartitionId, T, BuildHasherDefault<IdHasher>>;
pub type PartitionSet = IndexSet<PartitionId, BuildHasherDefault<IdHasher>>;

/// The next `count` places of a walk through a table of `len` entries, such as a [`PartitionMap`], that removes an entry by
/// moving its last one there. The walk starts with `left` at `usize::MAX`, and ends when that is zero. It misses no entry
/// that is there throughout, and may meet one twice.
pub fn walk_step(len: usize, left: &mut usize, count: usize) -> Range<usize> {
    let end = len.min(*left);
    *left = end.saturating_sub(count);
    *left..end
}

#[derive(Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|word| self.write_u64(u64::from_le_bytes(*word)));
        rest.iter().for_each(|byte| self.write_u64((*byte).into()));
    }

    #[inline]
    fn write_u32(&mut self, number: u32) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        let product = u128::from(self.0 ^ number) * u128::from(GOLDEN);
        self.0 = product as u64 ^ (product >> u64::BITS) as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicId;

    #[test]
    fn a_brokers_partitions_are_spread_evenly_whatever_their_stride() {
        for (stride, shards) in [(1, 2), (3, 6), (4, 16), (16, 16), (30, MAX_SHARDS)] {
            let ids = (0..6400).map(|nth| PartitionId::new(TopicId::from_u128(99), nth * stride));
            let sizes: Vec<_> = by_shard(shards, ids, |id| *id).map(|(_, share)| share.len()).collect();
            assert!(sizes.iter().all(|size| size.abs_diff(6400 / shards) <= 640 / shards), "{sizes:?}");
        }
    }

    #[test]
    fn shards_are_taken_in_turn() {
        let mut set = ShardSet::from_iter([0, 5, 63]);
        assert_eq!([5, 63, 0, 0].map(|last| set.take_after(last)), [Some(63), Some(0), Some(5), None]);
    }
}
