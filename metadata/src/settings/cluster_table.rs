//! Every setting of the whole cluster: its name, its form and its documentation.

use std::sync::LazyLock;

use raftline_proto::limits::{MAX_PARTITIONS_PER_TOPIC, MAX_REPLICAS, SESSION_TIMEOUTS};
use raftline_proto::{Error, ErrorCode};

use super::kind::{DAY_MS, HOUR_MS, MINUTE_MS};
use super::{IGNORED, Ignored, Kind, TABLE};
use crate::check_topic_name;

#[derive(Clone, Copy, Debug)]
pub struct ClusterSetting {
    pub name: &'static str,
    /// The topic setting of which it is the default.
    pub topic_name: Option<&'static str>,
    pub form: Form,
    pub doc: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// With no default if that depends on the number of brokers or replicas.
    Honoured {
        kind: Kind,
        default: Option<i64>,
    },
    /// The start of a topic's name, or nothing.
    Prefix {
        default: &'static str,
    },
    Ignored(&'static Ignored),
}

/// Each does all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepairMode {
    Off,
    Advise,
    Repair,
    Balance,
}

impl RepairMode {
    pub const SETTING: &str = "auto.repair.mode";
    pub(super) const ALL: [Self; 4] = [Self::Off, Self::Advise, Self::Repair, Self::Balance];
    const NAMES: [&str; 4] = ["off", "advise", "repair", "balance"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

const fn own(name: &'static str, kind: Kind, default: Option<i64>, doc: &'static str) -> ClusterSetting {
    ClusterSetting { name, topic_name: None, form: Form::Honoured { kind, default }, doc }
}

pub(super) const SESSION: Kind = Kind::Time {
    min: SESSION_TIMEOUTS.start().as_millis() as i64,
    max: SESSION_TIMEOUTS.end().as_millis() as i64,
};

pub(super) const REPLICATION_FACTOR: ClusterSetting = own(
    "default.replication.factor",
    Kind::Count { min: 1, max: MAX_REPLICAS as i64 },
    None,
    "The replicas of a new topic that asks for no number. Its creation waits until that many brokers have \
     registered. If this is not set, the topic gets 3, or one on each broker and the rest as brokers join.",
);
pub(super) const ABSENT_REPLICA_WAIT: ClusterSetting = own(
    "election.absent.replica.wait.ms",
    Kind::time_from(1000),
    Some(5 * MINUTE_MS),
    "When all in-sync replicas of a partition were down and one is back, how long it waits for another to compare \
     logs with. After that it leads, unless there is evidence that it has lost records.",
);
pub(super) const AUDIT: ClusterSetting = own(
    "audit.enable",
    Kind::Choice(&["false", "true"]),
    Some(1),
    "Whether a cluster with logins keeps an audit trail. Only an administrator may change it.",
);
pub(super) const AUDIT_RETENTION: ClusterSetting = own(
    "audit.retention.ms",
    Kind::time_from(DAY_MS),
    Some(30 * DAY_MS),
    "How long the audit trail keeps an event. Only an administrator may change it.",
);
pub(super) const REPAIR_AFTER: ClusterSetting = own(
    "auto.repair.after.ms",
    Kind::Time { min: 1000, max: 30 * DAY_MS },
    Some(15 * MINUTE_MS),
    "How long a broker is gone before its replicas are rebuilt on the others. An imbalance must last a third of this.",
);
pub(super) const REPAIR_MODE: ClusterSetting = own(
    RepairMode::SETTING,
    Kind::Choice(&RepairMode::NAMES),
    Some(RepairMode::Balance as i64),
    "What self-repair does. `repair` rebuilds the replicas of a broker that is gone. `balance` also relieves full disks \
     and evens out the brokers. `advise` only says what it would move, and `off` does nothing.",
);
pub(super) const BACKUP_INTERVAL: ClusterSetting = own(
    "backup.interval.ms",
    Kind::Time { min: 100, max: DAY_MS },
    Some(MINUTE_MS),
    "With an object store, how often a recovery point is made. A restore loses what was written after its point.",
);
pub(super) const BACKUP_RETENTION: ClusterSetting = own(
    "backup.retention.ms",
    Kind::time_from(0),
    Some(DAY_MS),
    "How long a recovery point is kept, with the records that have been deleted since. The newest is always kept.",
);
pub(super) const STEADY_PERIOD: ClusterSetting = own(
    "clock.steady.period.ms",
    Kind::Time { min: 0, max: DAY_MS },
    Some(10 * MINUTE_MS),
    "How long a broker deletes nothing by age after the clocks of most nodes have jumped together, or after it \
     starts more than 2 hours later than it last ran.",
);
pub(super) const DELETED_RETENTION: ClusterSetting = own(
    "deleted.topic.retention.ms",
    Kind::Time { min: 0, max: 30 * DAY_MS },
    Some(HOUR_MS),
    "How long a deleted topic can be restored, up to 30 days. With 0 a deletion erases the topic at once. A change \
     also applies to the topics that are deleted already.",
);
pub(super) const CREATE_DEAD_LETTER_TOPICS: ClusterSetting = own(
    "errors.deadletterqueue.auto.create.topics.enable",
    Kind::BOOLEAN,
    Some(0),
    "With `true` a dead-letter topic that does not exist is created when a group's settings name it.",
);
pub(super) const DEFAULT_DEAD_LETTER_PREFIX: &str = "dlq.";
pub(crate) const DEAD_LETTER_PREFIX: ClusterSetting = ClusterSetting {
    name: "errors.deadletterqueue.topic.name.prefix",
    topic_name: None,
    form: Form::Prefix { default: DEFAULT_DEAD_LETTER_PREFIX },
    doc: "What the name of every dead-letter topic must start with. An empty value allows any name.",
};
pub(super) const INITIAL_DELAY: ClusterSetting = own(
    "group.initial.rebalance.delay.ms",
    Kind::Time { min: 0, max: 2 * MINUTE_MS },
    Some(0),
    "How long a classic group that was empty waits for more members before its first rebalance. Each one that \
     joins starts the wait again, up to the rebalance timeout.",
);
pub(super) const MAX_SESSION: ClusterSetting = own(
    "group.max.session.timeout.ms",
    SESSION,
    Some(30 * MINUTE_MS),
    "The longest session timeout with which a member may join a classic group.",
);
pub(super) const MIN_SESSION: ClusterSetting = own(
    "group.min.session.timeout.ms",
    SESSION,
    Some(1000),
    "The shortest session timeout with which a member may join a classic group.",
);
pub(super) const PARTITIONS: ClusterSetting = own(
    "num.partitions",
    Kind::Count { min: 1, max: MAX_PARTITIONS_PER_TOPIC as i64 },
    Some(1),
    "The partitions of a new topic that asks for no number.",
);
pub(super) const OFFSET_RETENTION: ClusterSetting = own(
    "offsets.retention.minutes",
    Kind::Minutes,
    Some(7 * DAY_MS / MINUTE_MS),
    "How long a committed offset outlives both its commit and the last member of its group. In a live group, an offset \
     that is this old goes once no member has subscribed to its topic for a day, or for this long if that is shorter.",
);
pub(super) const PRODUCER_EXPIRY: ClusterSetting = own(
    "producer.id.expiration.ms",
    Kind::time_from(1000),
    Some(DAY_MS),
    "How long after its last batch a partition remembers an idempotent producer. Keep it above the producers' \
     `delivery.timeout.ms`, within which they retry.",
);
pub(super) const MAX_TRANSACTION_TIMEOUT: ClusterSetting = own(
    "transaction.max.timeout.ms",
    Kind::Time { min: 1, max: i32::MAX as i64 },
    Some(HOUR_MS),
    "The longest timeout that a transactional producer may ask for. An open transaction holds up readers of \
     committed records for up to its timeout.",
);
pub(super) const TRANSACTIONAL_ID_EXPIRY: ClusterSetting = own(
    "transactional.id.expiration.ms",
    Kind::time_from(1000),
    Some(7 * DAY_MS),
    "How long a transactional id is kept after its last transaction.",
);

/// In order of name.
pub static CLUSTER_TABLE: LazyLock<Vec<ClusterSetting>> = LazyLock::new(|| {
    let mut all = vec![
        AUDIT,
        AUDIT_RETENTION,
        REPAIR_AFTER,
        REPAIR_MODE,
        BACKUP_INTERVAL,
        BACKUP_RETENTION,
        STEADY_PERIOD,
        REPLICATION_FACTOR,
        DELETED_RETENTION,
        ABSENT_REPLICA_WAIT,
        CREATE_DEAD_LETTER_TOPICS,
        DEAD_LETTER_PREFIX,
        INITIAL_DELAY,
        MAX_SESSION,
        MIN_SESSION,
        PARTITIONS,
        OFFSET_RETENTION,
        PRODUCER_EXPIRY,
        MAX_TRANSACTION_TIMEOUT,
        TRANSACTIONAL_ID_EXPIRY,
    ];
    all.extend(TABLE.iter().map(|setting| ClusterSetting {
        topic_name: Some(setting.name),
        ..own(setting.cluster_name, setting.kind, setting.default, setting.doc)
    }));
    all.extend(IGNORED.iter().filter_map(|ignored| {
        let (topic_name, form) = (Some(ignored.name), Form::Ignored(ignored));
        Some(ClusterSetting { name: ignored.cluster_name?, topic_name, form, doc: ignored.doc })
    }));
    all.sort_by_key(|setting| setting.name);
    all
});

impl ClusterSetting {
    pub fn named(name: &str) -> Result<&'static ClusterSetting, Error> {
        CLUSTER_TABLE.iter().find(|setting| setting.name == name).ok_or_else(|| {
            let hint = match CLUSTER_TABLE.iter().find(|setting| setting.topic_name == Some(name)) {
                Some(meant) => format!("the default for all topics is called {}", meant.name),
                None => "`raftline cluster config list` shows the settings".into(),
            };
            Error::new(ErrorCode::InvalidSetting, format!("{name:?} is not a cluster setting"))
                .with_help(hint)
        })
    }

    /// The built-in value as it would be stored, if there is a fixed one.
    pub fn built_in(&self) -> Option<String> {
        match self.form {
            Form::Honoured { kind, default } => default.map(|value| kind.canonical(value)),
            Form::Prefix { default } => Some(default.into()),
            Form::Ignored(ignored) => Some(ignored.default.into()),
        }
    }

    /// A stored value with its unit.
    pub fn display(&self, stored: &str) -> String {
        let with_unit = match self.form {
            Form::Honoured { kind, .. } => kind.stored(stored).map(|value| kind.display(value)),
            Form::Prefix { .. } | Form::Ignored(_) => None,
        };
        with_unit.unwrap_or_else(|| stored.into())
    }

    /// Checks what a user gives, and returns it as it is stored.
    pub fn judge(&self, text: &str) -> Result<String, Error> {
        match self.form {
            Form::Honoured { kind, .. } => kind.judge(self.name, text),
            Form::Prefix { .. } => match check_topic_name(&format!("{}x", text.trim())) {
                Ok(()) => Ok(text.trim().into()),
                Err(error) => {
                    let message =
                        format!("bad value for {}: no topic's name can start with {text:?}", self.name);
                    Err(Error { code: ErrorCode::InvalidSetting, message, ..error })
                }
            },
            Form::Ignored(ignored) => ignored.check(self.name, text),
        }
    }
}
