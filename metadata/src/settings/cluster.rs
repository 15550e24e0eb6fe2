//! The settings of the whole cluster: its own, and a default for each topic setting.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::{Error, ErrorCode};

use super::cluster_table::{
    ABSENT_REPLICA_WAIT, AUDIT, AUDIT_RETENTION, BACKUP_INTERVAL, BACKUP_RETENTION, CLUSTER_TABLE,
    CREATE_DEAD_LETTER_TOPICS, ClusterSetting, DEAD_LETTER_PREFIX, DEFAULT_DEAD_LETTER_PREFIX,
    DELETED_RETENTION, Form, INITIAL_DELAY, MAX_SESSION, MAX_TRANSACTION_TIMEOUT, MIN_SESSION,
    OFFSET_RETENTION, PARTITIONS, PRODUCER_EXPIRY, REPAIR_AFTER, REPAIR_MODE, REPLICATION_FACTOR, RepairMode,
    STEADY_PERIOD, TRANSACTIONAL_ID_EXPIRY,
};
use super::{Settings, Values, edited};
use crate::{AUDIT_TOPIC, INTERNAL_TOPICS};

/// The replicas of a topic that asks for no number, unless `default.replication.factor` is set.
pub const DEFAULT_REPLICAS: usize = 3;

const MIN_IN_SYNC: &str = "min.insync.replicas";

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
