//! `consume`: where it starts and stops, and what reaches a pipe or a terminal.

use std::fs::File;
use std::io::{BufRead, BufReader};

use raftline_testing::{Cluster, Process, numbered_lines, on_a_terminal, wait_until};

fn with_records(input: impl AsRef<[u8]>) -> Cluster {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", input).ok();
    cluster
}

#[test]
fn it_starts_at_an_offset_and_stops_at_a_count_or_the_end() {
    let cluster = with_records(numbered_lines(0..100));
    let read = |flags| cluster.run(&format!("consume t {flags}")).text();
    assert_eq!(read("--from-beginning --max 3"), numbered_lines(0..3));
    assert_eq!(read("--from 97 --until-end"), numbered_lines(97..100));
    assert_eq!(read("--from 50 --until-end --max 2"), numbered_lines(50..52));
    for flags in ["--from 100 --until-end", "--until-end", "--from-beginning --max 0"] {
        assert_eq!(read(flags), "");
    }
    cluster.run("consume t --from 101 --until-end").fails_with(&["offset 101"]);
}

#[test]
fn it_starts_at_a_time() {
    let cluster = with_records("");
    let now = jiff::Timestamp::now();
    let hours_ago = |hours| now - jiff::SignedDuration::from_hours(hours);
    let line =
        |hours| format!("{{\"value\":\"{hours}\",\"timestamp\":{}}}\n", hours_ago(hours).as_millisecond());
    cluster.run_with("produce t --json", [5, 3, 1].map(line).concat()).ok();
    let read = |from: &str| cluster.run(&format!("consume t --until-end --from {from}")).text();
    assert_eq!(read("4h"), "3\n1\n");
    assert_eq!(read(&hours_ago(1).to_string()), "1\n");
    assert_eq!(read("10m"), "");
}

#[test]
fn by_default_it_prints_only_new_records() {
    let cluster = with_records("old\n");
    let consumer = cluster.sandbox.spawn("consume", &mut cluster.command("consume t --max 1"));
    wait_until("a new record to be printed", || {
        cluster.run_with("produce t", "new\n").ok();
        !consumer.output().is_empty()
    });
    assert_eq!(consumer.wait().text(), "new\n");
}

#[test]
fn it_ends_quietly_when_its_reader_leaves_whether_or_not_more_is_to_come() {
    let cluster = with_records(numbered_lines(0..50_000));
    for arguments in ["consume t --from-beginning", "consume t --from 49999", "metadata log --follow"] {
        let (reader, writer) = std::io::pipe().unwrap();
        let errors = cluster.sandbox.path("head.log");
        let consumer = Process::spawn_as_is(
            cluster.command(arguments).stdout(writer).stderr(File::create(&errors).unwrap()),
        );
        BufReader::new(reader).lines().next().unwrap().unwrap();
        consumer.wait().ok();
        assert_eq!(std::fs::read_to_string(errors).unwrap(), "");
    }
}

#[test]
fn a_terminal_gets_control_characters_spelt_out() {
    let cluster = with_records(b"\x1b[2Jcaf\xc3\xa9\t\xff\x07\n\xc2\x9b1m\n");
    let shown =
        |flags| on_a_terminal(cluster.command(&format!("consume t --from-beginning --until-end {flags}")));
    assert_eq!(shown(""), "\\x1b[2Jcaf\u{e9}\t\\xff\\x07\n\\u{9b}1m\n");
    assert!(shown("--json").contains(r#""value":"\u009b1m""#));
}

/// Topic `a` has two partitions and `b` one. Record `n` has the time `n` s, and goes to them in turn.
fn with_two_topics(count: u64) -> Cluster {
    let cluster = Cluster::start(1, 1);
    for (topic, partitions, first) in [("a", 2, 0), ("b", 1, 2)] {
        cluster.run(&format!("topic create {topic} --partitions {partitions} --set retention.ms=-1")).ok();
        let line = |n: u64| {
            format!("{{\"value\":\"{n}\",\"timestamp\":{},\"partition\":{}}}\n", n * 1000, n % 3 - first)
        };
        let numbers = (0..count).filter(|n| (first..first + partitions).contains(&(n % 3)));
        cluster.run_with(&format!("produce {topic} --json"), numbers.map(line).collect::<String>()).ok();
    }
    cluster
}

fn sorted(text: String) -> Vec<u64> {
    let mut numbers: Vec<_> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn it_reads_several_topics_until_an_offset_or_a_time() {
    let cluster = with_two_topics(30);
    let read = |flags: &str| sorted(cluster.run(&format!("consume a b a {flags}")).text());
    assert_eq!(read("--until 2"), Vec::from_iter(0..6));
    assert_eq!(read("--from 8 --until 500"), Vec::from_iter(24..30));
    assert_eq!(read("--from 1970-01-01T00:00:10Z --until 1970-01-01T00:00:14Z"), Vec::from_iter(10..14));
    assert_eq!(read("--group g --until 3"), Vec::from_iter(0..9));
    assert_eq!(read("--group g --until-end"), Vec::from_iter(9..30));
    cluster.run("consume a --from 10m --until 20m").fails_with(&["--until is before --from"]);
    cluster.run("consume a nope --until-end").fails_with(&["nope"]);

    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    assert_eq!(read(&format!("--from 9 --until {until:.3}")), [27, 28, 29]);
    assert!(jiff::Timestamp::now().as_millisecond() >= until.as_millisecond());
}

#[test]
fn the_last_records_are_the_newest_of_all_partitions_in_order() {
    let cluster = with_two_topics(30);
    let lines = |range: std::ops::Range<u64>| range.map(|n| format!("{n}\n")).collect::<String>();
    let read = |flags: &str| cluster.run(&format!("consume a b {flags}")).text();
    assert_eq!(read("--last 4"), lines(26..30));
    assert_eq!(read("--last 100 --until-end"), lines(0..30));
    assert_eq!(read("--last 2 --until 1970-01-01T00:00:14Z"), lines(12..14));
    assert_eq!(read("--last 0"), "");
    // One partition now has all the newest.
    cluster.run_with("produce b", lines(30..50)).ok();
    assert_eq!(read("--last 22"), lines(28..50));

    let mut consumer =
        cluster.sandbox.spawn("consume", &mut cluster.command("consume a b --last 1 --follow --max 2"));
    consumer.wait_for_output("49");
    cluster.run_with("produce a", "new\n").ok();
    assert_eq!(consumer.wait().text(), "49\nnew\n");
}

#[test]
fn a_format_prints_each_field_and_a_wrong_one_is_refused() {
    let cluster = with_records("");
    let lines = r#"{"key":"k","value":"%v","timestamp":1500,"headers":[{"key":"h","value":"1"},{"key":"i","value":null}]}
        {"value":null,"timestamp":0}"#;
    cluster.run_with("produce t --json", lines).ok();
    let read = |format: &str| cluster.run(&format!("consume t --until 2 --format {format}"));
    assert_eq!(read(r"%t/%p@%o\t%k=%v|%h").text(), "t/0@0\tk=%v|h=1,i\nt/0@1\t=|\n");
    assert_eq!(
        read(r"%K,%V,%T,%d,%%\n").text(),
        "1,2,1500,1970-01-01T00:00:01.500Z,%\n-1,-1,0,1970-01-01T00:00:00.000Z,%\n"
    );
    read("%x").fails_with(&["%x means nothing"]);
}
