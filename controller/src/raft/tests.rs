use std::path::Path;
use std::time::Duration;

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{EntryPayload, RaftLogReader, StorageError};
use raftline_proto::{ControllerId, DirectoryId};
use raftline_storage::SimFs;

use super::types::{LogId, RaftEntry, Vote};
use super::*;
use crate::history::Limits;

impl From<u64> for NodeId {
    fn from(id: u64) -> NodeId {
        NodeId::new(ControllerId(id as u32), DirectoryId::from_u128(id.into()))
    }
}

fn open_log(fs: &SimFs) -> Log {
    Log::open(&fs.shared(), Path::new("/raft"), Faults::default()).unwrap()
}

struct OnSimulatedDisk;

impl StoreBuilder<Types, Log, Machine> for OnSimulatedDisk {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let fs = SimFs::new(1);
        let limits = Limits { age: Duration::MAX, bytes: u64::MAX };
        let history = History::start(fs.shared(), "/history".into(), None, limits, Faults::default());
        let snapshots = Snapshots::open(fs.shared(), Path::new("/raft"), history, Faults::default()).unwrap();
        Ok((
            (),
            open_log(&fs),
            Machine::new(
                MetadataPublisher::new(10, raftline_server::Gate::new(&Default::default()).unwrap()),
                snapshots,
            ),
        ))
    }
}

#[tokio::test]
async fn the_storage_suite_of_openraft_passes() {
    Suite::test_all(OnSimulatedDisk).await.unwrap();
}

fn id(term: u64, index: u64) -> LogId {
    LogId::new(CommittedLeaderId::new(term), index)
}

fn blank(term: u64, index: u64) -> RaftEntry {
    RaftEntry { log_id: id(term, index), payload: EntryPayload::Blank }
}

#[tokio::test]
async fn what_was_acknowledged_survives_a_power_cut() {
    for seed in 0..20 {
        let fs = SimFs::new(seed);
        let mut log = open_log(&fs);
        let vote = Vote::new(2, NodeId::from(3));
        log.blocking_append((0..6).map(|index| blank(1, index))).await.unwrap();
        log.save_vote(&vote).await.unwrap();
        log.truncate_after(Some(id(1, 3))).await.unwrap();
        log.purge(id(1, 1)).await.unwrap();
        log.blocking_append([blank(2, 4)]).await.unwrap();
        fs.cut_power();

        let mut log = open_log(&fs);
        assert_eq!(log.read_vote().await.unwrap(), Some(vote));
        let entries = log.try_get_log_entries(..).await.unwrap();
        assert_eq!(
            entries.iter().map(|entry| entry.log_id).collect::<Vec<_>>(),
            [id(1, 2), id(1, 3), id(2, 4)]
        );
    }
}

#[test]
fn an_entry_of_a_newer_format_is_refused() {
    use super::types::Wire;
    let stored = raftline_proto::internal::RaftEntry { format: 2, ..blank(1, 0).to_wire() };
    assert!(RaftEntry::from_wire(stored).unwrap_err().message.contains("has format 2"));
}
