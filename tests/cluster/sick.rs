//! One machine runs, but its disk, its clock or its log is sick.

use kafka_protocol::ResponseError;
use raftline_proto::ProducerId;
use raftline_proto::batch::{BatchBuilder, Compression, ProducerStamp};

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::sickness::Symptom;
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, Load, numbered_lines, wait_until};

fn leader_of(cluster: &Cluster, topic: &str) -> u32 {
    cluster.partitions(topic)[0].leader.unwrap()
}

#[track_caller]
fn wait_for_status(cluster: &Cluster, text: &str) {
    wait_until(text, || String::from_utf8_lossy(&cluster.run("cluster status").stdout).contains(text));
}

/// Sends one record of an idempotent producer to topic `t`, and returns its offset.
fn send(connection: &mut Connection, base_sequence: i32) -> Result<i64, ResponseError> {
    let mut batch = BatchBuilder::default();
    batch.push(jiff::Timestamp::now().as_millisecond(), None, Some(b"record"), &[]);
    let batch =
        batch.finish(Compression::None, Some(ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence }));
    let response = connection.call(9, &wire::produce("t", [batch.freeze()]));
    let answer = &response.responses[0].partition_responses[0];
    ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

#[test]
fn a_leader_whose_syncs_hang_gives_way_and_comes_back_unaided() {
    let mut cluster = Cluster::plan(1, 3).frail().started();
    cluster.run("topic create t --partitions 3").ok();
    let (mut load, sick) = (Load::start(&cluster, "t"), leader_of(&cluster, "t"));
    cluster.sicken(Broker(sick), Symptom::HungSyncs);
    load.wait_for_progress();
    wait_for_status(&cluster, &format!("broker {sick} gives way to the other replicas: its disk is"));
    assert!(cluster.partitions("t").iter().all(|partition| !partition.isr.contains(&sick)));
    cluster.run(&format!("probe {}", cluster.address(Broker(sick)))).fails_with(&["gives way"]);
    assert!(cluster.run(&format!("metadata why --broker {sick}")).text().contains("gives way"));
    cluster.cure(Broker(sick));
    cluster.wait_until_healthy();
    load.verify(&cluster);
}

#[test]
fn a_broker_whose_disk_is_full_leads_nothing() {
    let mut cluster = Cluster::start(1, 3);
    cluster.terminate(Broker(101));
    cluster
        .launch_with(Broker(101), &format!("{} --disk-reserve 1000000GiB", cluster.arguments(Broker(101))));
    wait_for_status(&cluster, "broker 101 gives way to the other replicas: its disk is full");
    cluster.run("topic create t --partitions 3").ok();
    Load::start(&cluster, "t").verify(&cluster);
}

#[test]
fn batches_behind_one_that_a_full_disk_refused_are_not_called_out_of_order() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--disk-reserve 1000000GiB").started();
    cluster.run("topic create t").ok();
    let mut connection = Connection::to(&cluster, 101);
    assert_eq!(
        [0, 1, 2].map(|sequence| send(&mut connection, sequence)),
        [Err(ResponseError::KafkaStorageError); 3]
    );
}

#[test]
fn a_retry_is_stored_once_though_the_leaders_clock_has_jumped_in_between() {
    let cluster = Cluster::plan(1, 3).frail().started();
    cluster.run("topic create t --replicas 1").ok();
    let leader = leader_of(&cluster, "t");
    let mut connection = Connection::to(&cluster, leader);
    assert_eq!(send(&mut connection, 0), Ok(0));
    cluster.sicken(Broker(leader), Symptom::YearAhead);
    // The fault is a jump of this length, which spans ten of the broker's ticks.
    std::thread::sleep(std::time::Duration::from_secs(1));
    cluster.cure(Broker(leader));
    assert_eq!(send(&mut connection, 0), Ok(0));
}

#[test]
fn a_clock_that_is_a_year_ahead_deletes_nothing_even_from_the_start() {
    let mut cluster = Cluster::plan(1, 3).frail().with_broker_flags("--retention-check 100ms").started();
    cluster.run("topic create t --partitions 3 --replicas 1").ok();
    let (mut load, sick) = (Load::start(&cluster, "t"), Broker(101));
    cluster.sicken(sick, Symptom::YearAhead);
    for _ in 0..2 {
        wait_for_status(&cluster, "broker 101 gives way to the other replicas: its clock disagrees");
        load.wait_for_progress();
        cluster.kill(&[sick]);
        cluster.wait_for_state(101, "fenced");
        cluster.launch_missing();
    }
    load.verify(&cluster);
}

#[test]
fn an_active_controller_whose_syncs_hang_gives_way() {
    let mut cluster = Cluster::plan(3, 3).frail().with_controller_flags("--snapshot-every 4").started();
    let sick = cluster.quorum().leader;
    cluster.sicken(Controller(sick), Symptom::HungSyncs);
    for topic in ["a", "b", "c", "d", "e", "t"] {
        cluster.run(&format!("topic create {topic}")).ok();
    }
    wait_until("another controller", || cluster.quorum().leader != sick);
    let mut load = Load::start(&cluster, "t");
    cluster.kill(&[Broker(leader_of(&cluster, "t"))]);
    load.wait_for_progress();
    cluster.cure(Controller(sick));
    load.verify(&cluster);
}

#[test]
fn a_controller_whose_stderr_is_a_full_pipe_goes_on() {
    let mut cluster = Cluster::plan(1, 3);
    let _unread = cluster.launch_with_full_pipe(Controller(1));
    let mut cluster = cluster.started();
    cluster.run("topic create t --partitions 3").ok();
    let load = Load::start(&cluster, "t");
    cluster.kill(&[Broker(101)]);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    load.verify(&cluster);
}

#[test]
fn reads_that_the_disk_holds_up_keep_nobody_from_reading_memory() {
    let mut cluster = Cluster::plan(1, 1).frail().started();
    for topic in ["old", "new"] {
        cluster.run(&format!("topic create {topic}")).ok();
    }
    cluster.run_with("produce old", numbered_lines(0..1000)).ok();
    cluster.terminate(Broker(101));
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.sicken(Broker(101), Symptom::HungReads);
    // Two of these take all the memory for responses that one address may have.
    let fetch = wire::fetch("old", &[(0, 0)]).with_max_bytes(16 << 20);
    let mut readers: Vec<_> = (0..10).map(|_| Connection::to(&cluster, 101)).collect();
    readers.iter_mut().for_each(|reader| reader.send(&wire::encode(11, &fetch)));
    let mut load = Load::start(&cluster, "new");
    load.wait_for_progress();
    for Connection { socket } in &readers {
        socket.set_nonblocking(true).unwrap();
        assert!(socket.peek(&mut [0]).is_err(), "the disk has not held the read up");
        socket.set_nonblocking(false).unwrap();
    }
    cluster.cure(Broker(101));
    load.verify(&cluster);
    for reader in &mut readers {
        assert!(reader.receive().unwrap().windows(6).any(|bytes| bytes == b"line 0"));
    }
}

#[test]
fn without_a_quorum_the_status_does_not_vouch_for_the_partitions() {
    let mut cluster = Cluster::start(1, 2);
    cluster.run("topic create t --partitions 2 --replicas 1").ok();
    cluster.kill(&[Controller(1), Broker(102)]);
    wait_for_status(&cluster, "it is not known whether every partition takes writes");
}
