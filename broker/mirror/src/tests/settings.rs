use raftline_metadata::Image;

use crate::SourceSetting;
use crate::settings::{Translation, translate};

/// Each with whether the topic has it of its own.
fn translated(settings: &[(&str, &str, bool)]) -> Translation {
    let setting = |&(name, value, is_own): &(&str, &str, bool)| SourceSetting {
        name: name.into(),
        value: value.into(),
        is_own,
    };
    translate(&Image::default(), "t", 3, &Vec::from_iter(settings.iter().map(setting)))
}

#[test]
fn a_default_of_the_source_is_copied_if_it_differs_or_decides_what_is_deleted() {
    let copied = translated(&[
        ("segment.bytes", "1073741824", false),
        ("segment.ms", "3600000", false),
        ("cleanup.policy", "delete", false),
        ("compression.type", "producer", true),
    ]);
    assert_eq!(Vec::from_iter(copied.values.keys()), ["cleanup.policy", "compression.type", "segment.ms"]);
}

#[test]
fn the_minimum_of_replicas_is_only_ever_raised() {
    let [lower, higher] = ["1", "3"].map(|value| translated(&[("min.insync.replicas", value, true)]));
    assert_eq!((lower.minimum, lower.values.len()), (None, 0));
    assert_eq!(lower.ignored["min.insync.replicas"], "1: The copy has this cluster's value, 2.");
    assert_eq!(higher.minimum, Some(("min.insync.replicas".into(), "3".into())));
}

#[test]
fn what_a_topic_has_of_its_own_and_cannot_have_here_is_reported() {
    let copied = translated(&[
        ("vendor.tier", "on", true),
        ("vendor.other", "on", false),
        ("retention.ms", "soon", true),
    ]);
    assert_eq!(Vec::from_iter(copied.ignored.keys()), ["retention.ms", "vendor.tier"]);
    assert!(copied.values.is_empty());
}

#[test]
fn an_old_source_that_takes_any_timestamp_gives_a_copy_that_does() {
    let copied = translated(&[("message.timestamp.difference.max.ms", "9223372036854775807", false)]);
    assert!(copied.values.contains_key("message.timestamp.after.max.ms"));
}

#[test]
fn what_is_reported_as_not_copied_is_not_and_has_a_reason_that_fits_a_mirror() {
    let copied = translated(&[("flush.messages", "1", true), ("max.message.bytes", "100000000", true)]);
    let why = "1: It would have no effect here. Every record is synced before it is acknowledged.";
    assert_eq!(copied.ignored["flush.messages"], why);
    assert!(copied.ignored.contains_key("max.message.bytes"));
    assert_eq!(copied.values["max.message.bytes"], "33554432");
}
