//! Logins with an identity provider's tokens, and how they end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use kafka_protocol::ResponseError::SaslAuthenticationFailed;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection, errors};
use raftline_testing::{Cluster, Load, Provider, wait_until};
use serde_json::{Value, json};
use tonic::Code;

use super::calls::Peer;
use super::logins::files_with;

fn start(brokers: u32) -> (Cluster, Arc<Provider>) {
    let provider = Provider::start();
    let cluster = Cluster::plan(1, brokers).secured().with_flags(&provider.flags()).started();
    cluster.run("topic create t --partitions 3").ok();
    cluster.run("acl allow Group:apps read,write --topic t").ok();
    (cluster, provider)
}

fn refusal(cluster: &Cluster, token: &str) -> Option<String> {
    let status = Peer::bearer(cluster, Broker(101), token).call("Topics/ListTopics", "").err()?;
    Some(format!("{:?}: {}", status.code(), status.message()))
}

#[test]
fn each_kind_of_bad_token_is_refused_with_its_cause_and_no_token_is_kept() {
    let (cluster, provider) = start(1);
    let good = provider.token("ann", Value::Null);
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    let bad = [
        (provider.token("ann", json!({ "exp": Provider::in_seconds(-60) })), "the token expired"),
        (unsigned, "is not signed"),
        (provider.token("ann", json!({ "padding": "x".repeat(25_000) })), "is larger than 32KiB"),
        (provider.token("ann", json!({ "aud": "payroll" })), "is for another audience"),
        (provider.token_by(9, "ann", Value::Null), "is signed by an unknown key"),
        (provider.token("admin", Value::Null), "does not allow tokens"),
    ];
    for (token, cause) in &bad {
        let said = refusal(&cluster, token).unwrap();
        assert!(said.starts_with("Unauthenticated") && said.contains(cause), "{said}");
        let answer = Connection::open(&cluster.clear_address(101)).present(token);
        assert_eq!(errors(&answer), [SaslAuthenticationFailed]);
        wait_until(cause, || cluster.logged(Broker(101), cause) > 0);
        cluster.audit_until(cause, |event| event["cause"].to_string().contains(cause));
    }
    // The groups go with a call that a broker passes on.
    let groups = Vec::from_iter((0..500).map(|nth| format!("{nth:036}")));
    cluster.run(&format!("acl allow Group:{} create --cluster", groups[499])).ok();
    Peer::bearer(&cluster, Broker(101), &provider.token("ann", json!({ "groups": groups })))
        .call("Topics/CreateTopic", "name: 'u'")
        .unwrap();
    assert_eq!(refusal(&cluster, &good), None);
    for token in bad.iter().map(|(token, _)| token).chain([&good]) {
        assert_eq!(
            files_with(&cluster.sandbox.path(""), token.split('.').nth(1).unwrap().as_bytes()),
            [""; 0]
        );
    }
}

#[test]
fn keys_rotate_outlast_an_outage_and_a_restart_and_are_not_asked_for_in_a_flood() {
    let (mut cluster, provider) = start(1);
    let old = provider.token("ann", Value::Null);
    assert_eq!(refusal(&cluster, &old), None);
    let (began, before) = (Instant::now(), provider.key_requests.load(SeqCst));
    std::thread::scope(|scope| {
        for token in (10..60).map(|key| provider.token_by(key, "ann", Value::Null)) {
            let cluster = &cluster;
            scope.spawn(move || assert!(refusal(cluster, &token).unwrap().contains("unknown key")));
        }
    });
    assert!((provider.key_requests.load(SeqCst) - before) as u64 <= began.elapsed().as_secs() + 2);

    provider.key.store(1, SeqCst);
    let new = provider.token("ann", Value::Null);
    assert_eq!(refusal(&cluster, &new), None);
    assert!(refusal(&cluster, &old).unwrap().contains("unknown key"));

    provider.is_down.store(true, SeqCst);
    cluster.terminate(Broker(101));
    cluster.launch(Broker(101));
    cluster.wait_until_healthy();
    assert_eq!(refusal(&cluster, &new), None);
    wait_until("the log to name the outage", || cluster.logged(Broker(101), "answers 503") > 0);
}

#[test]
fn streams_and_connections_end_with_their_token_unless_the_client_logs_in_again() {
    let (cluster, provider) = start(1);
    let token = |user, seconds| {
        provider.token(user, json!({ "groups": "apps", "exp": Provider::in_seconds(seconds) }))
    };
    let short = token("ann", 5);
    let [mut idle, mut late, mut renewed, mut other] =
        [(); 4].map(|()| Connection::with_token(&cluster, 101, &short));
    let lifetime = renewed.present(&token("ann", 3600)).session_lifetime_ms;
    assert!((3_500_000..3_600_000).contains(&lifetime), "{lifetime}");
    assert_eq!(errors(&other.present(&token("bob", 3600))), [SaslAuthenticationFailed]);

    let peer = Peer::bearer(&cluster, Broker(101), &short);
    let end = peer.open("Records/Subscribe", "topics: 't'").find_map(Result::err).unwrap();
    assert_eq!((end.code(), end.message().contains("expired")), (Code::Unauthenticated, true), "{end}");
    assert_eq!(peer.call("Topics/ListTopics", "").unwrap_err().code(), Code::Unauthenticated);
    late.send(&wire::encode(12, &wire::metadata("t")));
    assert_eq!([late.receive(), idle.receive()], [None, None]);
    assert_eq!(errors(&renewed.call(12, &wire::metadata("t"))), []);
}

#[test]
fn a_user_here_takes_tokens_only_while_it_allows_them() {
    let (cluster, provider) = start(1);
    let peer = Peer::bearer(&cluster, Broker(101), &provider.token("ann", json!({ "groups": "apps" })));
    let mut stream = peer.open("Records/Subscribe", "topics: 't'");
    stream.next().unwrap().unwrap();
    cluster.add_user("ann", &[]);
    assert_eq!(stream.find_map(Result::err).unwrap().code(), Code::Unauthenticated);
    cluster.run("user alter ann --allow-tokens true").ok();
    assert!(peer.call("Topics/ListTopics", "").unwrap().contains("\"t\""));
}

#[test]
fn the_rust_client_goes_through_several_tokens_and_a_new_key_with_no_error() {
    let (cluster, provider) = start(2);
    let profile = |secret| {
        let client = format!(
            "oauth-issuer = '{}'\noauth-client-id = 'app'\noauth-secret = '{secret}'",
            provider.issuer
        );
        cluster
            .sandbox
            .write("raftline/profiles/default.toml", format!("{client}\ntls-ca = '../../certs/ca.pem'"));
    };
    profile("wrong");
    cluster.run("topic list").fails_with(&["refuses a token", "invalid_client"]);
    profile("right");
    provider.is_down.store(true, SeqCst);
    cluster.run("topic list").fails_with(&["answers 503", "check the provider"]);
    provider.is_down.store(false, SeqCst);
    let mut load = Load::start(&cluster, "t");
    for (tokens, key) in [(6, 1), (12, 1)] {
        wait_until("further tokens", || provider.tokens_given.load(SeqCst) >= tokens);
        provider.key.store(key, SeqCst);
        load.wait_for_progress();
    }
    load.verify(&cluster);
    cluster.sandbox.write("token", provider.token("ann", json!({ "groups": "apps" })) + "\r\n");
    cluster.run("topic describe t --token-file token").ok();
}

#[test]
fn a_node_does_not_start_with_an_issuer_in_plain_text_or_without_an_audience() {
    let cluster = Cluster::plan(1, 1).secured();
    let attempt = |flags: &str| cluster.sandbox.run(&format!("{} {flags}", cluster.arguments(Controller(1))));
    attempt("--oidc-issuer http://id.invalid --oidc-audience a").fails_with(&["https://", "loopback"]);
    attempt("--oidc-issuer https://id.invalid").fails_with(&["--oidc-audience"]);
    attempt("--oidc-issuer https://id.invalid --oidc-audience a --auth false")
        .fails_with(&["nobody would be asked"]);
}
