//! Who gets in, and what a cluster gives away about its users.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::messages::*;
use raftline_client::{Client, ClientConfig, ErrorKind};

use super::calls::{Peer, wait};
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, PASSWORD};

/// The server's first message of SCRAM, without its nonce.
fn challenge(cluster: &Cluster, broker: u32, user: &str) -> String {
    let mut connection = Connection::open(&cluster.clear_address(broker));
    connection.call(1, &SaslHandshakeRequest::default().with_mechanism(wire::text("SCRAM-SHA-256")));
    let first = SaslAuthenticateRequest::default().with_auth_bytes(format!("n,,n={user},r=abc").into());
    String::from_utf8(connection.call(2, &first).auth_bytes.into()).unwrap().split_once(',').unwrap().1.into()
}

#[test]
fn a_wrong_password_and_an_unknown_user_look_the_same_over_every_protocol() {
    let cluster = Cluster::plan(1, 2).secured().started();
    let attempt = |user: &str| {
        let peer =
            Peer::new(&cluster.dialer(None).with_password(user, "wrong"), &cluster.address(Broker(101)));
        let status = peer.call("Topics/ListTopics", "").unwrap_err();
        let mut kafka = Connection::open(&cluster.clear_address(101));
        let refusal = kafka.log_in(user, "wrong");
        assert_eq!(kafka.receive(), None);
        let shape = challenge(&cluster, 101, user);
        assert_eq!(shape, challenge(&cluster, 102, user));
        (status.code(), status.message().to_owned(), peer.get("/"), refusal, shape.len())
    };
    let known = attempt("admin");
    assert_eq!(known, attempt("nobody"));
    assert_eq!((known.0, known.2.0, known.3.error_code), (tonic::Code::Unauthenticated, 401, 58));
    cluster.run_as("nobody", "topic list").fails_with(&["the user name or the password is wrong"]);
    let (_, metrics) = Peer::user(&cluster, Broker(101), "admin").get("/metrics");
    assert!(metrics.contains("failed_logins_total ") && !metrics.contains("failed_logins_total 0"));
}

pub fn files_with(path: &Path, bytes: &[u8]) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| files_with(&entry.unwrap().path(), bytes))
            .collect();
    }
    let has = memchr::memmem::find(&fs::read(path).unwrap_or_default(), bytes).is_some();
    Vec::from_iter(has.then(|| path.file_name().unwrap().to_string_lossy().into()))
}

#[test]
fn no_password_is_stored_and_no_command_page_or_log_shows_a_verifier() {
    let mut cluster = Cluster::plan(1, 1).secured().with_controller_flags("--log debug");
    cluster = cluster.with_broker_flags("--log debug").started();
    cluster.add_user("ann", &["read --topic t"]);
    let salt = challenge(&cluster, 101, "ann")[2..].split(',').next().unwrap().to_owned();
    let raw = String::from_utf8(BASE64_STANDARD.decode(&salt).unwrap()).unwrap();
    let numbers = format!("{:?}", &raw.as_bytes()[..8]).trim_end_matches(']').to_owned();

    let mut shown = Peer::user(&cluster, Broker(101), "admin").get("/api/log").1;
    for command in ["user list", "metadata show", "metadata log", "metadata diff 3"] {
        shown += &(cluster.run(command).text() + &cluster.run(&format!("{command} --json")).text());
    }
    cluster.nodes().into_iter().for_each(|node| cluster.terminate(node));
    for command in ["metadata show", "metadata log"] {
        shown += &cluster.sandbox.run(&format!("{command} --json --data-dir controller-1")).text();
    }
    for node in cluster.nodes() {
        shown += &fs::read_to_string(cluster.sandbox.path(&format!("{node}.log"))).unwrap();
        assert_eq!(files_with(&cluster.data_dir(node), PASSWORD.as_bytes()), [""; 0]);
    }
    assert!(shown.contains(r#"user "ann" was created, by user "admin""#), "{shown}");
    let basic = BASE64_STANDARD.encode(format!("admin:{PASSWORD}"));
    for secret in [&salt, &raw, &numbers, &basic, PASSWORD] {
        assert!(!shown.contains(secret), "{secret} is shown");
    }
    assert_ne!(files_with(&cluster.data_dir(Controller(1)), raw.as_bytes()), [""; 0]);
}

#[test]
fn users_and_rules_outlast_a_restart_and_the_founding_password_is_used_only_once() {
    let mut cluster = Cluster::plan(3, 1).secured().with_controller_flags("--snapshot-every 4").started();
    cluster.add_user("ann", &["create,write,read --topic t"]);
    cluster.run("user quota ann --produce 5MiB").ok();
    cluster.run("user delete admin").fails_with(&["the only administrator"]);
    cluster.run("user alter admin --admin false").fails_with(&["the only administrator"]);
    let before = ["user list", "acl list"].map(|command| cluster.run(command).text());

    cluster.kill(&cluster.nodes());
    cluster.sandbox.write("password", "another");
    cluster = cluster.started();
    assert_eq!(["user list", "acl list"].map(|command| cluster.run(command).text()), before);
    cluster.run("topic list --password-file password").fails_with(&["is wrong"]);
    cluster.sandbox.write("password", PASSWORD);
    cluster.run_as("ann", "topic create t").ok();
    assert!(cluster.run("metadata log --topic t").text().contains(r#"by user "ann""#));

    // Whoever has lost every password still has a node's key.
    let as_node = "--profile empty --tls-ca certs/ca.pem --tls-cert certs/node.pem --tls-key certs/node.key";
    cluster.sandbox.write("password", "a new one");
    cluster.run(&format!("user alter admin --new-password-file password {as_node}")).ok();
    cluster.run("topic list --password-file password").ok();
    cluster.run("topic list").fails_with(&["is wrong"]);
}

#[test]
fn a_restart_secures_an_open_cluster_and_only_a_flag_that_says_so_opens_it_again() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", "one\n").ok();
    cluster.run_with("user create ann", "password\n").fails_with(&["runs without authentication"]);
    let nodes = [Broker(101), Controller(1)];
    let open = nodes.map(|node| cluster.arguments(node));
    nodes.into_iter().for_each(|node| cluster.terminate(node));
    cluster = cluster.secured().started();
    assert_eq!(cluster.read_all("t"), b"one\n");
    cluster.run("topic list --profile empty --tls-ca certs/ca.pem").fails_with(&["needs a user name"]);

    nodes.into_iter().for_each(|node| cluster.terminate(node));
    cluster.sandbox.run(&open[1]).fails_with(&["this cluster has authentication on", "--auth false"]);
    cluster.launch_with(nodes[1], &format!("{} --auth false", open[1]));
    cluster.sandbox.run(&open[0]).fails_with(&["this cluster has authentication on"]);
    cluster.launch_with(nodes[0], &format!("{} --auth false", open[0]));
    std::fs::remove_file(cluster.sandbox.path("raftline/profiles/default.toml")).unwrap();
    cluster.wait_until_healthy();
    assert_eq!(cluster.read_all("t"), b"one\n");
}

#[test]
fn a_broker_that_would_let_anyone_in_cannot_join_a_cluster_that_does_not() {
    let cluster = Cluster::plan(1, 0).secured().started();
    cluster.sandbox.run(&(cluster.arguments(Broker(101)) + " --auth false")).fails_with(&["--auth"]);
}

#[test]
fn credentials_come_from_flags_before_variables_and_from_variables_before_a_profile() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.sandbox.run("cert user cat").ok();
    ["ann", "bob"].into_iter().for_each(|user| cluster.add_user(user, &[]));
    let refused = |flags: &str, variables: &[(&str, &str)], user: &str| {
        let mut command = cluster.command(&format!("user list {flags}"));
        let run = cluster.sandbox.finish(command.envs(variables.iter().copied()), "");
        run.fails_with(&[&format!("user \"{user}\" lacks the right describe on the cluster")]);
    };
    let bob =
        [("RAFTLINE_USER", "bob"), ("RAFTLINE_PASSWORD", PASSWORD), ("RAFTLINE_TLS_CA", "certs/ca.pem")];
    refused("--profile empty", &bob, "bob");
    refused("--user ann --password-file password", &bob, "ann");
    refused(
        "--profile empty --tls-ca certs/ca.pem --tls-cert certs/cat.pem --tls-key certs/cat.key",
        &[],
        "CN=cat",
    );

    cluster
        .run("profile save ann --tls-ca certs/ca.pem --user ann --password-file certs/ca.pem")
        .fails_with(&["one line"]);
    cluster.run("profile save ann --tls-ca certs/ca.pem --user ann --password-file password").ok();
    refused("--profile ann", &[], "ann");
    cluster.run("user list --profile ann --user bob").fails_with(&[
        "\"bob\"",
        "password",
        "RAFTLINE_PASSWORD",
    ]);
    refused("", &[("RAFTLINE_PROFILE", "ann")], "ann");
    refused("--profile ann", &bob, "bob");
    let file = fs::metadata(cluster.sandbox.path("raftline/profiles/ann.toml")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file) & 0o777, 0o600);
    assert!(!cluster.run("profile list --json").text().contains(PASSWORD));
    cluster.run("profile delete ann").ok();
    cluster.run("user list --profile ann").fails_with(&["there is no profile"]);
}

#[test]
fn the_rust_client_logs_in_and_tells_a_wrong_password_from_a_missing_right() {
    let cluster = Cluster::plan(1, 3).secured().started();
    cluster.run("topic create t --partitions 3").ok();
    cluster.add_user("ann", &["write,read --topic t --group g"]);
    let config = ClientConfig::new().bootstrap(cluster.addresses(&cluster.brokers)).user("ann");
    let config = config.tls_ca(cluster.sandbox.path("certs/ca.pem"));
    wait(async {
        let wrong = Client::connect_with(&config.clone().password("wrong")).await;
        assert_eq!(wrong.unwrap_err().kind(), ErrorKind::Unauthenticated);
        let client = Client::connect_with(&config.password(PASSWORD)).await.unwrap();
        assert_eq!(client.admin().delete_topic("t").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    });
    cluster.run_with("produce t --user ann --password-file password", "one\n").ok();
    assert_eq!(cluster.run_as("ann", "consume t --group g --from-beginning --max 1").text(), "one\n");
}
