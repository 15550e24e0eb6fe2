//! A broker that its clients and the other brokers can reach, but that cannot reach the controllers.

use kafka_protocol::ResponseError::{NotCoordinator, NotLeaderOrFollower};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetFetchRequest};
use raftline_coordinator::group::partition_for;
use raftline_metadata::OFFSETS_TOPIC;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, wait_until};

/// Passes connections on, until it is dropped.
fn relay(from: &str, to: String) -> Runtime {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind(from)).unwrap();
    runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            if let Ok(mut far) = TcpStream::connect(&to).await {
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }
    });
    runtime
}

/// Returns a healthy cluster, and the relay through which broker 101 reaches the controller.
fn relayed_cluster(brokers: u32) -> (Cluster, Runtime) {
    let mut cluster = Cluster::plan(1, brokers);
    // The controller's address on record is the relay's, and broker 101 knows no other.
    let (direct, relayed) = (cluster.address(Controller(1)), cluster.sandbox.address(70));
    let link = relay(&relayed, direct.clone());
    let controller = cluster.arguments(Controller(1)).replace(&format!("@{direct}"), &format!("@{relayed}"));
    cluster.launch_with(Controller(1), &controller);
    cluster.launch_with(Broker(101), &cluster.arguments(Broker(101)).replace(&direct, &relayed));
    cluster.launch_missing();
    cluster.wait_until_healthy();
    (cluster, link)
}

#[test]
fn a_broker_that_hears_no_controller_learns_from_its_peers_that_it_was_deposed() {
    let (mut cluster, link) = relayed_cluster(2);
    cluster.run("topic create t --partitions 2").ok();
    let describe = format!("topic describe t --json --bootstrap {}", cluster.address(Broker(101)));
    let leaders = || -> Vec<Value> {
        let topic: Value = cluster.run(&describe).json();
        topic["partitions"].as_array().unwrap().iter().map(|partition| partition["leader"].clone()).collect()
    };
    wait_until("broker 101 to lead", || leaders().contains(&101.into()));

    drop(link);
    cluster.wait_for_state(101, "fenced");
    wait_until("broker 101 to take the news", || cluster.logged(Broker(101), "took the metadata") > 0);
    wait_until("broker 101 to name the new leader", || leaders() == [102, 102]);

    let _link = relay(&cluster.sandbox.address(70), cluster.address(Controller(1)));
    cluster.wait_until_healthy();
}

#[test]
fn a_broker_that_does_not_know_that_it_was_deposed_gives_no_old_end_and_no_old_offsets() {
    let (mut cluster, link) = relayed_cluster(3);
    cluster.run("topic create t --partitions 3 --replicas 3").ok();
    cluster.run("group reset first --to start --topic t").ok();
    cluster.wait_until_healthy();
    let led = cluster.partitions("t").iter().position(|it| it.leader == Some(101)).unwrap() as i32;
    let coordinators = cluster.partitions(OFFSETS_TOPIC);
    let mut names = (0..).map(|nth| format!("g{nth}"));
    let group = names.find(|name| coordinators[partition_for(name) as usize].leader == Some(101)).unwrap();
    let write_and_commit = |cluster: &Cluster| {
        cluster.run_with(&format!("produce t --partition {led}"), "one\n").ok();
        cluster.run(&format!("group reset {group} --to end --topic t")).ok();
    };
    write_and_commit(&cluster);

    drop(link);
    cluster.freeze(Broker(101));
    cluster.wait_for_state(101, "fenced");
    write_and_commit(&cluster);
    [102, 103].into_iter().for_each(|id| cluster.freeze(Broker(id)));
    cluster.thaw(Broker(101));

    let mut deposed = Connection::to(&cluster, 101);
    let latest = ListOffsetsPartition::default().with_partition_index(led).with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(text("t")).with_partitions(vec![latest]);
    let end = deposed.call(5, &ListOffsetsRequest::default().with_topics(vec![topic]));
    assert_eq!(wire::errors(&end), [NotLeaderOrFollower]);
    // At its own end, and at the new leader's.
    for offset in [1, 2] {
        assert_eq!(
            wire::errors(&deposed.call(11, &wire::fetch("t", &[(led, offset)]))),
            [NotLeaderOrFollower]
        );
    }
    let offsets = OffsetFetchRequest::default().with_group_id(text(&group)).with_topics(None);
    assert_eq!(wire::errors(&deposed.call(7, &offsets)), [NotCoordinator]);
}
