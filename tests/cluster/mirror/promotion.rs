//! The cut-over, a disaster, and the way back.

use std::time::{Duration, Instant};

use raftline_client::{Client, ProducerRecord, TransactionConfig};
use serde_json::{Value, json};

use super::*;
use crate::security::calls::wait;
use raftline_testing::Node::Broker;
use raftline_testing::{Load, assert_same, numbered_lines};

fn offsets_and_values(cluster: &Cluster, topic: &str) -> Value {
    records(cluster, topic).iter().map(|record| json!([record["offset"], record["value"]])).collect()
}

#[test]
fn a_planned_promotion_waits_for_the_producers_drains_and_goes_on_at_the_next_offset() {
    let (source, here) = two_clusters();
    fill(&source, "quiet", numbered_lines(0..10));
    source.run("topic create busy --partitions 2").ok();
    let load = Load::start(&source, "busy");
    create(&here, &source, "");
    catch_up(&here, &["quiet"]);
    here.run("mirror promote m").fails_with(&["busy/", "still written at the source"]);
    here.run("mirror promote m --topic other").fails_with(&["copies no topic \"other\""]);

    // The promotion itself must copy these records and this commit.
    here.run("mirror pause m").ok();
    source.run_with("produce quiet", numbered_lines(10..20)).ok();
    source.run("consume quiet --group g --from-beginning --max 15").ok();
    let history = || here.run("metadata log --topic quiet").text();
    let before = history();
    let forecast = here.run("mirror promote m --topic quiet --dry-run").text();
    assert_has(&forecast, &["would promote 1 topic", "1 group", "quiet: 10 offsets to drain first"]);
    assert_eq!(history(), before);
    assert_same(here.read_all("quiet"), numbered_lines(0..10));
    here.run_with("produce quiet", "early\n").fails_with(&["read-only copy"]);

    let promoted: Value = here.run("mirror promote m --topic quiet --json").json();
    assert_eq!((&row(&promoted, "quiet")["end_offsets"], &promoted["groups"]), (&json!([20]), &json!(1)));
    here.run_with("produce quiet", numbered_lines(20..21)).ok();
    assert_eq!(offsets_and_values(&here, "quiet")[20], json!([20, "line 20"]));
    assert_eq!(here.run("consume quiet --group g --until-end").text(), numbered_lines(15..21));
    here.run_with("produce busy", "early\n").fails_with(&["read-only copy"]);

    load.verify(&source);
    assert_has(&here.run("mirror promote m").text(), &["promoted 1 topic"]);
    assert!(records(&here, "busy") == records(&source, "busy"));
    here.run_with("produce busy", "in time\n").ok();
    source.run_with("produce quiet", "from a forgotten producer\n").ok();
    fill(&source, "too-late", "from a new producer\n");
    let status: Value = here.run("mirror status m --json").json();
    assert_eq!(status["state"], "promoted");
    assert_has(&status["problems"].to_string(), &["not copied", "too-late"]);
    assert_has(&here.run("mirror status m").text(), &["copied all topics", "raftline mirror delete m"]);
    here.run("mirror pause m").fails_with(&["it is promoted", "mirror delete m"]);
    assert_has(row(&status, "quiet")["problem"].as_str().unwrap(), &["1 offset", "beyond the promotion"]);
    assert_has(&here.run("mirror promote m").text(), &["nothing more to promote"]);
    assert_same(here.read_all("quiet"), numbered_lines(0..21));
}

#[test]
fn a_forced_promotion_aborts_what_is_open_and_the_old_source_then_follows_in_reverse() {
    let (mut east, west) = two_clusters();
    fill(&east, "t", "plain\n");
    let transact = |cluster: &Cluster, id: &str, value: &'static str| {
        let client = wait(Client::connect(cluster.addresses(&cluster.brokers))).unwrap();
        let config = TransactionConfig::new(id).timeout(Duration::from_secs(600));
        let mut producer = wait(client.transactional_producer(config)).unwrap();
        wait(async { producer.send(ProducerRecord::new("t").value(value)).await?.await }).unwrap();
        producer
    };
    wait(transact(&east, "a", "committed").commit()).unwrap();
    wait_until("the marker", || east.read_all("t") == b"plain\ncommitted\n");
    let mut undecided = transact(&east, "b", "undecided");
    east.run_with("produce t", "held back\n").ok();
    create(&west, &east, "");
    catch_up(&west, &["t"]);
    assert_has(&west.run("mirror status m").text(), &["holds read_committed readers at offset 3"]);
    west.run("mirror promote m").fails_with(&["a transaction is open", "t/0 from offset 3"]);

    west.run("mirror pause m").ok();
    east.run_with("produce t", "never copied\n").ok();
    east.kill(&east.nodes());
    let status = status_when(&west, "the source to be missed", |it| it["source_problem"].is_string());
    assert_eq!(row(&status, "t")["lag"], Value::Null);
    west.run("mirror promote m").fails_with(&["--force"]);
    assert_has(
        &west.run("mirror promote m --force --dry-run").text(),
        &["t/0: would abort", "from offset 3"],
    );
    west.run_with("produce t", "early\n").fails_with(&["read-only copy"]);
    let report = west.run("mirror promote m --force").text();
    assert_has(&report, &["promoted 1 topic", "lack", "t/0: aborted", "from offset 3", "cannot be asked"]);

    // Both clusters number their producers alike, so this one has the id that `a` had.
    wait(transact(&west, "c", "after").commit()).unwrap();
    let expected = json!([[0, "plain"], [1, "committed"], [4, "held back"], [6, "after"]]);
    wait_until("the marker", || offsets_and_values(&west, "t") == expected);

    let mut east = east.started();
    east.run(&format!("mirror create m {}", from(&west))).fails_with(&["never overwritten"]);
    let reverse = format!("mirror create m {} --reverse", from(&west));
    east.run(&format!("{reverse} --set-aside")).fails_with(&["a transaction is open here", "from offset 3"]);
    // The two sides now disagree on a record that both have. A new start makes the log forget that it was undecided.
    wait(undecided.commit()).unwrap();
    wait_until("the marker", || east.read_all("t").ends_with(b"never copied\n"));
    east.kill(&east.nodes());
    let east = east.started();
    let lost = "partition 0 has transactions from offset 3 on that the promotion aborted, and offsets 5 to";
    east.run(&reverse).fails_with(&[lost, "--set-aside"]);
    assert_has(&east.run(&format!("{reverse} --set-aside")).stderr, &["in topic t", lost]);
    catch_up(&east, &["t"]);
    assert_eq!(offsets_and_values(&east, "t"), expected);
    assert_has(&east.run("mirror verify m").text(), &["t: equal"]);
    east.run_with("produce t", "refused\n").fails_with(&["read-only copy"]);
    let aside = wait_for("the records that are set aside", || {
        Some(east.run("log dump --data-dir broker-101 --set-aside --json").json_lines::<Value>())
            .filter(|it| !it.is_empty())
    });
    assert_eq!(
        Value::from_iter(aside.iter().map(|it| it["value"].clone())),
        json!(["undecided", "held back", "never copied"])
    );

    west.run_with("produce t", "copied back\n").ok();
    catch_up(&east, &["t"]);
    assert_eq!(row(&west.run("mirror status m --json").json(), "t")["problem"], Value::Null);
}

#[test]
fn all_that_would_make_a_cut_over_inexact_is_named_before_it() {
    let (source, here) = two_clusters();
    ["t", "gone"].into_iter().for_each(|topic| fill(&source, topic, numbered_lines(0..10)));
    source.run("consume t --group g --from-beginning --max 4").ok();
    create(&here, &source, "");
    wait_for_commit(&here, "g", 4);
    catch_up(&here, &["t", "gone"]);
    here.run("consume t --group g --max 3").ok();
    let says = |status: &Value| status["problems"].to_string().contains("committed here");
    assert_eq!(status_when(&here, "the group to be named", says)["groups"], 0);
    let forecast = here.run("mirror promote m --dry-run").text();
    assert_has(&forecast, &["0 groups", "have committed here", ": g"]);
    here.run("group delete g --topic t").ok();
    wait_for_commit(&here, "g", 4);

    source.run("topic delete gone").ok();
    here.run("mirror promote m").fails_with(&["the source has no topic gone", "--topic gone --force"]);
    here.run("topic delete gone").ok();
    fill(&here, "own", "here\n");
    fill(&source, "own", "there\n");
    failure_of(&here, "own");
    here.run("mirror verify m").fails_with(&["topic own was not compared", "never overwritten"]);
}

#[test]
fn a_cluster_follows_its_former_copy_only_once_it_is_idle_and_its_groups_then_skip_nothing() {
    let (east, west) = two_clusters();
    east.run("topic create t --partitions 1").ok();
    let load = Load::start(&east, "t");
    create(&west, &east, "");
    west.run("mirror promote m --force").ok();
    east.run(&format!("mirror create m {} --reverse --set-aside", from(&west)))
        .fails_with(&["still written here"]);
    load.verify(&east);

    let shared = records(&west, "t").len() as u64;
    east.run_with("produce t", "only here\n").ok();
    east.run("consume t --group g --from-beginning --until-end").ok();
    west.run_with("produce t", "only there\n").ok();
    create(&east, &west, "--reverse --set-aside");
    catch_up(&east, &["t"]);
    wait_for_commit(&east, "g", shared);
    assert_eq!(east.run("consume t --group g --until-end").text(), "only there\n");
}

#[test]
fn a_promotion_watches_a_member_that_is_behind_for_an_automatic_commit_and_says_if_it_is_cut_off() {
    let (source, mut here) = two_clusters();
    fill(&source, "t", numbered_lines(0..5));
    let member = source
        .sandbox
        .spawn("member", &mut source.command("consume t --group g --from-beginning --session-timeout 5m"));
    wait_for_commit(&source, "g", 5);
    member.freeze();
    source.run_with("produce t", numbered_lines(5..10)).ok();
    create(&here, &source, "");
    catch_up(&here, &["t"]);
    let started = Instant::now();
    assert_has(&here.run("mirror promote m --dry-run").text(), &["have members at the source", ": g"]);
    assert!(started.elapsed() >= Duration::from_secs(6), "it watched for {:?}", started.elapsed());

    // While the mirror is paused, only a promotion takes a new topic.
    here.run("mirror pause m").ok();
    fill(&source, "new", "taken by the promotion\n");
    let promotion = here.sandbox.spawn("promotion", &mut here.command("mirror promote m"));
    wait_until("the promotion to begin", || here.run("topic describe new").status.success());
    here.kill(&[Broker(101)]);
    promotion.wait().fails_with(&["may have been promoted", "raftline mirror status m"]);
}
