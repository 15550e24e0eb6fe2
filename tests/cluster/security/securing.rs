//! From no TLS to TLS and logins, by two rolling restarts.

use raftline_testing::Node::Broker;
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, Load, Node};

fn roll(cluster: &mut Cluster, order: Vec<Node>, load: &mut Load) {
    for node in order {
        cluster.terminate(node);
        cluster.launch(node);
        cluster.wait_until_healthy();
        load.wait_for_progress();
    }
}

#[test]
fn a_cluster_under_writes_goes_from_open_to_secured_with_no_failed_write() {
    let mut cluster = Cluster::start(3, 3);
    for topic in ["before", "after"] {
        cluster.run(&format!("topic create {topic} --partitions 6")).ok();
    }
    let mut in_plain_text = Load::start(&cluster, "before");

    cluster = cluster.secured().with_flags("--allow-plaintext true");
    let profile = cluster.sandbox.path("raftline/profiles/default.toml");
    let administrator = std::fs::read(&profile).unwrap();
    std::fs::remove_file(&profile).unwrap();
    // The roles may go in any order.
    let mixed = cluster.brokers.iter().zip(&cluster.controllers).flat_map(|(a, b)| [*a, *b]).collect();
    roll(&mut cluster, mixed, &mut in_plain_text);

    std::fs::write(&profile, administrator).unwrap();
    let mut logged_in = Load::start(&cluster, "after");
    cluster.add_user("ann", &[]);
    cluster.run_as("ann", "topic describe after").fails_with(&["lacks the right"]);
    cluster.audit_until("who has yet to move", |event| event["action"] == "log in as nobody, without TLS");
    in_plain_text.verify(&cluster);

    cluster = cluster.with_controller_flags("").with_broker_flags("");
    let all = cluster.nodes();
    roll(&mut cluster, all, &mut logged_in);
    logged_in.verify(&cluster);
    cluster.run("topic list --profile empty").fails_with(&["this port speaks TLS"]);
    let mut stranger = Connection::open(&cluster.address(Broker(101)));
    stranger.send(&wire::encode(12, &wire::metadata("before")));
    assert_eq!(stranger.receive(), None);
}
