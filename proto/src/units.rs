//! Sizes and times as people write them: `10MiB`, `7d`.

use std::time::Duration;

/// Reads a size. A bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    text.parse::<u64>()
        .or_else(|_| text.parse::<bytesize::ByteSize>().map(|size| size.as_u64()))
        .map_err(|_| format!("{text:?} is not a size; write it like 1048576, 512KiB, 10MiB or 2GB"))
}

/// Reads a length of time. A bare number is milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    text.parse()
        .map(Duration::from_millis)
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| format!("{text:?} is not a length of time; write it like 500ms, 30s, 10m, 12h or 7d"))
}

/// Writes a size exactly, in the largest binary unit that divides it.
pub fn format_size(bytes: u64) -> String {
    in_largest_unit(bytes, &[(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")], "B")
}

/// The rate that stands for no limit, as it does in Kafka's settings.
pub const UNLIMITED_RATE: u64 = i64::MAX as u64;

/// Writes a number of bytes per second.
pub fn format_rate(bytes: u64) -> String {
    if bytes >= UNLIMITED_RATE { "unlimited".into() } else { format!("{}/s", format_size(bytes)) }
}

/// Writes a length of time to the millisecond, in the largest unit that divides it.
pub fn format_duration(duration: Duration) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    in_largest_unit(duration.as_millis().try_into().unwrap_or(u64::MAX), &units, "ms")
}

fn in_largest_unit(amount: u64, units: &[(u64, &str)], smallest: &str) -> String {
    match units.iter().find(|(size, _)| amount != 0 && amount.is_multiple_of(*size)) {
        Some((size, unit)) => format!("{}{unit}", amount / size),
        None => format!("{amount}{smallest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_with_and_without_units() {
        assert_eq!(parse_size("10MiB"), Ok(10 << 20));
        assert_eq!(parse_size("2 GB"), Ok(2_000_000_000));
        assert_eq!(parse_size("9223372036854775807"), Ok(i64::MAX as u64));
        assert!(parse_size("ten").is_err());
        assert!(parse_size("-5").is_err());
    }

    #[test]
    fn times_are_read_with_and_without_units() {
        assert_eq!(parse_duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(parse_duration("1500"), Ok(Duration::from_millis(1500)));
        assert!(parse_duration("soon").is_err());
    }

    #[test]
    fn what_is_written_reads_back_the_same() {
        for bytes in [0, 1, 1024, 1025, 10 << 20, 3 << 40] {
            assert_eq!(parse_size(&format_size(bytes)), Ok(bytes));
        }
        for ms in [0, 1, 1000, 90_000, 604_800_000] {
            let duration = Duration::from_millis(ms);
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
    }
}
