//! The settings of the whole cluster: its own, and a default for each topic setting.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use raftline_proto::limits::{MAX_PARTITIONS_PER_TOPIC, MAX_REPLICAS, SESSION_TIMEOUTS};
use raftline_proto::{Error, ErrorCode};

use super::kind::{DAY_MS, HOUR_MS, MINUTE_MS};
use super::{IGNORED, Ignored, Kind, Settings, TABLE, Values, edited};
use crate::{AUDIT_TOPIC, INTERNAL_TOPICS, check_topic_name};

/// The replicas of a topic that asks for no number, unless `default.replication.factor` is set.
pub const DEFAULT_REPLICAS: usize = 3;

const MIN_IN_SYNC: &str = "min.insync.replicas";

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
    const ALL: [Self; 4] = [Self::Off, Self::Advise, Self::Repair, Self::Balance];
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

const REPLICATION_FACTOR: ClusterSetting = own(
    "default.replication.factor",
    Kind::Count { min: 1, max: MAX_REPLICAS as i64 },
    None,
    "The replicas of a new topic that asks for no number. Its creation waits until that many brokers have \
     registered. If this is not set, the topic gets 3, or one on each broker and the rest as brokers join.",
);
const ABSENT_REPLICA_WAIT: ClusterSetting = own(
    "election.absent.replica.wait.ms",
    Kind::time_from(1000),
    Some(5 * MINUTE_MS),
    "When all in-sync replicas of a partition were down and one is back, how long it waits for another to compare \
     logs with. After that it leads, unless there is evidence that it has lost records.",
);
const AUDIT: ClusterSetting = own(
    "audit.enable",
    Kind::Choice(&["false", "true"]),
    Some(1),
    "Whether a cluster with logins keeps an audit trail. Only an administrator may change it.",
);
const AUDIT_RETENTION: ClusterSetting = own(
    "audit.retention.ms",
    Kind::time_from(DAY_MS),
    Some(30 * DAY_MS),
    "How long the audit trail keeps an event. Only an administrator may change it.",
);
const REPAIR_AFTER: ClusterSetting = own(
    "auto.repair.after.ms",
    Kind::Time { min: 1000, max: 30 * DAY_MS },
    Some(15 * MINUTE_MS),
    "How long a broker is gone before its replicas are rebuilt on the others. An imbalance must last a third of this.",
);
const REPAIR_MODE: ClusterSetting = own(
    RepairMode::SETTING,
    Kind::Choice(&RepairMode::NAMES),
    Some(RepairMode::Balance as i64),
    "What self-repair does. `repair` rebuilds the replicas of a broker that is gone. `balance` also relieves full disks \
     and evens out the brokers. `advise` only says what it would move, and `off` does nothing.",
);
const BACKUP_INTERVAL: ClusterSetting = own(
    "backup.interval.ms",
    Kind::Time { min: 100, max: DAY_MS },
    Some(MINUTE_MS),
    "With an object store, how often a recovery point is made. A restore loses what was written after its point.",
);
const BACKUP_RETENTION: ClusterSetting = own(
    "backup.retention.ms",
    Kind::time_from(0),
    Some(DAY_MS),
    "How long a recovery point is kept, with the records that have been deleted since. The newest is always kept.",
);
const STEADY_PERIOD: ClusterSetting = own(
    "clock.steady.period.ms",
    Kind::Time { min: 0, max: DAY_MS },
    Some(10 * MINUTE_MS),
    "How long a broker deletes nothing by age after the clocks of most nodes have jumped together, or after it \
     starts more than 2 hours later than it last ran.",
);
const DELETED_RETENTION: ClusterSetting = own(
    "deleted.topic.retention.ms",
    Kind::Time { min: 0, max: 30 * DAY_MS },
    Some(HOUR_MS),
    "How long a deleted topic can be restored, up to 30 days. With 0 a deletion erases the topic at once. A change \
     also applies to the topics that are deleted already.",
);
const CREATE_DEAD_LETTER_TOPICS: ClusterSetting = own(
    "errors.deadletterqueue.auto.create.topics.enable",
    Kind::BOOLEAN,
    Some(0),
    "With `true` a dead-letter topic that does not exist is created when a group's settings name it.",
);
const DEFAULT_DEAD_LETTER_PREFIX: &str = "dlq.";
pub(crate) const DEAD_LETTER_PREFIX: ClusterSetting = ClusterSetting {
    name: "errors.deadletterqueue.topic.name.prefix",
    topic_name: None,
    form: Form::Prefix { default: DEFAULT_DEAD_LETTER_PREFIX },
    doc: "What the name of every dead-letter topic must start with. An empty value allows any name.",
};
const INITIAL_DELAY: ClusterSetting = own(
    "group.initial.rebalance.delay.ms",
    Kind::Time { min: 0, max: 2 * MINUTE_MS },
    Some(0),
    "How long a classic group that was empty waits for more members before its first rebalance. Each one that \
     joins starts the wait again, up to the rebalance timeout.",
);
const MAX_SESSION: ClusterSetting = own(
    "group.max.session.timeout.ms",
    SESSION,
    Some(30 * MINUTE_MS),
    "The longest session timeout with which a member may join a classic group.",
);
const MIN_SESSION: ClusterSetting = own(
    "group.min.session.timeout.ms",
    SESSION,
    Some(1000),
    "The shortest session timeout with which a member may join a classic group.",
);
const PARTITIONS: ClusterSetting = own(
    "num.partitions",
    Kind::Count { min: 1, max: MAX_PARTITIONS_PER_TOPIC as i64 },
    Some(1),
    "The partitions of a new topic that asks for no number.",
);
const OFFSET_RETENTION: ClusterSetting = own(
    "offsets.retention.minutes",
    Kind::Minutes,
    Some(7 * DAY_MS / MINUTE_MS),
    "How long a committed offset outlives both its commit and the last member of its group. In a live group, an offset \
     that is this old goes once no member has subscribed to its topic for a day, or for this long if that is shorter.",
);
const PRODUCER_EXPIRY: ClusterSetting = own(
    "producer.id.expiration.ms",
    Kind::time_from(1000),
    Some(DAY_MS),
    "How long after its last batch a partition remembers an idempotent producer. Keep it above the producers' \
     `delivery.timeout.ms`, within which they retry.",
);
const MAX_TRANSACTION_TIMEOUT: ClusterSetting = own(
    "transaction.max.timeout.ms",
    Kind::Time { min: 1, max: i32::MAX as i64 },
    Some(HOUR_MS),
    "The longest timeout that a transactional producer may ask for. An open transaction holds up readers of \
     committed records for up to its timeout.",
);
const TRANSACTIONAL_ID_EXPIRY: ClusterSetting = own(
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterSettings {
    values: Values,
    /// Under the topic settings' names.
    topic_defaults: Arc<Values>,
    internal_topic_defaults: Arc<Values>,
}

impl ClusterSettings {
    pub(crate) fn new(values: Values) -> ClusterSettings {
        let defaults: Values = (CLUSTER_TABLE.iter())
            .filter_map(|setting| Some((setting.topic_name?.to_owned(), values.get(setting.name)?.clone())))
            .collect();
        let mut internal = defaults.clone();
        internal.retain(|name, _| name == MIN_IN_SYNC);
        ClusterSettings { values, topic_defaults: defaults.into(), internal_topic_defaults: internal.into() }
    }

    /// These settings with some set, and some back at their built-in values.
    pub fn with(&self, set: &Values, reset: &[String]) -> Result<ClusterSettings, Error> {
        let check_name = |name: &str| ClusterSetting::named(name).map(drop);
        let judge = |name: &str, text: &str| ClusterSetting::named(name)?.judge(text);
        let next = ClusterSettings::new(edited(&self.values, set, reset, check_name, judge)?);
        next.check().map(|()| next)
    }

    fn check(&self) -> Result<(), Error> {
        if !self.session_timeouts().is_empty() {
            return self.of_topic("", Values::new()).check();
        }
        let problem = format!("{} would be more than {}", MIN_SESSION.name, MAX_SESSION.name);
        Err(Error::new(ErrorCode::InvalidSetting, problem)
            .with_help("choose values that fit each other; one command can change both"))
    }

    /// The settings that were set, in canonical form.
    pub fn values(&self) -> &Values {
        &self.values
    }

    /// The settings of the topic `name`, if it has these of its own. An internal topic takes only
    /// `min.insync.replicas` from the cluster: a default meant for records must not weaken or expire the
    /// state of every group and transaction.
    pub fn of_topic(&self, name: &str, overrides: Values) -> Settings {
        if name == AUDIT_TOPIC {
            let mut defaults = Values::clone(&self.internal_topic_defaults);
            defaults.insert("retention.ms".into(), self.time(&AUDIT_RETENTION).as_millis().to_string());
            return Settings::new(overrides, defaults.into());
        }
        let is_internal = INTERNAL_TOPICS.contains(&name);
        let defaults = if is_internal { &self.internal_topic_defaults } else { &self.topic_defaults };
        Settings::new(overrides, defaults.clone())
    }

    pub fn audits(&self) -> bool {
        self.get(&AUDIT) == Some(1)
    }

    pub fn repair_after(&self) -> Duration {
        self.time(&REPAIR_AFTER)
    }

    pub fn repair_mode(&self) -> RepairMode {
        RepairMode::ALL[self.get(&REPAIR_MODE).unwrap_or_default() as usize]
    }

    pub fn backup_interval(&self) -> Duration {
        self.time(&BACKUP_INTERVAL)
    }

    pub fn backup_retention(&self) -> Duration {
        self.time(&BACKUP_RETENTION)
    }

    pub fn partitions(&self) -> u32 {
        self.get(&PARTITIONS).unwrap_or(1) as u32
    }

    pub fn replication_factor(&self) -> Option<usize> {
        self.get(&REPLICATION_FACTOR).map(|count| count as usize)
    }

    /// The default number of replicas, given enough brokers.
    pub fn wanted_replicas(&self) -> usize {
        self.replication_factor().unwrap_or(DEFAULT_REPLICAS)
    }

    /// The fewest replicas with which a topic that takes the default count is created, or 0 for any.
    pub fn least_default_replicas(&self) -> usize {
        let minimum = || self.of_topic("", Values::new()).wanted_in_sync(0).min(DEFAULT_REPLICAS);
        self.replication_factor().unwrap_or_else(minimum)
    }

    pub fn absent_replica_wait(&self) -> Duration {
        self.time(&ABSENT_REPLICA_WAIT)
    }

    pub fn steady_clock_period(&self) -> Duration {
        self.time(&STEADY_PERIOD)
    }

    pub(crate) fn deleted_topic_retention(&self) -> Duration {
        self.time(&DELETED_RETENTION)
    }

    pub fn initial_rebalance_delay(&self) -> Duration {
        self.time(&INITIAL_DELAY)
    }

    pub fn session_timeouts(&self) -> RangeInclusive<Duration> {
        self.time(&MIN_SESSION)..=self.time(&MAX_SESSION)
    }

    pub fn offset_retention(&self) -> Duration {
        Duration::from_secs((self.get(&OFFSET_RETENTION).unwrap_or_default() as u64).saturating_mul(60))
    }

    pub fn dead_letter_prefix(&self) -> &str {
        self.values.get(DEAD_LETTER_PREFIX.name).map_or(DEFAULT_DEAD_LETTER_PREFIX, String::as_str)
    }

    pub fn creates_dead_letter_topics(&self) -> bool {
        self.get(&CREATE_DEAD_LETTER_TOPICS) == Some(1)
    }

    pub fn producer_expiry(&self) -> Duration {
        self.time(&PRODUCER_EXPIRY)
    }

    pub fn max_transaction_timeout(&self) -> Duration {
        self.time(&MAX_TRANSACTION_TIMEOUT)
    }

    pub fn transactional_id_expiry(&self) -> Duration {
        self.time(&TRANSACTIONAL_ID_EXPIRY)
    }

    fn time(&self, setting: &ClusterSetting) -> Duration {
        Duration::from_millis(self.get(setting).unwrap_or_default() as u64)
    }

    fn get(&self, setting: &ClusterSetting) -> Option<i64> {
        let Form::Honoured { kind, default } = setting.form else { return None };
        self.values.get(setting.name).and_then(|text| kind.stored(text)).or(default)
    }
}

#[cfg(test)]
mod tests {
    use raftline_proto::v1::SettingSource;

    use super::*;
    use crate::{Durability, OFFSETS_TOPIC};

    fn values(pairs: &[(&str, &str)]) -> Values {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn with(pairs: &[(&str, &str)]) -> Result<ClusterSettings, Error> {
        ClusterSettings::default().with(&values(pairs), &[])
    }

    #[test]
    fn a_topic_takes_each_default_that_it_does_not_override() {
        let cluster = with(&[("log.retention.ms", "30d"), ("log.segment.bytes", "1MiB")]).unwrap();
        let topic = cluster.of_topic("t", values(&[("segment.bytes", "4096")]));
        assert_eq!(
            (topic.retention_age, topic.segment_bytes),
            (Some(Duration::from_secs(30 * 86_400)), 4096)
        );
        let sources =
            ["segment.bytes", "retention.ms", "segment.ms"].map(|name| topic.given(name).map(|it| it.1));
        assert_eq!(sources, [Some(SettingSource::Topic), Some(SettingSource::Cluster), None]);
        assert_eq!(topic.with(&Values::new(), &["segment.bytes".into()]).unwrap().segment_bytes, 1 << 20);
    }

    #[test]
    fn an_internal_topic_takes_only_the_minimum_of_in_sync_replicas() {
        let cluster = with(&[("log.durability", "replicated"), (MIN_IN_SYNC, "3")]).unwrap();
        let offsets = cluster.of_topic(OFFSETS_TOPIC, Values::new());
        assert_eq!((offsets.durability, offsets.min_in_sync(3)), (Durability::Fsync, 3));
    }

    #[test]
    fn a_bad_name_or_value_is_refused_by_name() {
        let refusal = |pairs| with(pairs).unwrap_err();
        let topic_name = refusal(&[("retention.ms", "1d")]);
        assert_eq!(topic_name.message, "\"retention.ms\" is not a cluster setting");
        assert_eq!(topic_name.help.unwrap(), "the default for all topics is called log.retention.ms");
        assert_eq!(
            refusal(&[("num.partitions", "0")]).message,
            "bad value for num.partitions: 0 is less than 1"
        );
        assert!(refusal(&[("log.preallocate", "maybe")]).message.contains("log.preallocate"));
        assert!(refusal(&[("offsets.retention.minutes", "90s")]).message.contains("whole number of minutes"));
    }

    #[test]
    fn settings_that_contradict_each_other_are_refused() {
        assert!(with(&[("group.min.session.timeout.ms", "1h")]).is_err());
        assert!(with(&[("log.flush.interval.messages", "1"), ("log.durability", "replicated")]).is_err());
    }

    #[test]
    fn a_bare_retention_of_offsets_is_in_minutes() {
        for text in ["120", "2h"] {
            let cluster = with(&[("offsets.retention.minutes", text)]).unwrap();
            assert_eq!(cluster.values()["offsets.retention.minutes"], "120");
            assert_eq!(cluster.offset_retention(), Duration::from_secs(7200));
        }
    }

    #[test]
    fn the_manual_has_every_setting_as_the_table_does() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cluster-settings.md"))
                .unwrap();
        for setting in &*CLUSTER_TABLE {
            let default = setting.built_in().map(|value| format!("`{}`", setting.display(&value)));
            let expected = match (setting.form, setting.topic_name) {
                (Form::Ignored(_), _) => format!("`{}`", setting.name),
                (_, Some(of_topic)) => format!("| `{}` | `{of_topic}` |", setting.name),
                (_, None) => {
                    format!("| `{}` | {} | {} |", setting.name, default.unwrap_or_default(), setting.doc)
                }
            };
            assert!(manual.contains(&expected), "docs/cluster-settings.md lacks: {expected}");
        }
    }
}
