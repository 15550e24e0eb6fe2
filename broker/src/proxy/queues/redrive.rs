//! Sending dead letters back, a page at a time. The group notes each page once its records are stored as waiting, so
//! a broker's failure may have a page sent twice, and skips none.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::QueueSurvey;
use raftline_coordinator::queue::{Letter, MAX_WAITING, Origin};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Feature, Topic};
use raftline_proto::internal::RequeueRequest;
use raftline_proto::v1::offset_query::Position::{End, Start};
use raftline_proto::{Error, ErrorCode, PartitionId, v1};
use raftline_server::Caller;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::metadata::partition_id;
use crate::metadata::permit_group;
use crate::peers::{PATIENCE, leader};
use crate::proxy::Proxy;
use crate::queues::{Alteration, client};

const WORKING_TIME: Duration = Duration::from_secs(20);
const LETTERS_PER_PAGE: u32 = 1000;
/// How much is read at a time to see which records are still there.
const LOOKUP_BYTES: u32 = 32 << 10;

/// The offsets of the last read of a partition, and those among them that have records.
#[derive(Default)]
struct Lookup(Range<u64>, BTreeSet<u64>);

struct Redrive<'a> {
    proxy: &'a Proxy,
    caller: &'a Caller,
    request: &'a v1::RedriveRequest,
    id: u64,
    /// Its caller has gone.
    is_abandoned: &'a CancellationToken,
    /// How many more records may wait in each of the group's partitions.
    rooms: BTreeMap<PartitionId, u64>,
    lookups: BTreeMap<PartitionId, Lookup>,
    report: v1::RedriveResponse,
}

#[derive(Default)]
struct Page {
    /// With the number of the partition's records that are republished instead.
    requeued: BTreeMap<PartitionId, (BTreeSet<u64>, u64)>,
    republished: BTreeMap<String, Vec<v1::NewRecord>>,
}

impl Proxy {
    /// It runs as a task, so that a caller who goes away does not cut a page short.
    pub async fn redrive(
        self: Arc<Self>,
        caller: Caller,
        request: v1::RedriveRequest,
    ) -> Result<v1::RedriveResponse, Error> {
        let is_abandoned = CancellationToken::new();
        let _on_drop = is_abandoned.clone().drop_guard();
        let task = tokio::spawn(async move { self.run_redrive(&caller, &request, &is_abandoned).await });
        task.await
            .map_err(|error| Error::new(ErrorCode::Unavailable, format!("the redrive has ended: {error}")))?
    }

    async fn run_redrive(
        &self,
        caller: &Caller,
        request: &v1::RedriveRequest,
        is_abandoned: &CancellationToken,
    ) -> Result<v1::RedriveResponse, Error> {
        let (group, image) = (&request.group, self.node.metadata.image()?);
        permit_group(&caller.rights(), Operation::Read, group)?;
        image.require(Feature::Queues)?;
        // A wrong name is a better cause to give than a missing setting.
        let groups = &self.node.queue_admin.groups;
        groups.survey(group).await?;
        let Some(name) = &image.group_settings(group).dead_letter_topic else {
            return Err(Error::new(ErrorCode::Refused, format!("group {group:?} has no dead-letter topic"))
                .with_help(
                    "name one in its errors.deadletterqueue.topic.name, with `raftline group config`",
                ));
        };
        let letters = self.topic(caller, Operation::Read, name)?;
        let report = v1::RedriveResponse { dead_letter_topic: name.clone(), ..Default::default() };
        let (id, (rooms, lookups)) = (fastrand::u64(..), Default::default());
        let redrive = Redrive { proxy: self, caller, request, id, is_abandoned, rooms, lookups, report };
        if request.dry_run {
            return redrive.run(&letters).await;
        }
        let claimed = async {
            groups.claim_redrive(group, id, false).await?;
            let outcome = redrive.run(&letters).await;
            // Otherwise the claim lapses by itself.
            _ = groups.claim_redrive(group, id, true).await;
            outcome
        };
        caller
            .rights()
            .change(format!("send back the dead letters of group {group:?} in topic {name:?}"), claimed)
            .await
    }
}

impl Redrive<'_> {
    async fn run(mut self, letters: &Topic) -> Result<v1::RedriveResponse, Error> {
        let (proxy, began, group) = (self.proxy, Instant::now(), &self.request.group);
        let groups = &proxy.node.queue_admin.groups;
        let QueueSurvey { queues, redriven: marks } = groups.survey(group).await?;
        for (id, stored) in queues {
            let waiting = stored.runs.iter().map(|run| run.count).sum();
            self.rooms.insert(
                id,
                if self.request.dry_run { u64::MAX } else { MAX_WAITING.saturating_sub(waiting) },
            );
        }
        let ids = Vec::from_iter(letters.partitions_with_ids().map(|(id, _)| id));
        // A record that dies again gets a letter beyond these ends.
        let ends = proxy.offsets(&ids, End(true), false, PATIENCE).await?;
        let starts = proxy.offsets(&ids, Start(true), false, PATIENCE).await?;
        for ((id, start), end) in ids.into_iter().zip(starts).zip(ends) {
            let (mut offset, end) = (start?.max(marks.get(&id).copied().unwrap_or(0)), end?);
            while offset < end {
                if began.elapsed() >= WORKING_TIME
                    || self.is_abandoned.is_cancelled()
                    || !self.report.blocked_by.is_empty()
                {
                    return Ok(v1::RedriveResponse { has_more: true, ..self.report });
                }
                let fetch = v1::FetchRecordsRequest {
                    topic: letters.name.to_string(),
                    partition: id.index,
                    offset,
                    max_records: LETTERS_PER_PAGE,
                    max_wait_ms: 1000,
                    ..Default::default()
                };
                let (found, mut page) = (proxy.fetch(self.caller, fetch).await?, Page::default());
                offset = found.next_offset.min(end);
                for letter in found.records.iter().take_while(|letter| letter.offset < end) {
                    if let Some(obstacle) = self.plan(letter, &mut page).await? {
                        (offset, self.report.blocked_by) = (letter.offset, obstacle);
                        break;
                    }
                }
                if !self.request.dry_run {
                    groups.claim_redrive(group, self.id, false).await?;
                    self.carry_out(page).await?;
                    let mark = Alteration::Redriven([(id, offset)].into());
                    groups.alter(group, &mark).await?;
                }
            }
        }
        Ok(self.report)
    }

    /// Returns what keeps the letter from being dealt with.
    async fn plan(&mut self, letter: &v1::Record, page: &mut Page) -> Result<Option<String>, Error> {
        let Some(origin) = Letter::origin(letter).filter(|origin| origin.group == self.request.group) else {
            return Ok(None);
        };
        let Origin { topic, partition, offset, .. } = &origin;
        self.caller.require(Operation::Read, Resource::Topic(topic))?;
        let image = self.proxy.node.metadata.image()?;
        let found = image.topic_named(topic);
        // A topic that was restored from an object store has a new id, and its old offsets.
        let is_same = |topic: &&Topic| match (&origin.topic_id, topic.import(*partition)) {
            (Some(id), restored) => {
                *id == topic.id.to_string() || restored.is_some_and(|it| *offset < it.end.0)
            }
            (None, _) => true,
        };
        let id = found.filter(is_same).and_then(|topic| partition_id(topic, *partition).ok());
        if let Some(id) = id
            && self.has_record(id, &origin).await?
        {
            let at = format!("{topic}/{partition}");
            match self.rooms.get_mut(&id) {
                None if self.request.skip_missing => self.report.missing += 1,
                None => {
                    return Ok(Some(format!(
                        "the group no longer reads {at}, which has the record at offset {offset}: reset the group \
                         there, or skip the letter"
                    )));
                }
                Some(0) => {
                    return Ok(Some(format!(
                        "{MAX_WAITING} records wait in {at}, which is the limit: let the workers take some"
                    )));
                }
                Some(room) => {
                    let is_new = u64::from(page.requeued.entry(id).or_default().0.insert(*offset));
                    (*room, self.report.sent_back) = (*room - is_new, self.report.sent_back + is_new);
                }
            }
            return Ok(None);
        }
        match found.zip(Letter::copy(letter)) {
            Some((found, copy)) if self.request.republish => {
                self.caller.require(Operation::Write, Resource::Topic(topic))?;
                let partition = Some(*partition).filter(|index| found.partition(*index).is_some());
                page.republished.entry(topic.clone()).or_default().push(v1::NewRecord { partition, ..copy });
                self.report.republished += 1;
                if let Some(id) = id.filter(|id| self.rooms.contains_key(id)) {
                    page.requeued.entry(id).or_default().1 += 1;
                }
            }
            _ if self.request.skip_missing => self.report.missing += 1,
            _ if image.restorable().any(|it| *it.name == **topic && is_same(&it)) => {
                return Ok(Some(format!(
                    "topic {topic:?} has been deleted, and `raftline topic restore` can still bring back its records"
                )));
            }
            copy => {
                let way = if copy.is_some() {
                    "republish the letter's copy, or skip it"
                } else {
                    "it can only be skipped"
                };
                return Ok(Some(format!(
                    "the record at offset {offset} of {topic:?}, partition {partition}, has been deleted \
                     or compacted away: {way}"
                )));
            }
        }
        Ok(None)
    }

    async fn has_record(&mut self, id: PartitionId, origin: &Origin) -> Result<bool, Error> {
        let (lookup, offset) = (self.lookups.entry(id).or_default(), origin.offset);
        if !lookup.0.contains(&offset) {
            let fetch = v1::FetchRecordsRequest {
                topic: origin.topic.clone(),
                partition: id.index,
                offset,
                max_bytes: LOOKUP_BYTES,
                // It waits only for an object store, or at the partition's end.
                max_wait_ms: 10_000,
                read_uncommitted: true,
                ..Default::default()
            };
            *lookup = match self.proxy.fetch(self.caller, fetch).await {
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => {
                    let start = self.proxy.offsets(&[id], Start(true), false, PATIENCE).await?.remove(0)?;
                    Lookup(0..start, BTreeSet::new())
                }
                Ok(found) if found.next_offset == offset => {
                    let end = self.proxy.offsets(&[id], End(true), true, PATIENCE).await?.remove(0)?;
                    let message = format!("{}/{} is slow to read at offset {offset}", origin.topic, id.index);
                    return if offset < end {
                        Err(Error::new(ErrorCode::Unavailable, message))
                    } else {
                        Ok(false)
                    };
                }
                found => found.map(|it| {
                    Lookup(offset..it.next_offset, it.records.iter().map(|one| one.offset).collect())
                })?,
            };
        }
        Ok(lookup.1.contains(&offset))
    }

    async fn carry_out(&self, Page { requeued, republished }: Page) -> Result<(), Error> {
        for (topic, records) in republished {
            let request = v1::ProduceRecordsRequest { topic, records, ..Default::default() };
            let results = self.proxy.produce(self.caller, request).await?.results;
            results
                .into_iter()
                .find_map(|result| result.error)
                .map_or(Ok(()), |error| Err(Error::from(error)))?;
        }
        let requeue = |(id, (offsets, republished)): (PartitionId, (BTreeSet<u64>, u64))| async move {
            let (group, partition) = (self.request.group.clone(), Some(id.to_ref()));
            let request =
                &RequeueRequest { group, partition, offsets: offsets.into_iter().collect(), republished };
            let send = |channel| async move { Ok(client(channel).requeue(request.clone()).await.map(drop)?) };
            self.proxy.control.call(PATIENCE, |image| leader(image, id), send).await
        };
        futures::future::try_join_all(Vec::from_iter(requeued.into_iter().map(requeue))).await.map(drop)
    }
}
