//! Sending dead letters back, a page at a time. The group notes each page once its records are stored as waiting, so
//! a call that is cut short may send a page twice, and skips none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_coordinator::group::limits;
use raftline_coordinator::queue::{Letter, MAX_WAITING, Origin};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Feature, Topic};
use raftline_proto::internal::RequeueRequest;
use raftline_proto::v1::offset_query::Position::{End, Start};
use raftline_proto::{Error, ErrorCode, PartitionId, v1};
use raftline_server::Caller;
use tokio::time::Instant;

use crate::peers::{PATIENCE, leader};
use crate::proxy::Proxy;
use crate::queues::wire::partition_to_wire;
use crate::queues::{Alteration, client};

const WORKING_TIME: Duration = Duration::from_secs(20);
const LETTERS_PER_PAGE: u32 = 1000;

/// One of the group's partitions.
struct Source {
    /// How many more records may wait in it.
    room: u64,
    /// Looked up for its first letter.
    log_start: Option<u64>,
}

struct Redrive<'a> {
    proxy: &'a Proxy,
    caller: &'a Caller,
    request: &'a v1::RedriveRequest,
    sources: BTreeMap<PartitionId, Source>,
    report: v1::RedriveResponse,
}

#[derive(Default)]
struct Page {
    requeued: BTreeMap<PartitionId, BTreeSet<u64>>,
    republished: BTreeMap<String, Vec<v1::NewRecord>>,
}

impl Proxy {
    pub async fn redrive(
        &self,
        caller: &Caller,
        request: v1::RedriveRequest,
    ) -> Result<v1::RedriveResponse, Error> {
        let (group, image) = (&request.group, self.node.metadata.image()?);
        limits::check_name(group)?;
        caller.require(Operation::Read, Resource::Group(group))?;
        image.require(Feature::Queues)?;
        let survey = self.node.queue_admin.groups.survey(group).await?;
        let Some(name) = &image.group_settings(group).dead_letter_topic else {
            return Err(Error::new(ErrorCode::Refused, format!("group {group:?} has no dead-letter topic"))
                .with_help(
                    "name one in its errors.deadletterqueue.topic.name, with `raftline group config`",
                ));
        };
        let letters = self.topic(caller, Operation::Read, name)?;
        let sources = survey.queues.iter().map(|(id, stored)| {
            let waiting = stored.runs.iter().map(|run| run.count).sum();
            let room = if request.dry_run { u64::MAX } else { MAX_WAITING.saturating_sub(waiting) };
            (*id, Source { room, log_start: None })
        });
        let report = v1::RedriveResponse { dead_letter_topic: name.clone(), ..Default::default() };
        let redrive = Redrive { proxy: self, caller, request: &request, sources: sources.collect(), report };
        let action = (!request.dry_run)
            .then(|| format!("send back the dead letters of group {group:?} in topic {name:?}"));
        caller.rights().change(action, redrive.run(&letters, &survey.redriven)).await
    }
}

impl Redrive<'_> {
    async fn run(
        mut self,
        letters: &Topic,
        marks: &BTreeMap<PartitionId, u64>,
    ) -> Result<v1::RedriveResponse, Error> {
        let (proxy, began) = (self.proxy, Instant::now());
        let ids = Vec::from_iter(letters.partitions_with_ids().map(|(id, _)| id));
        // A record that dies again gets a letter beyond these ends.
        let ends = proxy.offsets(&ids, End(true), false, PATIENCE).await?;
        let starts = proxy.offsets(&ids, Start(true), false, PATIENCE).await?;
        for ((id, start), end) in ids.into_iter().zip(starts).zip(ends) {
            let (mut offset, end) = (start?.max(marks.get(&id).copied().unwrap_or(0)), end?);
            while offset < end {
                if began.elapsed() >= WORKING_TIME || !self.report.blocked_by.is_empty() {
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
                    self.carry_out(page).await?;
                    let mark = Alteration::Redriven([(id, offset)].into());
                    proxy.node.queue_admin.groups.alter(&self.request.group, &mark).await?;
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
        let id = found.filter(is_same).map(|topic| PartitionId::new(topic.id, *partition));
        if let Some((id, source)) = id.and_then(|id| Some((id, self.sources.get_mut(&id)?))) {
            if source.log_start.is_none() {
                source.log_start =
                    Some(self.proxy.offsets(&[id], Start(true), false, PATIENCE).await?.remove(0)?);
            }
            if source.log_start <= Some(*offset) {
                if source.room == 0 {
                    return Ok(Some(format!(
                        "{MAX_WAITING} records wait in {topic}/{partition}, which is the limit: let the workers take some"
                    )));
                }
                let is_new = u64::from(page.requeued.entry(id).or_default().insert(*offset));
                (source.room, self.report.sent_back) = (source.room - is_new, self.report.sent_back + is_new);
                return Ok(None);
            }
        }
        match found.zip(Letter::copy(letter)) {
            Some((found, copy)) if self.request.republish => {
                self.caller.require(Operation::Write, Resource::Topic(topic))?;
                let partition = Some(*partition).filter(|index| found.partition(*index).is_some());
                page.republished.entry(topic.clone()).or_default().push(v1::NewRecord { partition, ..copy });
                self.report.republished += 1;
            }
            _ if self.request.skip_missing => self.report.missing += 1,
            copy => {
                let way = if copy.is_some() {
                    "republish the letter's copy, or skip it"
                } else {
                    "it can only be skipped"
                };
                return Ok(Some(format!(
                    "the record at offset {offset} of {topic:?}, partition {partition}, is no longer in the queue's \
                     topics: {way}"
                )));
            }
        }
        Ok(None)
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
        let requeue = |(id, offsets): (PartitionId, BTreeSet<u64>)| async move {
            let (group, partition) = (self.request.group.clone(), Some(partition_to_wire(id)));
            let request = &RequeueRequest { group, partition, offsets: offsets.into_iter().collect() };
            let send = |channel| async move { Ok(client(channel).requeue(request.clone()).await.map(drop)?) };
            self.proxy.control.call(PATIENCE, |image| leader(image, id), send).await
        };
        futures::future::try_join_all(Vec::from_iter(requeued.into_iter().map(requeue))).await.map(drop)
    }
}
