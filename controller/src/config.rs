//! What a controller is started with.

use std::path::PathBuf;
use std::time::Duration;

use raftline_metadata::Voter;
use raftline_proto::ControllerId;

#[derive(Clone, Debug)]
pub struct Config {
    pub id: ControllerId,
    pub data_dir: PathBuf,
    /// The voters that found the cluster, this one included. After that, only a list of contacts.
    pub quorum: Vec<Voter>,
    /// A broker that is silent for this long is fenced.
    pub session_timeout: Duration,
    /// The number of entries between snapshots. It also bounds how far a controller or a broker may
    /// fall behind and still catch up from entries.
    pub snapshot_every: u64,
    /// History is dropped once it is older than this, or larger than `history_bytes`.
    pub history_age: Duration,
    pub history_bytes: u64,
}

impl Config {
    pub fn new(id: ControllerId, data_dir: impl Into<PathBuf>, quorum: Vec<Voter>) -> Config {
        Config {
            id,
            data_dir: data_dir.into(),
            quorum,
            session_timeout: Duration::from_secs(3),
            snapshot_every: 10_000,
            history_age: Duration::from_secs(30 * 86_400),
            history_bytes: 1 << 30,
        }
    }
}
