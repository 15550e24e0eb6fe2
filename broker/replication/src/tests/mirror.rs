//! The replicas of a mirror's copy.

use std::path::Path;
use std::time::Duration;

use raftline_metadata::Record;
use raftline_metadata::mirror::{Fork, Handover, Mirror, Mirrored, Phase};
use raftline_proto::batch::ValidBatch;
use raftline_proto::internal::MirrorSet;
use raftline_proto::{MirrorId, Offset};
use raftline_storage::AsideSegment;

use super::cleanup::{COMPACTED, SEVERAL_PASSES};
use super::rig::*;
use crate::{Copied, Leadership};

pub(super) fn enter(rig: &mut Rig, phase: Phase, forks: &[Fork]) {
    let id = MirrorId::from_u128(5);
    let mirror = Mirror::from_wire(MirrorSet { id: id.to_bytes(), ..Default::default() }).unwrap();
    let state = Mirrored { forks: forks.into(), ..Mirrored::new(id, None, phase) };
    rig.commit(vec![Record::MirrorSet(mirror.into()), Record::TopicMirrored(TOPIC, Some(state))]);
}

fn fork(rig: &mut Rig, phase: Phase, end: u64) {
    let epoch = rig.image.partition(P).unwrap().1.leader_epoch.next();
    enter(rig, phase, &[Fork { epoch, end: Offset(end) }]);
    rig.change(|partition| partition.leader_epoch = epoch);
    rig.wait(Duration::from_secs(2));
}

fn rewind(rig: &mut Rig, end: u64) {
    fork(rig, Phase::Rewinding([Offset(end)].into()), end);
}

#[test]
fn a_replica_that_brings_back_records_from_before_the_copy_sets_them_aside_when_it_leads() {
    for (end, kept) in [(0, &[][..]), (1, &["shared"])] {
        let mut rig = Rig::new(&[]);
        ["shared", "stray"].into_iter().for_each(|value| _ = rig.produce(1, value));
        rig.wait(Duration::from_secs(1));
        fork(&mut rig, Phase::Copying, end);
        (1..=3).for_each(|broker| assert_eq!(rig.stored(broker), kept));
    }
}

#[test]
fn a_reversal_takes_only_the_records_beyond_the_fork_out_of_each_replica() {
    let mut rig = Rig::new(&[]);
    ["a", "b", "stray"].into_iter().for_each(|value| _ = rig.produce(1, value));
    rig.wait(Duration::from_secs(1));
    rewind(&mut rig, 2);
    for broker in 1..=3 {
        let aside = AsideSegment::list(rig.disks[&broker].shared(), Path::new("/")).unwrap();
        let offsets = aside.iter().flat_map(AsideSegment::batches).map(|it| it.unwrap().header().base_offset);
        assert_eq!(rig.stored(broker), ["a", "b"]);
        assert_eq!(Vec::from_iter(offsets), [Offset(2)]);
    }
}

#[test]
fn a_reversal_keeps_no_part_of_a_segment_that_was_compacted_across_the_fork() {
    let mut rig = Rig::new(COMPACTED);
    ["a=1", "b=1", "b=stray"].into_iter().for_each(|value| _ = rig.produce(1, value));
    rig.wait(SEVERAL_PASSES);
    assert_eq!(rig.stored(1), ["a=1", "b=stray"]);
    rewind(&mut rig, 2);
    assert_eq!(rig.log(1).end(), Offset(0), "b=1 must be copied again");
}

#[test]
fn after_a_forced_promotion_a_topic_no_longer_follows_the_start_of_its_source() {
    let mut rig = Rig::new(&[]);
    enter(&mut rig, Phase::Copying, &[]);
    let led = Leadership { partition: P, epoch: rig.image.partition(P).unwrap().1.leader_epoch };
    let first = ValidBatch::new(&rig.batch("copied", None), usize::MAX).unwrap().stamp(Offset(0), led.epoch);
    for (from, batches, source_start) in [(0, vec![first], 0), (1, Vec::new(), 10)] {
        let (from, until, source_start) = (Offset(from), Offset(1), Offset(source_start));
        let copied = Copied { from, batches, until, source_start, needs_audit: false, sure_of: None };
        rig.call(1, |replicas, ticket, now| replicas.copy(led, copied, ticket, now).unwrap());
    }
    enter(
        &mut rig,
        Phase::Promoted([Handover { end: Offset(1), stable: Offset(1), aborted: 0 }].into()),
        &[],
    );
    rig.produce(1, "own");
    rig.wait(Duration::from_secs(1));
    assert_eq!((rig.log(1).start(), rig.visible(1)), (Offset(1), vec!["own".to_owned()]));
}

fn copy(rig: &mut Rig, broker: u32, value: &str, offset: u64) {
    let led = Leadership { partition: P, epoch: rig.image.partition(P).unwrap().1.leader_epoch };
    let batch =
        ValidBatch::new(&rig.batch(value, None), usize::MAX).unwrap().stamp(Offset(offset), led.epoch);
    let (from, until, source_start) = (rig.log(broker).end(), Offset(offset + 1), Offset(0));
    let copied =
        Copied { from, batches: vec![batch], until, source_start, needs_audit: false, sure_of: None };
    rig.call(broker, |replicas, ticket, now| replicas.copy(led, copied, ticket, now).unwrap());
}

#[test]
fn a_follower_copies_the_leaders_records_into_the_gap_before_its_first_batch() {
    let mut rig = Rig::new(&[]);
    enter(&mut rig, Phase::Copying, &[]);
    rig.cut_off.extend([1, 2]);
    copy(&mut rig, 1, "since compacted away", 0);
    rig.set(&[2, 1], &[]);
    copy(&mut rig, 2, "later", 5);
    rig.set(&[1, 2], &[]);
    rig.heal();
    assert_eq!(rig.stored(2), ["since compacted away"]);
}

#[test]
fn a_copy_is_not_settled_while_a_crash_could_undo_a_truncation() {
    let is_settled = |rig: &Rig, broker| rig.brokers[&broker].copy_state(P).unwrap().is_settled;
    let mut rig = Rig::new(&[]);
    enter(&mut rig, Phase::Copying, &[]);
    copy(&mut rig, 1, "shared", 0);
    rig.cut_off.insert(1);
    copy(&mut rig, 1, "uncommitted", 1);
    rig.stalled_disks.insert(1);
    rig.cut_off.clear();
    rig.set(&[2, 1, 3], &[]);
    assert_eq!((rig.log(1).end(), is_settled(&rig, 2)), (Offset(1), false));
    rig.set(&[1, 2, 3], &[]);
    assert!(!is_settled(&rig, 1));
    rig.heal();
    assert!(is_settled(&rig, 1));
}
