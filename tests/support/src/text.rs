//! Text to send, and a way to compare it that does not print megabytes.

use std::ops::Range;

/// Real prose and code, among lines of other scripts, empty lines and very long ones.
pub fn varied_text(lines: usize) -> String {
    let real =
        [include_str!("../../../LICENSE"), include_str!("../../../docs/cli.md"), include_str!("load.rs")];
    let mut real = real.iter().flat_map(|text| text.lines()).cycle();
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = |number| match random.u32(..1000) {
        0 => "long ".repeat(random.usize(..10_000)),
        1..50 => String::new(),
        50..150 => format!(
            "{number}\t\u{417}\u{434}\u{440}\u{430}\u{432}\u{43e} \u{65e5}\u{672c}\u{8a9e} \u{1f980} "
        ),
        150..500 => format!("{number} {}", real.next().unwrap()),
        _ => real.next().unwrap().to_owned(),
    };
    (0..lines).map(|number| line(number) + "\n").collect()
}

pub fn numbered_lines(numbers: Range<u32>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

#[track_caller]
pub fn assert_same(found: impl AsRef<[u8]>, expected: impl AsRef<[u8]>) {
    let (found, expected) = (found.as_ref(), expected.as_ref());
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let near =
            |bytes: &[u8]| bytes[at.saturating_sub(40)..bytes.len().min(at + 40)].escape_ascii().to_string();
        let (found_len, expected_len) = (found.len(), expected.len());
        panic!(
            "{found_len} bytes for {expected_len}, apart from byte {at}:\n{}\n{}",
            near(found),
            near(expected)
        );
    }
}
