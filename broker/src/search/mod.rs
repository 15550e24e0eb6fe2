//! Searching a topic's records where they are stored.
//!
//! The broker that takes the call fixes a range of offsets for each partition, and has the leaders scan those in short
//! steps. Leaders keep nothing between steps, so a failover costs one step, and a search stops when its caller does.
//! Rights and quotas are checked here, where the caller is known.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Feature, Topic};
use raftline_proto::internal::{OffsetRange, ScanRequest, ScanResponse};
use raftline_proto::v1::position::At;
use raftline_proto::{Error, ErrorCode, PartitionId, v1};
use raftline_rpc::internal::scanning_client::ScanningClient;
use raftline_rpc::with_limits;
use raftline_server::{Caller, Flow};
use tokio::time::{Instant, sleep_until};

use self::plan::Plan;
use crate::api::Api;
use crate::blocking::blocking;
use crate::peers::{PATIENCE, leader};
use crate::scan::{Filter, Place};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);

impl Api {
    /// `raftline.v1.Search`. The stream fails if the caller loses the right to read, or the broker stops.
    pub fn search(
        &self,
        caller: &Caller,
        request: v1::SearchRequest,
    ) -> Result<BoxStream<'static, Result<v1::SearchResponse, Error>>, Error> {
        let topic = self.proxy.topic(caller, Operation::Read, &request.topic)?;
        self.node.metadata.image()?.require(Feature::Search)?;
        let (name, resume) = (request.topic.clone(), request.resume.clone());
        let search = Search {
            _place: self.node.searches.take(caller.identity.user().cloned())?,
            api: self.clone(),
            caller: caller.clone(),
            query: v1::SearchRequest {
                partitions: Vec::new(),
                resume: Default::default(),
                ..request.clone()
            },
            topic,
        };
        let search = Arc::new(search);
        let lapse =
            caller.clone().lapse(move |rights| rights.require(Operation::Read, Resource::Topic(&name)));
        let run = Run {
            wanted: if request.max_records == 0 { usize::MAX } else { request.max_records as usize },
            events: FuturesUnordered::from_iter([
                self.node.interruption(lapse).map(Err).boxed(),
                search.clone().plan(request).boxed(),
            ]),
            search,
            plan: None,
            resume,
        };
        Ok(stream::try_unfold(Some(run), Run::next).boxed())
    }
}

struct Search {
    api: Api,
    caller: Caller,
    topic: Topic,
    /// What the leaders need of the request.
    query: v1::SearchRequest,
    _place: Place,
}

enum Event {
    Planned(Plan),
    Scanned { lane: usize, answer: ScanResponse },
}

struct Run {
    search: Arc<Search>,
    events: FuturesUnordered<BoxFuture<'static, Result<Event, Error>>>,
    plan: Option<Plan>,
    /// The request's, which holds until there is a plan.
    resume: bytes::Bytes,
    wanted: usize,
}

impl Run {
    async fn next(run: Option<Run>) -> Result<Option<(v1::SearchResponse, Option<Run>)>, Error> {
        let Some(mut run) = run else { return Ok(None) };
        let (due, mut records) = (Instant::now() + PROGRESS_EVERY, Vec::new());
        while records.is_empty() && !run.is_over() {
            tokio::select! {
                biased;
                () = sleep_until(due) => break,
                Some(event) = run.events.next() => records = run.on(event?),
            }
        }
        run.search.caller.require(Operation::Read, Resource::Topic(&run.search.query.topic))?;
        let response = match &run.plan {
            Some(plan) => plan.response(records),
            None => v1::SearchResponse { resume: run.resume.clone(), ..Default::default() },
        };
        Ok(Some((response, Some(run).filter(|run| !run.is_over()))))
    }

    /// Starts the steps that follow from the event, and returns its matches.
    fn on(&mut self, event: Event) -> Vec<v1::Record> {
        let (plan, lanes, mut records) = match (event, &mut self.plan) {
            (Event::Planned(new), plan) => {
                let lanes = 0..new.lanes();
                (plan.insert(new), lanes, Vec::new())
            }
            (Event::Scanned { lane, answer }, Some(plan)) => {
                let records = plan.take(lane, answer, self.wanted);
                (plan, lane..lane + 1, records)
            }
            (Event::Scanned { .. }, None) => unreachable!("steps come from the plan"),
        };
        for (lane, ranges) in
            lanes.map(|lane| (lane, plan.step(lane))).filter(|(_, ranges)| !ranges.is_empty())
        {
            self.events.push(self.search.clone().step(lane, ranges, plan.lanes()).boxed());
        }
        self.wanted -= records.len();
        records.iter_mut().for_each(|record| record.topic.clone_from(&self.search.query.topic));
        records
    }

    fn is_over(&self) -> bool {
        self.wanted == 0 || self.plan.as_ref().is_some_and(Plan::is_done)
    }
}

impl Search {
    async fn plan(self: Arc<Self>, request: v1::SearchRequest) -> Result<Event, Error> {
        let search = self.clone();
        blocking(move || Filter::new(&search.query).map(drop)).await?;
        if !request.resume.is_empty() {
            return Plan::resumed(&self.topic, &request.resume).map(Event::Planned);
        }
        let [from, until] = [request.from, request.until].map(|position| position.and_then(|it| it.at));
        let is_reversed = match (from, until) {
            (Some(At::Offset(from)), Some(At::Offset(until))) => from > until,
            (Some(At::UnixMs(from)), Some(At::UnixMs(until))) => from > until,
            _ => false,
        };
        if is_reversed {
            return Err(Error::new(
                ErrorCode::InvalidRequest,
                "the window of the search ends before it starts",
            ));
        }
        let mut partitions = request.partitions;
        partitions.sort_unstable();
        partitions.dedup();
        let (api, caller) = (&self.api, &self.caller);
        let find = |at| {
            let request = v1::FindOffsetsRequest {
                topic: request.topic.clone(),
                partitions: partitions.clone(),
                position: Some(v1::Position { at: Some(at) }),
                read_uncommitted: request.read_uncommitted,
            };
            api.proxy.find_offsets(caller, request)
        };
        let first = from.filter(|from| !matches!(from, At::Offset(_))).unwrap_or(At::Start(true));
        // A record that arrived late may lie anywhere, so a time does not bring the end forward.
        let last = until.filter(|until| matches!(until, At::Start(_))).unwrap_or(At::End(true));
        let (starts, ends) = (find(first).await?.offsets, find(last).await?.offsets);
        let offset = |at| if let Some(At::Offset(offset)) = at { Some(offset) } else { None };
        let ranges = starts.into_iter().zip(ends).map(|(start, end)| OffsetRange {
            partition: start.partition,
            from: start.offset.max(offset(from).unwrap_or(0)),
            until: end.offset.min(offset(until).unwrap_or(u64::MAX)),
        });
        Ok(Event::Planned(Plan::new(&self.topic, ranges.collect())))
    }

    async fn step(
        self: Arc<Self>,
        lane: usize,
        ranges: Vec<OffsetRange>,
        lanes: usize,
    ) -> Result<Event, Error> {
        self.caller.pace(Flow::Out, 0).await;
        let first = PartitionId::new(self.topic.id, ranges[0].partition);
        let request = ScanRequest {
            topic_id: self.topic.id.to_bytes(),
            ranges,
            query: Some(self.query.clone()),
            // The lanes together may run one second ahead of a quota.
            max_bytes: self
                .caller
                .rate(Flow::Out)
                .map_or(u64::MAX, |rate| rate.div_ceil(lanes as u64).max(1)),
        };
        let scan = |channel| {
            let request = request.clone();
            async { Ok(with_limits!(ScanningClient::new(channel)).scan(request).await?.into_inner()) }
        };
        let answer = self.api.proxy.searching.call(PATIENCE, |image| leader(image, first), scan).await?;
        self.caller.charge(Flow::Out, answer.read_bytes as usize);
        Ok(Event::Scanned { lane, answer })
    }
}
