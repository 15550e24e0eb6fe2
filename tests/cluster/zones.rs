//! Racks, and reading within one. `tests/clients/test_zones.py` has the Kafka clients.

use raftline_proto::v1::FetchRecordsRequest;
use raftline_rpc::v1::records_client::RecordsClient;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, assert_same, numbered_lines, wait_until};
use tonic::transport::Endpoint;

use crate::http::sum;
use crate::security::calls::wait;

/// Brokers 101, 102, ... in these racks.
fn start(racks: &[&str]) -> Cluster {
    let mut cluster = Cluster::plan(1, racks.len() as u32);
    cluster.launch(Controller(1));
    for (id, rack) in (101..).zip(racks) {
        cluster.sandbox.write(&format!("rack-{id}"), format!("{rack}\r\n"));
        cluster.launch_with(Broker(id), &format!("{} --rack-file rack-{id}", cluster.arguments(Broker(id))));
    }
    cluster.started()
}

fn fetched_from(cluster: &Cluster, id: u32) -> f64 {
    sum(cluster, &[Broker(id)], "raftline_fetched_bytes_total")
}

#[test]
fn the_rust_client_and_grpc_read_from_the_follower_in_their_rack_and_from_the_leader_without_it() {
    let (mut cluster, text) = (start(&["a", "b", "c"]), numbered_lines(0..5000));
    cluster.run("topic create t --partitions 1").ok();
    cluster.run("topic alter t --partition 0 --assign 101,102,103").ok();
    cluster.partition_when("t", "the first replica to lead", |it| it.leader == Some(101));
    cluster.run_with("produce t", &text).ok();
    let read_in_b = |cluster: &Cluster| cluster.run("consume t --from-beginning --until-end --rack b");
    wait_until("the follower to serve it all", || {
        let before = fetched_from(&cluster, 101);
        assert_same(read_in_b(&cluster).ok(), &text);
        fetched_from(&cluster, 101) == before
    });
    assert!(fetched_from(&cluster, 102) > text.len() as f64);

    let before = fetched_from(&cluster, 101);
    let answer = wait(async {
        let channel =
            Endpoint::from_shared(format!("http://{}", cluster.address(Broker(103)))).unwrap().connect_lazy();
        let request = FetchRecordsRequest {
            topic: "t".into(),
            from_nearest: true,
            max_wait_ms: 30_000,
            ..Default::default()
        };
        RecordsClient::new(channel).fetch(request).await.unwrap().into_inner()
    });
    assert!(!answer.records.is_empty() && fetched_from(&cluster, 103) > 0.0);
    assert_eq!(fetched_from(&cluster, 101), before);

    cluster.kill(&[Broker(102)]);
    assert_same(read_in_b(&cluster).ok(), &text);
}

#[test]
fn the_status_names_the_partitions_that_the_loss_of_one_rack_would_stop() {
    let cluster = start(&["a", "a", "b", "c"]);
    cluster.run("topic create spread --partitions 8").ok();
    assert!(!cluster.run("cluster status").text().contains("rack a"));
    cluster.run("topic create crowded --partitions 1").ok();
    cluster.run("topic alter crowded --partition 0 --assign 101,102,103").ok();
    let status = cluster.run("cluster status").text();
    assert!(
        status.contains("rack a") && status.contains("crowded/0") && !status.contains("spread/"),
        "{status}"
    );
}
