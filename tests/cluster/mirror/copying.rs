//! What a mirror copies, what it leaves alone, and what it rides out.

use std::path::Path;

use kafka_protocol::ResponseError;
use serde_json::{Value, json};

use super::*;
use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Load, assert_same, numbered_lines};

#[test]
fn a_mirror_copies_offsets_settings_and_groups_follows_its_source_and_refuses_writers() {
    let (source, here) = two_clusters();
    source.run("topic create t --partitions 1 --set retention.ms=30d").ok();
    for (codec, first) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip((0..).step_by(10)) {
        source.run_with(&format!("produce t --compression {codec}"), numbered_lines(first..first + 10)).ok();
    }
    source.run("topic trim t --before 13").ok();
    source.run("group reset g --topic t --to 20").ok();
    fill(&source, "private", "not for the mirror\n");

    let report: Value = here.run(&format!("mirror check {} --exclude priv.* --json", from(&source))).json();
    assert_eq!((row(&report, "t")["offsets"].as_u64(), &report["groups"]), (Some(37), &json!(["g"])));
    assert_eq!(here.run("topic list --json").json::<Value>()["topics"], json!([]));
    create(&here, &source, "--exclude priv.*");
    catch_up(&here, &["t"]);
    assert_eq!(records(&here, "t"), records(&source, "t"));
    assert_eq!(records(&here, "t")[0]["offset"], 13);
    let describe = |cluster: &Cluster| cluster.run("topic describe t --json").json::<Value>();
    assert_eq!((&describe(&here)["mirror"], &describe(&source)["mirror"]), (&json!("m"), &Value::Null));
    assert_eq!(describe(&here)["settings"], describe(&source)["settings"]);
    wait_for_commit(&here, "g", 20);

    let cause = ["read-only copy", "raftline mirror promote m"];
    here.run_with("produce t", "refused\n").fails_with(&cause);
    for change in ["alter t --set retention.ms=1h", "alter t --partitions 5", "trim t --before 20"] {
        here.run(&format!("topic {change}")).fails_with(&cause);
    }
    let refusal = Connection::to(&here, 101).call(12, &wire::produce("t", [wire::batch("refused")]));
    assert_eq!(wire::errors(&refusal), [ResponseError::PolicyViolation]);
    assert_has(&format!("{refusal:?}"), &cause);

    here.run("mirror pause m").ok();
    source.run_with("produce t", numbered_lines(50..55)).ok();
    status_when(&here, "the lag of a paused topic", |it| {
        row(it, "t")["state"] == "paused" && row(it, "t")["lag"] == 5
    });
    assert_has(&here.run("mirror verify m").text(), &["t: equal", "5 offsets only at the source"]);
    source.run("topic alter t --partitions 2 --set retention.ms=40d").ok();
    source.run_with("produce t --partition 1", "in the new partition\n").ok();
    source.run("group reset g --topic t/0 --to 53").ok();
    fill(&source, "later", "in the new topic\n");
    assert_same(here.read_all("t"), numbered_lines(13..50));

    here.run("mirror resume m").ok();
    catch_up(&here, &["t", "later"]);
    assert_eq!(
        [records(&here, "t"), records(&here, "later")],
        [records(&source, "t"), records(&source, "later")]
    );
    assert_eq!(describe(&here)["settings"], describe(&source)["settings"]);
    wait_for_commit(&here, "g", 53);
    assert_eq!(here.run("mirror verify m --json").json::<Value>()["equal"], true);
    here.run("topic describe private").fails_with(&["does not exist"]);

    assert_has(&here.run("mirror delete m").text(), &["deleted mirror m", "2 topics"]);
    here.run_with("produce later", "its own\n").ok();
    assert_same(here.read_all("later"), "in the new topic\nits own\n");
    assert_same(source.read_all("later"), "in the new topic\n");
}

#[test]
fn a_topic_with_records_is_never_overwritten_an_empty_one_is_adopted_and_a_recreated_one_stops_alone() {
    let (source, here) = two_clusters();
    for topic in ["empty", "recreated", "taken"] {
        fill(&source, topic, "theirs\n");
    }
    source.run("topic create unwritten --partitions 2").ok();
    here.run("topic create empty --partitions 1").ok();
    let id = || here.run("topic describe empty --json").json::<Value>()["id"].take();
    let adopted = id();
    ["taken", "taken-later"].into_iter().for_each(|topic| fill(&here, topic, "ours\n"));
    for command in ["check", "create m"] {
        here.run(&format!("mirror {command} {}", from(&source)))
            .fails_with(&["topic taken", "never overwritten"]);
    }
    here.run(&format!("mirror create m {}", from(&here))).fails_with(&["this cluster itself"]);
    here.run("mirror status m").fails_with(&["does not exist"]);

    create(&here, &source, "--exclude taken");
    here.run(&format!("mirror create m {}", from(&source))).fails_with(&["exists already"]);
    catch_up(&here, &["empty", "recreated"]);
    assert_eq!(id(), adopted);

    source.run("topic delete unwritten").ok();
    fill(&source, "unwritten", "written at last\n");
    source.run("topic delete recreated").ok();
    fill(&source, "recreated", "a successor\nwith more records\n");
    fill(&source, "taken-later", "theirs\n");
    assert_has(&failure_of(&here, "recreated"), &["deleted, and another has its name"]);
    assert_has(&failure_of(&here, "taken-later"), &["never overwritten"]);
    source.run_with("produce empty", "goes on\n").ok();
    catch_up(&here, &["empty", "unwritten"]);
    assert_same(here.read_all("unwritten"), "written at last\n");
    let kept = ["empty", "recreated", "taken", "taken-later"].map(|topic| here.read_all(topic));
    assert_same(kept.concat(), "theirs\ngoes on\ntheirs\nours\nours\n");
    here.run("mirror promote m").fails_with(&["topic recreated has failed", "--force"]);

    assert_has(&here.run("mirror status m").text(), &["mirror m: 2 of 4 topics failed"]);

    // Only a topic that a change selects can stand in its way.
    here.run("mirror alter m --exclude empty").fails_with(&["topic taken:", "never overwritten"]);
    let altered = here.run("mirror alter m --exclude taken --exclude empty");
    assert_has(&altered.text(), &["it now copies all topics but taken, empty from"]);
    assert_has(&altered.stderr, &["still copied until you delete them: empty"]);
    assert_eq!(
        ["alter m", "create other"].map(|it| here.run(&format!("mirror {it}")).status.code()),
        [Some(2); 2]
    );

    // As the manual says: to copy it afresh, delete it here.
    assert_has(&here.run("topic delete recreated").text(), &["mirror m copies it again", "--as NEW"]);
    catch_up(&here, &["recreated"]);
    assert_eq!(records(&here, "recreated"), records(&source, "recreated"));

    here.run("topic restore recreated --as old").ok();
    here.run_with("produce old", "its own\n").ok();
    assert_same(here.read_all("old"), "theirs\nits own\n");
    assert_eq!(row(&here.run("mirror status m --json").json(), "old"), &Value::Null);
}

#[test]
fn two_clusters_never_both_keep_a_topic_read_only() {
    let (east, west) = two_clusters();
    east.run("topic create idle --partitions 1").ok();
    create(&west, &east, "");
    east.run(&format!("mirror create m {}", from(&west)))
        .fails_with(&["topic idle", "a read-only copy of this cluster's"]);

    // Both mirrors may take the other's empty topic before either is a copy.
    create(&east, &west, "--topic raced");
    let both = |command: &str| {
        std::thread::scope(|scope| {
            [&east, &west].map(|it| scope.spawn(move || it.run(command))).map(|it| it.join().unwrap())
        })
    };
    both("mirror pause m").iter().for_each(|run| _ = run.ok());
    both("topic create raced --partitions 1").iter().for_each(|run| _ = run.ok());
    // A promotion of one topic first looks for new ones, even while the mirror is paused.
    both("mirror promote m --topic none").iter().for_each(|run| run.fails_with(&["copies no topic"]));
    both("mirror resume m").iter().for_each(|run| _ = run.ok());
    let (primary, copy) = wait_for("one side to be refused", || {
        let state =
            |cluster: &Cluster| row(&cluster.run("mirror status m --json").json(), "raced")["state"].clone();
        [(&east, &west), (&west, &east)]
            .into_iter()
            .find(|(a, b)| state(a) == "failed" && state(b) == "mirroring")
    });
    primary.run_with("produce raced", "taken\n").ok();
    catch_up(copy, &["raced"]);
    assert_same(copy.read_all("raced"), "taken\n");
}

#[test]
fn a_mirror_misses_and_repeats_nothing_when_leaders_are_killed_on_either_side() {
    let source = Cluster::plan(1, 3);
    let here = source.plan_another(1, 3);
    let (mut source, mut here) = start_both(source, here);
    source.run("topic create t --partitions 3").ok();
    let mut load = Load::start(&source, "t");
    create(&here, &source, "");
    let mut follower = here.sandbox.spawn("follower", &mut here.command("consume t --from-beginning"));
    let mut wait_for_copies = || {
        let seen = follower.output().len();
        load.wait_for_progress();
        wait_until("more records here", || {
            follower.assert_running();
            follower.output().len() > seen
        });
    };
    wait_for_copies();

    let leader = |cluster: &Cluster| Broker(cluster.partitions("t")[0].leader.unwrap());
    source.kill(&[leader(&source)]);
    wait_for_copies();
    here.kill(&[leader(&here), Controller(1)]);
    here.launch_missing();
    wait_for_copies();
    load.verify(&source);
    catch_up(&here, &["t"]);
    let written = records(&source, "t");
    assert!(records(&here, "t") == written);
    wait_until("the consumer here to have each record once", || {
        follower.output().lines().count() == written.len()
    });
    assert_has(&here.run("mirror verify m").text(), &["t: equal"]);
}

#[test]
fn a_cluster_at_level_1_takes_a_mirror_only_after_its_upgrade() {
    let here = crate::formats::unpack(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0"));
    let (source, here) = start_both(here.plan_another(1, 1), here);
    fill(&source, "copied", "hello\n");
    for command in ["check", "create m"] {
        here.run(&format!("mirror {command} {}", from(&source))).fails_with(&["mirroring", "level 2"]);
    }
    here.run("cluster upgrade").ok();
    create(&here, &source, "");
    catch_up(&here, &["copied"]);
    assert_same(here.read_all("copied"), "hello\n");
}
