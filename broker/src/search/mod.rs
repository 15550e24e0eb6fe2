//! Searching a topic's records where they are stored.
//!
//! The broker that takes the call fixes a range of offsets for each partition, and has the leaders scan those in short
//! steps. Leaders keep nothing between steps, so a failover costs one step, and a search stops when its caller does.
//! Rights and quotas are checked here, where the caller is known.

mod plan;
mod window;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Feature, Topic};
use raftline_proto::internal::{OffsetRange, ScanRequest, ScanResponse};
use raftline_proto::{Error, PartitionId, v1};
use raftline_rpc::internal::scanning_client::ScanningClient;
use raftline_rpc::with_limits;
use raftline_server::{Caller, Flow};
use tokio::time::{Instant, sleep_until};

use self::plan::{Located, Plan};
use self::window::Window;
use crate::api::Api;
use crate::blocking::blocking;
use crate::metadata::no_such_partition;
use crate::peers::{PATIENCE, leader};
use crate::scan::{Filter, Place};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// How long the other partitions wait for one whose leader does not answer.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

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
            window: Window::of(&request)?,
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
    window: Window,
    /// What the leaders need of the request.
    query: v1::SearchRequest,
    _place: Place,
}

enum Event {
    Planned(Plan),
    Located(Located),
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
            Some(plan) => plan.response(&run.search.topic, records),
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
            (Event::Located(located), Some(plan)) => {
                plan.add(&self.search.topic, located);
                let lanes = 0..plan.lanes();
                (plan, lanes, Vec::new())
            }
            (Event::Scanned { lane, answer }, Some(plan)) => {
                let records = plan.take(lane, answer, self.wanted);
                (plan, lane..lane + 1, records)
            }
            (_, None) => unreachable!("steps come from the plan"),
        };
        for (lane, ranges) in
            lanes.map(|lane| (lane, plan.step(lane))).filter(|(_, ranges)| !ranges.is_empty())
        {
            self.events.push(self.search.clone().step(lane, ranges, plan.lanes()).boxed());
        }
        if let waiting @ [_, ..] = plan.due_to_locate() {
            self.events.push(self.search.clone().locate(waiting.to_vec()).boxed());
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
        let (mut partitions, count) = (request.partitions, self.topic.partitions.len() as u32);
        partitions.sort_unstable();
        partitions.dedup();
        match partitions.last() {
            None => partitions.extend(0..count),
            Some(&last) if last >= count => return Err(no_such_partition(last, count)),
            Some(_) => {}
        }
        let (located, _) =
            self.window.locate(&self.api.proxy, self.topic.id, &partitions, FIRST_PATIENCE).await?;
        let mut plan = Plan::default();
        plan.add(&self.topic, located);
        Ok(Event::Planned(plan))
    }

    /// Fails if none of them is found.
    async fn locate(self: Arc<Self>, partitions: Vec<u32>) -> Result<Event, Error> {
        match self.window.locate(&self.api.proxy, self.topic.id, &partitions, PATIENCE).await? {
            (located, Some(cause)) if located.ranges.is_empty() => Err(cause),
            (located, _) => Ok(Event::Located(located)),
        }
    }

    async fn step(
        self: Arc<Self>,
        lane: usize,
        ranges: Vec<OffsetRange>,
        lanes: usize,
    ) -> Result<Event, Error> {
        self.caller.pace(Flow::Out, 0).await;
        // Deleting a user also lifts its quota.
        self.caller.require(Operation::Read, Resource::Topic(&self.query.topic))?;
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
