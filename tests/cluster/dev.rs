//! `raftline dev`, as a newcomer meets it.

use std::net::TcpListener;

use raftline_proto::v1::GetRoutesRequest;
use raftline_rpc::v1::direct_client::DirectClient;
use rustix::process::Signal;
use serde_json::Value;
use tonic::transport::Endpoint;

use crate::security::calls::wait;
use raftline_testing::{Process, Run, Sandbox, assert_same, varied_text};

fn start(sandbox: &Sandbox, flags: &str) -> Process {
    let mut dev =
        sandbox.spawn("dev", &mut sandbox.command(&format!("dev --port {} {flags}", sandbox.port(0))));
    dev.wait_for_output("Ctrl-C");
    dev
}

fn attempt(sandbox: &Sandbox, port: u16, flags: &str) -> Run {
    sandbox.run(&format!("dev --port {} {flags}", sandbox.port(port)))
}

#[test]
fn a_large_text_file_comes_back_identical_also_after_a_restart() {
    let sandbox = Sandbox::new();
    let text = varied_text(120_000);
    sandbox.write("book.txt", &text);
    let dev = start(&sandbox, "");
    assert_eq!(sandbox.run("topic create book --json").json::<Value>()["replicas"], 3);
    sandbox.run("produce book book.txt").ok();
    assert_same(sandbox.run("consume book --from-beginning --until-end").ok(), &text);

    dev.signal(Signal::INT);
    let stopped = dev.wait();
    stopped.ok();
    assert_eq!(stopped.stderr, "", "a healthy cluster is quiet");
    assert!(sandbox.path("raftline-data/broker-103").is_dir());
    let killed = start(&sandbox, "");
    assert_same(sandbox.run("consume book --from-beginning --until-end").ok(), &text);
    drop(killed);
    let _dev = start(&sandbox, "");
    assert_same(sandbox.run("consume book --from-beginning --until-end").ok(), &text);
}

#[test]
fn the_suggested_commands_work_as_typed() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, "");
    let greeting = dev.output();
    let suggestions =
        greeting.lines().skip_while(|line| !line.starts_with("Try")).filter(|line| line.starts_with("  "));
    let run = |line| {
        let mut shell = sandbox.program("sh");
        // Nothing listens there, so the suggestion itself must say where the cluster is.
        sandbox.finish(shell.args(["-c", line]).env("RAFTLINE_BOOTSTRAP", sandbox.address(20)), "").text()
    };
    assert!(suggestions.map(run).collect::<Vec<_>>().contains(&"hello\n".to_owned()));
}

#[test]
fn a_restart_may_add_brokers_but_not_drop_them_or_change_the_controllers() {
    let sandbox = Sandbox::new();
    start(&sandbox, "--controllers 1 --brokers 2").terminate().ok();
    attempt(&sandbox, 0, "--controllers 3").fails_with(&["has 1 controller, not 3", "--controllers 1"]);
    attempt(&sandbox, 0, "--brokers 1").fails_with(&["has 2 brokers, not 1", "--brokers 2"]);
    let _dev = start(&sandbox, "--brokers 4");
    sandbox.run("topic create t --replicas 4").ok();
}

#[test]
fn a_restart_on_other_ports_keeps_the_data() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, "");
    sandbox.run("topic create t").ok();
    sandbox.finish(&mut sandbox.command("produce t"), "kept\n").ok();
    attempt(&sandbox, 10, "").fails_with(&["raftline-data", "in use by another process"]);
    dev.terminate().ok();

    let mut dev = sandbox.spawn("dev", &mut sandbox.command(&format!("dev --port {}", sandbox.port(10))));
    dev.wait_for_output("Ctrl-C");
    let read =
        sandbox.run(&format!("consume t --from-beginning --until-end --bootstrap {}", sandbox.address(10)));
    assert_eq!(read.text(), "kept\n");
}

#[test]
fn a_taken_port_is_named_and_nothing_is_started() {
    let sandbox = Sandbox::new();
    let _taken = TcpListener::bind(sandbox.address(2)).unwrap();
    attempt(&sandbox, 0, "").fails_with(&[&sandbox.address(2), "already in use", "--port"]);
    assert!(!sandbox.path("raftline-data").exists());
}

#[test]
fn clients_are_sent_to_the_advertised_address_which_the_nodes_themselves_do_not_need() {
    let sandbox = Sandbox::new();
    // Nothing listens there, as inside a container whose ports are mapped.
    let mapped = start(&sandbox, &format!("--listen 127.0.0.1 --advertise localhost:{}", sandbox.port(20)));
    assert!(mapped.output().contains(&format!("localhost:{}", sandbox.port(22))));
    sandbox.run("cluster status --check").ok();
    let routes = wait(async {
        let mut stub = DirectClient::new(
            Endpoint::from_shared(format!("http://{}", sandbox.address(0))).unwrap().connect_lazy(),
        );
        stub.get_routes(GetRoutesRequest::default()).await.unwrap().into_inner()
    });
    let addresses = Vec::from_iter(routes.brokers.into_iter().map(|broker| broker.address));
    assert_eq!(addresses, [20, 21, 22].map(|nth| format!("localhost:{}", sandbox.port(nth))));
    mapped.terminate().ok();
    attempt(&sandbox, 0, "--advertise 0.0.0.0").fails_with(&["nobody can connect"]);
    attempt(&sandbox, 0, "--listen 0.0.0.0").fails_with(&["--secure"]);
}

#[test]
fn a_secured_dev_refuses_strangers_and_keeps_its_password_and_authority() {
    let sandbox = Sandbox::new();
    let login = "--tls-ca ca.pem --user admin --password-file password";
    let dev = start(&sandbox, "--secure --listen 127.0.0.1");
    for (made, copy) in [("ca.pem", "ca.pem"), ("admin-password", "password")] {
        std::fs::copy(sandbox.path("raftline-data/secrets").join(made), sandbox.path(copy)).unwrap();
    }
    sandbox.run("topic create t --tls-ca ca.pem").fails_with(&["user name and password"]);
    sandbox.run(&format!("topic create t {login}")).ok();
    sandbox.finish(&mut sandbox.command(&format!("produce t {login}")), "hello\n").ok();
    dev.terminate().ok();
    let _dev = start(&sandbox, "--secure");
    assert_eq!(sandbox.run(&format!("consume t --from-beginning --until-end {login}")).text(), "hello\n");
}
