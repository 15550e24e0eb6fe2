//! `raftline combined`: three machines, three processes.

use raftline_testing::{Process, Sandbox, assert_same, numbered_lines, wait_until};
use serde_json::Value;

fn arguments(sandbox: &Sandbox, id: u16) -> String {
    let quorum = Vec::from_iter((0..3).map(|id| format!("{id}@{}", sandbox.address(50 + id)))).join(",");
    format!("combined --id {id} --data-dir node-{id} --listen {} --quorum {quorum}", sandbox.address(id))
}

fn start(sandbox: &Sandbox, id: u16) -> Process {
    sandbox.spawn(&format!("node-{id}"), &mut sandbox.command(&arguments(sandbox, id)))
}

#[test]
fn three_processes_are_a_cluster_that_outlives_one_of_them_and_a_restart_of_all() {
    let (sandbox, text) = (Sandbox::new(), numbered_lines(0..1000));
    let wait_until_healthy = || {
        wait_until("three healthy brokers", || {
            let run = sandbox.run("cluster status --check --json");
            run.status.success() && run.json::<Value>()["brokers"].as_array().unwrap().len() == 3
        })
    };
    let [first, second, third] = [0, 1, 2].map(|id| start(&sandbox, id));
    wait_until_healthy();
    sandbox.run("topic create t --partitions 1 --replicas 3").ok();
    drop(third);
    sandbox.finish(&mut sandbox.command("produce t"), &text).ok();
    sandbox.run("topic create other --replicas 2").ok();
    for node in [second, first] {
        node.terminate().ok();
    }
    let _nodes = [0, 1, 2].map(|id| start(&sandbox, id));
    wait_until_healthy();
    assert_same(sandbox.run("consume t --from-beginning --until-end").ok(), &text);
}

#[test]
fn the_directory_of_a_single_role_is_refused_with_the_way_to_keep_its_data() {
    let sandbox = Sandbox::new();
    let alone = format!("controller --id 0 --data-dir node-0 --quorum 0@{}", sandbox.address(50));
    let controller = sandbox.spawn("controller", &mut sandbox.command(&alone));
    wait_until("a quorum", || {
        sandbox.run(&format!("quorum status --bootstrap {}", sandbox.address(50))).status.success()
    });
    controller.terminate().ok();
    sandbox.run(&arguments(&sandbox, 0)).fails_with(&["belongs to controller 0 alone", "node-0/controller"]);
}

#[test]
fn a_broker_that_would_advertise_a_controllers_address_does_not_start() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!("{} --advertise {}", arguments(&sandbox, 0), sandbox.address(50)))
        .fails_with(&["a controller's address"]);
}
