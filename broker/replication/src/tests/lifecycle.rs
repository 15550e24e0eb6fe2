use std::path::Path;
use std::time::Duration;

use raftline_metadata::{Image, Record, RecoveryEpoch};
use raftline_proto::{BrokerEpoch, BrokerId, ClusterId, ErrorCode, LeaderEpoch, TopicId};
use raftline_storage::Fs;

use super::rig::*;

fn set_aside(rig: &Rig, broker: u32) -> usize {
    rig.disks[&broker].list(Path::new("/set-aside")).map_or(0, |entries| entries.len())
}

#[test]
fn a_topic_deleted_and_recreated_while_a_broker_is_away_starts_empty() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "old");
    rig.stale.insert(3);
    rig.commit(vec![Record::TopicDeleted(TOPIC)]);
    rig.create(TopicId::from_u128(2), &[]);
    rig.start(3);
    rig.wait(Duration::from_secs(40));
    assert_eq!((rig.brokers[&3].log_count(), set_aside(&rig, 3)), (0, 0));
    let ticket = rig.produce(1, "late");
    assert_eq!(rig.result(ticket), Some(Err(ErrorCode::UnknownTopic)));
}

#[test]
fn a_log_that_the_metadata_does_not_know_is_set_aside() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.wait(Duration::from_secs(40));
    rig.stale.extend([1, 2, 3]);
    rig.cut_off.extend([1, 2]);
    rig.image = Image::default();
    rig.commit(vec![Record::ClusterFounded {
        id: ClusterId::from_u128(1),
        level: raftline_metadata::Level::NEWEST,
    }]);
    rig.start(3);
    rig.wait(Duration::from_secs(40));
    assert_eq!((rig.brokers[&3].log_count(), set_aside(&rig, 3)), (0, 1));
}

#[test]
fn a_copy_that_recovered_metadata_does_not_list_is_set_aside_but_one_that_is_moved_away_is_deleted() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.wait(Duration::from_secs(40));
    rig.stale.insert(3);
    rig.brokers.get_mut(&3).unwrap().shards.iter_mut().for_each(crate::Replicas::start_over);
    let (broker_epoch, leader_epoch) = (BrokerEpoch(100), LeaderEpoch(100));
    rig.commit(vec![Record::QuorumRecovered(RecoveryEpoch { number: 1, id: 1, broker_epoch, leader_epoch })]);
    rig.change(|partition| {
        partition.replicas.truncate(1);
        partition.isr.truncate(1);
    });
    rig.heal();
    rig.wait(Duration::from_secs(40));
    assert_eq!([2, 3].map(|id| (rig.brokers[&id].log_count(), set_aside(&rig, id))), [(0, 0), (0, 1)]);
}

#[test]
fn a_replica_that_is_removed_and_added_again_is_copied_whoever_hears_of_it_first() {
    for late in [1, 3] {
        let mut rig = Rig::new(&[]);
        rig.produce(1, "a");
        rig.stale.insert(late);
        rig.change(|partition| {
            partition.replicas.pop();
            partition.isr.pop();
        });
        rig.change(|partition| partition.replicas.push(BrokerId(3)));
        rig.heal();
        rig.produce(1, "b");
        assert_eq!(rig.stored(3), ["a", "b"]);
    }
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_resumes_unaided() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    let filler = rig.disks[&1].open(Path::new("/filler"), raftline_storage::fs::Mode::Create).unwrap();
    filler.write_at(0, &[&vec![0; 15 << 20]]).unwrap();
    rig.disks[&1].set_capacity(Some(16 << 20));
    rig.wait(Duration::from_secs(11));
    let refused = rig.produce(1, "b");
    assert_eq!((rig.result(refused), rig.visible(1).len()), (Some(Err(ErrorCode::DiskFull)), 1));
    filler.set_len(0).unwrap();
    rig.wait(Duration::from_secs(11));
    let accepted = rig.produce(1, "b");
    assert_eq!(rig.result(accepted), Some(Ok(1)));
}
