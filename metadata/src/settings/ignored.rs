//! Kafka's topic settings that have no use here. Applications set them, so each is accepted and kept
//! where ignoring it is harmless, and refused by name where it is not.

use raftline_proto::{Error, ErrorCode};

use super::{Durability, Settings};

const MAX_LIST_BYTES: usize = 256 << 10;
const MAX_VERSION_BYTES: usize = 32;
const MAX_TEXT_BYTES: usize = 256;
const NEVER: &str = "9223372036854775807";

#[derive(Debug)]
pub struct Ignored {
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
    Boolean,
    /// A release of Kafka, like `2.8` or `3.0-IV1`.
    Version,
    /// Numbers, colons, commas and stars.
    ReplicaList,
    /// A short line.
    Text,
    /// Any other value would promise something that does not happen.
    DefaultOnly,
}

pub(super) const fn ignored(
    name: &'static str,
    default: &'static str,
    accepts: Accepts,
    doc: &'static str,
) -> Ignored {
    Ignored { name, cluster_name: None, default, accepts, doc }
}

const ONE_FORMAT: &str = "Every batch has the format of Kafka 0.11 and later, and none is converted.";
const FLUSHED: &str =
    "Every record is synced before it is acknowledged. Refused with `durability=replicated`.";
const THROTTLED: &str = "Every move of a replica is throttled, and nothing else.";
const OWN_UPLOADS: &str = "Records are uploaded by size, and with each recovery point.";
const ONE_SWITCH: &str =
    "`remote.storage.enable=false` ends the uploads, and what is stored stays until it expires.";
const OWN_FILES: &str = "It tunes Kafka's files, and ours differ.";

/// In order of name.
pub static IGNORED: &[Ignored] = &[
    ignored("file.delete.delay.ms", "60000", Accepts::Number, OWN_FILES)
        .or_cluster("log.segment.delete.delay.ms"),
    ignored("flush.messages", NEVER, Accepts::Number, FLUSHED).or_cluster("log.flush.interval.messages"),
    ignored("flush.ms", NEVER, Accepts::Number, FLUSHED).or_cluster("log.flush.interval.ms"),
    ignored("follower.replication.throttled.replicas", "", Accepts::ReplicaList, THROTTLED),
    ignored("index.interval.bytes", "4096", Accepts::Number, OWN_FILES)
        .or_cluster("log.index.interval.bytes"),
    ignored("leader.replication.throttled.replicas", "", Accepts::ReplicaList, THROTTLED),
    ignored("message.downconversion.enable", "true", Accepts::Boolean, ONE_FORMAT)
        .or_cluster("log.message.downconversion.enable"),
    ignored("message.format.version", "3.0-IV1", Accepts::Version, ONE_FORMAT)
        .or_cluster("log.message.format.version"),
    ignored("preallocate", "false", Accepts::Boolean, OWN_FILES).or_cluster("log.preallocate"),
    ignored("remote.copy.lag.bytes", "-1", Accepts::Number, OWN_UPLOADS),
    ignored("remote.copy.lag.ms", "0", Accepts::Number, OWN_UPLOADS),
    ignored("remote.log.copy.disable", "false", Accepts::Boolean, ONE_SWITCH),
    ignored("remote.log.delete.on.disable", "false", Accepts::Boolean, ONE_SWITCH),
    ignored("segment.index.bytes", "10485760", Accepts::Number, OWN_FILES)
        .or_cluster("log.index.size.max.bytes"),
    ignored("segment.jitter.ms", "0", Accepts::Number, OWN_FILES).or_cluster("log.roll.jitter.ms"),
    ignored(
        "unclean.leader.election.enable",
        "false",
        Accepts::DefaultOnly,
        "A replica that may lack committed records leads only when an operator forces it to.",
    )
    .or_cluster("unclean.leader.election.enable"),
];

impl Ignored {
    pub fn named(name: &str) -> Option<&'static Ignored> {
        IGNORED.iter().find(|ignored| ignored.name == name)
    }

    const fn or_cluster(self, cluster_name: &'static str) -> Ignored {
        Ignored { cluster_name: Some(cluster_name), ..self }
    }

    /// Returns the value as it is stored. `name` is the one under which it was given.
    pub(super) fn check(&self, name: &str, text: &str) -> Result<String, Error> {
        let value = text.trim().to_ascii_lowercase();
        let is_list = || {
            value.len() <= MAX_LIST_BYTES && value.bytes().all(|b| b.is_ascii_digit() || b":,* ".contains(&b))
        };
        let is_version = || {
            value.len() <= MAX_VERSION_BYTES
                && value.starts_with(|first: char| first.is_ascii_digit())
                && value.bytes().all(|b| b.is_ascii_digit() || b".-iv".contains(&b))
        };
        let problem = match self.accepts {
            Accepts::Number => match value.parse::<i64>() {
                Ok(number) => return Ok(number.to_string()),
                Err(_) => format!("{text:?} is not a whole number"),
            },
            Accepts::Boolean if value == "true" || value == "false" => return Ok(value),
            Accepts::Boolean => format!("{text:?} is not one of true, false"),
            Accepts::Version if is_version() => return Ok(value.to_ascii_uppercase()),
            Accepts::Version => format!("{text:?} is not a release of Kafka, like 2.8"),
            Accepts::ReplicaList if is_list() => return Ok(value.replace(' ', "")),
            Accepts::ReplicaList => {
                format!("it must be a list of PARTITION:BROKER, of at most {MAX_LIST_BYTES} bytes")
            }
            Accepts::Text if text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control) => {
                return Ok(text.trim().into());
            }
            Accepts::Text => format!("it must be printable text of at most {MAX_TEXT_BYTES} bytes"),
            Accepts::DefaultOnly if value == self.default => return Ok(value),
            Accepts::DefaultOnly => format!("it can only be {}. {}", self.default, self.doc),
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
