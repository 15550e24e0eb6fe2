//! The values of `share.auto.offset.reset`.

use std::time::Duration;

const BY_DURATION: &str = "by_duration:";
const MAX_TEXT_BYTES: usize = 64;
const MAX_AGO: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Where a share group begins in a partition that it has never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueStart {
    Earliest,
    Latest,
    /// At the first record that is no older than this.
    Ago(Duration),
}

impl QueueStart {
    pub(super) fn parse(text: &str) -> Result<QueueStart, String> {
        match (text, text.strip_prefix(BY_DURATION)) {
            ("earliest", _) => Ok(QueueStart::Earliest),
            ("latest", _) => Ok(QueueStart::Latest),
            _ if text.len() > MAX_TEXT_BYTES => Err(format!("it is longer than {MAX_TEXT_BYTES} bytes")),
            (_, Some(period)) => match iso_duration(&period.to_ascii_uppercase()) {
                Some(ago) if ago <= MAX_AGO => Ok(QueueStart::Ago(ago)),
                Some(_) => Err(format!("{period} is more than 100 years")),
                None => Err(format!("{period:?} is not an ISO 8601 duration, like PT30M, PT2H or P1DT12H")),
            },
            _ => Err(format!("{text:?} is not one of earliest, latest, {BY_DURATION}DURATION")),
        }
    }
}

/// `PnDTnHnMn.nS`, with at least one part. As in Java there are no months or years, whose lengths vary.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('P').filter(|rest| !rest.is_empty() && !rest.ends_with('T'))?;
    let (mut date, mut time) = text.split_once('T').unwrap_or((text, ""));
    let days = take(&mut date, 'D', 86_400)?;
    let parts = [take(&mut time, 'H', 3600)?, take(&mut time, 'M', 60)?, take(&mut time, 'S', 1)?];
    (date.is_empty() && time.is_empty()).then(|| parts.into_iter().fold(days, Duration::saturating_add))
}

/// Takes a number and its `unit` from the start of `text`. A part that is absent counts as zero.
fn take(text: &mut &str, unit: char, seconds_each: u32) -> Option<Duration> {
    let Some((number, rest)) = text.split_once(unit) else { return Some(Duration::ZERO) };
    *text = rest;
    let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || (byte == b'.' && unit == 'S'));
    let count: f64 = number.parse().ok().filter(|_| is_plain)?;
    Some(Duration::try_from_secs_f64(count * f64::from(seconds_each)).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_java_writes_them() {
        for (period, ms) in [("PT2H", 7_200_000), ("P1DT1M", 86_460_000), ("pt0.5s", 500), ("P0D", 0)] {
            let start = QueueStart::parse(&format!("by_duration:{period}"));
            assert_eq!(start, Ok(QueueStart::Ago(Duration::from_millis(ms))), "{period}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let huge = "P99999999999999999999999999D";
        for period in ["", "P", "PT", "P1DT", "2h", "PT-1H", "P1M", "PT1S1H", "PT1.5H", "PTH", "PT1H1H", huge]
        {
            assert!(QueueStart::parse(&format!("by_duration:{period}")).is_err(), "{period}");
        }
        assert!(QueueStart::parse("none").unwrap_err().contains("earliest, latest"));
    }
}
