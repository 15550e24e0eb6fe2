//! The cluster moves replicas by itself, under writes, and loses no record.

use std::time::{Duration, Instant};

use raftline_testing::Node::Broker;
use raftline_testing::{Cluster, Load, wait_until};
use serde_json::Value;

fn of_brokers(cluster: &Cluster, field: &str) -> Vec<u64> {
    let status: Value = cluster.run("cluster status --json").json();
    status["brokers"].as_array().unwrap().iter().map(|broker| broker[field].as_u64().unwrap_or(0)).collect()
}

fn repair(cluster: &Cluster) -> Value {
    cluster.run("cluster repair --json").json()
}

fn is_rebuilt(cluster: &Cluster, topic: &str, gone: u32) -> bool {
    cluster
        .partitions(topic)
        .iter()
        .all(|it| !it.replicas.contains(&gone) && it.isr.len() == it.replicas.len())
}

#[test]
fn one_of_five_brokers_dies_for_good_and_its_replicas_are_rebuilt_unless_they_are_pinned() {
    let mut cluster = Cluster::start(1, 5);
    cluster.run("topic create t --partitions 10").ok();
    cluster.run("topic create chosen --partitions 1").ok();
    cluster.run("topic alter chosen --partition 0 --assign 101,102,105").ok();
    let mut load = Load::start(&cluster, "t");
    cluster.run("cluster config set auto.repair.after.ms=2s auto.repair.mode=advise").ok();
    let held = cluster.partitions("t").iter().filter(|it| it.replicas.contains(&105)).count();
    cluster.kill(&[Broker(105)]);
    wait_until("the advice", || repair(&cluster)["advised"].to_string().contains("broker 105 has been gone"));
    assert_eq!(of_brokers(&cluster, "replicas")[4], held as u64 + 1);

    cluster.run("cluster config set auto.repair.mode=balance").ok();
    wait_until("full replication", || is_rebuilt(&cluster, "t", 105));
    load.wait_for_progress();
    assert!(cluster.partitions("t").iter().all(|partition| partition.isr.len() >= 3));
    let why = |index| cluster.run(&format!("metadata why t/{index}")).text();
    assert_eq!((0..10).filter(|index| why(*index).contains("broker 105 has been gone for 2s")).count(), held);
    assert_eq!(cluster.partitions("chosen")[0].replicas, [101, 102, 105]);
    wait_until("the status to name the pin", || cluster.run("cluster status").text().contains("pinned"));

    cluster.run("cluster repair --unpin chosen").ok();
    wait_until("the last replica", || is_rebuilt(&cluster, "chosen", 105));
    cluster.run("cluster remove 105").ok();
    load.verify(&cluster);
}

#[test]
fn nothing_moves_while_two_of_five_brokers_are_down_and_a_new_one_takes_its_share_later() {
    let mut cluster = Cluster::start(1, 5);
    cluster.run("topic create t --partitions 12").ok();
    let placement =
        |cluster: &Cluster| Vec::from_iter(cluster.partitions("t").into_iter().map(|it| it.replicas));
    let before = placement(&cluster);
    cluster.kill(&[Broker(104), Broker(105)]);
    [104, 105].into_iter().for_each(|id| cluster.wait_for_state(id, "fenced"));
    cluster.run("cluster config set auto.repair.after.ms=1s").ok();
    wait_until("both to count as gone", || repair(&cluster)["stranded_partitions"].as_u64() > Some(0));
    assert_eq!(repair(&cluster)["hindrance"], "2 of 5 brokers are down");
    assert_eq!(placement(&cluster), before);

    cluster.brokers.push(Broker(106));
    cluster.launch_missing();
    wait_until("even counts", || of_brokers(&cluster, "replicas") == [6; 6]);
}

#[test]
fn under_a_skewed_load_the_fullest_disk_ends_near_the_mean_and_then_nothing_moves() {
    // Longer than a replica that has moved must stay, so that a move which only waited for that would be seen.
    const CALM: Duration = Duration::from_secs(6);
    let cluster = Cluster::start(1, 3);
    cluster.run("topic create big --partitions 48 --replicas 1").ok();
    cluster.run("topic create t --partitions 3").ok();
    let (load, line) = (Load::start(&cluster, "t"), format!("{}\n", "x".repeat(500_000)));
    let partitions = cluster.partitions("big");
    for (nth, index) in (0..48).filter(|index| partitions[*index].replicas == [101]).enumerate() {
        cluster.run_with(&format!("produce big --partition {index}"), line.repeat(10 + 3 * nth)).ok();
    }
    let excess = || {
        let bytes = of_brokers(&cluster, "log_bytes");
        *bytes.iter().max().unwrap() as f64 * 3.0 / bytes.iter().sum::<u64>() as f64
    };
    wait_until("the skew to show", || excess() > 2.5);

    cluster.run("cluster config set auto.repair.after.ms=1s").ok();
    let mut last = (Vec::new(), Instant::now());
    wait_until("the moves to end", || {
        let placement = ["big", "t"].into_iter().flat_map(|topic| cluster.partitions(topic));
        let (placement, status) = (Vec::from_iter(placement.map(|it| it.replicas)), repair(&cluster));
        if placement != last.0 || status["moving_partitions"] != 0 || !status["hindrance"].is_null() {
            last = (placement, Instant::now());
        }
        last.1.elapsed() > CALM
    });
    assert!(excess() < 1.1, "{:?}", of_brokers(&cluster, "log_bytes"));
    assert!(cluster.run("metadata log --topic big").text().contains("the disk of broker 101 is fuller"));
    load.verify(&cluster);
}
