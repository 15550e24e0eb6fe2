//! Rack-aware assignment (KIP-881), as a pass over an assignor's result.
//!
//! Members only swap partitions, so the shares stay as even as they were. Each swap gives more partitions a reader in a
//! rack that has a replica of them, so the pass ends, and leaves its own result alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Subscriber, TopicPartition, subscribers_of};

/// Members in further racks count as having none. This bounds the kinds of partition that are compared.
const MAX_RACKS: usize = 8;

/// A set of one topic's partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PartitionBits(pub Vec<u8>);

impl PartitionBits {
    pub fn insert(&mut self, partition: u32) {
        let byte = partition as usize / 8;
        self.0.resize(self.0.len().max(byte + 1), 0);
        self.0[byte] |= 1 << (partition % 8);
    }

    pub fn contains(&self, partition: u32) -> bool {
        self.0.get(partition as usize / 8).is_some_and(|byte| byte & 1 << (partition % 8) != 0)
    }
}

/// By topic and rack, the partitions that have a replica there.
pub type Placement = BTreeMap<Arc<str>, BTreeMap<String, PartitionBits>>;

/// The bit of the reader's rack, or 0, and the bits of the racks that have a replica.
type Kind = (u8, u8);

/// Each partition as its member and its place in that member's share.
type ByKind = BTreeMap<Kind, Vec<(usize, usize)>>;

pub fn keep_in_racks(shares: &mut [Vec<TopicPartition>], members: &[Subscriber], placement: &Placement) {
    let racks = BTreeSet::from_iter(members.iter().filter_map(|member| member.rack.as_deref()));
    let bits: BTreeMap<_, _> = racks.into_iter().zip((0..MAX_RACKS).map(|at| 1u8 << at)).collect();
    if bits.is_empty() {
        return;
    }
    // Only partitions with the same subscribers can change places.
    let mut numbers = BTreeMap::new();
    let pool_of = |topic| {
        let unused = numbers.len();
        (topic, *numbers.entry(subscribers_of(topic, members)).or_insert(unused))
    };
    let pools: BTreeMap<&str, _> = placement.keys().map(|topic| &**topic).map(pool_of).collect();
    let owned: Vec<_> = members.iter().map(|member| BTreeSet::from_iter(&member.owned)).collect();
    // The partitions that change hands anyway go first, since their swaps revoke nothing.
    for takes_owned in [false, true] {
        let mut by_pool = BTreeMap::<usize, ByKind>::new();
        for (member, share) in shares.iter().enumerate() {
            let own = members[member].rack.as_deref().and_then(|rack| bits.get(rack)).copied().unwrap_or(0);
            for (place, one) in share.iter().enumerate() {
                let (Some(by_rack), is_owned) = (placement.get(&one.topic), owned[member].contains(one))
                else {
                    continue;
                };
                let has_replica = |rack: &str| by_rack.get(rack).is_some_and(|it| it.contains(one.partition));
                let held = bits.iter().filter(|(rack, _)| has_replica(rack)).map(|(_, bit)| bit).sum();
                if takes_owned || !is_owned {
                    let kinds = by_pool.entry(pools[&*one.topic]).or_default();
                    kinds.entry((own, held)).or_default().push((member, place));
                }
            }
        }
        for kinds in by_pool.values_mut() {
            while swap_some(shares, kinds, 2) || swap_some(shares, kinds, 1) {}
        }
    }
    shares.iter_mut().for_each(|share| share.sort());
}

/// Makes the swaps that bring `gain` more partitions near their readers. Returns whether there were any.
fn swap_some(shares: &mut [Vec<TopicPartition>], kinds: &mut ByKind, gain: i32) -> bool {
    let near = |rack: u8, held: u8| i32::from(rack & held != 0);
    let (all, mut has_swapped) = (Vec::from_iter(kinds.keys().copied()), false);
    for &one in all.iter().filter(|(rack, held)| near(*rack, *held) == 0) {
        let gains =
            |other: &&Kind| near(other.0, one.1) + near(one.0, other.1) - near(other.0, other.1) >= gain;
        for &other in all.iter().filter(gains) {
            while !kinds[&one].is_empty()
                && let Some(theirs) = kinds.get_mut(&other).and_then(Vec::pop)
                && let Some(ours) = kinds.get_mut(&one).and_then(Vec::pop)
            {
                let given = shares[ours.0][ours.1].clone();
                shares[ours.0][ours.1] = std::mem::replace(&mut shares[theirs.0][theirs.1], given);
                kinds.entry((one.0, other.1)).or_default().push(ours);
                kinds.entry((other.0, one.1)).or_default().push(theirs);
                has_swapped = true;
            }
        }
    }
    has_swapped
}
