//! What follows a recovery of the quorum.

use raftline_proto::{LeaderEpoch, Offset};

use super::*;
use crate::quorum_recovery::{Plan, plan};

fn planned(cluster: &Cluster, recovery_epoch: Option<u32>) -> Result<Plan, Error> {
    let position = (ControllerEpoch(1), cluster.image.offset());
    plan(&cluster.image, &cluster.image.voters()[0], position, recovery_epoch, 7)
}

/// One partition on brokers 1 and 2, just after a recovery. Broker 3 is on record too.
fn recovered() -> Cluster {
    let mut cluster = Cluster::new(3);
    cluster.create("t", 1, 2, &[]).unwrap();
    assert_eq!(sorted(&cluster.first().replicas), [1, 2]);
    recover(&mut cluster);
    cluster
}

pub(super) fn recover(cluster: &mut Cluster) {
    let plan = planned(cluster, None).unwrap();
    let entry = Entry { unix_ms: 0, decided_on: cluster.image.offset(), changes: plan.changes };
    assert!(cluster.image.apply(plan.offset, &entry, &mut Delta::default()).unwrap());
    cluster.fail_over();
}

fn bring_log(cluster: &mut Cluster, registration: Registration) {
    cluster.join(Registration { logs: vec![FIRST], ..registration });
}

fn answer(cluster: &mut Cluster, id: u32, last_epoch: Option<u32>) {
    let end = LogEnd {
        last_epoch: last_epoch.map(LeaderEpoch),
        end: Offset(9),
        high_watermark: Offset(0),
        damaged: false,
    };
    cluster.tell(id, Event::LogEnds(vec![(FIRST, cluster.first().leader_epoch, end)]));
    cluster.settle();
}

#[test]
fn the_longest_log_leads_whatever_the_recorded_isr_says_and_a_missing_bystander_only_delays_that() {
    let mut cluster = recovered();
    assert_eq!(cluster.state(), "offline, former [1, 2]");
    [1, 2].into_iter().for_each(|id| cluster.restart(id));
    answer(&mut cluster, 1, Some(0));
    answer(&mut cluster, 2, Some(40));
    cluster.pass(2 * SESSION, &[1, 2]);
    assert_eq!(cluster.state(), "offline, former [1, 2]");
    cluster.pass(9 * SESSION, &[1, 2]);
    assert_eq!(cluster.state(), "leader 2, isr [2]");
    assert!(cluster.first().leader_epoch.0 > 1_000_000 && cluster.caller(1).epoch.0 > 1_000_000);
}

#[test]
fn a_partition_that_was_moved_in_the_lost_entries_is_led_by_the_broker_that_has_it() {
    // One that is on record, and one that joined in the lost entries.
    for holder in [3, 4] {
        let mut cluster = recovered();
        for id in [1, 2] {
            cluster.restart(id);
        }
        [1, 2].into_iter().for_each(|id| answer(&mut cluster, id, None));
        cluster.pass(20 * SESSION, &[1, 2]);
        assert_eq!(cluster.state(), "offline, former [1, 2]");
        let registration = cluster.registration(holder);
        bring_log(&mut cluster, registration);
        cluster.restart(3);
        // The poll has begun again, with a new candidate.
        [1, 2].into_iter().for_each(|id| answer(&mut cluster, id, None));
        answer(&mut cluster, holder, Some(3));
        cluster.pass(2 * SESSION, &[1, 2, 3, holder]);
        assert_eq!(cluster.first().leader, Some(BrokerId(holder)));
    }
}

#[test]
fn a_disk_that_was_replaced_in_the_lost_entries_counts_but_an_empty_one_does_not() {
    let mut cluster = recovered();
    cluster.return_wiped(1);
    let refilled = cluster.wiped(2);
    bring_log(&mut cluster, refilled);
    assert_eq!(cluster.state(), "offline, former [2]");
}

#[test]
fn a_broker_is_answered_only_when_all_of_its_logs_are_accounted_for() {
    for id in [3, 4] {
        let mut cluster = Cluster::with_entry_bytes(3, 1000);
        cluster.create("t", 300, 1, &[]).unwrap();
        recover(&mut cluster);
        let logs = (0..300).map(|index| PartitionId::new(FIRST.topic, index)).collect();
        let registration = Registration { logs, ..cluster.registration(id) };
        let ticket = cluster.submit(Command::Register(registration));
        while !cluster.replies.contains_key(&ticket) {
            cluster.round();
        }
        assert!(cluster.partitions().all(|partition| partition.last_known_elr.contains(&BrokerId(id))));
    }
}

#[test]
fn a_generation_must_rise_and_leave_the_epochs_within_31_bits() {
    let cluster = recovered();
    assert!(planned(&cluster, Some(1)).unwrap_err().message.contains("is of generation 1"));
    assert!(planned(&cluster, Some(u32::MAX)).unwrap_err().message.contains("overflow"));
    let [next, later] =
        [None, Some(5)].map(|recovery_epoch| planned(&cluster, recovery_epoch).unwrap().recovery_epoch);
    assert_eq!((next.number, next.leader_epoch.0, later.leader_epoch.0), (2, 2_000_000, 5_000_000));
}

#[test]
fn a_recovered_image_survives_a_snapshot() {
    let (image, mut reader) = (recovered().image, raftline_metadata::SnapshotReader::default());
    image.snapshot_chunks().for_each(|chunk| reader.push(chunk).unwrap());
    assert_eq!(reader.finish().unwrap(), image);
}
