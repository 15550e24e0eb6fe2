//! What brokers ask of the active controller.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use raftline_decide::{Caller, Command, Event, Proposal, Registration, Reply};
use raftline_metadata::{RecoveryEpoch, Release};
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, Error, ErrorCode, IncarnationId, MetadataOffset,
    PartitionId, TopicId, internal as wire,
};
use raftline_rpc::internal::control_server::Control;
use raftline_rpc::shared;
use tokio::time::timeout;
use tonic::{Request, Response, Result, Streaming};

use super::{Outbox, Services, Stream, stream};
use crate::active::ActiveController;
use crate::fault::fatal;
use crate::metadata_publisher;

const MAX_POLL: Duration = Duration::from_secs(60);
/// How long a standby keeps a broker waiting for the end of an election. A broker waits longer than this.
const ELECTION_WAIT: Duration = Duration::from_millis(500);

#[tonic::async_trait]
impl Control for Services {
    type HeartbeatStream = Stream<wire::HeartbeatResponse>;
    type FetchSnapshotStream = Stream<wire::FetchSnapshotResponse>;

    async fn register(
        &self,
        request: Request<wire::RegisterRequest>,
    ) -> Result<Response<wire::RegisterResponse>> {
        let request = request.into_inner();
        let active = self.active()?;
        check_recovery_epoch(&active, request.broker_id, request.recovery_epoch)?;
        let is_being_secured = request.allows_plaintext || self.gate.allows_plaintext();
        if request.authenticates != self.gate.authenticates() && !is_being_secured {
            let (id, theirs) = (request.broker_id, request.authenticates);
            let message =
                format!("broker {id} runs with --auth {theirs}, and the controllers with --auth {}", !theirs);
            return Err(Error::new(ErrorCode::Refused, message).with_help("give all nodes the same").into());
        }
        let logs = request.logs.iter().flat_map(|topic| {
            topic.partitions.iter().map(|index| PartitionId::from_wire(&topic.topic_id, *index))
        });
        let registration = Registration {
            logs: logs.collect::<Result<_, _>>()?,
            cluster: ClusterId::from_optional_bytes(&request.cluster_id)?,
            broker: BrokerId(request.broker_id),
            directory: DirectoryId::from_bytes(&request.directory_id)?,
            incarnation: IncarnationId::from_bytes(&request.incarnation_id)?,
            address: request.address,
            listeners: request.listeners,
            rack: request.rack,
            release: Release::from_wire(request.release.as_ref()),
            last_epoch: request.last_epoch.map(BrokerEpoch),
            is_rebuilt: request.is_rebuilt,
            clean_stop: request.clean_stop_epoch.map(BrokerEpoch),
        };
        let Reply::Registered(caller) = active.submit(Command::Register(registration)).await? else {
            return Err(fatal("a registration got the wrong kind of reply").into());
        };
        Ok(Response::new(wire::RegisterResponse {
            cluster_id: caller.cluster.to_bytes(),
            broker_epoch: caller.epoch.0,
            metadata_offset: active.publisher.image().offset().0,
            recovery_epoch: active.publisher.recovery_epoch().to_wire(),
        }))
    }

    async fn heartbeat(
        &self,
        request: Request<Streaming<wire::HeartbeatRequest>>,
    ) -> Result<Response<Self::HeartbeatStream>> {
        // Sent on in the middle of an election, a thousand brokers would go round and round, and delay it.
        let mut active_slot = self.active_slot.subscribe();
        tokio::select! {
            biased;
            _ = active_slot.wait_for(Option::is_some) => {}
            _ = timeout(ELECTION_WAIT, self.node.hears_a_leader()) => {}
        }
        let active = self.active()?;
        Ok(stream(active.clone(), |outbox| answer_heartbeats(active, request.into_inner(), outbox)))
    }

    async fn pull_metadata(
        &self,
        request: Request<wire::PullMetadataRequest>,
    ) -> Result<Response<wire::PullMetadataResponse>> {
        let request = request.into_inner();
        let active = self.active()?;
        let caller = caller(&active, request.caller)?;
        active.verify(&caller).await?;
        let applied = MetadataOffset(request.applied_offset);
        if applied > active.publisher.image().offset() {
            active.confirm().await?;
            let last = active.publisher.image().offset();
            if applied > last {
                let message = format!(
                    "broker {} has metadata up to offset {applied}, but the log ends at {last}",
                    caller.broker
                );
                return Err(Error::new(ErrorCode::Refused, message).into());
            }
        }
        active.note_applied(caller.broker, applied);
        let wait = MAX_POLL.min(Duration::from_millis(request.max_wait_ms.into()));
        let entries = active.during(async {
            let _ = timeout(wait, active.publisher.moves_past(applied)).await;
            active.take_turn().await;
            Ok(active.publisher.entries_after(applied))
        });
        let entries = entries.await?;
        Ok(shared::reply(wire::PullMetadataResponse {
            snapshot_needed: entries.is_none(),
            entries: entries.unwrap_or_default(),
        }))
    }

    async fn fetch_snapshot(
        &self,
        request: Request<wire::FetchSnapshotRequest>,
    ) -> Result<Response<Self::FetchSnapshotStream>> {
        let active = self.active()?;
        active.verify(&caller(&active, request.into_inner().caller)?).await?;
        let mut chunks = metadata_publisher::snapshot_chunks(active.publisher.image());
        Ok(stream(active, async move |outbox| {
            while let Some(chunk) = chunks.next().await {
                outbox.send(wire::FetchSnapshotResponse { chunk }).await;
            }
            Ok(())
        }))
    }

    async fn alter_partitions(
        &self,
        request: Request<wire::AlterPartitionsRequest>,
    ) -> Result<Response<wire::AlterPartitionsResponse>> {
        let request = request.into_inner();
        let proposals = request.proposals.into_iter().map(Proposal::try_from).collect::<Result<_, _>>()?;
        let active = self.active()?;
        active
            .submit(Command::AlterPartitions { caller: caller(&active, request.caller)?, proposals })
            .await?;
        Ok(Response::new(wire::AlterPartitionsResponse {}))
    }
}

/// Tells the decider when a heartbeat stream ends, however it ends.
struct Connection {
    active: Arc<ActiveController>,
    caller: Caller,
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (active, Caller { broker, epoch, .. }) = (self.active.clone(), self.caller);
        tokio::spawn(async move { active.report(broker, epoch, Event::Disconnected).await });
    }
}

/// Answers do not wait for the decider, which may be busy with a commit.
async fn answer_heartbeats(
    active: Arc<ActiveController>,
    mut requests: Streaming<wire::HeartbeatRequest>,
    outbox: Outbox<wire::HeartbeatResponse>,
) -> Result<(), Error> {
    let Some(mut request) = requests.message().await? else { return Ok(()) };
    let from = caller(&active, request.caller.clone())?;
    let Caller { broker, epoch, .. } = from;
    active.verify(&from).await?;
    active.report(broker, epoch, Event::Connected).await;
    let _connection = Connection { active: active.clone(), caller: from };
    let mut released = active.may_stop.subscribe();
    let respond = |may_stop| {
        let time = Some(wire::ClusterTime { unix_ms: active.agreed_unix_ms() });
        outbox.send(wire::HeartbeatResponse { controller_epoch: active.epoch.0, may_stop, time })
    };
    loop {
        let may_stop = released.borrow().get(&broker) == Some(&epoch);
        respond(may_stop).await;
        active.note_heartbeat(broker, request.clone());
        let applied = MetadataOffset(request.applied_offset);
        if let Some(condition) = request.condition {
            active.report(broker, epoch, Event::Symptoms(condition.into())).await;
        }
        if !request.evictions.is_empty() {
            let evictions =
                request.evictions.iter().map(|it| Ok((TopicId::from_bytes(&it.topic_id)?, it.reason())));
            active.report(broker, epoch, Event::Evictions(evictions.collect::<Result<_, Error>>()?)).await;
        }
        active.report(broker, epoch, Event::Heartbeat { applied, stopping: request.stopping }).await;
        let announce = async {
            if !may_stop && released.wait_for(|released| released.get(&broker) == Some(&epoch)).await.is_ok()
            {
                respond(true).await;
            }
            std::future::pending().await
        };
        let next = tokio::select! { next = requests.message() => next?, never = announce => never };
        let Some(next) = next else { return Ok(()) };
        request = next;
        if caller(&active, request.caller.clone())? != from {
            return Err(invalid("a heartbeat stream belongs to one registration"));
        }
        active.verify(&from).await?;
    }
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

/// Sends a broker on that has been in a generation which this controller's does not replace.
fn check_recovery_epoch(
    active: &ActiveController,
    broker: u32,
    seen: Option<wire::RecoveryEpoch>,
) -> Result<(), Error> {
    let seen = RecoveryEpoch::from_wire(seen);
    if active.publisher.recovery_epoch().covers(seen) {
        return Ok(());
    }
    let message = format!(
        "broker {broker} has seen a recovery of the quorum that this controller was no part of; to recover \
         from this controller instead, give `raftline quorum recover` --generation {}",
        seen.number.saturating_add(1)
    );
    Err(Error::new(ErrorCode::Unavailable, message))
}

fn caller(active: &ActiveController, caller: Option<wire::Caller>) -> Result<Caller, Error> {
    let caller = caller.ok_or_else(|| invalid("the request names no caller"))?;
    check_recovery_epoch(active, caller.broker_id, caller.recovery_epoch)?;
    if RecoveryEpoch::from_wire(caller.recovery_epoch) != active.publisher.recovery_epoch()
        && active.publisher.cluster_id().is_some_and(|own| caller.cluster_id == own.to_bytes())
    {
        return Err(Error::new(ErrorCode::QuorumRecovered, "the quorum has been recovered"));
    }
    Ok(Caller {
        cluster: ClusterId::from_bytes(&caller.cluster_id)?,
        broker: BrokerId(caller.broker_id),
        epoch: BrokerEpoch(caller.broker_epoch),
    })
}
