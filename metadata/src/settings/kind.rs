//! The kinds of value that a setting can have: how each is read, checked, stored and shown.

use std::time::Duration;

use raftline_proto::units::{format_duration, format_size, parse_duration, parse_size};
use raftline_proto::{Error, ErrorCode, ids};

/// How Kafka writes "no limit".
pub(super) const UNLIMITED: i64 = -1;
/// How an empty list is shown.
const NO_CHOICE: &str = "none";
/// A ratio is kept as a whole number of these parts.
pub(super) const RATIO_PARTS: f64 = 1e6;
pub(super) const MINUTE_MS: i64 = 60_000;
pub(super) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Milliseconds. A minimum of -1 allows "no limit".
    Time {
        min: i64,
        max: i64,
    },
    /// Whole minutes, from one up.
    Minutes,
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

impl Kind {
    pub const BOOLEAN: Kind = Kind::Choice(&["false", "true"]);

    pub(super) const fn time_from(min: i64) -> Kind {
        Kind::Time { min, max: i64::MAX }
    }

    fn bounds(self) -> (i64, i64) {
        match self {
            Kind::Time { min, max } | Kind::Size { min, max } | Kind::Count { min, max } => (min, max),
            Kind::Minutes => (1, i32::MAX.into()),
            Kind::Choice(_) | Kind::List(_) | Kind::Ratio => (0, i64::MAX),
        }
    }

    /// Reads what a user gives for the setting `name`, and checks its bounds.
    pub fn parse(self, name: &str, text: &str) -> Result<i64, Error> {
        let (text, (min, max)) = (text.trim(), self.bounds());
        let problem = match self.read(text) {
            Err(problem) => problem,
            Ok(value) if value < min.into() && min == UNLIMITED => {
                format!("{text} is less than -1, which means no limit")
            }
            Ok(value) if value < min.into() => format!("{text} is less than {}", self.display(min)),
            Ok(value) if value > i64::MAX.into() && max == i64::MAX => format!("{text} is too large"),
            Ok(value) if value > max.into() => format!("{text} is more than {}", self.display(max)),
            Ok(value) => return Ok(value as i64),
        };
        Err(Error::new(ErrorCode::InvalidSetting, format!("bad value for {name}: {problem}")))
    }

    /// Checks what a user gives, and returns it as it is stored. Tools compare that text with what they sent, so a list
    /// keeps its order, and a ratio its digits.
    pub fn judge(self, name: &str, text: &str) -> Result<String, Error> {
        let value = self.parse(name, text)?;
        Ok(match (self, text.trim().parse::<f64>()) {
            (Kind::Ratio, Ok(ratio)) => ratio.abs().to_string(),
            (Kind::List(choices), _) => {
                let mut items = Vec::new();
                for item in text.split(',').filter_map(|item| position(choices, item.trim()).ok()) {
                    items.extend(Some(choices[item as usize]).filter(|item| !items.contains(item)));
                }
                items.join(",")
            }
            _ => self.canonical(value),
        })
    }

    /// Reads a value from the metadata log. Its bounds are not checked: the release that stored it may have
    /// had others.
    pub(super) fn stored(self, text: &str) -> Option<i64> {
        self.read(text).ok()?.try_into().ok()
    }

    fn read(self, text: &str) -> Result<i128, String> {
        let is_unlimited = text.eq_ignore_ascii_case("unlimited");
        match (self, text.parse::<i128>()) {
            (Kind::Choice(choices), _) => position(choices, text),
            (Kind::List(_), _) if text.eq_ignore_ascii_case(NO_CHOICE) => Ok(0),
            (Kind::List(choices), _) => {
                let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
                items.try_fold(0, |bits, item| Ok(bits | 1 << position(choices, item)?))
            }
            (Kind::Ratio, _) => {
                let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                let parts = ratio.map(|ratio| (ratio * RATIO_PARTS).round() as i128);
                parts.ok_or_else(|| format!("{text:?} is not a number from 0 to 1"))
            }
            (_, Ok(number)) => Ok(number),
            (Kind::Time { min, .. } | Kind::Size { min, .. }, _) if is_unlimited && min <= UNLIMITED => {
                Ok(UNLIMITED.into())
            }
            (Kind::Time { .. }, _) if is_unlimited => Ok(i64::MAX.into()),
            (Kind::Time { .. }, _) => Ok(parse_duration(text)?.as_millis() as i128),
            (Kind::Minutes, _) => match (parse_duration(text)?.as_millis() as i128, i128::from(MINUTE_MS)) {
                (ms, minute) if ms % minute == 0 => Ok(ms / minute),
                _ => Err(format!("{text} is not a whole number of minutes")),
            },
            (Kind::Size { .. }, _) => Ok(parse_size(text)?.into()),
            (Kind::Count { .. }, _) => Err(format!("{text:?} is not a whole number")),
        }
    }

    /// The value with no unit.
    pub fn canonical(self, value: i64) -> String {
        match self {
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
    pub fn display(self, value: i64) -> String {
        match self {
            Kind::Time { .. } | Kind::Size { .. } if value == UNLIMITED => "unlimited".into(),
            // Kafka's -2, for a local retention that is the same as the whole.
            Kind::Time { .. } | Kind::Size { .. } if value < UNLIMITED => value.to_string(),
            Kind::List(_) if value == 0 => NO_CHOICE.into(),
            Kind::Time { .. } if value == i64::MAX => "unlimited".into(),
            Kind::Time { .. } => format_duration(Duration::from_millis(value as u64)),
            Kind::Minutes => format_duration(Duration::from_millis(value.saturating_mul(MINUTE_MS) as u64)),
            Kind::Size { .. } => format_size(value as u64),
            _ => self.canonical(value),
        }
    }
}

fn position(choices: &[&str], text: &str) -> Result<i128, String> {
    let position = choices.iter().position(|choice| choice.eq_ignore_ascii_case(text));
    position
        .map(|position| position as i128)
        .ok_or_else(|| format!("{text:?} is not one of {}", ids::list(choices)))
}
