//! Gathers what happens to many partitions at once into one log line.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Truncated,
    Restarted,
    Damaged,
    Recopied,
    Unknown,
    Disowned,
    Lost,
    Expired,
    Rewound,
    LeftToStore,
    Refilled,
}

/// For each event, how often it happened and its first instance.
#[derive(Default)]
pub(super) struct LogSummary(BTreeMap<Event, (usize, String)>);

impl LogSummary {
    pub fn note(&mut self, event: Event, example: impl FnOnce() -> String) {
        self.0.entry(event).or_insert_with(|| (0, example())).0 += 1;
    }

    pub fn flush(&mut self) {
        for (event, (count, first)) in std::mem::take(&mut self.0) {
            let which = if count == 1 { first } else { format!("{first}, and {} more", count - 1) };
            match event {
                Event::Truncated => {
                    tracing::info!("truncated records that the leader does not have: {which}")
                }
                Event::Restarted => {
                    tracing::info!("copying afresh from the start of the leader's log: {which}")
                }
                Event::Damaged => tracing::error!("found a damaged log: {which}"),
                Event::Recopied => {
                    tracing::warn!("set damaged segments aside, to copy them from the leader: {which}")
                }
                Event::Unknown => tracing::warn!("set aside a log that the metadata does not know: {which}"),
                Event::Disowned => {
                    tracing::error!("set aside committed records that the leader does not have: {which}")
                }
                Event::Lost => {
                    tracing::error!("a rebuilt log has no other copy, and goes on as it is: {which}")
                }
                Event::Rewound => {
                    tracing::warn!("set aside records that the promoted copy does not have: {which}")
                }
                Event::LeftToStore => {
                    tracing::warn!("dropped a damaged segment that the object store has: {which}")
                }
                Event::Refilled => tracing::warn!("taking lost records from the object store: {which}"),
                Event::Expired => tracing::info!("retention deleted records: {which}"),
            }
        }
    }
}
