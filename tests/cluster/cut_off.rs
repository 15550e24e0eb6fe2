//! A broker that its clients and the other brokers can reach, but that cannot reach the controllers.

use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::harness::Node::{Broker, Controller};
use crate::harness::{Cluster, wait_until};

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

#[test]
fn a_broker_that_hears_no_controller_learns_from_its_peers_that_it_was_deposed() {
    let mut cluster = Cluster::plan(1, 2);
    // The controller's address on record is the relay's, and broker 101 knows no other.
    let (direct, relayed) = (cluster.address(Controller(1)), cluster.sandbox.address(70));
    let link = relay(&relayed, direct.clone());
    let controller = cluster.arguments(Controller(1)).replace(&format!("@{direct}"), &format!("@{relayed}"));
    cluster.launch_with(Controller(1), &controller);
    cluster.launch_with(Broker(101), &cluster.arguments(Broker(101)).replace(&direct, &relayed));
    cluster.launch_missing();
    cluster.wait_until_healthy();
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

    let _link = relay(&relayed, direct);
    cluster.wait_until_healthy();
}
