//! The data directories in `tests/fixtures`, which earlier releases wrote, and newer formats in them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::GzDecoder;
use raftline_proto::batch::crc32c;
use raftline_storage::{EntryLog, OsFs, whole_file};
use serde_json::Value;

use crate::harness::Node::{self, Broker, Controller};
use crate::harness::{Cluster, assert_same, numbered_lines};

const NEWER: u32 = 100;

fn fixtures() -> Vec<PathBuf> {
    let root = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")).unwrap();
    let mut found: Vec<_> = root.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!found.is_empty());
    found.sort();
    found
}

fn files_under(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files_under(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(read).collect()
}

/// No node runs yet.
fn unpack(fixture: &Path) -> Cluster {
    let cluster = Cluster::plan(1, 1).with_controller_flags("--history-age 36500d");
    for (path, packed) in files_under(fixture) {
        let name = path.strip_prefix(fixture).unwrap().with_extension("");
        let (path, mut bytes) = (cluster.sandbox.path(name.to_str().unwrap()), Vec::new());
        GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    cluster
}

/// A later release may add fields.
fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, value)| actual.get(key).is_some_and(|found| includes(found, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| includes(a, e))
        }
        _ => actual == expected,
    }
}

fn assert_same_answers(cluster: &Cluster) {
    let answers = files_under(&cluster.sandbox.path("answers"));
    assert!(answers.len() >= 7);
    let values = |text: &[u8]| -> Vec<Value> {
        serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap).collect()
    };
    for (path, expected) in answers {
        let command = path.file_name().unwrap().to_str().unwrap().replace('+', " ");
        let (actual, expected) = (values(cluster.run(&format!("{command} --json")).ok()), values(&expected));
        assert_eq!(actual.len(), expected.len(), "`{command}`");
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!(includes(actual, expected), "`{command}` gave {actual}, and once {expected}");
        }
    }
}

#[test]
fn every_fixture_opens_whole_and_goes_on() {
    for fixture in fixtures() {
        let mut cluster = unpack(&fixture);
        cluster.run("log verify --data-dir broker-101").ok();
        cluster.launch_missing();
        cluster.wait_until_healthy();
        assert_same_answers(&cluster);

        cluster.run("topic create new").ok();
        cluster.run_with("produce new", numbered_lines(0..10)).ok();
        cluster.terminate(Broker(101));
        cluster.terminate(Controller(1));
        cluster.launch_missing();
        cluster.wait_until_healthy();
        assert_same_answers(&cluster);
        assert_same(cluster.read_all("new"), numbered_lines(0..10));
        assert!(cluster.nodes().into_iter().all(|node| cluster.logged(node, "damaged") == 0));
    }
}

fn raise_whole_file(path: &Path) {
    let payload = whole_file::read(&OsFs, path, NEWER).unwrap().unwrap();
    whole_file::write(&OsFs, path, NEWER, &payload).unwrap();
}

fn raise_entry_file(dir: &Path) {
    let (path, mut bytes) = files_under(dir).pop_last().unwrap();
    bytes[8..12].copy_from_slice(&NEWER.to_le_bytes());
    let crc = crc32c(&bytes[..12]);
    bytes[12..16].copy_from_slice(&crc.to_le_bytes());
    fs::write(path, bytes).unwrap();
}

fn append_entry(dir: &Path, entry: &[u8]) {
    let mut log = EntryLog::open(Arc::new(OsFs), dir, u64::MAX).unwrap();
    log.append([entry]).and_then(|()| log.sync()).unwrap();
}

/// The version of a checkpoint is that of the journal, the segments and the indexes too.
fn append_checkpoint(dir: &Path) {
    append_entry(dir, &NEWER.to_le_bytes());
}

/// The version is the first field of the protobuf message.
fn append_message(dir: &Path) {
    append_entry(dir, &[0x08, NEWER as u8]);
}

#[test]
fn a_newer_format_in_any_kind_of_file_is_refused_and_no_file_changes() {
    type Raise = fn(&Path);
    let cases: [(Node, &[&str], Raise); 6] = [
        (Broker(101), &["identity", "clean-epoch", "controllers"], raise_whole_file),
        (Broker(101), &["checkpoints"], raise_entry_file),
        (Broker(101), &["checkpoints"], append_checkpoint),
        (Controller(1), &["identity", "raft/snapshot"], raise_whole_file),
        (Controller(1), &["raft/log", "raft/state", "history"], raise_entry_file),
        (Controller(1), &["raft/log", "raft/state", "history"], append_message),
    ];
    for (node, names, raise) in cases {
        for name in names {
            let cluster = unpack(&fixtures().pop().unwrap());
            let dir = cluster.data_dir(node);
            raise(&dir.join(name));
            let before = files_under(&dir);
            cluster.run(&cluster.arguments(node)).fails_with(&[name, "format version 100", "run a newer"]);
            assert!(files_under(&dir) == before, "{node} changed its files, with a newer {name}");
        }
    }
}
