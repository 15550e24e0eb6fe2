//! What a topic may be called. The rules are Kafka's.

use raftline_proto::limits::MAX_TOPIC_NAME_BYTES;
use raftline_proto::{Error, ErrorCode};

/// Holds the offsets and the members of consumer groups.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Holds the state of transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Holds the audit trail, in one partition.
pub const AUDIT_TOPIC: &str = "__raftline_audit";

pub const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, AUDIT_TOPIC];

/// Of the coordinators' topics.
pub const INTERNAL_PARTITIONS: u32 = 50;

pub fn check_topic_name(name: &str) -> Result<(), Error> {
    let problem = if name.is_empty() {
        "it is empty".into()
    } else if let Some(c) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-".contains(*c)) {
        format!("it contains {c:?}")
    } else if name.len() > MAX_TOPIC_NAME_BYTES {
        format!("it has {} characters", name.len())
    } else if name == "." || name == ".." {
        "it is reserved".into()
    } else {
        return Ok(());
    };
    let help = format!("use 1 to {MAX_TOPIC_NAME_BYTES} of the characters a-z, A-Z, 0-9, '.', '_' and '-'");
    Err(Error::new(ErrorCode::InvalidTopicName, format!("{name:?} is not a valid topic name: {problem}"))
        .with_help(help))
}
