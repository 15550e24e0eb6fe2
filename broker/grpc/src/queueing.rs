//! `raftline.internal.v1.Queueing`: what brokers ask of a share group's coordinator, and of its partitions' leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_broker::queues::wire::*;
use raftline_broker::queues::{Alteration, Delivered, Wish};
use raftline_coordinator::group::ShareBeat;
use raftline_coordinator::queue::{Ack, Acquired, Verdict};
use raftline_proto::batch::Batch;
use raftline_proto::internal::*;
use raftline_proto::v1::Outcome;
use raftline_proto::{Error, LeaderEpoch, PartitionId, TopicId};
use raftline_replication::Leadership;
use raftline_rpc::internal::queueing_server::Queueing;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};

#[tonic::async_trait]
impl Queueing for Services {
    async fn enrol(&self, request: Request<EnrolRequest>) -> Answer<QueueingDone> {
        let EnrolRequest { group, worker: member, topics, client_id, client_host, leaves } =
            request.into_inner();
        let topics = Some(topics).filter(|topics| !topics.is_empty());
        let epoch = match topics {
            _ if leaves => ShareBeat::LEAVE,
            Some(_) => ShareBeat::JOIN,
            None => ShareBeat::STAY,
        };
        let beat = ShareBeat {
            group,
            member,
            epoch,
            client_id,
            client_host,
            rack: None,
            topics,
            prefers_start: true,
        };
        done(self.node.groups.enrol(&beat).await)
    }

    async fn open(&self, request: Request<OpenQueueRequest>) -> Answer<StoredQueue> {
        let OpenQueueRequest { group, partition, leader_epoch } = request.into_inner();
        let led =
            Leadership { partition: PartitionId::from_ref(partition)?, epoch: LeaderEpoch(leader_epoch) };
        Ok(Response::new(self.node.groups.open_queue(&group, led).await?))
    }

    async fn store(&self, request: Request<StoreQueueRequest>) -> Answer<QueueingDone> {
        let StoreQueueRequest { group, partition, change } = request.into_inner();
        done(
            self.node
                .groups
                .store_queue(&group, PartitionId::from_ref(partition)?, &change.unwrap_or_default())
                .await,
        )
    }

    async fn survey(&self, request: Request<SurveyQueuesRequest>) -> Answer<SurveyQueuesResponse> {
        let survey = self.node.groups.survey_queues(&request.into_inner().group).await?;
        let queues = survey.queues.into_iter();
        let queues =
            queues.map(|(id, state)| QueueProgress { partition: Some(id.to_ref()), state: Some(state) });
        Ok(Response::new(SurveyQueuesResponse {
            queues: queues.collect(),
            redriven: offsets_to_wire(&survey.redriven),
        }))
    }

    async fn alter(&self, request: Request<AlterQueuesRequest>) -> Answer<QueueingDone> {
        let AlterQueuesRequest { group, resets, deleted_topics, redriven } = request.into_inner();
        let alteration = if !resets.is_empty() {
            Alteration::Reset(offsets_from_wire(resets)?)
        } else if !redriven.is_empty() {
            Alteration::Redriven(offsets_from_wire(redriven)?)
        } else {
            let topics = deleted_topics.iter().map(|id| TopicId::from_bytes(id));
            Alteration::DeleteTopics(topics.collect::<Result<_, _>>()?)
        };
        done(self.node.groups.alter_queues(&group, &alteration).await)
    }

    async fn claim(&self, request: Request<ClaimRedriveRequest>) -> Answer<QueueingDone> {
        let ClaimRedriveRequest { group, redrive, is_over } = request.into_inner();
        done(self.node.groups.claim_redrive(&group, redrive, is_over).await)
    }

    async fn take(&self, request: Request<TakeRequest>) -> Answer<TakeResponse> {
        let (caller, request) = Caller::of(request)?;
        let wish = Wish {
            partitions: PartitionId::from_refs(&request.partitions)?,
            max_records: request.max_records as usize,
            max_bytes: request.max_bytes as usize,
            max_wait: Duration::from_millis(request.max_wait_ms.into()),
            is_strict: true,
        };
        let (group, worker) = (&request.group, &request.worker);
        let found =
            self.node.queues.exchange(&caller, group, worker, Vec::new(), Some(wish)).await?.delivered;
        let has_records = found.iter().any(|(_, delivered)| delivered.is_ok());
        let to_wire = |Acquired { offsets, deliveries }| AcquiredOffsets {
            first: offsets.start,
            end: offsets.end,
            deliveries: deliveries.into(),
        };
        let partitions = found.into_iter().map(|(id, delivered)| {
            let error = delivered.as_ref().err().cloned().map(Into::into);
            let Delivered { batches, acquired } = delivered.unwrap_or_default();
            Taken {
                partition: Some(id.to_ref()),
                batches: batches.into_iter().map(Batch::into_bytes).collect(),
                acquired: acquired.into_iter().map(to_wire).collect(),
                error,
            }
        });
        Ok(Response::new(TakeResponse { partitions: partitions.collect(), has_records }))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Answer<SettleResponse> {
        let SettleRequest { group, worker, settlements } = request.into_inner();
        let ack = |Settlement { record, outcome, delay_ms }| {
            let verdict = match Outcome::try_from(outcome).unwrap_or_default() {
                Outcome::Return | Outcome::Unspecified => Verdict::Return,
                Outcome::Accept => Verdict::Accept,
                Outcome::Release => Verdict::Release(delay_ms.map(|ms| Duration::from_millis(ms.into()))),
                Outcome::Reject => Verdict::Reject,
                Outcome::Renew => Verdict::Renew,
            };
            offset_from_wire(record)
                .map(|(id, offset)| (id, Ack { offsets: offset..offset.saturating_add(1), verdict }))
        };
        let (mut acks, mut places) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<u32>>::new());
        for (at, settlement) in (0..).zip(settlements) {
            let (id, ack) = ack(settlement)?;
            acks.entry(id).or_default().push(ack);
            places.entry(id).or_default().push(at);
        }
        let results = self.node.queues.settle(&group, &worker, &acks).await?;
        let results = places.into_values().flatten().zip(results.into_iter().flatten());
        let errors = results.filter_map(|(at, result)| Some((at, result.err()?.into())));
        Ok(Response::new(SettleResponse { errors: errors.collect() }))
    }

    async fn dismiss(&self, request: Request<DismissRequest>) -> Answer<QueueingDone> {
        let DismissRequest { group, worker, partitions } = request.into_inner();
        done(
            PartitionId::from_refs::<Vec<_>>(&partitions)
                .map(|ids| self.node.queues.dismiss(&group, &worker, &ids)),
        )
    }

    async fn gauge(&self, request: Request<GaugeRequest>) -> Answer<GaugeResponse> {
        let GaugeRequest { group, queues } = request.into_inner();
        Ok(Response::new(GaugeResponse { queues: self.node.queues.gauge(&group, queues).await? }))
    }

    async fn requeue(&self, request: Request<RequeueRequest>) -> Answer<QueueingDone> {
        let RequeueRequest { group, partition, offsets, republished } = request.into_inner();
        done(self.node.queues.requeue(&group, PartitionId::from_ref(partition)?, &offsets, republished).await)
    }
}

fn done(outcome: Result<(), Error>) -> Answer<QueueingDone> {
    Ok(Response::new(outcome.map(|()| QueueingDone {})?))
}
