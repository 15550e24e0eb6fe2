//! `produce`, with files as people save them.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use raftline_testing::{Cluster, assert_same, numbered_lines, on_a_terminal, varied_text, wait_until};

const LIMIT: usize = 1 << 20;

fn with_topic() -> Cluster {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn a_file_gives_the_same_records_however_it_was_saved() {
    let cluster = with_topic();
    let text = "first\n\n caf\u{e9} \u{1f980}\t\n\nlast\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let forms = [
        text.into(),
        text.trim_end().into(),
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ];
    for form in &forms {
        cluster.sandbox.write("input.txt", form);
        let run = cluster.run("produce t input.txt");
        assert_eq!((run.ok(), &*run.stderr), (&b""[..], ""));
    }
    cluster.run_with("produce t -", "").ok();
    assert_same(cluster.read_all("t"), text.repeat(forms.len()));
}

#[test]
fn bytes_that_are_not_utf8_are_kept() {
    let cluster = with_topic();
    let bytes = b"caf\xe9\n\xff\xfe\0\x1b[2J\na\rb\n";
    cluster.run_with("produce t", bytes).ok();
    assert_same(cluster.read_all("t"), bytes);
}

#[test]
fn utf16_with_no_mark_is_converted_when_it_is_named() {
    let cluster = with_topic();
    let input = utf16("one\ntwo\n", u16::to_le_bytes);
    cluster.run_with("produce t --encoding utf-16le", &input).ok();
    assert_same(cluster.read_all("t"), "one\ntwo\n");
}

#[test]
fn a_line_at_the_limit_is_stored_and_a_longer_one_is_named() {
    let cluster = with_topic();
    let fits = format!("short\n{}\n", "x".repeat(LIMIT));
    let input = format!("{}{}\nafter\n", fits.replace('\n', "\r\n"), "y".repeat(LIMIT + 1));
    cluster.run_with("produce t", &input).fails_with(&[
        "line 3",
        "1MiB",
        "2 records were stored",
        "up to line 2",
    ]);
    assert_same(cluster.read_all("t"), &fits);

    cluster.run("topic create roomy --set max.message.bytes=2MiB").ok();
    cluster.run_with("produce roomy", &input).ok();
    assert_same(cluster.read_all("roomy"), input.replace('\r', ""));
}

#[test]
fn a_line_that_never_ends_is_refused() {
    let cluster = with_topic();
    let mut producer = cluster.sandbox.spawn("produce", cluster.command("produce t").stdin(Stdio::piped()));
    let mut stdin = producer.stdin();
    stdin.write_all(b"first\n").unwrap();
    let taken = (0..64).take_while(|_| stdin.write_all(&[b'x'; LIMIT]).is_ok()).count();
    assert!(taken < 3, "it read {taken} MiB of one line");
    producer.wait().fails_with(&["line 2 is too long", "1 record was stored"]);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let cluster = with_topic();
    cluster.run("produce t absent.txt").fails_with(&["\"absent.txt\"", "No such file"]);
    cluster.run("produce t broker-101").fails_with(&["\"broker-101\"", "directory"]);
}

#[test]
fn a_line_from_a_slow_pipe_is_sent_at_once_and_an_interruption_is_a_failure() {
    let cluster = with_topic();
    let mut consumer = cluster.sandbox.spawn("consume", &mut cluster.command("consume t --from-beginning"));
    let mut producer = cluster.sandbox.spawn("produce", cluster.command("produce t").stdin(Stdio::piped()));
    let mut stdin = producer.stdin();
    for line in ["a\n", "b\n"] {
        stdin.write_all(line.as_bytes()).unwrap();
        consumer.wait_for_output(line);
    }
    producer.terminate().fails_with(&["interrupted", "2 records were stored"]);
    assert_eq!(consumer.terminate().text(), "a\nb\n");
}

#[test]
fn records_that_were_not_acknowledged_are_a_failure() {
    let cluster = with_topic();
    let mut producer = cluster.sandbox.spawn("produce", cluster.command("produce t").stdin(Stdio::piped()));
    let mut stdin = producer.stdin();
    stdin.write_all(b"first\n").unwrap();
    cluster.run("consume t --from-beginning --max 1").ok();
    cluster.run("topic delete t").ok();
    stdin.write_all(b"second\n").unwrap();
    drop(stdin);
    producer.wait().fails_with(&["\"t\"", "acknowledged"]);
}

#[test]
fn every_codec_and_level_of_acknowledgement_delivers() {
    let cluster = with_topic();
    let (text, mut expected) = (varied_text(3000), String::new());
    let codecs = ["gzip", "snappy", "lz4", "zstd"].map(|codec| format!("--compression {codec}"));
    for flags in codecs.iter().map(String::as_str).chain(["--acks 1", "--acks 0"]) {
        cluster.run_with(&format!("produce t {flags}"), &text).ok();
        expected += &text;
        wait_until("the records to be committed", || cluster.read_all("t").len() >= expected.len());
    }
    assert_same(cluster.read_all("t"), expected);
}

#[test]
fn a_key_keeps_to_one_partition_and_a_line_with_none_is_reported() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 4").ok();
    let input: String =
        (0..200).map(|n| format!("key {}\t{n}\tmore\n", n % 20)).collect::<String>() + "no key\n";
    let run = cluster.run_with(r"produce t --key-separator \t", &input);
    assert!(run.status.success() && run.stderr.contains("1 line of 201 had no \"\\t\""), "{}", run.stderr);

    let mut lines = 0;
    for partition in 0..4 {
        let part = cluster
            .run(&format!(
                r"consume t --from-beginning --until-end --key-separator \t --partition {partition}"
            ))
            .text();
        let key = |line: &str| line.split('\t').next().unwrap().to_owned();
        let keys: Vec<_> = part.lines().map(key).collect();
        assert!(keys.len() > 1);
        assert!(input.lines().filter(|line| keys.contains(&key(line))).eq(part.lines()));
        lines += keys.len();
    }
    assert_eq!(lines, 201);
}

#[test]
fn json_lines_copy_a_topic_exactly() {
    let cluster = with_topic();
    cluster.run("topic create copy").ok();
    let records = [
        json!({ "key": null, "value": "", "headers": [] }),
        json!({ "key": "", "value": null, "headers": [{ "key": "h", "value": null }, { "key": "h", "value": "" }] }),
        json!({ "key": { "base64": "/wA=" }, "value": "two\nlines\r\n", "headers": [{ "key": "b", "value": { "base64": "gA==" } }] }),
        json!({ "key": null, "value": "\0".repeat(LIMIT), "headers": [] }),
    ];
    let input: String = records.iter().map(|record| format!("{record}\n\n")).collect();
    assert_eq!(cluster.run_with("produce t --json", input).json::<Value>()["records"], 4);
    let dump = cluster.run("consume t --from-beginning --until-end --json");
    for (read, sent) in dump.json_lines::<Value>().iter().zip(&records) {
        assert!(
            ["key", "value", "headers"].iter().all(|field| read[field] == sent[field]),
            "{}",
            read["offset"]
        );
    }
    cluster.run_with("produce copy --json", dump.ok()).ok();
    let copy = cluster.run("consume copy --from-beginning --until-end --json").text();
    assert_same(copy, dump.text().replace(r#""topic":"t""#, r#""topic":"copy""#));
    cluster.run_with("produce t --json", "{\"value\":\"v\"}\nplain\n").fails_with(&[
        "line 2",
        "JSON",
        "1 record was",
    ]);
}

#[test]
fn a_copy_through_json_keeps_each_record_in_its_partition_where_the_target_has_that() {
    let cluster = Cluster::start(1, 1);
    let place = |topic: &str| {
        let read = cluster.run(&format!("consume {topic} --from-beginning --until-end --json"));
        let mut places: Vec<_> =
            read.json_lines::<Value>().iter().map(|it| it["partition"].as_u64().unwrap()).collect();
        places.sort();
        places
    };
    let input: String =
        (0..4).map(|n| format!("{}\n", json!({ "key": "k", "value": "", "partition": n }))).collect();
    for (topic, partitions, flags) in [("same", 4, ""), ("by-key", 4, "--repartition"), ("one", 1, "")] {
        cluster.run(&format!("topic create {topic} --partitions {partitions}")).ok();
        cluster.run_with(&format!("produce {topic} --json {flags}"), &input).ok();
    }
    assert_eq!([place("same"), place("one")], [[0, 1, 2, 3], [0; 4]]);
    assert_eq!(place("by-key"), [place("by-key")[0]; 4]);
}

#[test]
fn headers_and_a_partition_apply_to_every_record() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t --partitions 3").ok();
    cluster.run_with("produce t --partition 2 --header a=1 --header b=x=y", "one\ntwo\n").ok();
    let read = cluster.run("consume t --from-beginning --until-end --headers --partition 2");
    assert_eq!(read.text(), "a=1,b=x=y\tone\na=1,b=x=y\ttwo\n");
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_summary() {
    let cluster = with_topic();
    cluster.sandbox.write("input.txt", numbered_lines(0..1000));
    let shown = on_a_terminal(cluster.command("produce t input.txt"));
    assert!(shown.contains("KiB/") && shown.ends_with("stored 1000 records in t\n"), "{shown:?}");
}
