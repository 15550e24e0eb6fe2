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
