//! The audit trail. `every_call` checks that each call leaves its trace.

use raftline_metadata::AUDIT_TOPIC;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, wait_until};
use serde_json::Value;

use super::calls::Peer;

fn metric(cluster: &Cluster, name: &str) -> u64 {
    let (_, metrics) = Peer::user(cluster, Broker(101), "admin").get("/metrics");
    metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

fn has(event: &Value, action: &str) -> bool {
    event["action"].as_str().unwrap().contains(action)
}

#[test]
fn only_those_who_are_named_read_it_and_nobody_changes_it() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.add_user("wide", &["all --topic * --cluster"]);
    cluster.add_user("auditor", &[&format!("read --topic {AUDIT_TOPIC}")]);
    cluster.run_as("wide", "audit").fails_with(&["lacks the right"]);
    cluster.audit_until("the refusal", |event| event["user"] == "wide" && event["kind"] == "refusal");
    let text = cluster.run_as("auditor", "audit --by admin --kind change").text();
    assert!(
        text.contains("\"admin\" from 127.0.0.1 at controller 1: create user \"wide\": a new password"),
        "{text}"
    );
    assert!(!text.contains("log in") && !text.contains(raftline_testing::PASSWORD));

    for change in [
        "topic delete T --yes",
        "topic trim T --before 0s",
        "topic alter T --set retention.ms=1",
        "produce T",
    ] {
        cluster.run_with(&change.replace('T', AUDIT_TOPIC), "forged\n").fails_with(&[]);
    }
    assert!(
        !cluster
            .run(&format!("consume {AUDIT_TOPIC} --from-beginning --until-end"))
            .text()
            .contains("forged")
    );
    cluster.run_as("wide", "cluster config set audit.enable=false").fails_with(&["only an administrator"]);
    cluster.run("cluster config set audit.enable=false").ok();
    cluster.run("topic create unseen").ok();
    cluster.run("cluster config reset audit.enable").ok();
    let trail = cluster.audit_until("its return", |event| has(event, "audit.enable=(default)"));
    assert!(
        trail.iter().any(|event| has(event, "audit.enable=false"))
            && !trail.iter().any(|event| has(event, "unseen"))
    );
}

#[test]
fn a_flood_of_refusals_is_counted_whole_in_few_entries_and_a_stop_loses_none() {
    const FLOOD: u64 = 4000;
    let mut cluster = Cluster::plan(1, 1).secured().started();
    cluster.add_user("eve", &[]);
    let mut connection = Connection::as_user(&cluster, 101, "eve");
    for nth in 0..FLOOD {
        connection.call(12, &wire::metadata(&format!("t-{}", nth / 2)).with_allow_auto_topic_creation(false));
    }
    assert_eq!(metric(&cluster, "raftline_refusals_total"), FLOOD);
    assert!((1..200).contains(&cluster.logged(Broker(101), "refused user \"eve\"")));
    wait_until("the entries to be stored", || metric(&cluster, "raftline_audit_waiting_entries") == 0);
    cluster.terminate(Broker(101));
    cluster.launch(Broker(101));
    cluster.wait_until_healthy();
    let refusals: Vec<Value> = cluster.run("audit --kind refusal --by eve --json").json_lines();
    let counted: u64 = refusals.iter().map(|event| event["count"].as_u64().unwrap()).sum();
    let unstored = cluster.logged(Broker(101), "have not reached the audit trail") > 0;
    assert!(counted == FLOOD || (unstored && counted < FLOOD), "{counted}");
    assert!(refusals.len() < 3000, "{}", refusals.len());
}

#[test]
fn changes_wait_for_a_broker_and_a_transfer_of_the_quorum_is_among_them() {
    let mut cluster = Cluster::plan(3, 1).secured().started();
    cluster.audit_until("the first login", |_| true);
    cluster.kill(&[Broker(101)]);
    let next = cluster.quorum().leader % 3 + 1;
    cluster.run(&format!("quorum transfer {next} --bootstrap {}", cluster.address(Controller(next)))).ok();
    cluster.launch(Broker(101));
    let is_transfer = |event: &Value| has(event, "transfer the quorum's leadership");
    let transfer = cluster.audit_until("the transfer", is_transfer).into_iter().find(is_transfer).unwrap();
    assert_eq!(
        [&transfer["user"], &transfer["address"], &transfer["outcome"]],
        ["admin", "127.0.0.1", "done"]
    );
}

#[test]
fn acl_check_names_the_rule_that_decides_and_agrees_with_the_broker() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.run("topic create t").ok();
    cluster.run("user create ann --new-password-file password --join ops").ok();
    cluster.run("acl check ann describe topic:t").fails_with(&["lacks the right describe"]);
    cluster.run("acl allow Group:ops read --topic t").ok();
    assert!(
        cluster
            .run("acl check ann describe topic:t")
            .text()
            .contains("allow the users in group \"ops\" read on topic")
    );
    cluster.run_as("ann", "topic describe t").ok();
    cluster.run("acl check bob read topic:t --member-of Group:ops").ok();
    cluster.run("acl deny User:bob read --topic t").ok();
    cluster.run("acl check bob read topic:t --member-of ops").fails_with(&["lacks the right"]);

    cluster.run("acl deny * all --topic t --host 127.0.0.0/8").ok();
    let denied = cluster.run("acl check ann read topic:t --host 127.0.0.1 --json");
    assert_eq!(serde_json::from_slice::<Value>(&denied.stdout).unwrap()["rule"]["host"], "127.0.0.0/8");
    cluster.run_as("ann", "topic describe t").fails_with(&["lacks the right"]);
    cluster.run("acl check ann read topic:t --host 10.0.0.1").ok();
    cluster.run("user alter ann --leave ops").ok();
    cluster.run("acl check ann read topic:t --host 10.0.0.1").fails_with(&["lacks the right"]);
    cluster
        .run("user create Group:ops --new-password-file password")
        .fails_with(&["starts the names of groups"]);
}
