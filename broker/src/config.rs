//! A broker's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use raftline_proto::BrokerId;
use raftline_proto::shards::MAX_SHARDS;

#[derive(Clone, Debug)]
pub struct Config {
    pub id: BrokerId,
    pub data_dir: PathBuf,
    /// The address at which clients and other nodes reach this broker.
    pub advertise: String,
    /// The advertised address of each named listener.
    pub listeners: BTreeMap<String, String>,
    pub controllers: Vec<String>,
    pub rack: Option<String>,
    /// Whether a Kafka client creates a topic by asking for it.
    pub auto_create_topics: bool,
    /// Whether the web console is served.
    pub console: bool,
    /// The only folder from which mirrors may read their clients' settings, passwords and keys.
    pub mirror_config_dir: Option<PathBuf>,
    pub object_store: Option<raftline_store::Config>,
    /// How long a follower may take to reach its leader's end before it leaves the ISR.
    pub replica_lag: Duration,
    /// How long a member of the consumer group protocol may be silent. A classic member has its own.
    pub consumer_session_timeout: Duration,
    /// How often retention looks at every partition.
    pub retention_check: Duration,
    /// Writes are refused while the disk has fewer bytes than this free.
    pub disk_reserve: u64,
    /// The bytes a second at which stored batches are read back to find damage. Zero turns that off.
    pub scrub_rate: u64,
    /// How often all of them are, if the rate allows.
    pub scrub_interval: Duration,
    /// How many shards the partitions are divided among. Each has a lock of its own.
    pub shards: usize,
    /// Whether the metrics show the CPU time under each lock and in each serial stage.
    pub time_locks: bool,
    pub gate: raftline_server::Config,
}

impl Config {
    pub fn new(id: BrokerId, data_dir: PathBuf, advertise: String, controllers: Vec<String>) -> Self {
        let storage = raftline_storage::Options::default();
        Self {
            id,
            data_dir,
            advertise,
            listeners: BTreeMap::new(),
            controllers,
            rack: None,
            auto_create_topics: true,
            console: true,
            mirror_config_dir: None,
            object_store: None,
            replica_lag: Duration::from_secs(10),
            consumer_session_timeout: Duration::from_secs(45),
            retention_check: Duration::from_secs(30),
            disk_reserve: storage.disk_reserve,
            scrub_rate: storage.scrub_rate,
            scrub_interval: storage.scrub_interval,
            // Even on one core, so that every broker runs the same code.
            shards: std::thread::available_parallelism().map_or(1, usize::from).clamp(2, MAX_SHARDS),
            time_locks: false,
            gate: raftline_server::Config::default(),
        }
    }

    /// The absolute path of the data directory, for display.
    pub fn shown_data_dir(&self) -> String {
        std::path::absolute(&self.data_dir).as_ref().unwrap_or(&self.data_dir).display().to_string()
    }
}
