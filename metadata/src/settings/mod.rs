//! Topic settings. One table drives their validation, their defaults, `describe` and the docs.

mod inert;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::units::{format_duration, format_size, parse_duration, parse_size};
use raftline_proto::{Error, ErrorCode, ids};

pub use inert::{Accepts, INERT, Inert};
pub use table::TABLE;

/// How Kafka writes "no limit".
const UNLIMITED: i64 = -1;
/// A ratio is kept as a whole number of these parts.
const RATIO_PARTS: f64 = 1e6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    #[default]
    Fsync,
    Replicated,
}

/// A topic's settings: the ones that were set, and the typed value of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    overrides: BTreeMap<String, String>,
    min_in_sync: Option<usize>,
    /// The two halves of `cleanup.policy`.
    pub deletes: bool,
    pub compacts: bool,
    pub delete_retention: Duration,
    pub min_compaction_lag: Duration,
    pub max_compaction_lag: Option<Duration>,
    min_dirty_parts: i64,
    pub durability: Durability,
    pub max_batch_bytes: usize,
    pub log_append_time: bool,
    /// How far a record's time may be from the broker's.
    pub max_ms_ahead: i64,
    pub max_ms_behind: i64,
    pub retention_age: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub segment_age: Duration,
    pub segment_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Milliseconds. A minimum of -1 allows "no limit".
    Time {
        min: i64,
    },
    /// Bytes. A minimum of -1 allows "no limit".
    Size {
        min: i64,
        max: i64,
    },
    Count {
        min: i64,
        max: i64,
    },
    /// The value is the position of the choice.
    Choice(&'static [&'static str]),
    /// Any of the choices, with commas between them. The value has a bit for each.
    List(&'static [&'static str]),
    /// From 0 to 1.
    Ratio,
}

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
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

    pub fn parse(&self, text: &str) -> Result<i64, Error> {
        let invalid = |cause: String| {
            Error::new(ErrorCode::InvalidSetting, format!("bad value for {}: {cause}", self.name))
        };
        let text = text.trim();
        let (min, max) = match self.kind {
            Kind::Time { min } => (min, i64::MAX),
            Kind::Size { min, max } | Kind::Count { min, max } => (min, max),
            Kind::Choice(choices) => return position(choices, text).map_err(invalid),
            Kind::List(choices) => {
                let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
                return items
                    .try_fold(0, |bits, item| Ok(bits | 1 << position(choices, item)?))
                    .map_err(invalid);
            }
            Kind::Ratio => {
                let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                let parts = ratio.map(|ratio| (ratio * RATIO_PARTS).round() as i64);
                return parts.ok_or_else(|| invalid(format!("{text:?} is not a number from 0 to 1")));
            }
        };
        let value = match (text.parse::<i128>(), self.kind) {
            (Ok(number), _) => number,
            _ if min == UNLIMITED && text.eq_ignore_ascii_case("unlimited") => UNLIMITED.into(),
            (_, Kind::Time { .. }) if text.eq_ignore_ascii_case("unlimited") => i64::MAX.into(),
            (_, Kind::Time { .. }) => parse_duration(text).map_err(invalid)?.as_millis() as i128,
            (_, Kind::Size { .. }) => parse_size(text).map_err(invalid)?.into(),
            _ => return Err(invalid(format!("{text:?} is not a whole number"))),
        };
        if value < min.into() {
            let least = if min == UNLIMITED { "-1, which means no limit".into() } else { self.display(min) };
            Err(invalid(format!("{text} is less than {least}")))
        } else if value > max.into() {
            Err(invalid(format!("{text} is more than {}", self.display(max))))
        } else {
            Ok(value as i64)
        }
    }

    /// The value as it is stored, and as Kafka writes it.
    pub fn canonical(&self, value: i64) -> String {
        match self.kind {
            Kind::Choice(choices) => choices[value as usize].to_owned(),
            Kind::List(choices) => {
                let chosen = choices.iter().enumerate().filter(|(bit, _)| value & 1 << bit != 0);
                chosen.map(|(_, choice)| *choice).collect::<Vec<_>>().join(",")
            }
            Kind::Ratio => (value as f64 / RATIO_PARTS).to_string(),
            _ => value.to_string(),
        }
    }

    /// The value with a unit. It parses back to the same.
    pub fn display(&self, value: i64) -> String {
        match self.kind {
            Kind::Time { .. } | Kind::Size { .. } if value == UNLIMITED => "unlimited".into(),
            Kind::Time { .. } if value == i64::MAX => "unlimited".into(),
            Kind::Time { .. } => format_duration(Duration::from_millis(value as u64)),
            Kind::Size { .. } => format_size(value as u64),
            _ => self.canonical(value),
        }
    }
}

fn position(choices: &[&str], text: &str) -> Result<i64, String> {
    let position = choices.iter().position(|choice| choice.eq_ignore_ascii_case(text));
    position
        .map(|position| position as i64)
        .ok_or_else(|| format!("{text:?} is not one of {}", ids::list(choices)))
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Settings {
            overrides: BTreeMap::new(),
            min_in_sync: None,
            deletes: false,
            compacts: false,
            delete_retention: Duration::ZERO,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: None,
            min_dirty_parts: 0,
            durability: Durability::default(),
            max_batch_bytes: 0,
            log_append_time: false,
            max_ms_ahead: 0,
            max_ms_behind: 0,
            retention_age: None,
            retention_bytes: None,
            segment_age: Duration::ZERO,
            segment_bytes: 0,
        };
        for definition in TABLE {
            if let Some(default) = definition.default {
                (definition.store)(&mut settings, default);
            }
        }
        settings
    }
}

impl Settings {
    /// These settings with some set, and some back at their defaults.
    pub fn with(&self, set: &BTreeMap<String, String>, reset: &[String]) -> Result<Settings, Error> {
        for name in reset {
            if Inert::named(name).is_none() {
                Definition::named(name)?;
            }
            if set.contains_key(name) {
                return Err(Error::new(ErrorCode::InvalidSetting, format!("{name} is both set and reset")));
            }
        }
        let mut next = Settings::default();
        for (name, text) in self.overrides.iter().filter(|(name, _)| !reset.contains(name)).chain(set) {
            if let Some(inert) = Inert::named(name) {
                next.overrides.insert(name.clone(), inert.check(text)?);
                continue;
            }
            let definition = Definition::named(name)?;
            let value = definition.parse(text)?;
            (definition.store)(&mut next, value);
            next.overrides.insert(name.clone(), definition.canonical(value));
        }
        inert::check_flushing(&next)?;
        Ok(next)
    }

    /// The settings that were set, in canonical form.
    pub fn overrides(&self) -> &BTreeMap<String, String> {
        &self.overrides
    }

    /// `min.insync.replicas` for a partition with this many replicas.
    pub fn min_in_sync(&self, replicas: usize) -> usize {
        self.min_in_sync.unwrap_or(replicas.div_ceil(2))
    }

    pub fn min_dirty_ratio(&self) -> f64 {
        self.min_dirty_parts as f64 / RATIO_PARTS
    }

    /// The value in force for a topic with this many replicas.
    pub fn value(&self, definition: &Definition, replicas: usize) -> i64 {
        let set = self.overrides.get(definition.name).and_then(|text| definition.parse(text).ok());
        set.or(definition.default).unwrap_or(self.min_in_sync(replicas) as i64)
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
        assert_eq!(message("segment.bytes", "12"), "bad value for segment.bytes: 12 is less than 1KiB");
        assert_eq!(
            message("max.message.bytes", "1GiB"),
            "bad value for max.message.bytes: 1GiB is more than 32MiB"
        );
        assert!(message("retention.ms", "99999999999999999999").contains("is more than"));
    }

    #[test]
    fn a_list_is_read_in_any_order_and_a_ratio_must_be_one() {
        let both = with("cleanup.policy", "delete, compact").unwrap();
        assert_eq!(
            (both.compacts, both.deletes, both.overrides()["cleanup.policy"].as_str()),
            (true, true, "compact,delete")
        );
        assert!(with("cleanup.policy", "compact,shred").is_err());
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
            let default = setting.default.map(|value| format!("`{}`", setting.display(value)));
            format!("| `{}` | {} | {} |", setting.name, default.unwrap_or_default(), setting.doc)
        });
        let rows: Vec<_> = manual.lines().filter(|line| line.starts_with("| `")).collect();
        assert_eq!(rows, expected.collect::<Vec<_>>());
    }

    #[test]
    fn every_default_parses_back_from_how_it_is_shown() {
        for definition in TABLE {
            let value = Settings::default().value(definition, 3);
            assert_eq!(definition.parse(&definition.display(value)), Ok(value), "{}", definition.name);
        }
    }
}
