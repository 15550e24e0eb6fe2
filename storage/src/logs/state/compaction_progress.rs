//! How far a log has been compacted, and when. Checkpoints store it with the log's segments.

use std::collections::BTreeSet;
use std::time::Duration;

use raftline_proto::{Now, Offset, ProducerId};

use crate::logs::options::after;

const MAX_MARKS: usize = 32;

/// By `unix_ms`, passes had seen every offset below `until`.
#[derive(Clone, Copy, prost::Message)]
struct Mark {
    #[prost(uint64, tag = "1")]
    until: u64,
    #[prost(int64, tag = "2")]
    unix_ms: i64,
}

#[derive(Clone, prost::Message)]
pub struct CompactionProgress {
    /// Oldest first. A tombstone's age counts from here, since its own timestamp is the producer's word.
    #[prost(message, repeated, tag = "1")]
    marks: Vec<Mark>,
    /// No tombstone that a pass has seen and kept is before this.
    #[prost(uint64, optional, tag = "2")]
    pub oldest_tombstone: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub tombstones_removed_until: u64,
    /// The last pass ran out of room for keys or files.
    #[prost(bool, tag = "4")]
    pub is_unfinished: bool,
}

/// What one pass did.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The producers of which a record has stayed since their last marker.
    pub unmarked: BTreeSet<ProducerId>,
    /// Below this offset no key occurs twice now.
    pub until: Offset,
    pub is_unfinished: bool,
    pub oldest_tombstone: Option<Offset>,
    pub tombstones_removed_until: Offset,
}

impl CompactionProgress {
    /// Below this offset no key occurs twice.
    pub fn clean_until(&self) -> Offset {
        Offset(self.marks.last().map_or(0, |mark| mark.until))
    }

    /// Passes had seen every offset below this one at least `age` ago.
    pub fn seen_until(&self, age: Duration, now: Now) -> Offset {
        let aged = self.marks.iter().take_while(|mark| after(mark.unix_ms, age) <= now.unix_ms);
        Offset(aged.last().map_or(0, |mark| mark.until))
    }

    pub fn on_pass(&mut self, pass: &Summary, now: Now) {
        // A pass that ended early says nothing about the tombstones after its end.
        let unseen = (pass.until < self.clean_until()).then_some(pass.until);
        self.oldest_tombstone = pass.oldest_tombstone.into_iter().chain(unseen).min().map(|offset| offset.0);
        self.tombstones_removed_until = self.tombstones_removed_until.max(pass.tombstones_removed_until.0);
        self.is_unfinished = pass.is_unfinished;
        if pass.until > self.clean_until() {
            self.marks.push(Mark { until: pass.until.0, unix_ms: now.unix_ms });
        }
        if self.marks.len() > MAX_MARKS {
            // Dropping a mark delays its tombstones until the next. Choosing the one with the closest
            // neighbours keeps the marks spread out, so the delays do not add up.
            let spread = |&at: &usize| self.marks[at + 1].unix_ms.saturating_sub(self.marks[at - 1].unix_ms);
            self.marks.remove((1..MAX_MARKS).min_by_key(spread).unwrap_or(1));
        }
        // Only marks with a tombstone below them matter, and the last.
        let needless = |mark: &Mark| self.oldest_tombstone.is_none_or(|oldest| mark.until <= oldest);
        self.marks.drain(..self.marks.partition_point(needless).min(self.marks.len().saturating_sub(1)));
    }

    pub fn truncate(&mut self, end: Offset) {
        self.marks.iter_mut().for_each(|mark| mark.until = mark.until.min(end.0));
        self.marks.dedup_by_key(|mark| mark.until);
        self.oldest_tombstone.take_if(|oldest| *oldest >= end.0);
        // A rebuild may have put a compacted segment after older ones, which keep the values of its removed tombstones.
        self.tombstones_removed_until = self.tombstones_removed_until.min(end.0);
    }
}
