//! Starting `controller` and `broker`: where their settings come from, and what stops them.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::Value;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Sandbox, wait_until};

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let mut cluster = Cluster::plan(1, 0);
    cluster.launch_missing();
    let (sandbox, controller) = (&cluster.sandbox, cluster.address(Controller(1)));
    let lines = format!(
        "\u{feff}# As Notepad saves it\nid = 1\nrack = \"file\"\ndata-dir = \"d\"\nlisten = \"{}\"\ncontrollers = [\"{controller}\"]\n",
        sandbox.address(0)
    );
    sandbox.write("broker.toml", lines.replace('\n', "\r\n"));
    let mut command = sandbox.command("broker --id 3");
    command.envs([("RAFTLINE_CONFIG", "broker.toml"), ("RAFTLINE_ID", "2"), ("RAFTLINE_RACK", "variable")]);
    let _broker = sandbox.spawn("broker", &mut command);

    cluster.wait_for_state(3, "active");
    let broker = &cluster.run("cluster status --json").json::<Value>()["brokers"][0];
    assert_eq!((&broker["rack"], &broker["address"]), (&"variable".into(), &sandbox.address(0).into()));
}

#[test]
fn a_mistake_in_a_config_file_names_the_key_and_the_line() {
    let sandbox = Sandbox::new();
    sandbox.write("misspelt.toml", "id = 1\nqourum = []\n");
    sandbox.run("controller --config misspelt.toml").fails_with(&[
        "misspelt.toml",
        "line 2",
        "\"qourum\"",
        "quorum",
    ]);
    sandbox.write("typed.toml", "\n\nsession_timeout = true\n");
    sandbox.run("controller --config typed.toml").fails_with(&["typed.toml", "line 3", "session_timeout"]);
    sandbox.run("controller --config absent.toml").fails_with(&["absent.toml", "No such file"]);
}

#[test]
fn a_bad_value_in_a_variable_names_the_variable() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("controller");
    let run = sandbox.finish(command.env("RAFTLINE_SESSION_TIMEOUT", "soon"), "");
    run.fails_with(&["'soon'", "RAFTLINE_SESSION_TIMEOUT"]);
}

#[test]
fn an_address_that_nobody_can_reach_is_not_advertised() {
    let sandbox = Sandbox::new();
    let broker = format!("broker --id 1 --data-dir d --controllers {}", sandbox.address(1));
    let everywhere = format!("0.0.0.0:{}", sandbox.port(0));
    sandbox
        .run(&format!("{broker} --listen {everywhere}"))
        .fails_with(&["cannot advertise 0.0.0.0", "--advertise"]);
    let advertise = format!("{broker} --listen {} --advertise {everywhere}", sandbox.address(0));
    sandbox.run(&advertise).fails_with(&["nobody can connect", "name or IP address"]);
    assert!(!sandbox.path("d").exists());
}

#[test]
fn a_quorum_that_makes_no_sense_is_refused() {
    let sandbox = Sandbox::new();
    let (a, b) = (sandbox.address(0), sandbox.address(1));
    for (quorum, cause) in [
        (format!("2@{a},3@{b}"), "controller 1 is not in --quorum"),
        (format!("1@{a},1@{b}"), "controller 1 twice"),
        (format!("1@{a},2@{a}"), "to two controllers"),
        (format!("{a},{b}"), "ID@HOST:PORT"),
    ] {
        sandbox.run(&format!("controller --id 1 --data-dir d --quorum {quorum}")).fails_with(&[cause]);
    }
}

#[test]
fn a_taken_port_is_named() {
    let cluster = Cluster::plan(1, 1);
    for node in cluster.nodes() {
        let _taken = TcpListener::bind(cluster.address(node)).unwrap();
        cluster.sandbox.run(&cluster.arguments(node)).fails_with(&[&cluster.address(node), "already in use"]);
        assert!(!cluster.data_dir(node).exists());
    }
}

#[test]
fn another_nodes_data_directory_is_refused_by_name() {
    let mut cluster = Cluster::start(1, 1);
    let (spare, controller) = (cluster.sandbox.address(9), cluster.address(Controller(1)));
    let broker =
        |id, dir| format!("broker --id {id} --data-dir {dir} --listen {spare} --controllers {controller}");
    cluster.run(&broker(101, "broker-101")).fails_with(&["in use by another process"]);
    cluster.terminate(Broker(101));
    cluster.terminate(Controller(1));

    let run = |arguments: &str| cluster.sandbox.run(arguments);
    run(&broker(102, "broker-101")).fails_with(&["belongs to broker 101", "broker 102"]);
    run(&broker(1, "controller-1")).fails_with(&["belongs to controller 1"]);
    run(&format!("controller --id 2 --data-dir controller-1 --quorum 2@{spare}"))
        .fails_with(&["controller 1"]);
    run(&format!("dev --data-dir broker-101 --port {}", cluster.sandbox.port(9))).fails_with(&["broker 101"]);
    run(&broker(101, ".")).fails_with(&["not a raftline data directory"]);
    cluster.launch_missing();
    cluster.wait_until_healthy();
}

#[test]
fn a_broker_of_another_cluster_stops_and_says_so() {
    let mut cluster = Cluster::start(1, 1);
    cluster.kill(&cluster.nodes());
    cluster.wipe(Controller(1));
    cluster.launch(Controller(1));
    cluster.run(&cluster.arguments(Broker(101))).fails_with(&["cluster"]);
}

#[test]
fn a_second_signal_exits_at_once() {
    let mut cluster = Cluster::plan(1, 0).with_controller_flags("--session-timeout 10m");
    cluster.launch_missing();
    let broker =
        cluster.sandbox.spawn("broker", &mut cluster.sandbox.command(&cluster.arguments(Broker(101))));
    cluster.wait_for_state(101, "active");
    // With no controller to answer, a clean stop takes seconds.
    cluster.freeze(Controller(1));
    broker.signal(Signal::TERM);
    broker.signal(Signal::INT);
    assert_eq!(broker.wait().status.code(), Some(130));
}

#[test]
fn brokers_may_start_before_their_controllers() {
    let mut cluster = Cluster::plan(3, 1);
    cluster.launch(Broker(101));
    wait_until("the broker to say what it waits for", || {
        cluster.logged(Broker(101), "cannot register yet") > 0
    });
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.run("topic create t").ok();
    assert!(cluster.nodes().iter().all(|node| cluster.logged(*node, "\x1b") == 0), "colour in a file");
}
