//! Dead letters (KIP-1191): which records need one, what a letter holds, and sending its record back.

use std::ops::Range;

use bytes::Bytes;
use raftline_proto::batch::{Record, RecordHeader};
use raftline_proto::internal::Death;
use raftline_proto::{Error, ErrorCode, v1};

use super::intervals::length;
use super::partition::SharePartition;
use super::state::{State, Unfinished};

// Kafka's names, and for the message its two values, which programs compare.
const TOPIC: &str = "__dlq.errors.topic";
const PARTITION: &str = "__dlq.errors.partition";
const OFFSET: &str = "__dlq.errors.offset";
const GROUP: &str = "__dlq.errors.group";
const DELIVERY_COUNT: &str = "__dlq.errors.delivery.count";
const MESSAGE: &str = "__dlq.errors.message";
const REJECTED: &str = "Offset rejected by client.";
const EXHAUSTED: &str = "Offset delivery count exceeded the threshold.";
/// Tells the record's topic from a later one of the same name.
const TOPIC_ID: &str = "__dlq.raftline.topic.id";
/// Tells a copy of a record with no key and no value from no copy.
const COPY: &str = "__dlq.raftline.copy";
const PREFIX: &str = "__dlq.";

/// Records whose dead letters are due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doomed {
    pub offsets: Range<u64>,
    pub deliveries: u16,
    pub death: Death,
    serial: u64,
}

impl SharePartition {
    pub fn has_doomed(&self) -> bool {
        self.runs.tally().dying.first().is_some_and(|(serial, _)| self.is_stored(*serial))
    }

    /// Up to `most` records, in order. They stay due until [`on_letters_written`](Self::on_letters_written).
    pub fn doomed(&self, mut most: u64) -> Vec<Doomed> {
        let due = self.runs.tally().dying.iter().take_while(|(serial, _)| self.is_stored(*serial));
        let mut doomed = Vec::from_iter(due.map_while(|&(serial, first)| {
            let (offsets, &Unfinished { deliveries, state: State::Dying { death, .. } }) =
                self.runs.beginning_at(first)
            else {
                return None;
            };
            let count = length(&offsets).min(most);
            most -= count;
            (count > 0).then_some(Doomed { offsets: first..first + count, deliveries, death, serial })
        }));
        doomed.sort_by_key(|one| one.offsets.start);
        doomed
    }

    /// Their letters are committed, or the group no longer has a dead-letter topic.
    pub fn on_letters_written(&mut self, written: &[Doomed]) {
        for Doomed { offsets, death, serial, .. } in written {
            // One that has been sent back meanwhile has another state.
            let same = State::Dying { death: *death, serial: *serial };
            for (offsets, _) in self.runs.select(offsets.clone(), |run| run.state == same) {
                self.set(offsets, None);
            }
        }
    }

    /// So many dead records have been appended to the topic again, and no longer count as dead.
    pub fn on_republished(&mut self, count: u64) {
        self.dead = self.dead.saturating_sub(count);
        self.want_change();
    }

    /// Has dead records delivered again, as if for the first time. Those that are to be delivered anyway are left as
    /// they are. Answer once the change with the serial that it returns [is stored](Self::is_stored).
    pub fn requeue(&mut self, offsets: &[u64]) -> Result<u64, Error> {
        // Callers keep to the usual limit, by a count that may be a moment old.
        if self.runs.tally().waiting + offsets.len() as u64 > 2 * self.rules.max_waiting {
            return Err(Error::new(ErrorCode::LimitExceeded, "the partition has too many records that wait"));
        }
        let delivered = self.log.start..self.end;
        for &offset in offsets.iter().filter(|offset| delivered.contains(offset)) {
            let is_dying = |(_, run): (_, &Unfinished)| matches!(run.state, State::Dying { .. });
            if self.runs.within(offset..offset + 1).all(is_dying) {
                self.dead = self.dead.saturating_sub(1);
                self.set(offset..offset + 1, Some(Unfinished { deliveries: 0, state: State::Ready }));
            }
        }
        Ok(self.want_change())
    }
}

/// The record that a dead letter is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub group: String,
    pub topic: String,
    /// Absent in a letter that Kafka wrote.
    pub topic_id: Option<String>,
    pub partition: u32,
    pub offset: u64,
}

pub struct Letter {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<RecordHeader>,
}

impl Letter {
    pub fn new(origin: &Origin, doomed: &Doomed, copy: Option<&Record>) -> Letter {
        let fields = [
            (TOPIC, Some(origin.topic.clone())),
            (PARTITION, Some(origin.partition.to_string())),
            (OFFSET, Some(origin.offset.to_string())),
            (GROUP, Some(origin.group.clone())),
            (DELIVERY_COUNT, Some(doomed.deliveries.to_string())),
            (MESSAGE, Some(if doomed.death == Death::Rejected { REJECTED } else { EXHAUSTED }.into())),
            (TOPIC_ID, origin.topic_id.clone()),
            (COPY, copy.map(|_| "true".into())),
        ];
        let added = fields
            .into_iter()
            .filter_map(|(name, value)| Some(RecordHeader { key: name.into(), value: Some(value?.into()) }));
        // A record that is a dead letter itself has these names already.
        let own = copy
            .iter()
            .flat_map(|record| &record.headers)
            .filter(|one| !one.key.starts_with(PREFIX.as_bytes()));
        Letter {
            key: copy.and_then(|record| record.key.clone()),
            value: copy.and_then(|record| record.value.clone()),
            headers: own.cloned().chain(added).collect(),
        }
    }

    /// `None` if the record is not a dead letter.
    pub fn origin(letter: &v1::Record) -> Option<Origin> {
        Some(Origin {
            group: field(letter, GROUP)?.into(),
            topic: field(letter, TOPIC)?.into(),
            topic_id: field(letter, TOPIC_ID).map(Into::into),
            partition: field(letter, PARTITION)?.parse().ok()?,
            offset: field(letter, OFFSET)?.parse().ok()?,
        })
    }

    /// The record that it has a copy of, with no partition or time.
    pub fn copy(letter: &v1::Record) -> Option<v1::NewRecord> {
        let has_copy = field(letter, COPY).is_some() || letter.key.is_some() || letter.value.is_some();
        has_copy.then(|| v1::NewRecord {
            key: letter.key.clone(),
            value: letter.value.clone(),
            headers: letter.headers.iter().filter(|one| !one.name.starts_with(PREFIX)).cloned().collect(),
            ..v1::NewRecord::default()
        })
    }
}

fn field<'a>(letter: &'a v1::Record, name: &str) -> Option<&'a str> {
    str::from_utf8(letter.headers.iter().rfind(|one| one.name == name)?.value.as_ref()?).ok()
}
