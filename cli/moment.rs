//! Points in a log as people write them: an offset, a date and time, or a while ago.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use raftline_client::Position;
use raftline_proto::units::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Offset(u64),
    UnixMs(i64),
}

impl Moment {
    /// A time with no zone is local.
    pub fn parse(text: &str) -> Result<Moment, String> {
        Moment::parse_in(text, Timestamp::now(), &TimeZone::system())
    }

    fn parse_in(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Moment, String> {
        let text = text.trim();
        if text.bytes().all(|b| b.is_ascii_digit()) {
            return text.parse().map(Moment::Offset).map_err(|error| format!("it is not an offset: {error}"));
        }
        let time = if let Ok(time) = text.parse::<Timestamp>() {
            time
        } else if let Ok(local) = text.parse::<civil::DateTime>() {
            zone.to_ambiguous_timestamp(local).unambiguous().map_err(|_| {
                "the local clock skipped or repeated that time; add a zone, like +01:00 or Z".to_owned()
            })?
        } else if let Some(ago) = length_of_time(text.strip_suffix("ago").unwrap_or(text).trim()) {
            now.checked_sub(ago).map_err(|_| "that is too long ago".to_owned())?
        } else {
            return Err(
                "write an offset like 42, a time like 2026-03-01T14:02:00Z or \"2026-03-01 14:02\", \
                        or how long ago, like 10m"
                    .into(),
            );
        };
        Ok(Moment::UnixMs(time.as_millisecond()))
    }
}

/// It must have a unit and no sign, or it could as well be meant as an offset, or as a time to come.
fn length_of_time(text: &str) -> Option<Duration> {
    let is_plain =
        text.starts_with(|first: char| first.is_ascii_digit()) && text.ends_with(char::is_alphabetic);
    parse_duration(text).ok().filter(|_| is_plain)
}

impl From<Moment> for Position {
    fn from(moment: Moment) -> Position {
        match moment {
            Moment::Offset(offset) => Position::Offset(offset),
            Moment::UnixMs(time) => Position::Time(time),
        }
    }
}

/// A moment that is no offset, in Unix milliseconds.
pub fn parse_time(text: &str) -> Result<i64, String> {
    match Moment::parse(text)? {
        Moment::UnixMs(unix_ms) => Ok(unix_ms),
        Moment::Offset(_) => Err("write a time like 2026-03-01T14:02:00Z, or how long ago, like 10m".into()),
    }
}

/// Local time to the millisecond, in a form that [`Moment::parse`] reads.
pub fn local_time(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms).map_or_else(
        |_| unix_ms.to_string(),
        |time| time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string(),
    )
}

/// RFC 3339 in UTC, for JSON.
pub fn utc_time(unix_ms: i64) -> Option<String> {
    Timestamp::from_millisecond(unix_ms).ok().map(|time| format!("{time:.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Moment, String> {
        let central_europe = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Moment::parse_in(text, "2026-03-01T13:12:00Z".parse().unwrap(), &central_europe)
    }

    #[test]
    fn a_bare_number_is_an_offset() {
        assert_eq!(parse("20260301"), Ok(Moment::Offset(20_260_301)));
    }

    #[test]
    fn every_spelling_of_a_time_gives_the_same_moment() {
        let spellings = [
            "2026-03-01T13:02:00Z",
            "2026-03-01T08:02:00-05:00",
            "2026-03-01 14:02",
            "10m",
            "10 minutes ago",
        ];
        for text in spellings {
            assert_eq!(parse(text), Ok(Moment::UnixMs(1_772_370_120_000)), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        assert!(parse("2026-10-25 02:30").unwrap_err().contains("add a zone"));
        assert!(parse("01/03/2026").unwrap_err().contains("2026-03-01"));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [
            "",
            "-5",
            "+1",
            "+10m",
            "10 ago",
            "1.5",
            "yesterday",
            "99999999999999999999999",
            "999999999y",
            "2026-02-30",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
