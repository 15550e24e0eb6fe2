//! What a controller is started with.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use raftline_decide::quorum::MAX_VOTERS;
use raftline_metadata::access::User;
use raftline_metadata::{ClusterSettings, Voter};
use raftline_proto::ids::MAX_NODE_ID;
use raftline_proto::{ControllerId, Error, ErrorCode};

const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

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
    pub gate: raftline_server::Config,
    /// With authentication on, it is added to a cluster that has no administrator.
    pub first_admin: Option<User>,
    /// The settings that a new cluster starts with.
    pub founding_settings: ClusterSettings,
    pub object_store: Option<raftline_store::Config>,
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
            history_bytes: 256 << 20,
            gate: raftline_server::Config::default(),
            first_admin: None,
            founding_settings: ClusterSettings::default(),
            object_store: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let invalid = |message: String| Err(Error::new(ErrorCode::InvalidRequest, message));
        if !(1..=MAX_VOTERS).contains(&self.quorum.len()) {
            return invalid(format!(
                "--quorum lists {} controllers; it takes 1 to {MAX_VOTERS}",
                self.quorum.len()
            ));
        }
        for (i, Voter { id, address }) in self.quorum.iter().enumerate() {
            raftline_proto::address::split_address(address)?;
            if id.0 > MAX_NODE_ID {
                return invalid(format!("controller id {id} is too high: the highest is {MAX_NODE_ID}"));
            } else if self.quorum[..i].iter().any(|earlier| earlier.id == *id) {
                return invalid(format!("--quorum lists controller {id} twice"));
            } else if self.quorum[..i].iter().any(|earlier| earlier.address == *address) {
                return invalid(format!("--quorum lists {address} twice"));
            }
        }
        if !self.quorum.iter().any(|voter| voter.id == self.id) {
            invalid(format!("--quorum does not list this controller, whose id is {}", self.id))
        } else if !SESSION_TIMEOUTS.contains(&self.session_timeout) {
            invalid("the session timeout must be between 100ms and 1h".into())
        } else if self.snapshot_every == 0 {
            invalid("the number of entries between snapshots must be at least 1".into())
        } else {
            Ok(())
        }
    }
}
