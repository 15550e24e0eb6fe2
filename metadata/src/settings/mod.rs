//! The settings of topics, groups and the cluster. Tables drive their validation, defaults, `describe` and docs.
//!
//! A value is judged once, when a user gives it, and is then stored as text. Reading it from the metadata log
//! never fails, so no later change of a name or a limit can make an old log unreadable.

mod cluster;
pub mod cluster_table;
mod group;
pub mod group_table;
mod ignored;
mod kind;
mod queue_start;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::Compression;
use raftline_proto::v1::SettingSource;
use raftline_proto::{Error, ErrorCode, ids};

pub use cluster::{ClusterSettings, DEFAULT_REPLICAS};
pub use group::GroupSettings;
pub use ignored::{Accepts, IGNORED, Ignored};
pub use kind::Kind;
pub use queue_start::QueueStart;
pub use table::{TABLE, TAKES_DEAD_LETTERS};

/// Kafka 4 has dropped these. Its clients are shown one only where it is set.
pub const RETIRED: [&str; 3] =
    ["message.downconversion.enable", "message.format.version", "message.timestamp.difference.max.ms"];

/// Settings by name, in the form in which they are stored.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    #[default]
    Fsync,
    Replicated,
}

/// A topic's settings: the ones that were set, and the typed value in force for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    overrides: Values,
    /// The cluster's, under the topic settings' names.
    defaults: Arc<Values>,
    min_in_sync: Option<usize>,
    /// The two halves of `cleanup.policy`.
    pub deletes: bool,
    pub compacts: bool,
    pub delete_retention: Duration,
    pub min_compaction_lag: Duration,
    pub max_compaction_lag: Option<Duration>,
    min_dirty_parts: i64,
    /// Against deletion.
    pub is_protected: bool,
    pub durability: Durability,
    pub takes_dead_letters: bool,
    /// `None` keeps each producer's.
    codec: Option<Compression>,
    gzip_level: i32,
    lz4_level: i32,
    zstd_level: i32,
    pub max_batch_bytes: usize,
    /// Within a compressed batch.
    pub max_record_bytes: usize,
    pub log_append_time: bool,
    /// How far a record's time may be from the broker's.
    pub max_ms_ahead: i64,
    pub max_ms_behind: i64,
    pub retention_age: Option<Duration>,
    pub retention_bytes: Option<u64>,
    /// It is copied to the object store, if the cluster has one.
    pub is_archived: bool,
    pub local_retention_age: Option<Duration>,
    pub local_retention_bytes: Option<u64>,
    pub segment_age: Duration,
    pub segment_bytes: u64,
}

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    /// The name of its cluster-wide default.
    pub cluster_name: &'static str,
    pub kind: Kind,
    /// `None` if it depends on the topic.
    pub default: Option<i64>,
    pub doc: &'static str,
    store: fn(&mut Settings, i64),
}

impl Definition {
    pub fn named(name: &str) -> Result<&'static Definition, Error> {
        TABLE.iter().find(|definition| definition.name == name).ok_or_else(|| {
            Error::new(ErrorCode::InvalidSetting, format!("{name:?} is not a topic setting")).with_help(
                format!("the settings are {}", ids::list(TABLE.iter().map(|definition| definition.name))),
            )
        })
    }
}

/// `old` with some values set and some taken out. `judge` gives the stored form of a new value, and
/// `check_name` refuses a name that is unknown. What is neither set nor reset is kept as it is.
fn edited(
    old: &Values,
    set: &Values,
    reset: &[String],
    check_name: impl Fn(&str) -> Result<(), Error>,
    judge: impl Fn(&str, &str) -> Result<String, Error>,
) -> Result<Values, Error> {
    let mut values = old.clone();
    for name in reset {
        if set.contains_key(name) {
            return Err(Error::new(ErrorCode::InvalidSetting, format!("{name} is both set and reset")));
        } else if values.remove(name).is_none() {
            check_name(name)?;
        }
    }
    for (name, text) in set {
        values.insert(name.clone(), judge(name, text)?);
    }
    Ok(values)
}

impl Default for Settings {
    fn default() -> Self {
        Settings::new(Values::new(), Arc::default())
    }
}

impl Settings {
    fn new(overrides: Values, defaults: Arc<Values>) -> Settings {
        let mut settings = Settings {
            overrides,
            defaults,
            min_in_sync: None,
            deletes: false,
            compacts: false,
            delete_retention: Duration::ZERO,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: None,
            min_dirty_parts: 0,
            is_protected: false,
            durability: Durability::default(),
            takes_dead_letters: false,
            codec: None,
            gzip_level: 0,
            lz4_level: 0,
            zstd_level: 0,
            max_batch_bytes: 0,
            max_record_bytes: 0,
            log_append_time: false,
            max_ms_ahead: 0,
            max_ms_behind: 0,
            retention_age: None,
            retention_bytes: None,
            is_archived: false,
            local_retention_age: None,
            local_retention_bytes: None,
            segment_age: Duration::ZERO,
            segment_bytes: 0,
        };
        for definition in TABLE {
            if let Some(value) = settings.fixed_value(definition) {
                (definition.store)(&mut settings, value);
            }
        }
        settings
    }

    /// These settings with some set, and some back at their defaults.
    pub fn with(&self, set: &Values, reset: &[String]) -> Result<Settings, Error> {
        let check_name =
            |name: &str| Ignored::named(name).map_or_else(|| Definition::named(name).map(drop), |_| Ok(()));
        let judge = |name: &str, text: &str| match Ignored::named(name) {
            Some(ignored) => ignored.check(name, text),
            None => Definition::named(name).and_then(|it| it.kind.judge(name, text)),
        };
        let next =
            Settings::new(edited(&self.overrides, set, reset, check_name, judge)?, self.defaults.clone());
        next.check().map(|()| next)
    }

    /// Checks that the values fit each other.
    pub fn check(&self) -> Result<(), Error> {
        ignored::check_flushing(self)
    }

    /// The settings that the topic has of its own, in canonical form.
    pub fn overrides(&self) -> &Values {
        &self.overrides
    }

    /// What a topic must have of its own to behave as this one, where it would otherwise have `defaults`.
    pub fn overrides_under(&self, defaults: &Settings) -> Values {
        let differing = TABLE.iter().filter_map(|definition| {
            let value =
                self.fixed_value(definition).filter(|it| Some(*it) != defaults.fixed_value(definition))?;
            Some((definition.name.to_owned(), definition.kind.canonical(value)))
        });
        differing.chain(self.overrides.clone()).collect()
    }

    /// The settings that it has from the cluster.
    pub fn inherited(&self) -> impl Iterator<Item = (&String, &String)> {
        self.defaults.iter().filter(|(name, _)| !self.overrides.contains_key(*name))
    }

    /// The cluster's default for a setting, whether or not the topic overrides it.
    pub fn cluster_default(&self, name: &str) -> Option<&str> {
        self.defaults.get(name).map(String::as_str)
    }

    /// The value that the topic or else the cluster gives a setting, and which of them does.
    pub fn given(&self, name: &str) -> Option<(&str, SettingSource)> {
        let own = self.overrides.get(name).map(|value| (value.as_str(), SettingSource::Topic));
        own.or_else(|| Some((self.cluster_default(name)?, SettingSource::Cluster)))
    }

    /// How many of a partition's `replicas` must be in sync for it to commit.
    pub fn min_in_sync(&self, replicas: usize) -> usize {
        self.wanted_in_sync(replicas).min(replicas)
    }

    /// `min.insync.replicas`, which may be more than there are `replicas`.
    pub fn wanted_in_sync(&self, replicas: usize) -> usize {
        self.min_in_sync.unwrap_or(replicas.div_ceil(2))
    }

    /// The codec and level to which a batch with the codec `sent` is converted, if any.
    pub fn conversion(&self, sent: Compression) -> Option<(Compression, Option<i32>)> {
        let codec = self.codec.filter(|codec| *codec != sent)?;
        let level = match codec {
            Compression::Gzip => Some(self.gzip_level),
            Compression::Lz4 => Some(self.lz4_level),
            Compression::Zstd => Some(self.zstd_level),
            Compression::None | Compression::Snappy => None,
        };
        Some((codec, level))
    }

    pub fn min_dirty_ratio(&self) -> f64 {
        self.min_dirty_parts as f64 / kind::RATIO_PARTS
    }

    /// Whether these settings may delete records that `old` keeps.
    pub fn deletes_more_than(&self, old: &Settings) -> bool {
        fn is_tighter<T: Ord>(new: Option<T>, old: Option<T>) -> bool {
            new.is_some_and(|new| old.is_none_or(|old| new < old))
        }
        let age = is_tighter(self.retention_age, old.retention_age.filter(|_| old.deletes));
        let size = is_tighter(self.retention_bytes, old.retention_bytes.filter(|_| old.deletes));
        (self.deletes && (age || size)) || (self.compacts && !old.compacts)
    }

    /// The value in force for a topic with this many replicas.
    pub fn value(&self, definition: &Definition, replicas: usize) -> i64 {
        self.fixed_value(definition).unwrap_or(self.wanted_in_sync(replicas) as i64)
    }

    fn fixed_value(&self, definition: &Definition) -> Option<i64> {
        self.given(definition.name).and_then(|(text, _)| definition.kind.stored(text)).or(definition.default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, Error> {
        Settings::default().with(&[(name.into(), value.into())].into(), &[])
    }

    #[test]
    fn units_are_stored_as_plain_numbers() {
        assert_eq!(with("retention.ms", "2d").unwrap().overrides()["retention.ms"], "172800000");
        assert_eq!(with("segment.bytes", "10MiB").unwrap().segment_bytes, 10 << 20);
        assert_eq!(with("retention.ms", "-1").unwrap().retention_age, None);
    }

    #[test]
    fn a_bad_setting_names_the_cause() {
        let message = |name, value| with(name, value).unwrap_err().message;
        assert_eq!(message("retention", "1"), "\"retention\" is not a topic setting");
        assert_eq!(
            message("durability", "fast"),
            "bad value for durability: \"fast\" is not one of fsync, replicated"
        );
        assert_eq!(message("segment.bytes", "12"), "bad value for segment.bytes: 12 is less than 14B");
        assert_eq!(
            message("compression.zstd.level", "23"),
            "bad value for compression.zstd.level: 23 is more than 22"
        );
        assert!(message("retention.ms", "99999999999999999999").contains("is too large"));
    }

    #[test]
    fn a_list_is_read_in_any_order_and_a_ratio_must_be_one() {
        let both = with("cleanup.policy", "delete, compact").unwrap();
        assert_eq!(
            (both.compacts, both.deletes, both.overrides()["cleanup.policy"].as_str()),
            (true, true, "delete,compact")
        );
        assert!(with("cleanup.policy", "compact,shred").is_err());
        assert_eq!(with("cleanup.policy", "none").unwrap(), with("cleanup.policy", "").unwrap());
        assert_eq!(with("min.cleanable.dirty.ratio", "0.01").unwrap().min_dirty_ratio(), 0.01);
        for bad in ["1.5", "-0.1", "NaN", "half"] {
            assert!(with("min.cleanable.dirty.ratio", bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_kafka_setting_with_no_use_here_is_kept_if_harmless_and_else_refused_by_name() {
        assert_eq!(with("segment.jitter.ms", "5").unwrap().overrides()["segment.jitter.ms"], "5");
        assert!(with("unclean.leader.election.enable", "FALSE").is_ok());
        for (name, value) in
            [("unclean.leader.election.enable", "true"), ("preallocate", "maybe"), ("flush.ms", "soon")]
        {
            assert!(with(name, value).unwrap_err().message.contains(name));
        }
        let flushed = with("flush.messages", "1").unwrap();
        assert!(flushed.with(&[("durability".into(), "replicated".into())].into(), &[]).is_err());
    }

    #[test]
    fn what_any_kafka_from_2_8_on_accepts_is_kept_as_it_was_given() {
        for (name, value) in [
            ("max.message.bytes", "2147483647"),
            ("max.message.bytes", "0"),
            ("segment.bytes", "14"),
            ("retention.bytes", "-2"),
            ("min.insync.replicas", "100"),
            ("min.cleanable.dirty.ratio", "0.00000001"),
            ("message.format.version", "0.10.2-IV0"),
            ("message.downconversion.enable", "false"),
            ("remote.storage.enable", "true"),
            ("compression.zstd.level", "-131072"),
        ] {
            assert_eq!(with(name, value).unwrap().overrides()[name], value);
        }
        assert_eq!(with("max.message.bytes", "50MiB").unwrap().max_batch_bytes, 32 << 20);
        assert_eq!(with("retention.bytes", "-2").unwrap().retention_bytes, None);
        assert_eq!(with("min.insync.replicas", "100").unwrap().min_in_sync(3), 3);
    }

    #[test]
    fn the_old_limit_on_timestamps_stands_in_for_each_new_one_that_is_not_set() {
        let old = with("message.timestamp.difference.max.ms", "5").unwrap();
        let both = old.with(&[("message.timestamp.after.max.ms".into(), "7".into())].into(), &[]).unwrap();
        assert_eq!([old, both].map(|it| (it.max_ms_behind, it.max_ms_ahead)), [(5, 5), (5, 7)]);
    }

    #[test]
    fn stored_values_are_kept_and_honoured_even_if_a_user_could_not_give_them() {
        let stored = [("segment.bytes", "12"), ("added.later", "on")].map(|(k, v)| (k.into(), v.into()));
        let settings = Settings::new(stored.into(), Arc::default());
        let changed = settings.with(&[("retention.ms".into(), "1".into())].into(), &[]).unwrap();
        assert_eq!((changed.segment_bytes, changed.overrides().len()), (12, 3));
        assert_eq!(changed.with(&Values::new(), &["added.later".into()]).unwrap().overrides().len(), 2);
    }

    #[test]
    fn only_a_tighter_limit_or_a_new_policy_deletes_more() {
        let deletes_more = |name, value| with(name, value).unwrap().deletes_more_than(&Settings::default());
        assert!(deletes_more("retention.ms", "1d") && deletes_more("retention.bytes", "1GiB"));
        assert!(deletes_more("cleanup.policy", "compact"));
        assert!(!deletes_more("retention.ms", "8d") && !deletes_more("retention.ms", "-1"));
        assert!(Settings::default().deletes_more_than(&with("cleanup.policy", "compact").unwrap()));
    }

    #[test]
    fn a_reset_brings_back_the_default() {
        let changed = with("durability", "replicated").unwrap();
        assert_eq!(changed.with(&BTreeMap::new(), &["durability".into()]).unwrap(), Settings::default());
    }

    #[test]
    fn the_default_minimum_is_half_the_replicas_rounded_up() {
        assert_eq!(
            [1, 2, 3, 4, 5].map(|replicas| Settings::default().min_in_sync(replicas)),
            [1, 1, 2, 2, 3]
        );
    }

    #[test]
    fn the_manual_has_every_setting_as_the_table_does() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/topics.md")).unwrap();
        let expected = TABLE.iter().map(|setting| {
            let default = setting.default.map(|value| format!("`{}`", setting.kind.display(value)));
            format!("| `{}` | {} | {} |", setting.name, default.unwrap_or_default(), setting.doc)
        });
        let rows: Vec<_> = manual.lines().filter(|line| line.starts_with("| `")).collect();
        assert_eq!(rows, expected.collect::<Vec<_>>());
    }

    #[test]
    fn every_default_parses_back_from_how_it_is_shown() {
        for definition in TABLE {
            let value = Settings::default().value(definition, 3);
            assert_eq!(definition.kind.parse(definition.name, &definition.kind.display(value)), Ok(value));
        }
    }
}
