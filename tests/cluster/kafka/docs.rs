//! The tables in `docs/kafka.md` are true.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use raftline_metadata::settings::{Accepts, IGNORED};

use raftline_testing::Cluster;
use raftline_testing::wire::Connection;

fn page() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kafka.md")).unwrap() + "\n"
}

/// The first two cells of each row in the table that has this head.
fn rows_under(head: &str) -> Vec<(String, String)> {
    let page = page();
    let lines = page.lines().skip_while(|line| *line != head).skip(2).take_while(|line| !line.is_empty());
    let cells = lines.map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    cells.map(|cells| (cells[1].into(), cells[2].into())).collect()
}

#[track_caller]
fn assert_table(head: &str, rows: impl Iterator<Item = String>) {
    let table = format!("{head}\n|---|---|---|\n{}\n", rows.map(|row| row + "\n").collect::<String>());
    assert!(page().contains(&table), "docs/kafka.md must have:\n{table}");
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
fn the_table_of_apis_that_are_not_served_has_every_other_one_that_a_client_can_send() {
    use ApiKey::*;
    let between_kafkas_nodes = [
        Vote,
        BeginQuorumEpoch,
        EndQuorumEpoch,
        AlterPartition,
        Envelope,
        FetchSnapshot,
        BrokerRegistration,
        BrokerHeartbeat,
        AllocateProducerIds,
        ControllerRegistration,
        AssignReplicasToDirs,
        UpdateRaftVoter,
        InitializeShareGroupState,
        ReadShareGroupState,
        WriteShareGroupState,
        DeleteShareGroupState,
        ReadShareGroupStateSummary,
    ];
    let cluster = Cluster::start(1, 1);
    let served = Vec::from_iter(Connection::to(&cluster, 101).advertised().into_iter().map(|(key, ..)| key));
    let others = ApiKey::iter().filter(|key| !served.contains(key) && !between_kafkas_nodes.contains(key));
    let expected = Vec::from_iter(others.map(|key| ((key as i16).to_string(), format!("{key:?}"))));
    assert_eq!(rows_under("| Key | API | Why not, or what to use |"), expected);
}

#[test]
fn the_table_of_features_is_what_a_broker_announces() {
    let cluster = Cluster::start(1, 1);
    let features = Connection::to(&cluster, 101).call(4, &ApiVersionsRequest::default()).finalized_features;
    let expected = features.iter().map(|one| (format!("`{}`", one.name), one.max_version_level.to_string()));
    assert_eq!(rows_under("| Feature | Level | Meaning |"), Vec::from_iter(expected));
}

#[test]
fn the_table_of_settings_that_do_nothing_is_complete() {
    let rows = IGNORED.iter().map(|ignored| {
        let fate = match ignored.accepts {
            Accepts::DefaultOnly => format!("Refused unless `{}`", ignored.default),
            _ => "Ignored".into(),
        };
        format!("| `{}` | {fate} | {} |", ignored.name, ignored.doc)
    });
    assert_table("| Setting | Is | Why |", rows);
}
