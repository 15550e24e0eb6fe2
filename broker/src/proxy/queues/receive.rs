//! Finding records for a worker among the leaders of its topics.
//!
//! Only one leader at a time is asked for records, so that none are acquired that the response has no room for. The
//! wait in between is at all of them, and takes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message;
use raftline_coordinator::queue::Acquired;
use raftline_metadata::access::Operation;
use raftline_metadata::{Image, Topic};
use raftline_proto::batch::Batch;
use raftline_proto::internal::{EnrolRequest, Settlement, TakeRequest, TakeResponse, Taken};
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId, v1};
use raftline_server::{Caller, Flow};
use tokio::time::{Instant, sleep, timeout};

use super::MAX_RECORDS;
use crate::blocking::blocking;
use crate::fetch::MAX_FETCH_WAIT;
use crate::peers::{Peers, leader};
use crate::proxy::read::{MAX_BYTES, Room, record_to_wire};
use crate::proxy::{Proxy, invalid};
use crate::queues::client;
use crate::queues::wire::offset_to_wire;

/// Between two heartbeats, and two looks at the topics' partitions.
const LONGEST_ROUND: Duration = Duration::from_secs(5);
/// What a leader may take beyond the wait that it was given.
const LEADER_PATIENCE: Duration = Duration::from_secs(7);
const ERROR_PAUSE: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// A call that cannot reach a leader, or finds none that works, fails once it has tried for this long, even if it asked not to wait.
const FAILOVER_WAIT: Duration = Duration::from_secs(5);

/// One leader's partitions.
struct Share(BrokerId, Vec<PartitionId>);

/// One attempt to get records.
struct Round<'a> {
    proxy: &'a Proxy,
    peers: &'a Peers,
    caller: &'a Caller,
    request: &'a v1::ReceiveRequest,
    failures: parking_lot::Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    /// The errors of partitions, or of their leaders.
    errors: BTreeMap<PartitionId, Error>,
    /// A leader has not answered. This broker may be cut off from it, and the worker then does better at another.
    has_lost_a_leader: bool,
}

impl Proxy {
    pub async fn receive(
        &self,
        caller: &Caller,
        request: v1::ReceiveRequest,
    ) -> Result<v1::ReceiveResponse, Error> {
        let v1::ReceiveRequest { group, worker, .. } = &request;
        self.admit_worker(caller, group, worker)?;
        let names = BTreeSet::from_iter(&request.topics);
        if names.is_empty() {
            return Err(invalid("a worker needs at least one topic"));
        } else if request.max_records as usize > MAX_RECORDS {
            let message = format!("max_records is {}, and the limit is {MAX_RECORDS}", request.max_records);
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let enrolment = EnrolRequest {
            group: group.clone(),
            worker: worker.clone(),
            topics: names.iter().copied().cloned().collect(),
            client_id: request.client_id.clone(),
            client_host: caller.link.peer.ip().to_string(),
            leaves: false,
        };
        let peers = self.fetching.lease("calls of Fetch and Receive")?;
        caller.pace(Flow::Out, 0).await;
        let began = Instant::now();
        let until = began + Duration::from_millis(request.max_wait_ms.into()).min(MAX_FETCH_WAIT);
        loop {
            let topics = names.iter().map(|name| self.topic(caller, Operation::Read, name));
            let topics = topics.collect::<Result<Vec<_>, _>>()?;
            self.admit_worker(caller, group, worker)?;
            self.node.queue_admin.groups.enrol(&enrolment).await?;
            let image = self.node.metadata.image()?;
            let settings = image.group_settings(group);
            let longest = LONGEST_ROUND.min(settings.share_session_timeout / 3);
            let round =
                Round { proxy: self, peers: &peers, caller, request: &request, failures: Default::default() };
            let deliveries = round.run(&image, &topics, until.min(Instant::now() + longest)).await?;
            let response = v1::ReceiveResponse { deliveries, lock_ms: settings.lock.as_millis() as u32 };
            if !response.deliveries.is_empty() {
                caller.charge(Flow::Out, response.encoded_len());
                return Ok(response);
            }
            let Failures { errors, has_lost_a_leader } = round.failures.into_inner();
            let is_down =
                has_lost_a_leader || errors.len() >= topics.iter().map(|topic| topic.partitions.len()).sum();
            // The group has been deleted since the heartbeat, or its coordinator has yet to hear of a partition.
            // The next round names a topic that has been deleted.
            let is_passing = |error: &&Error| {
                error.is_retriable()
                    || error.code == ErrorCode::UnknownTopic
                    || matches!(error.code, ErrorCode::UnknownGroup | ErrorCode::UnknownPartition)
            };
            let is_over = Instant::now() >= until || self.node.closing.is_cancelled();
            match errors.values().find(|error| !is_passing(error)).ok_or(errors.values().next()) {
                Ok(error) => return Err(error.clone()),
                Err(Some(error)) if is_down && is_over && began.elapsed() >= FAILOVER_WAIT => {
                    return Err(Error { code: ErrorCode::Unavailable, ..error.clone() });
                }
                Err(_) if is_over && !is_down => return Ok(response),
                Err(Some(_)) => sleep(ERROR_PAUSE).await,
                Err(None) => {}
            }
        }
    }
}

impl Round<'_> {
    async fn run(&self, image: &Image, topics: &[Topic], until: Instant) -> Result<Vec<v1::Delivery>, Error> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (id, _) in topics.iter().flat_map(Topic::partitions_with_ids) {
            match leader(image, id) {
                Ok(broker) => by_leader.entry(broker).or_default().push(id),
                Err(error) => _ = self.failures.lock().errors.insert(id, error),
            }
        }
        // By chance, so that no backlog starves another.
        let mut shares = Vec::from_iter(by_leader.into_iter().map(|(broker, ids)| Share(broker, ids)));
        shares.iter_mut().for_each(|Share(_, ids)| fastrand::shuffle(ids));
        fastrand::shuffle(&mut shares);
        let Some(first) = shares.first() else { return Ok(Vec::new()) };
        let deliveries = self.take(image, first).await?;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }
        let wait = until.saturating_duration_since(Instant::now());
        let peeks = shares.iter().map(|share| async move { (share, self.ask(share, 0, 0, wait).await) });
        let mut peeks = FuturesUnordered::from_iter(peeks);
        loop {
            // A partition that has failed is not waited at, so the next round must come soon.
            let patience = if self.failures.lock().errors.is_empty() { Duration::MAX } else { RETRY_AFTER };
            let Ok(Some((share, answer))) = timeout(patience, peeks.next()).await else {
                return Ok(Vec::new());
            };
            if answer.has_records {
                // If another worker was quicker, the wait begins again.
                let deliveries = self.take(image, share).await?;
                if !deliveries.is_empty() || Instant::now() < until {
                    return Ok(deliveries);
                }
            }
        }
    }

    async fn take(&self, image: &Image, share: &Share) -> Result<Vec<v1::Delivery>, Error> {
        let v1::ReceiveRequest { group, worker, topics, max_records, .. } = self.request;
        // The wait may have been long.
        self.proxy.admit_worker(self.caller, group, worker)?;
        topics.iter().try_for_each(|name| self.proxy.topic(self.caller, Operation::Read, name).map(drop))?;
        let (max_bytes, _hold) = self.caller.link.prepare(MAX_BYTES).await;
        let taken = self.ask(share, (*max_records).max(1), max_bytes as u32, Duration::ZERO).await.partitions;
        if taken.is_empty() {
            return Ok(Vec::new());
        }
        let image = image.clone();
        let (deliveries, surplus) = blocking(move || unpack(&image, taken, Room::new(0, max_bytes))).await?;
        if !surplus.is_empty() {
            // If this fails, they come again when their locks end.
            _ = timeout(LEADER_PATIENCE, self.proxy.settle(group, worker, &surplus)).await;
        }
        Ok(deliveries)
    }

    /// It is never repeated, since a lost answer may have had records. The errors are noted, and left out.
    async fn ask(
        &self,
        Share(broker, ids): &Share,
        max_records: u32,
        max_bytes: u32,
        wait: Duration,
    ) -> TakeResponse {
        let (metadata, v1::ReceiveRequest { group, worker, .. }) = (&self.proxy.node.metadata, self.request);
        let request = TakeRequest {
            group: group.clone(),
            worker: worker.clone(),
            partitions: PartitionId::to_refs(ids),
            max_records,
            max_bytes,
            max_wait_ms: wait.as_micros().div_ceil(1000) as u32,
        };
        let call = async {
            let channel = self.peers.channel(&metadata.latest(), *broker)?;
            Ok(client(channel).take(request).await?.into_inner())
        };
        let silent = || Err(Error::new(ErrorCode::Unavailable, format!("broker {broker} did not answer")));
        let answer: Result<TakeResponse, Error> = tokio::select! {
            biased;
            answer = timeout(wait + LEADER_PATIENCE, call) => answer.unwrap_or_else(|_| silent()),
            _ = metadata.image_when(|image| !ids.iter().any(|id| leader(image, *id) == Ok(*broker))) => silent(),
        };
        let Failures { errors, has_lost_a_leader } = &mut *self.failures.lock();
        let mut answer = answer.unwrap_or_else(|error| {
            *has_lost_a_leader = true;
            errors.extend(ids.iter().map(|id| (*id, error.clone())));
            TakeResponse::default()
        });
        answer.partitions.retain_mut(|one| {
            let failure = one.error.take().zip(PartitionId::from_ref(one.partition.clone()).ok());
            failure.map(|(error, id)| errors.insert(id, error.into())).is_none()
        });
        answer
    }
}

type Surplus = Vec<(PartitionId, Settlement)>;

/// Also returns what gives back the records that do not fit once they are decompressed.
fn unpack(image: &Image, taken: Vec<Taken>, mut room: Room) -> Result<(Vec<v1::Delivery>, Surplus), Error> {
    let (mut deliveries, mut surplus) = (Vec::new(), Surplus::new());
    for Taken { partition, batches, acquired, .. } in taken {
        let id = PartitionId::from_ref(partition)?;
        let topic = image.topic(id.topic).map(|topic| topic.name.to_string()).unwrap_or_default();
        let acquired = acquired
            .iter()
            .map(|one| Acquired { offsets: one.first..one.end, deliveries: one.deliveries as u16 });
        let (acquired, mut reached, mut is_full) = (Vec::from_iter(acquired), 0, !surplus.is_empty());
        for mut bytes in batches {
            if is_full {
                break;
            }
            for record in Batch::split_from(&mut bytes)?.records()? {
                let record = record?;
                let Some(one) = Acquired::find(&acquired, record.offset.0) else { continue };
                let record = record_to_wire(&topic, id.index, record);
                is_full = !room.admit(&record);
                if is_full {
                    break;
                }
                reached = record.offset + 1;
                deliveries.push(v1::Delivery { record: Some(record), delivery_count: one.deliveries.into() });
            }
        }
        let left = acquired.into_iter().flat_map(|one| one.offsets).filter(|offset| *offset >= reached);
        let (outcome, delay_ms) = (v1::Outcome::Return.into(), None);
        surplus.extend(
            left.map(|at| (id, Settlement { record: Some(offset_to_wire(id, at)), outcome, delay_ms })),
        );
    }
    Ok((deliveries, surplus))
}
