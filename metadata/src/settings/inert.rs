//! Kafka's topic settings that have no use here. Applications set them, so each is accepted and kept
//! where ignoring it is harmless, and refused by name where it is not.

use raftline_proto::{Error, ErrorCode, ids};

use super::{Durability, Settings};

const MAX_LIST_BYTES: usize = 256 << 10;
const NEVER: &str = "9223372036854775807";

#[derive(Debug)]
pub struct Inert {
    pub name: &'static str,
    /// The name of its cluster-wide default, if Kafka has one.
    pub cluster_name: Option<&'static str>,
    /// Kafka's default.
    pub default: &'static str,
    pub accepts: Accepts,
    /// Why it does nothing.
    pub doc: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum Accepts {
    Number,
    OneOf(&'static [&'static str]),
    /// Numbers, colons, commas and stars.
    ReplicaList,
    /// Any other value would promise something that does not happen.
    DefaultOnly,
}

const fn inert(name: &'static str, default: &'static str, accepts: Accepts, doc: &'static str) -> Inert {
    Inert { name, cluster_name: None, default, accepts, doc }
}

const BOOLEAN: Accepts = Accepts::OneOf(&["true", "false"]);
const CODECS: Accepts = Accepts::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]);
const AS_SENT: &str = "Batches are stored as their producer compressed them.";
const FLUSHED: &str =
    "Every record is synced before it is acknowledged. Refused with `durability=replicated`.";
const THROTTLED: &str = "Every move of a replica is throttled, and nothing else.";
const NO_TIERS: &str = "There is no tiered storage.";
const OWN_FILES: &str = "It tunes Kafka's files, and ours differ.";

/// In order of name.
pub static INERT: &[Inert] = &[
    inert("compression.gzip.level", "-1", Accepts::Number, AS_SENT).or_cluster("compression.gzip.level"),
    inert("compression.lz4.level", "9", Accepts::Number, AS_SENT).or_cluster("compression.lz4.level"),
    inert("compression.type", "producer", CODECS, AS_SENT).or_cluster("compression.type"),
    inert("compression.zstd.level", "3", Accepts::Number, AS_SENT).or_cluster("compression.zstd.level"),
    inert("errors.deadletterqueue.group.enable", "false", BOOLEAN, "There are no share groups."),
    inert("file.delete.delay.ms", "60000", Accepts::Number, OWN_FILES)
        .or_cluster("log.segment.delete.delay.ms"),
    inert("flush.messages", NEVER, Accepts::Number, FLUSHED).or_cluster("log.flush.interval.messages"),
    inert("flush.ms", NEVER, Accepts::Number, FLUSHED).or_cluster("log.flush.interval.ms"),
    inert("follower.replication.throttled.replicas", "", Accepts::ReplicaList, THROTTLED),
    inert("index.interval.bytes", "4096", Accepts::Number, OWN_FILES).or_cluster("log.index.interval.bytes"),
    inert("leader.replication.throttled.replicas", "", Accepts::ReplicaList, THROTTLED),
    inert("local.retention.bytes", "-2", Accepts::Number, NO_TIERS).or_cluster("log.local.retention.bytes"),
    inert("local.retention.ms", "-2", Accepts::Number, NO_TIERS).or_cluster("log.local.retention.ms"),
    inert(
        "max.decompressed.message.bytes",
        "2147483639",
        Accepts::DefaultOnly,
        "The only such limit is that a batch may expand to 64 MiB.",
    ),
    inert("preallocate", "false", BOOLEAN, OWN_FILES).or_cluster("log.preallocate"),
    inert("remote.copy.lag.bytes", "-1", Accepts::Number, NO_TIERS),
    inert("remote.copy.lag.ms", "0", Accepts::Number, NO_TIERS),
    inert("remote.log.copy.disable", "false", BOOLEAN, NO_TIERS),
    inert("remote.log.delete.on.disable", "false", BOOLEAN, NO_TIERS),
    inert("remote.storage.enable", "false", Accepts::DefaultOnly, NO_TIERS),
    inert("segment.index.bytes", "10485760", Accepts::Number, OWN_FILES)
        .or_cluster("log.index.size.max.bytes"),
    inert("segment.jitter.ms", "0", Accepts::Number, OWN_FILES).or_cluster("log.roll.jitter.ms"),
    inert(
        "unclean.leader.election.enable",
        "false",
        Accepts::DefaultOnly,
        "A replica that may lack committed records leads only when an operator forces it to.",
    )
    .or_cluster("unclean.leader.election.enable"),
];

impl Inert {
    pub fn named(name: &str) -> Option<&'static Inert> {
        INERT.iter().find(|inert| inert.name == name)
    }

    const fn or_cluster(self, cluster_name: &'static str) -> Inert {
        Inert { cluster_name: Some(cluster_name), ..self }
    }

    /// Returns the value as it is stored. `name` is the one under which it was given.
    pub(super) fn check(&self, name: &str, text: &str) -> Result<String, Error> {
        let value = text.trim().to_ascii_lowercase();
        let is_list = || {
            value.len() <= MAX_LIST_BYTES && value.bytes().all(|b| b.is_ascii_digit() || b":,* ".contains(&b))
        };
        let problem = match self.accepts {
            Accepts::Number if value.parse::<i64>().is_err() => format!("{text:?} is not a whole number"),
            Accepts::OneOf(choices) if !choices.contains(&value.as_str()) => {
                format!("{text:?} is not one of {}", ids::list(choices))
            }
            Accepts::ReplicaList if !is_list() => {
                format!("it must be a list of PARTITION:BROKER, of at most {MAX_LIST_BYTES} bytes")
            }
            Accepts::DefaultOnly if value != self.default => {
                format!("it can only be {}. {}", self.default, self.doc)
            }
            _ => return Ok(value),
        };
        Err(Error::new(ErrorCode::InvalidSetting, format!("bad value for {name}: {problem}")))
    }
}

/// Whoever sets one of these counts on syncs, so ignoring it is harmless only while all is synced.
pub(super) fn check_flushing(settings: &Settings) -> Result<(), Error> {
    let is_set = |name: &&str| settings.given(name).is_some_and(|(value, _)| value != NEVER);
    match ["flush.messages", "flush.ms"].into_iter().find(is_set) {
        Some(name) if settings.durability == Durability::Replicated => Err(Error::new(
            ErrorCode::InvalidSetting,
            format!("{name} cannot be honoured with durability=replicated"),
        )
        .with_help(format!("reset {name}, or use durability=fsync, which syncs every record"))),
        _ => Ok(()),
    }
}
