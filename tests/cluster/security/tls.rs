//! What is said when TLS is set up wrongly, and certificates that change under a running cluster.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::ApiVersionsRequest;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};

use super::calls::Peer;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, Sandbox, wait_until};

/// Writes `certs/FILE.pem` and its key, for a name, from the cluster's authority.
fn write_certificate(sandbox: &Sandbox, file: &str, name: &str, last_year: i32) {
    let key = KeyPair::from_pem(&std::fs::read_to_string(sandbox.path("certs/ca.key")).unwrap()).unwrap();
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "raftline authority");
    let mut made = CertificateParams::new([name.into(), "127.0.0.1".into()]).unwrap();
    (made.not_after, made.is_ca) = (date_time_ymd(last_year, 1, 2), IsCa::ExplicitNoCa);
    let own = KeyPair::generate().unwrap();
    sandbox.write(
        &format!("certs/{file}.pem"),
        made.signed_by(&own, &Issuer::new(authority, key)).unwrap().pem(),
    );
    sandbox.write(&format!("certs/{file}.key"), own.serialize_pem());
}

fn write_expired(sandbox: &Sandbox) {
    write_certificate(sandbox, "old", "node.raftline.internal", 2020);
}

#[test]
fn a_wildcard_that_covers_the_name_of_nodes_makes_no_node() {
    let cluster = Cluster::plan(1, 1).secured().started();
    write_certificate(&cluster.sandbox, "wild", "*.raftline.internal", 2200);
    let login = "--profile empty --tls-ca certs/ca.pem --tls-cert certs/wild.pem --tls-key certs/wild.key";
    cluster.run(&format!("topic create t {login}")).fails_with(&["lacks the right"]);
    let as_node = cluster.arguments(Broker(101)).replace("certs/node.", "certs/wild.");
    let as_node = as_node.replace(&cluster.address(Broker(101)), &cluster.sandbox.address(9));
    let as_node = as_node.replace(&cluster.clear_address(101), &cluster.sandbox.address(8));
    cluster.sandbox.run(&as_node).fails_with(&["node.raftline.internal"]);
}

#[test]
fn the_expiry_metric_counts_the_authorities() {
    let cluster = Cluster::plan(1, 1).secured();
    let mut early = CertificateParams::default();
    (early.not_after, early.is_ca) = (date_time_ymd(2001, 1, 1), IsCa::Ca(BasicConstraints::Unconstrained));
    let early = early.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
    let trusted = std::fs::read_to_string(cluster.sandbox.path("certs/ca.pem")).unwrap();
    cluster.sandbox.write("certs/ca.pem", trusted + &early);
    let cluster = cluster.started();
    let (_, metrics) = Peer::user(&cluster, Broker(101), "admin").get("/metrics");
    let expiry = metrics.lines().find(|line| line.starts_with("raftline_certificate_expiry")).unwrap();
    assert_eq!(expiry.rsplit(' ').next().unwrap().parse(), Ok(978_307_200.0));
}

#[test]
fn a_node_does_not_start_with_files_that_cannot_work_and_names_the_cause() {
    let cluster = Cluster::plan(1, 1).secured();
    write_expired(&cluster.sandbox);
    cluster.sandbox.run("cert user ann").ok();
    cluster.sandbox.run("cert node node --host 127.0.0.1 --dir other").ok();
    let cases = [
        ("certs/node.key", "certs/ann.key", "does not match the certificate in \"certs/node.pem\""),
        ("certs/node.", "certs/old.", "expired at 2020-01-02"),
        ("certs/node.", "certs/ann.", "node.raftline.internal"),
        ("certs/node.", "other/node.", "is not from a trusted authority"),
        ("certs/node.pem", "password", "no certificate"),
        ("certs/node.key", "certs/node.pem", "no private key"),
        ("certs/ca.pem", "missing.pem", "missing.pem"),
        ("--tls-ca certs/ca.pem", "", "go together"),
    ];
    for node in cluster.nodes() {
        for (good, bad, cause) in cases {
            cluster.sandbox.run(&cluster.arguments(node).replace(good, bad)).fails_with(&[cause]);
        }
    }
}

#[test]
fn a_client_that_is_set_up_wrongly_is_told_the_cause_and_so_is_the_log() {
    // Only so many refusals in a second are warnings.
    let cluster = Cluster::plan(1, 1).secured().with_broker_flags("--log debug").started();
    write_expired(&cluster.sandbox);
    cluster.sandbox.run("cert user ann --dir other").ok();
    let port = cluster.sandbox.port(0);
    let cases = [
        ("--profile empty".into(), "this port speaks TLS"),
        ("--profile empty --tls-ca certs/ca.pem".into(), "needs a user name and password"),
        ("--tls-ca other/ca.pem".into(), "not from a trusted authority"),
        (format!("--bootstrap localhost:{port}"), "is not for the name localhost"),
        (format!("--bootstrap {}", cluster.clear_address(101)), "does not speak TLS"),
        ("--tls-cert certs/old.pem --tls-key certs/old.key".into(), "expired"),
        ("--tls-cert other/ann.pem --tls-key other/ann.key".into(), "does not trust its authority"),
        ("--tls-cert other/ann.pem --tls-key certs/old.key".into(), "does not match"),
    ];
    for (flags, cause) in cases {
        for command in ["topic list", "quorum status"] {
            cluster.run(&format!("{command} {flags}")).fails_with(&[cause]);
        }
    }
    let mut kafka = Connection::to(&cluster, 101);
    kafka.send(&wire::encode(0, &ApiVersionsRequest::default()));
    assert_eq!(kafka.receive(), None);
    for (path, answer) in [("/", "this port speaks TLS"), ("/readyz", "200 OK")] {
        let (mut socket, mut text) =
            (TcpStream::connect(cluster.address(Broker(101))).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut text).unwrap();
        assert!(text.contains(answer), "{text}");
    }
    for cause in
        ["this port speaks TLS", "the client speaks TLS, and this port does not", "expired at 2020-01-02"]
    {
        wait_until(cause, || cluster.logged(Broker(101), cause) > 0);
    }
}

#[test]
fn a_cluster_moves_to_another_authority_without_a_restart_and_keeps_its_certificates_when_new_ones_are_bad() {
    let mut cluster = Cluster::plan(1, 2).secured().started();
    cluster.run("topic create t --replicas 2").ok();
    let open = Peer::user(&cluster, Broker(101), "admin");
    open.call("Topics/ListTopics", "").unwrap();

    cluster.sandbox.write("certs/node.pem", "half a file");
    for node in cluster.nodes() {
        wait_until("a complaint", || cluster.logged(node, "the old certificates stay in use") == 1);
    }
    cluster.run_with("produce t", "before\n").ok();

    std::fs::copy(cluster.sandbox.path("certs/ca.pem"), cluster.sandbox.path("old-ca.pem")).unwrap();
    cluster.sandbox.run("cert node node --host 127.0.0.1 --dir new").ok();
    std::fs::rename(cluster.sandbox.path("certs"), cluster.sandbox.path("old")).unwrap();
    std::fs::rename(cluster.sandbox.path("new"), cluster.sandbox.path("certs")).unwrap();
    for node in cluster.nodes() {
        wait_until("a reload", || cluster.logged(node, "reloaded the certificates") == 1);
    }
    cluster.run("topic list --tls-ca old-ca.pem").fails_with(&["not from a trusted authority"]);
    open.call("Topics/ListTopics", "").unwrap();

    // These know only the new authority, so the node that ran on must show the new certificate when it dials.
    cluster.kill(&[Controller(1), Broker(102)]);
    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.run_with("produce t", "after\n").ok();
    assert_eq!(cluster.read_all("t"), b"before\nafter\n");
}

#[test]
fn a_named_listener_may_show_a_certificate_of_its_own() {
    let mut cluster = Cluster::plan(1, 1).secured();
    cluster.sandbox.run("cert node public --host 127.0.0.1 --dir other").ok();
    let outside = cluster.sandbox.address(40);
    cluster.broker_flags = format!(
        "--listener out={outside} --listener-cert out=other/public.pem --listener-key out=other/public.key"
    );
    let cluster = cluster.started();
    let flags = format!("--bootstrap {outside} --tls-ca other/ca.pem");
    cluster.run(&format!("topic create t {flags}")).ok();
    cluster.run_with(&format!("produce t {flags}"), "one\n").ok();
    assert_eq!(cluster.read_all("t"), b"one\n");
    // Its authority vouches for nobody.
    let as_node =
        format!("topic list {flags} --profile empty --tls-cert other/public.pem --tls-key other/public.key");
    cluster.run(&as_node).fails_with(&["does not trust its authority"]);
}
