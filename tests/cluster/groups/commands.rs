//! `consume --group` and `group`.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{describe, group_when, spawn};
use raftline_testing::{Cluster, Process, numbered_lines, on_a_terminal};

fn cluster_with_lines(lines: u32) -> Cluster {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", numbered_lines(0..lines)).ok();
    cluster
}

#[test]
fn consume_commits_exactly_what_it_printed_however_it_stops() {
    let cluster = cluster_with_lines(100);
    let consume = |flags| cluster.run(&format!("consume t --group g --from-beginning {flags}")).text();
    assert_eq!(consume("--max 7"), numbered_lines(0..7));
    assert_eq!(describe(&cluster, "g").lag, Some(93));
    assert_eq!(consume("--until-end"), numbered_lines(7..100));
    assert_eq!(consume("--until-end"), "");

    cluster.run_with("produce t", numbered_lines(100..110)).ok();
    let mut tail = spawn(&cluster, "tail", "consume t --group g");
    tail.wait_for_output("line 109\n");
    tail.signal(Signal::INT);
    assert_eq!(tail.wait().text(), numbered_lines(100..110));
    let group = describe(&cluster, "g");
    assert_eq!((group.committed(), group.state.as_str()), (110, "empty"));
}

#[test]
fn what_a_closed_pipe_did_not_take_is_not_committed() {
    let cluster = cluster_with_lines(10);
    let (reader, writer) = std::io::pipe().unwrap();
    let consumer =
        Process::spawn_as_is(cluster.command("consume t --group g --from-beginning").stdout(writer));
    let mut reader = BufReader::new(reader);
    assert_eq!((&mut reader).lines().nth(9).unwrap().unwrap(), "line 9");
    // This record is larger than a pipe, so the consumer is in the middle of it when the reader goes.
    cluster.run_with("produce t", "x".repeat(900_000)).ok();
    assert!(reader.fill_buf().unwrap().starts_with(b"x"));
    drop(reader);
    consumer.wait().ok();
    assert_eq!(describe(&cluster, "g").committed(), 10);
}

#[test]
fn a_new_group_starts_at_the_end_and_misses_nothing_from_then_on() {
    let cluster = cluster_with_lines(5);
    let first = cluster.run("consume t --group g --until-end");
    assert_eq!((first.text().as_str(), first.stderr.contains("starts at the end")), ("", true));
    cluster.run_with("produce t", numbered_lines(5..8)).ok();
    assert_eq!(cluster.run("consume t --group g --until-end").text(), numbered_lines(5..8));
}

#[test]
fn a_reset_moves_to_the_start_the_end_an_offset_or_a_time_or_shifts() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --set retention.ms=-1").ok();
    let record = |n: u64| format!("{}\n", json!({ "value": "v", "timestamp": 1_577_836_800_000 + n * 1000 }));
    cluster.run_with("produce t --json", (0..10).map(record).collect::<String>()).ok();
    cluster.run("group reset g --to start").fails_with(&["\"g\""]);
    cluster.run("group reset g --to 2 --topic t").ok();
    for (to, offset) in [("end", 10), ("start", 0), ("999", 10), ("2020-01-01T00:00:04Z", 4)] {
        cluster.run(&format!("group reset g --to {to}")).ok();
        assert_eq!(describe(&cluster, "g").committed(), offset, "{to}");
    }
    let trial: Value = cluster.run("group reset g --to 1 --topic t/0 --dry-run --json").json();
    assert_eq!(trial["partitions"], json!([{ "topic": "t", "partition": 0, "from": 4, "to": 1 }]));
    assert_eq!(cluster.run("consume t --group g --until-end").text().lines().count(), 6);

    for (to, offset) in [("-3", 7), ("+1", 8), ("+99", 10), ("-99", 0)] {
        cluster.run(&format!("group reset g --to {to}")).ok();
        assert_eq!(describe(&cluster, "g").committed(), offset, "{to}");
    }
    let times = ["1577836804000", "1577836804", "20200101"].map(|to| (to, "a Unix time"));
    for (to, cause) in [("-10m", "with a sign"), ("+1.5", "with a sign")].into_iter().chain(times) {
        cluster.run(&format!("group reset g --to {to}")).fails_with(&[cause]);
    }
    cluster.run("group reset new --to +1 --topic t").fails_with(&["no commit"]);
    cluster.run("group reset g --to soon").fails_with(&["start or end"]);
    cluster.run("group reset g --to end --topic t/1").fails_with(&["no partition 1"]);
    cluster.run("group reset g --to end --topic u").fails_with(&["\"u\" does not exist"]);
}

#[test]
fn a_group_with_live_members_is_neither_reset_nor_deleted() {
    let cluster = cluster_with_lines(3);
    let member = spawn(&cluster, "member", "consume t --group g --from-beginning");
    let group = group_when(&cluster, "g", "a commit", |group| group.committed() == 3);
    let id = group.members[0].id.as_str();
    assert!(cluster.run("group describe g").text().contains(id));
    cluster.run("group reset g --to start").fails_with(&[id]);
    cluster.run("group delete g").fails_with(&[id]);
    member.terminate().ok();
    assert_eq!(describe(&cluster, "g").committed(), 3);
    cluster.run("group delete g").ok();
    cluster.run("group describe g").fails_with(&["\"g\""]);
    cluster.run("group delete g").fails_with(&["\"g\""]);
}

#[test]
fn a_live_group_loses_its_offsets_in_a_topic_that_it_does_not_read() {
    let cluster = cluster_with_lines(3);
    cluster.run("topic create old --partitions 3").ok();
    cluster.run("group reset g --topic old --to start").ok();
    let _member = spawn(&cluster, "member", "consume t --group g --from-beginning");
    group_when(&cluster, "g", "a commit", |group| group.committed() == 3);

    cluster.run("group delete g --topic t").fails_with(&["subscribes to topic \"t\""]);
    cluster.run("group delete g --topic old/3").fails_with(&["no partition 3"]);
    cluster.run("group delete g --topic none").fails_with(&["\"none\" does not exist"]);
    cluster.run("group delete other --topic old").fails_with(&["\"other\""]);
    assert_eq!(
        cluster.run("group delete g --topic old/1 --json").json::<Value>(),
        json!({ "name": "g", "partitions": [{ "topic": "old", "partition": 1, "committed": 0 }] })
    );
    assert!(cluster.run("group delete g --topic old").text().contains("in 2 partitions"));
    cluster.run("group delete g --topic old").fails_with(&["no commit"]);
    let group = describe(&cluster, "g");
    assert_eq!((group.partitions.len(), group.committed(), group.members.len()), (1, 3, 1));
}

#[test]
fn a_group_may_have_any_name_and_a_terminal_shows_it_escaped() {
    let cluster = cluster_with_lines(1);
    assert_eq!(cluster.run("group list --json").json::<Value>(), json!({ "groups": [] }));
    let name = "../a b/\u{1b}[2J\n\u{65e5}\u{672c}";
    let named = |arguments: &str, name: &str| {
        let mut command = cluster.command(arguments);
        command.arg(name);
        command
    };
    let consume =
        |name| cluster.sandbox.finish(&mut named("consume t --from-beginning --until-end --group", name), "");
    assert_eq!(consume(name).text(), "line 0\n");
    assert_eq!(cluster.run("group list --json").json::<Value>()["groups"][0]["name"], name);
    let commands =
        ["group describe", "group reset --to end", "group delete"].map(|command| named(command, name));
    for command in [cluster.command("group list")].into_iter().chain(commands) {
        let shown = on_a_terminal(command);
        assert!(shown.contains(r"a b/\x1b[2J\n") && !shown.contains("\u{1b}[2J"), "{shown}");
    }
    consume("").fails_with(&["1 to 32767 bytes"]);
    cluster.run("consume u --group g").fails_with(&["\"u\" does not exist"]);
    cluster.run("consume t --group g --partition 0").fails_with(&["--partition"]);
    cluster.run("consume t --group g --session-timeout 5ms").fails_with(&["1 s to 1 day"]);
}

#[test]
fn a_static_member_returns_with_no_rebalance_and_fences_its_predecessor() {
    let cluster = cluster_with_lines(3);
    let arguments = "consume t --group g --from-beginning --instance-id one --session-timeout 5m";
    let first = spawn(&cluster, "first", arguments);
    let before = group_when(&cluster, "g", "a commit", |group| group.committed() == 3);
    let mut second = spawn(&cluster, "second", arguments);
    first.wait().fails_with(&["instance"]);
    cluster.run_with("produce t", "more\n").ok();
    second.wait_for_output("more\n");
    assert_eq!(second.terminate().text(), "more\n");
    let after = describe(&cluster, "g");
    assert_eq!((after.generation, after.members.len(), after.committed()), (before.generation, 1, 4));
}
