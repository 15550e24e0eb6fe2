//! Writing dead letters to their topic.

use std::collections::BTreeMap;

use raftline_coordinator::queue::{Doomed, Letter, Origin};
use raftline_metadata::Topic;
use raftline_proto::batch::{BatchBuilder, Compression, Record};
use raftline_proto::{Error, ErrorCode, Offset, PartitionId};
use raftline_replication::{Isolation, missing_topic};

use super::keeper::Keeper;
use super::slot::Slot;
use crate::blocking::blocking;
use crate::deliver::deliver;
use crate::fetch::Wanted;

/// A read finds one batch at least, and no more is wanted.
const READ_BYTES: usize = 1;
/// One round of letters ends with the batch that brings its copies to this size.
const COPY_BYTES: usize = 4 << 20;

impl Keeper {
    /// Returns those of the records that it has dealt with, once their letters are committed.
    pub(super) async fn write_letters(
        &self,
        slot: &Slot,
        mut doomed: Vec<Doomed>,
    ) -> Result<Vec<Doomed>, Error> {
        let (image, id) = (self.metadata.latest(), slot.led.partition);
        let Some(target) = image.dead_letter_topic(&slot.group)? else { return Ok(doomed) };
        let source = image.topic(id.topic).ok_or_else(|| missing_topic(&image, id.topic))?;
        if source.id == target.id {
            let message = format!("the group reads its own dead-letter topic {:?}", target.name);
            return Err(Error::new(ErrorCode::InvalidSetting, message));
        }
        let copies = match image.group_settings(&slot.group).copies_dead_letters {
            true => self.read_copies(id, &mut doomed).await?,
            false => BTreeMap::new(),
        };
        let origin = Origin {
            group: slot.group.to_string(),
            topic: source.name.to_string(),
            topic_id: Some(source.id.to_string()),
            partition: id.index,
            offset: 0,
        };
        // The letters of one partition stay together, as in Kafka.
        let to = PartitionId::new(target.id, id.index % target.partitions.len() as u32);
        let batches = pack(origin, &doomed, &copies, target, self.replicas.now().unix_ms);
        let batches = batches.into_iter().map(|batch| (to, batch.finish(Compression::None, None).freeze()));
        let results = deliver(&self.producing, batches.collect()).await?;
        match results.into_iter().find_map(Result::err) {
            Some(error) => Err(error.context(format!("topic {:?} refuses them", target.name))),
            None => Ok(doomed),
        }
    }

    /// The records that the log still has. If they are large, it leaves the later ones out of `doomed`.
    async fn read_copies(
        &self,
        id: PartitionId,
        doomed: &mut Vec<Doomed>,
    ) -> Result<BTreeMap<u64, Record>, Error> {
        let (mut copies, mut bytes, mut reached) = (BTreeMap::new(), 0, 0);
        let mut missing = Vec::from_iter(doomed.iter().flat_map(|one| one.offsets.clone()));
        while let Some(&offset) = missing.first().filter(|_| bytes < COPY_BYTES) {
            let wanted = Wanted { id, offset: Offset(offset), max_bytes: READ_BYTES };
            let batches = match self.reads.read_one(&wanted, Some(READ_BYTES), Isolation::Uncommitted).await {
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => Vec::new(),
                found => found?.batches,
            };
            let batch = batches.into_iter().next();
            reached = batch.as_ref().map_or(offset + 1, |batch| batch.header().end_offset().0);
            let its = Vec::from_iter(missing.drain(..missing.partition_point(|offset| *offset < reached)));
            let Some(batch) = batch else { continue };
            let decode = move || {
                let records = batch.detached().records()?;
                let size = records.encoded().len();
                let is_wanted = |record: &Record| its.binary_search(&record.offset.0).is_ok();
                let found = records.filter(|record| record.as_ref().map_or(true, is_wanted));
                Ok::<_, Error>((found.collect::<Result<Vec<_>, _>>()?, size))
            };
            let (records, size) = blocking(decode).await?;
            bytes += size;
            copies.extend(records.into_iter().map(|record| (record.offset.0, record)));
        }
        doomed.retain_mut(|one| {
            one.offsets.end = one.offsets.end.min(reached);
            !one.offsets.is_empty()
        });
        Ok(copies)
    }
}

fn pack(
    mut origin: Origin,
    doomed: &[Doomed],
    copies: &BTreeMap<u64, Record>,
    target: &Topic,
    unix_ms: i64,
) -> Vec<BatchBuilder> {
    let (limit, mut batches) = (target.settings.max_batch_bytes, Vec::<BatchBuilder>::new());
    let fits = |batch: &BatchBuilder, Letter { key, value, headers }: &Letter| {
        batch.size() + batch.size_of(unix_ms, key.as_deref(), value.as_deref(), headers) <= limit
    };
    for (one, offset) in doomed.iter().flat_map(|one| one.offsets.clone().map(move |offset| (one, offset))) {
        origin.offset = offset;
        let mut letter = Letter::new(&origin, one, copies.get(&offset));
        // Waiting for room would hold up every later letter, and the record is still in its own topic.
        if copies.contains_key(&offset) && !fits(&BatchBuilder::default(), &letter) {
            let Origin { topic, partition, .. } = &origin;
            tracing::warn!(
                "the dead letter of {topic}/{partition} at offset {offset} has no copy of its record, which is too \
                 large for the max.message.bytes of topic {:?}",
                target.name
            );
            letter = Letter::new(&origin, one, None);
        }
        let batch = match batches.last_mut() {
            Some(batch) if fits(batch, &letter) => batch,
            _ => batches.push_mut(BatchBuilder::default()),
        };
        batch.push(unix_ms, letter.key.as_deref(), letter.value.as_deref(), &letter.headers);
    }
    batches
}
