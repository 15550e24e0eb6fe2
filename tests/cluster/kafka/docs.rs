//! The tables in `docs/kafka.md` are true.

use raftline_metadata::settings::{Accepts, INERT};

use super::wire::Connection;
use crate::harness::Cluster;

#[track_caller]
fn assert_table(head: &str, rows: impl Iterator<Item = String>) {
    let table = format!("{head}\n|---|---|---|\n{}\n", rows.map(|row| row + "\n").collect::<String>());
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kafka.md")).unwrap();
    assert!((page + "\n").contains(&table), "docs/kafka.md must have:\n{table}");
}

#[test]
fn the_table_of_apis_is_what_a_broker_advertises() {
    let cluster = Cluster::start(1, 1);
    let rows = Connection::to(&cluster, 101).advertised().into_iter().map(|(key, min, max)| {
        let versions = if min == max { min.to_string() } else { format!("{min} to {max}") };
        format!("| {} | {key:?} | {versions} |", key as i16)
    });
    assert_table("| Key | API | Versions |", rows);
}

#[test]
fn the_table_of_settings_that_do_nothing_is_complete() {
    let rows = INERT.iter().map(|inert| {
        let fate = match inert.accepts {
            Accepts::DefaultOnly => format!("Refused unless `{}`", inert.default),
            _ => "Ignored".into(),
        };
        format!("| `{}` | {fate} | {} |", inert.name, inert.doc)
    });
    assert_table("| Setting | Is | Why |", rows);
}
