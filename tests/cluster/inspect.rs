//! Asking a cluster, and its files, what happened.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::{Cluster, Sandbox, numbered_lines, on_a_terminal, wait_until};

fn files_in(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let each =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).flat_map(|path| match path.is_dir() {
            true => files_in(&path),
            false => [(path.clone(), fs::read(path).unwrap())].into(),
        });
    each.collect()
}

#[test]
fn show_at_an_offset_is_the_image_that_was_live_then_across_snapshots_and_restarts() {
    let mut cluster = Cluster::plan(3, 1).with_controller_flags("--snapshot-every 3").started();
    let mut live = Vec::new();
    for round in 0..3 {
        for change in ["create t# --partitions 2", "alter t# --set retention.ms=1h", "create u", "delete u"] {
            cluster.run(&format!("topic {}", change.replace('#', &round.to_string()))).ok();
            live.push(cluster.run("metadata show --json").json::<Value>());
        }
        let victims =
            [vec![Broker(101)], cluster.controllers.clone(), vec![Controller(cluster.quorum().leader)]];
        cluster.kill(&victims[round]);
        cluster.launch_missing();
        cluster.wait_until_healthy();
        live.push(cluster.run("metadata show --json").json());
    }
    assert!(cluster.data_dir(Controller(1)).join("raft/snapshot").exists());
    for image in live {
        assert_eq!(
            cluster.run(&format!("metadata show --json --at {}", image["offset"])).json::<Value>(),
            image
        );
    }
}

#[test]
fn why_tells_what_a_killed_broker_did_to_a_partition_and_who_must_return() {
    let mut cluster = Cluster::start(1, 2);
    cluster.run("topic create t").ok();
    let first = cluster.partitions("t")[0].leader.unwrap();
    let second = 101 + 102 - first;
    cluster.kill(&[Broker(first)]);
    cluster.partition_when("t", "a new leader", |p| p.leader == Some(second));
    let told = cluster.run("metadata why t/0").text();
    let step = format!(
        "leader {first} -> {second}, ISR loses {first}: broker {first} was fenced (connection refused)"
    );
    assert!(told.contains(&step) && told.contains("t/0 is under-replicated"), "{told}");

    cluster.kill(&[Broker(second)]);
    cluster.partition_when("t", "no leader", |p| p.leader.is_none());
    let told = cluster.run("metadata why t/0").text();
    assert!(
        told.contains("t/0 is offline") && told.contains(&format!("Broker {second} must return")),
        "{told}"
    );
    for subject in ["t".into(), format!("--broker {second}")] {
        assert_eq!(
            cluster.run(&format!("metadata why {subject} --json")).json::<Value>()["waiting_for"],
            json!([second])
        );
    }

    cluster.launch_missing();
    cluster.wait_until_healthy();
    assert_eq!(cluster.run("metadata why t/0 --json").json::<Value>()["state"], "healthy");
    cluster.run("metadata why 101").fails_with(&["no topic 101", "--broker 101"]);
    cluster.run("metadata why t/1").fails_with(&["has 1 partition"]);
    cluster.run("metadata why t/x").fails_with(&["t/0"]);
    cluster.run("metadata log --kind nonsense").fails_with(&["partition"]);
    assert!(cluster.run("metadata diff 1d").text().contains("partitions 0 -> 1"));
    cluster.run("metadata diff 1 999999").fails_with(&["in the future"]);
}

#[test]
fn a_controllers_files_give_the_answers_that_it_gave_and_are_left_as_they_were() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 5").ok();
    cluster.terminate(Broker(101));
    cluster.wait_for_state(101, "fenced");
    let questions = [
        "show",
        "show --at 2",
        "log",
        "log --topic t/1 --limit 2",
        "diff 2",
        "why t/0",
        "why t",
        "why --broker 101",
    ];
    let ask = |cluster: &Cluster, flags: &str| {
        questions.map(|question| cluster.run(&format!("metadata {question} --json {flags}")).text())
    };
    let live = ask(&cluster, "");
    assert_eq!(ask(&cluster, "--data-dir controller-1"), live);
    cluster.terminate(Controller(1));
    let before = files_in(&cluster.data_dir(Controller(1)));
    let run = |arguments: &str| cluster.sandbox.run(arguments);
    assert_eq!(
        questions.map(|question| run(&format!("metadata {question} --json --data-dir controller-1")).text()),
        live
    );
    assert!(files_in(&cluster.data_dir(Controller(1))) == before);

    run("metadata show --data-dir broker-101").fails_with(&["belongs to broker 101"]);
    run("metadata show --data-dir .").fails_with(&["controller-1"]);
    run("metadata show --data-dir nowhere").fails_with(&["nowhere"]);
    run("metadata log --follow --data-dir controller-1").fails_with(&["--follow"]);
    assert!(!cluster.sandbox.path("nowhere").exists());
}

#[test]
fn a_damaged_index_never_stops_a_controller() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    let steps = |cluster: &Cluster| cluster.run("metadata why t --json").json::<Value>()["steps"][0].clone();
    let expected = steps(&cluster);
    let index = cluster.data_dir(Controller(1)).join("history-index");
    wait_until("the index", || index.join("conf").exists());
    cluster.terminate(Controller(1));
    for (path, bytes) in files_in(&index) {
        fs::write(path, bytes.iter().map(|byte| byte ^ 0x55).collect::<Vec<_>>()).unwrap();
    }
    cluster.launch_missing();
    wait_until("a rebuild", || cluster.logged(Controller(1), "rebuilding the index") > 0);
    assert_eq!(steps(&cluster), expected);
}

#[test]
fn a_filtered_tail_of_the_log_is_followed_across_a_failover() {
    let mut cluster = Cluster::start(3, 1);
    cluster.run("topic create t").ok();
    cluster.run("topic alter t --set retention.ms=1h").ok();
    let follow = "metadata log --follow --json --topic t --kind topic --limit 1";
    let mut follower = cluster.sandbox.spawn("log", &mut cluster.command(follow));
    follower.wait_for_output("-> 1h");
    cluster.kill(&[Controller(cluster.quorum().leader)]);
    for change in ["topic alter t --set retention.ms=2h", "topic create other", "topic delete t"] {
        cluster.run(change).ok();
    }
    follower.wait_for_output("\"deleted\"");
    assert_eq!(follower.output(), cluster.run("metadata log --json --topic t --kind topic --limit 3").text());
}

#[test]
fn a_crashed_brokers_records_are_dumped_and_damage_is_found_by_file_and_position() {
    let mut cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", numbered_lines(0..100) + "\x1b[2J\n").ok();
    let consumed = cluster.run("consume t --from-beginning --until-end --json").text();
    cluster.kill(&[Broker(101)]);
    let dir = cluster.data_dir(Broker(101));
    let before = files_in(&dir);
    assert_eq!(cluster.run("log dump t --data-dir broker-101 --json").text(), consumed);
    let one = cluster.run("log dump t/0 --data-dir broker-101 --from 7 --max 1").text();
    assert!(one.starts_with("t/0\t7\t") && one.ends_with("\tnull\tline 7\n"), "{one}");
    let shown = on_a_terminal(cluster.command("log dump --data-dir broker-101 --from 100"));
    assert!(shown.ends_with("\\x1b[2J\n"), "{shown:?}");
    assert!(
        cluster
            .run("log verify --data-dir broker-101")
            .text()
            .contains("no damage in 1 partition with 101 records")
    );
    cluster.run("log dump u --data-dir broker-101").fails_with(&["no topic \"u\""]);
    cluster.run("log verify --data-dir controller-1").fails_with(&["belongs to controller 1"]);
    assert!(files_in(&dir) == before);

    cluster.launch_missing();
    cluster.wait_until_healthy();
    cluster.terminate(Broker(101));
    let (path, mut bytes) = files_in(&dir.join("logs")).pop_last().unwrap();
    bytes[65] ^= 1;
    fs::write(&path, bytes).unwrap();
    let run = cluster.run("log verify --data-dir broker-101 --json");
    assert_eq!(run.status.code(), Some(1));
    let place = format!("{}\\\" is damaged near byte 0", path.file_name().unwrap().display());
    assert!(String::from_utf8_lossy(&run.stdout).contains(&place));
    cluster.run("log dump --data-dir broker-101").fails_with(&["near byte 0", "records are missing"]);
}

#[test]
fn bash_completes_commands_from_the_script() {
    let sandbox = Sandbox::new();
    sandbox.write("script", sandbox.run("completions bash").ok());
    let ask = "source ./script; COMP_WORDS=(raftline metadata wh); COMP_CWORD=2; _raftline raftline wh metadata; echo $COMPREPLY";
    assert_eq!(sandbox.finish(sandbox.program("bash").args(["-c", ask]), "").text(), "why\n");
    sandbox.run("completions nonsense").fails_with(&["zsh"]);
}
