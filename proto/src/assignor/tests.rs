use fastrand::Rng;

use super::*;

type Topics = BTreeMap<Arc<str>, u32>;

const ASSIGNORS: [&dyn Assignor; 3] = [&RangeAssignor, &RoundRobinAssignor, &StickyAssignor];

fn partitions(topics: &Topics) -> Vec<TopicPartition> {
    let of = |(topic, &count): (&Arc<str>, &u32)| {
        (0..count).map(|partition| TopicPartition::new(topic.clone(), partition)).collect::<Vec<_>>()
    };
    topics.iter().flat_map(of).collect()
}

/// A group in which each member wants `percent` of the topics. Some partitions have owners, which need
/// not subscribe to them any more.
fn group(rng: &mut Rng, sizes: &[u32], members: usize, percent: u32) -> (Topics, Vec<Subscriber>) {
    let mut topics: Topics =
        sizes.iter().enumerate().map(|(n, &size)| (format!("t{n}").into(), size)).collect();
    let mut member =
        |n| Subscriber::new(format!("m{n}"), topics.keys().filter(|_| rng.u32(..100) < percent).cloned());
    let mut members: Vec<_> = (0..members).map(&mut member).collect();
    let (owners, owned_percent) = (rng.usize(1..=members.len()), rng.u32(..150));
    for partition in partitions(&topics) {
        if rng.u32(..100) < owned_percent {
            members[rng.usize(..owners)].owned.push(partition);
        }
    }
    topics.retain(|topic, _| !subscribers_of(topic, &members).is_empty());
    (topics, members)
}

fn random_group(seed: u64, largest: u32, percent: u32) -> (Topics, Vec<Subscriber>) {
    let mut rng = Rng::with_seed(seed);
    let sizes: Vec<_> = (0..rng.usize(1..6)).map(|_| rng.u32(1..=largest)).collect();
    let members = rng.usize(1..7);
    group(&mut rng, &sizes, members, percent)
}

fn assign(assignor: &dyn Assignor, topics: &Topics, members: &[Subscriber]) -> Vec<Vec<TopicPartition>> {
    let shares = assignor.assign(topics, members);
    assert_eq!(shares.len(), members.len());
    for (share, member) in shares.iter().zip(members) {
        assert!(share.iter().all(|partition| member.topics.contains(&partition.topic)), "{assignor:?}");
    }
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, partitions(topics), "{assignor:?}");
    shares
}

fn spread(loads: impl Iterator<Item = usize> + Clone) -> usize {
    loads.clone().max().unwrap_or(0) - loads.min().unwrap_or(0)
}

/// The sum of the squared loads, which is least when they are most even, and the partitions that stay put.
fn score(members: &[Subscriber], shares: &[Vec<TopicPartition>]) -> (usize, usize) {
    let kept = |(member, share): (&Subscriber, &Vec<TopicPartition>)| {
        member.owned.iter().filter(|partition| share.contains(partition)).count()
    };
    (shares.iter().map(|share| share.len().pow(2)).sum(), members.iter().zip(shares).map(kept).sum())
}

/// The best score of all assignments, found by trying every reachable list of loads.
fn best_score(topics: &Topics, members: &[Subscriber]) -> (usize, usize) {
    let mut most_kept = BTreeMap::from([(vec![0usize; members.len()], 0)]);
    for partition in partitions(topics) {
        for (loads, kept) in std::mem::take(&mut most_kept) {
            for member in subscribers_of(&partition.topic, members) {
                let mut loads = loads.clone();
                loads[member] += 1;
                let best = most_kept.entry(loads).or_insert(0);
                *best = (kept + usize::from(members[member].owned.contains(&partition))).max(*best);
            }
        }
    }
    let scores = most_kept.iter().map(|(loads, &kept)| (loads.iter().map(|load| load.pow(2)).sum(), kept));
    scores.min_by_key(|&(squares, kept)| (squares, std::cmp::Reverse(kept))).unwrap()
}

#[test]
fn every_partition_goes_to_exactly_one_subscriber() {
    for seed in 0..500 {
        let (topics, members) = random_group(seed, 20, 50);
        ASSIGNORS.iter().for_each(|assignor| _ = assign(*assignor, &topics, &members));
    }
}

#[test]
fn range_and_round_robin_share_each_topic_evenly_among_its_subscribers() {
    for seed in 0..500 {
        let (topics, members) = random_group(seed, 20, 60);
        for assignor in &ASSIGNORS[..2] {
            let shares = assign(*assignor, &topics, &members);
            for topic in topics.keys() {
                let load = |&member: &usize| shares[member].iter().filter(|p| p.topic == *topic).count();
                assert!(spread(subscribers_of(topic, &members).iter().map(load)) <= 1, "seed {seed}");
            }
        }
    }
}

#[test]
fn round_robin_and_sticky_share_all_topics_evenly_among_equal_subscribers() {
    for seed in 0..500 {
        let (topics, members) = random_group(seed, 20, 100);
        for assignor in &ASSIGNORS[1..] {
            assert!(spread(assign(*assignor, &topics, &members).iter().map(Vec::len)) <= 1, "seed {seed}");
        }
    }
}

#[test]
fn range_gives_the_first_members_the_longer_runs() {
    let members = ["a", "b", "c"].map(|id| Subscriber::new(id, ["t"]));
    let shares = assign(&RangeAssignor, &[("t".into(), 5)].into(), &members);
    let numbers: Vec<Vec<_>> =
        shares.iter().map(|share| share.iter().map(|p| p.partition).collect()).collect();
    assert_eq!(numbers, [vec![0, 1], vec![2, 3], vec![4]]);
}

#[test]
fn sticky_is_the_most_even_and_then_moves_the_fewest_whatever_the_subscriptions() {
    for seed in 0..1500 {
        let (topics, members) = random_group(seed, 4, [40, 60, 100][seed as usize % 3]);
        let members = &members[..members.len().min(4)];
        let topics: Topics =
            topics.into_iter().filter(|(topic, _)| !subscribers_of(topic, members).is_empty()).collect();
        let shares = assign(&StickyAssignor, &topics, members);
        assert_eq!(score(members, &shares), best_score(&topics, members), "seed {seed}");
    }
}

#[test]
fn sticky_moves_nothing_more_once_the_old_owners_have_let_go() {
    for seed in 0..500 {
        let (topics, mut members) = random_group(seed, 30, 60);
        let first = assign(&StickyAssignor, &topics, &members);
        members.iter_mut().zip(&first).for_each(|(member, share)| member.owned.retain(|p| share.contains(p)));
        let second = assign(&StickyAssignor, &topics, &members);
        assert_eq!(score(&members, &second), score(&members, &first), "seed {seed}");
    }
}

#[test]
fn groups_with_tens_of_thousands_of_partitions_are_shared_evenly() {
    for (sizes, members, percent) in [(vec![50_000], 1000, 100), (vec![100; 200], 100, 50)] {
        let (topics, members) = group(&mut Rng::with_seed(1), &sizes, members, percent);
        ASSIGNORS[..2].iter().for_each(|assignor| _ = assign(*assignor, &topics, &members));
        assert_eq!(spread(assign(&StickyAssignor, &topics, &members).iter().map(Vec::len)), 0);
    }
}

/// Partition N of each topic has replicas in `copies` of three racks, from rack N % 3 on.
fn placed(topics: &Topics, copies: u32) -> Placement {
    let mut placement = Placement::new();
    for TopicPartition { topic, partition } in partitions(topics) {
        for rack in (partition..partition + copies).map(|rack| format!("r{}", rack % 3)) {
            placement.entry(topic.clone()).or_default().entry(rack).or_default().insert(partition);
        }
    }
    placement
}

#[test]
fn members_get_the_partitions_in_their_own_racks() {
    for copies in [1, 2] {
        let (topics, mut members) = group(&mut Rng::with_seed(1), &[12, 6], 6, 100);
        members.iter_mut().zip(0..).for_each(|(member, n)| member.rack = Some(format!("r{}", n / 2)));
        let (placement, mut shares) = (placed(&topics, copies), StickyAssignor.assign(&topics, &members));
        keep_in_racks(&mut shares, &members, &placement);
        for (member, share) in members.iter().zip(shares) {
            let is_near = |one: &&TopicPartition| {
                placement[&one.topic][member.rack.as_ref().unwrap()].contains(one.partition)
            };
            assert_eq!((share.len(), share.iter().filter(is_near).count()), (3, 3));
        }
    }
}

#[test]
fn racks_change_no_count_and_a_cooperative_group_comes_to_rest() {
    for seed in 0..300 {
        let ((topics, mut members), mut rng) = (random_group(seed, 12, 70), Rng::with_seed(seed));
        members.iter_mut().for_each(|member| member.rack = rng.choice([0, 1, 2, 9]).map(|n| format!("r{n}")));
        let placement = placed(&topics, rng.u32(1..=2));
        let is_at_rest = (0..5).any(|_| {
            let plain = StickyAssignor.assign(&topics, &members);
            let mut shares = plain.clone();
            keep_in_racks(&mut shares, &members, &placement);
            assert!(shares.iter().map(Vec::len).eq(plain.iter().map(Vec::len)), "seed {seed}");
            assert_eq!(
                BTreeSet::from_iter(shares.concat()),
                BTreeSet::from_iter(plain.concat()),
                "seed {seed}"
            );
            let held = BTreeSet::from_iter(members.iter().flat_map(|member| member.owned.clone()));
            let mut is_same = true;
            for (member, mut share) in members.iter_mut().zip(shares) {
                assert!(share.iter().all(|one| member.topics.contains(&one.topic)), "seed {seed}");
                is_same &= share == member.owned;
                share.retain(|one| member.owned.contains(one) || !held.contains(one));
                member.owned = share;
            }
            is_same
        });
        assert!(is_at_rest, "seed {seed}");
    }
}
