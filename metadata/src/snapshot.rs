//! An image as a series of chunks, for a controller's disk and for nodes that are far behind.

use std::iter;
use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use raftline_proto::{BrokerEpoch, MetadataOffset, TopicId, internal as wire};

use crate::access::Access;
use crate::codec::readable;
use crate::mirror::{Mirror, Rule};
use crate::{DecodeError, Delta, Image, Record, Topic};

const CHUNK_BYTES: usize = 1 << 20;
const PARTITIONS_PER_RECORD: usize = 2000;

static NO_ACCESS: LazyLock<Access> = LazyLock::new(Access::default);

impl Image {
    /// Encodes the image, about 1 MiB at a time.
    pub fn snapshot_chunks(&self) -> impl Iterator<Item = Bytes> {
        let mut records = self.records().map(|record| record.to_wire()).peekable();
        let mut next_index = Some(0);
        iter::from_fn(move || {
            let mut chunk =
                wire::SnapshotChunk { level: self.level.0, index: next_index?, ..Default::default() };
            let mut size = 0;
            while let Some(record) = records.next_if(|_| size < CHUNK_BYTES) {
                size += record.encoded_len();
                chunk.records.push(record);
            }
            next_index = records.peek().map(|_| chunk.index + 1);
            chunk.end = next_index.is_none().then(|| wire::SnapshotEnd {
                offset: self.offset.0,
                unix_ms: self.unix_ms,
                last_broker_epoch: self.last_broker_epoch.0,
                deleted_topics: self.purge_order.iter().map(|id| id.to_bytes()).collect(),
            });
            Some(chunk.encode_to_vec().into())
        })
    }

    /// The records that make this image of an empty one.
    fn records(&self) -> impl Iterator<Item = Record> {
        let founded = self.cluster_id.map(|id| Record::ClusterFounded { id, level: self.level });
        let elected = self.controller.map(|(id, epoch)| Record::ControllerElected { id, epoch });
        let quorum = (!self.voters.is_empty()).then(|| Record::QuorumSet(self.voters.to_vec()));
        let recovered =
            (self.recovery_epoch.number > 0).then_some(Record::QuorumRecovered(self.recovery_epoch));
        let brokers = self.brokers().cloned().map(Record::BrokerSet);
        let throttle = self.throttle.map(|rate| Record::ThrottleSet(Some(rate)));
        let store = self.store.clone().map(|mark| Record::StoreSet(Some(mark)));
        let settings = Some(self.settings.values()).filter(|values| !values.is_empty());
        [
            founded,
            recovered,
            elected,
            quorum,
            throttle,
            store,
            settings.cloned().map(Record::ClusterSettingsSet),
        ]
        .into_iter()
        .flatten()
        .chain(self.access.changes_since(&NO_ACCESS).map(Record::Access))
        .chain(self.groups_with_settings().map(|(group, settings)| Record::GroupSettingsSet {
            group: group.into(),
            settings: settings.values().clone(),
        }))
        .chain(brokers)
        .chain(self.mirrors().flat_map(|mirror| self.mirror_records(mirror)))
        // Each soft-deleted topic frees its name before the next topic needs it.
        .chain(self.restorable().chain(self.topics()).flat_map(topic_records))
        .chain(self.growing().map(|topic| Record::GrowthSet { topic: topic.id, grows: true }))
    }

    fn mirror_records(&self, mirror: &Mirror) -> impl Iterator<Item = Record> {
        let copied =
            |rule: &Rule| Record::RuleCopied { mirror: mirror.id, rule: rule.clone(), is_copy: true };
        iter::once(Record::MirrorSet(Box::new(mirror.clone())))
            .chain(self.copied_rules(mirror.id).map(copied))
    }
}

fn topic_records(topic: &Topic) -> impl Iterator<Item = Record> {
    let set = Record::TopicSet {
        id: topic.id,
        name: topic.name.to_string(),
        settings: topic.settings.overrides().clone(),
    };
    let mut rest = (0..).zip(topic.partitions.iter().cloned());
    let partitions = iter::from_fn(move || {
        let partitions: Vec<_> = rest.by_ref().take(PARTITIONS_PER_RECORD).collect();
        (!partitions.is_empty()).then_some(Record::PartitionsSet { topic: topic.id, partitions })
    });
    iter::once(set)
        .chain(partitions)
        .chain(topic.mirrored.as_deref().map(|state| Record::TopicMirrored(topic.id, Some(state.clone()))))
        .chain(topic.imported.clone().map(|handovers| Record::TopicImported(topic.id, handovers)))
        .chain(topic.deleted.map(|mark| Record::TopicSoftDeleted(topic.id, mark)))
}

/// Rebuilds an image from its chunks.
#[derive(Debug, Default)]
pub struct SnapshotReader {
    image: Image,
    chunks: u32,
    complete: bool,
}

impl SnapshotReader {
    pub fn push(&mut self, chunk: Bytes) -> Result<(), DecodeError> {
        let chunk = wire::SnapshotChunk::decode(chunk)?;
        readable(chunk.level)?;
        if self.complete || chunk.index != self.chunks {
            return Err(DecodeError::Malformed(format!("snapshot chunk {} is out of place", chunk.index)));
        }
        self.chunks += 1;
        let records: Vec<_> = chunk.records.into_iter().map(Record::from_wire).collect::<Result<_, _>>()?;
        self.image.apply_records(&records, &mut Delta::default())?;
        if let Some(end) = chunk.end {
            self.image.offset = MetadataOffset(end.offset);
            self.image.unix_ms = end.unix_ms;
            self.image.last_broker_epoch = BrokerEpoch(end.last_broker_epoch);
            for id in end.deleted_topics {
                self.image.remember_purge(TopicId::from_bytes(&id)?);
            }
            self.complete = true;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Image, DecodeError> {
        if self.complete {
            Ok(self.image)
        } else {
            Err(DecodeError::Malformed("the snapshot is cut short".into()))
        }
    }
}
