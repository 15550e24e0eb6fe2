//! The entry that a round is building, and the image as it will be after it.
//!
//! Every record is applied to that image as it is added, so none that `apply` would reject is ever
//! proposed, and each decision sees the ones before it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{ApplyError, Change, Delta, Entry, Image, Partition, Record};
use raftline_proto::{Error, Now, PartitionId, TopicId};

use super::round::{Effect, Reply, Round, Ticket};

/// At least what the framing of a change, a record or a partition takes.
const FRAMING_BYTES: usize = 28;
const BROKER_ID_BYTES: usize = 5;

pub(super) struct Draft {
    image: Image,
    changes: Vec<Change>,
    /// The partitions that slices have changed, since they were last taken.
    changed: Vec<PartitionId>,
    room: usize,
    round: Round,
    /// The uptime at which the next round is wanted.
    due: Duration,
    /// The user whose command is being decided.
    pub user: Option<Arc<str>>,
}

impl Draft {
    pub fn new(image: &Image, room: usize, due: Duration) -> Draft {
        Draft {
            image: image.clone(),
            changes: Vec::new(),
            changed: Vec::new(),
            room,
            round: Round::default(),
            due,
            user: None,
        }
    }

    /// Its offset stays that of the committed image.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The bytes that the entry may still take.
    pub fn room(&self) -> usize {
        self.room
    }

    pub fn push(&mut self, mut cause: String, records: Vec<Record>) -> Result<(), ApplyError> {
        cause.extend(self.user.as_ref().map(|user| format!(", by user {user:?}")));
        self.image.apply_records(&records, &mut Delta::default())?;
        let bytes = cause.len() + records.iter().map(Record::encoded_len).sum::<usize>();
        self.room = self.room.saturating_sub(bytes);
        match self.changes.last_mut() {
            Some(last) if last.cause == cause => last.records.extend(records),
            _ => self.changes.push(Change { cause, records }),
        }
        Ok(())
    }

    /// An empty slice with the room that is left.
    pub fn slice(&self) -> Slice {
        Slice { by_cause: BTreeMap::new(), room: self.room }
    }

    pub fn push_slice(&mut self, slice: Slice) -> Result<(), ApplyError> {
        for (cause, topics) in slice.by_cause {
            for (topic, partitions) in &topics {
                self.changed.extend(partitions.iter().map(|(index, _)| PartitionId::new(*topic, *index)));
            }
            let sets =
                topics.into_iter().map(|(topic, partitions)| Record::PartitionsSet { topic, partitions });
            self.push(cause, sets.collect())?;
        }
        Ok(())
    }

    pub fn take_changed(&mut self) -> Vec<PartitionId> {
        std::mem::take(&mut self.changed)
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Result<Reply, Error>) {
        self.round.replies.push((ticket, reply));
    }

    pub fn effect(&mut self, effect: Effect) {
        self.round.effects.push(effect);
    }

    /// Asks for the next round to come no later than `uptime`.
    pub fn wake_by(&mut self, uptime: Duration) {
        self.due = self.due.min(uptime);
    }

    pub fn due(&self) -> Duration {
        self.due
    }

    pub fn finish(self, now: Now) -> Round {
        let entry = Entry { unix_ms: now.unix_ms, decided_on: self.image.offset(), changes: self.changes };
        Round { entry: (!entry.changes.is_empty()).then_some(entry), ..self.round }
    }
}

type ByTopic = BTreeMap<TopicId, Vec<(u32, Partition)>>;

/// Changes to distinct partitions, gathered so that each cause and topic is written once.
pub(super) struct Slice {
    by_cause: BTreeMap<String, ByTopic>,
    room: usize,
}

impl Slice {
    pub fn is_full(&self) -> bool {
        self.room == 0
    }

    /// Adds the next state of a partition, and raises its epoch.
    pub fn set(&mut self, cause: &str, id: PartitionId, mut partition: Partition) {
        partition.epoch = partition.epoch.next();
        partition.restarted.retain(|id| partition.eligible.contains(id));
        let mut bytes =
            FRAMING_BYTES + (2 * partition.replicas.len() + partition.restarted.len()) * BROKER_ID_BYTES;
        if let Some(moving) = &partition.moving {
            bytes += FRAMING_BYTES + moving.cause.len() + 2 * partition.replicas.len() * BROKER_ID_BYTES;
        }
        let topics = match self.by_cause.get_mut(cause) {
            Some(topics) => topics,
            None => {
                bytes += FRAMING_BYTES + cause.len();
                self.by_cause.entry(cause.to_owned()).or_default()
            }
        };
        let partitions = topics.entry(id.topic).or_insert_with(|| {
            bytes += FRAMING_BYTES;
            Vec::new()
        });
        partitions.push((id.index, partition));
        self.room = self.room.saturating_sub(bytes);
    }
}
