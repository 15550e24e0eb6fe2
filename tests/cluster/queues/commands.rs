//! `consume --queue`, and `group` on queues.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, PipeReader, Read};

use raftline_client::{Client, QueueConfig};
use raftline_testing::{Cluster, Node, Process, numbered_lines, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

fn cluster_with_lines(lines: u32) -> Cluster {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", numbered_lines(0..lines)).ok();
    cluster
}

#[track_caller]
fn describe(cluster: &Cluster) -> Value {
    cluster.run("group describe q --json").json()
}

/// These fields of the queue's first partition.
#[track_caller]
fn progress(cluster: &Cluster, fields: &[&str]) -> Value {
    let described = describe(cluster);
    fields.iter().map(|field| described["partitions"][0][field].clone()).collect()
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A worker that has printed three records, and is stuck in one that is larger than its pipe. Two more follow.
fn blocked_worker(settings: &str) -> (Cluster, Process, BufReader<PipeReader>) {
    let cluster = cluster_with_lines(3);
    cluster.run(&format!("group config q set {settings}")).ok();
    cluster.run_with("produce t", format!("{}\n{}", "x".repeat(500_000), numbered_lines(4..6))).ok();
    let (reader, writer) = std::io::pipe().unwrap();
    let log = File::create(cluster.sandbox.path("worker.log")).unwrap();
    let worker =
        Process::spawn_as_is(cluster.command("consume t --queue q --max 6").stdout(writer).stderr(log));
    let mut reader = BufReader::new(reader);
    assert_eq!((&mut reader).lines().nth(2).unwrap().unwrap(), "line 2");
    assert!(reader.fill_buf().unwrap().starts_with(b"x"));
    (cluster, worker, reader)
}

#[track_caller]
fn wait_for_warning(cluster: &Cluster, text: &str) {
    wait_until(text, || fs::read_to_string(cluster.sandbox.path("worker.log")).unwrap().contains(text));
}

fn rest_of(mut reader: impl Read) -> String {
    let mut rest = String::new();
    reader.read_to_string(&mut rest).unwrap();
    rest
}

fn reject(cluster: &Cluster, records: usize) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(cluster.addresses(&cluster.brokers)).await.unwrap();
        let mut worker = client.queue_consumer(QueueConfig::new("q").topics(["t"])).await.unwrap();
        for _ in 0..records {
            worker.recv().await.unwrap().reject().await.unwrap();
        }
        worker.close().await.unwrap();
    });
}

#[test]
fn consume_accepts_exactly_what_it_printed_and_takes_no_more() {
    let cluster = cluster_with_lines(300);
    // A record that was taken and not printed, twice, would be dead.
    cluster.run("group config q set share.delivery.count.limit=2").ok();
    let consume = |flags| cluster.run(&format!("consume t --queue q {flags}")).text();
    assert_eq!([consume("--max 7"), consume("--max 1"), consume("--max 0")].concat(), numbered_lines(0..8));
    assert_eq!(progress(&cluster, &["start", "waiting", "in_flight", "dead"]), json!([8, 292, 0, 0]));
    assert_eq!(consume("--until-end"), numbered_lines(8..300));
    assert_eq!(consume("--until-end"), "");

    let mut tail = cluster.sandbox.spawn("tail", &mut cluster.command("consume t --queue q --format %o:%v"));
    cluster.run_with("produce t", "more\n").ok();
    tail.wait_for_output("more\n");
    tail.signal(Signal::INT);
    let run = tail.wait();
    assert_eq!((&*run.text(), &*run.stderr), ("300:more\n", ""));
    let queue = describe(&cluster);
    assert_eq!(json!([queue["type"], queue["state"], queue["lag"]]), json!(["share", "empty", 0]));
}

#[test]
fn what_a_closed_pipe_did_not_take_keeps_all_of_its_deliveries() {
    let (cluster, worker, reader) = blocked_worker("share.record.lock.duration.ms=1h");
    drop(reader);
    worker.wait().ok();
    assert_eq!(progress(&cluster, &["start", "waiting", "in_flight"]), json!([3, 3, 0]));
    cluster.run("group config q set share.delivery.count.limit=2").ok();
    let full = std::fs::File::create("/dev/full").unwrap();
    assert!(!cluster.command("consume t --queue q").stdout(full).output().unwrap().status.success());
    assert_eq!(progress(&cluster, &["start", "waiting", "dead"]), json!([3, 3, 0]));
}

#[test]
fn a_signal_lets_a_blocked_worker_finish_its_record_and_returns_the_rest() {
    let (cluster, worker, reader) = blocked_worker("share.record.lock.duration.ms=1h");
    worker.signal(Signal::INT);
    wait_for_warning(&cluster, "a second signal exits at once");
    assert_eq!(progress(&cluster, &["start"]), json!([3]));
    assert_eq!(rest_of(reader).len(), 500_001);
    worker.wait().ok();
    assert_eq!(cluster.run("consume t --queue q --until-end").text(), numbered_lines(4..6));
}

#[test]
fn a_blocked_worker_keeps_its_locks_and_says_so() {
    let (cluster, worker, reader) = blocked_worker("share.record.lock.duration.ms=4s");
    wait_for_warning(&cluster, "the output is blocked");
    assert_eq!(cluster.run("consume t --queue q --until-end").text(), "");
    assert!(rest_of(reader).ends_with(&numbered_lines(4..6)));
    worker.wait().ok();
    assert_eq!(describe(&cluster)["lag"], 0);
}

#[test]
fn a_blocked_worker_that_may_not_renew_warns_of_the_records_that_come_twice() {
    let (cluster, worker, reader) =
        blocked_worker("share.record.lock.duration.ms=2s share.renew.acknowledge.enable=false");
    wait_for_warning(&cluster, "may also go to another worker");
    assert!(cluster.run("consume t --queue q --max 3").text().ends_with(&numbered_lines(4..6)));
    assert!(rest_of(reader).ends_with(&numbered_lines(4..6)));
    worker.wait().ok();
    wait_for_warning(&cluster, "may be printed again");
}

#[test]
fn flags_and_names_that_do_not_fit_a_queue_are_refused() {
    let cluster = cluster_with_lines(1);
    let flags = "--from-beginning,--from 1,--last 1,--until 1,--partition 0,--rack a,--read-uncommitted,--group g,--key k,--instance-id i";
    for flag in flags.split(',') {
        cluster
            .run(&format!("consume t --queue q {flag}"))
            .fails_with(&["--queue", flag.split(' ').next().unwrap()]);
    }
    cluster.run("consume none --queue q").fails_with(&["\"none\""]);
    cluster.run("group reset g --to start --topic t").ok();
    for command in ["consume t --queue g", "group reset g --queue --to end --dry-run", "group redrive g"] {
        cluster.run(command).fails_with(&["\"g\"", "consumer group"]);
    }
    cluster.run("group redrive q").fails_with(&["\"q\""]);
    cluster.run("consume t --queue q --max 1").ok();
    cluster.run("consume t --group q --until-end").fails_with(&["\"q\""]);
    cluster.run("group redrive q").fails_with(&["dead-letter topic"]);
    cluster.run("group delete q --topic t/0").fails_with(&["whole topics"]);
}

#[test]
fn a_queue_is_created_reset_shifted_and_deleted() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --set retention.ms=-1").ok();
    let record = |n: u64| {
        format!("{}\n", json!({ "value": n.to_string(), "timestamp": 1_577_836_800_000 + n * 1000 }))
    };
    cluster.run_with("produce t --json", (0..10).map(record).collect::<String>()).ok();
    cluster.run("group reset q --queue --topic t --to 2 --dry-run").ok();
    cluster.run("group describe q").fails_with(&["\"q\""]);
    cluster.run("group reset q --queue --topic t --to 2").ok();
    assert_eq!(words(&cluster.run("group list").text()), "GROUP STATE MEMBERS TYPE LAG q empty 0 share 8");
    let mut from = 2;
    for (to, offset) in [("end", 10), ("start", 0), ("2020-01-01T00:00:04Z", 4), ("+3", 7), ("-2", 5)] {
        let changed: Value = cluster.run(&format!("group reset q --to {to} --json")).json();
        assert_eq!(
            changed["partitions"],
            json!([{ "topic": "t", "partition": 0, "from": from, "to": offset }])
        );
        from = offset;
    }
    cluster.run("group reset q --to end --dry-run").ok();
    assert_eq!(progress(&cluster, &["start", "oldest"]), json!([5, "2020-01-01T00:00:05.000Z"]));
    assert_eq!(cluster.run("consume t --queue q --max 1").text(), "5\n");

    let mut tail = cluster.sandbox.spawn("tail", &mut cluster.command("consume t --queue q"));
    tail.wait_for_output("9\n");
    assert!(words(&cluster.run("group describe q").text()).contains(" all share "));
    for command in ["group reset q --to start", "group delete q", "group delete q --topic t"] {
        cluster.run(command).fails_with(&["worker-"]);
    }
    tail.terminate().ok();
    let deleted: Value = cluster.run("group delete q --topic t --json").json();
    assert_eq!(deleted["partitions"][0]["committed"], 10);
    assert_eq!(cluster.run("consume t --queue q --max 1").text(), "0\n");
    cluster.run("group delete q").ok();
    cluster.run("group describe q").fails_with(&["\"q\""]);
}

#[test]
fn describe_shows_what_is_dead_expired_or_unknown() {
    let mut cluster = Cluster::start(1, 4);
    cluster.run("topic create t --replicas 1").ok();
    cluster.run_with("produce t", numbered_lines(0..10)).ok();
    cluster.run("group config q set errors.deadletterqueue.topic.name=dlq.absent").ok();
    reject(&cluster, 1);
    let text = words(&cluster.run("group describe q").text());
    for part in ["WAITING DELAYED IN-FLIGHT OLDEST DEAD", " 10 9 0 0 ", "1 dead letter not yet written"] {
        assert!(text.contains(part), "{text}");
    }
    wait_until("the problem to be named", || cluster.run("group describe q").text().contains("dlq.absent"));
    cluster.run("topic trim t --before 4 --yes").ok();
    assert_eq!(cluster.run("consume t --queue q --max 1").text(), "line 4\n");
    assert!(cluster.run("group describe q").text().contains("t/0: 3 offsets deleted"));

    cluster.kill(&[Node::Broker(cluster.partitions("t")[0].leader.unwrap())]);
    assert_eq!(progress(&cluster, &["waiting", "in_flight", "lag", "dead"]), json!([null, null, null, 1]));
    assert!(words(&cluster.run("group describe q").text()).contains("unknown unknown unknown unknown 1"));
}

#[test]
fn a_worker_that_is_stopped_soon_gives_up_leaving() {
    let mut cluster = cluster_with_lines(1);
    let mut worker = cluster.sandbox.spawn("worker", &mut cluster.command("consume t --queue q"));
    worker.wait_for_output("line 0\n");
    wait_until("the accept", || progress(&cluster, &["start"]) == json!([1]));
    cluster.kill(&[Node::Broker(cluster.partitions("t")[0].leader.unwrap())]);
    let ended = worker.terminate();
    assert!(ended.stderr.contains("cannot leave queue \"q\" within 5s"), "{}", ended.stderr);
}

#[test]
fn redrive_sends_letters_back_once_and_fails_at_one_whose_record_is_gone() {
    let cluster = cluster_with_lines(6);
    cluster.run("topic create dlq.q --set errors.deadletterqueue.group.enable=true").ok();
    cluster.run("group config q set errors.deadletterqueue.topic.name=dlq.q").ok();
    let kill = |records| {
        reject(&cluster, records);
        wait_until("the letters", || progress(&cluster, &["unwritten_dead_letters"]) == json!([0]));
    };
    let redrive = |flags| {
        let done: Value = cluster.run(&format!("group redrive q --json {flags}")).json();
        json!([done["sent_back"], done["republished"], done["missing"]])
    };
    let consume = |max| cluster.run(&format!("consume t --queue q --max {max}")).text();
    kill(2);
    cluster.run("topic delete t --yes").ok();
    cluster.run("group redrive q").fails_with(&["topic \"t\" has been deleted", "topic restore"]);
    cluster.run("topic restore t").ok();
    assert_eq!(redrive("--dry-run"), json!([2, 0, 0]));
    assert_eq!(cluster.run("group redrive q").text(), "sent 2 dead letters in dlq.q back to queue q\n");
    assert_eq!(redrive(""), json!([0, 0, 0]));
    assert_eq!(consume(2), numbered_lines(0..2));

    kill(2);
    cluster.run("topic trim t --before 3 --yes").ok();
    cluster.run("group redrive q").fails_with(&["stopped early", "--skip-missing"]);
    assert_eq!(redrive("--skip-missing"), json!([1, 0, 1]));
    assert_eq!(consume(1), "line 3\n");

    cluster.run("group config q set errors.deadletterqueue.copy.record.enable=true").ok();
    kill(1);
    cluster.run("topic trim t --before 5 --yes").ok();
    assert_eq!(redrive("--republish"), json!([0, 1, 0]));
    assert_eq!(consume(2), "line 5\nline 4\n");
}
