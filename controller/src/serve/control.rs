//! What brokers ask of the active controller.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use raftline_metadata::{Generation, Release};
use raftline_proto::internal::control_server::Control;
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::transport::shared;
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, Error, ErrorCode, MetadataOffset, PartitionEpoch,
    PartitionId, RunId, internal as wire,
};
use tokio::time::timeout;
use tonic::{Request, Response, Result, Streaming};

use super::{Outbox, Services, Stream, stream};
use crate::active::Reign;
use crate::decide::{Caller, Command, Event, Proposal, ProposalKind, Registration, Reply};
use crate::fault::fatal;
use crate::feed;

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
        let reign = self.reign()?;
        check_generation(&reign, request.broker_id, request.generation)?;
        if request.authenticates != self.gate.authenticates() {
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
            run: RunId::from_bytes(&request.run_id)?,
            address: request.address,
            listeners: request.listeners,
            rack: request.rack,
            release: Release::from_wire(request.release.as_ref()),
            last_epoch: request.last_epoch.map(BrokerEpoch),
            is_rebuilt: request.is_rebuilt,
            clean_stop: request.clean_stop_epoch.map(BrokerEpoch),
        };
        let Reply::Registered(caller) = reign.submit(Command::Register(registration)).await? else {
            return Err(fatal("a registration got the wrong kind of reply").into());
        };
        Ok(Response::new(wire::RegisterResponse {
            cluster_id: caller.cluster.to_bytes(),
            broker_epoch: caller.epoch.0,
            metadata_offset: reign.feed.image().offset().0,
            generation: reign.feed.generation().to_wire(),
        }))
    }

    async fn heartbeat(
        &self,
        request: Request<Streaming<wire::HeartbeatRequest>>,
    ) -> Result<Response<Self::HeartbeatStream>> {
        // Sent on in the middle of an election, a thousand brokers would go round and round, and delay it.
        let mut throne = self.throne.subscribe();
        tokio::select! {
            biased;
            _ = throne.wait_for(Option::is_some) => {}
            _ = timeout(ELECTION_WAIT, self.node.hears_a_leader()) => {}
        }
        let reign = self.reign()?;
        Ok(stream(reign.clone(), |outbox| answer_heartbeats(reign, request.into_inner(), outbox)))
    }

    async fn pull_metadata(
        &self,
        request: Request<wire::PullMetadataRequest>,
    ) -> Result<Response<wire::PullMetadataResponse>> {
        let request = request.into_inner();
        let reign = self.reign()?;
        let caller = caller(&reign, request.caller)?;
        reign.verify(&caller).await?;
        let applied = MetadataOffset(request.applied_offset);
        if applied > reign.feed.image().offset() {
            reign.confirm().await?;
            let last = reign.feed.image().offset();
            if applied > last {
                let message = format!(
                    "broker {} has metadata up to offset {applied}, but the log ends at {last}",
                    caller.broker
                );
                return Err(Error::new(ErrorCode::Refused, message).into());
            }
        }
        reign.note_applied(caller.broker, applied);
        let wait = MAX_POLL.min(Duration::from_millis(request.max_wait_ms.into()));
        let entries = reign.during(async {
            let _ = timeout(wait, reign.feed.moves_past(applied)).await;
            reign.take_turn().await;
            Ok(reign.feed.entries_after(applied))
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
        let reign = self.reign()?;
        reign.verify(&caller(&reign, request.into_inner().caller)?).await?;
        let mut chunks = feed::snapshot_chunks(reign.feed.image());
        Ok(stream(reign, async move |outbox| {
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
        let reign = self.reign()?;
        reign.submit(Command::AlterPartitions { caller: caller(&reign, request.caller)?, proposals }).await?;
        Ok(Response::new(wire::AlterPartitionsResponse {}))
    }
}

/// Tells the decider when a heartbeat stream ends, however it ends.
struct Connection {
    reign: Arc<Reign>,
    caller: Caller,
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (reign, Caller { broker, epoch, .. }) = (self.reign.clone(), self.caller);
        tokio::spawn(async move { reign.report(broker, epoch, Event::Disconnected).await });
    }
}

/// Answers do not wait for the decider, which may be busy with a commit.
async fn answer_heartbeats(
    reign: Arc<Reign>,
    mut requests: Streaming<wire::HeartbeatRequest>,
    outbox: Outbox<wire::HeartbeatResponse>,
) -> Result<(), Error> {
    let Some(mut request) = requests.message().await? else { return Ok(()) };
    let from = caller(&reign, request.caller.clone())?;
    let Caller { broker, epoch, .. } = from;
    reign.verify(&from).await?;
    reign.report(broker, epoch, Event::Connected).await;
    let _connection = Connection { reign: reign.clone(), caller: from };
    let mut released = reign.may_stop.subscribe();
    let respond = |may_stop| {
        let time = Some(wire::ClusterTime { unix_ms: reign.agreed_unix_ms() });
        outbox.send(wire::HeartbeatResponse { controller_epoch: reign.epoch.0, may_stop, time })
    };
    loop {
        let may_stop = released.borrow().get(&broker) == Some(&epoch);
        respond(may_stop).await;
        reign.note_heartbeat(broker, request.clone());
        let applied = MetadataOffset(request.applied_offset);
        if let Some(condition) = request.condition {
            reign.report(broker, epoch, Event::Symptoms(condition.into())).await;
        }
        reign.report(broker, epoch, Event::Heartbeat { applied, stopping: request.stopping }).await;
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
        if caller(&reign, request.caller.clone())? != from {
            return Err(invalid("a heartbeat stream belongs to one registration"));
        }
        reign.verify(&from).await?;
    }
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

/// Sends a broker on that has been in a generation which this controller's does not replace.
fn check_generation(reign: &Reign, broker: u32, seen: Option<wire::Generation>) -> Result<(), Error> {
    let seen = Generation::from_wire(seen);
    if reign.feed.generation().covers(seen) {
        return Ok(());
    }
    let message = format!(
        "broker {broker} has seen a recovery of the quorum that this controller was no part of; to recover \
         from this controller instead, give `raftline quorum recover` --generation {}",
        seen.number.saturating_add(1)
    );
    Err(Error::new(ErrorCode::Unavailable, message))
}

fn caller(reign: &Reign, caller: Option<wire::Caller>) -> Result<Caller, Error> {
    let caller = caller.ok_or_else(|| invalid("the request names no caller"))?;
    check_generation(reign, caller.broker_id, caller.generation)?;
    if Generation::from_wire(caller.generation) != reign.feed.generation()
        && reign.feed.cluster_id().is_some_and(|own| caller.cluster_id == own.to_bytes())
    {
        return Err(Error::new(ErrorCode::QuorumRecovered, "the quorum has been recovered"));
    }
    Ok(Caller {
        cluster: ClusterId::from_bytes(&caller.cluster_id)?,
        broker: BrokerId(caller.broker_id),
        epoch: BrokerEpoch(caller.broker_epoch),
    })
}

impl TryFrom<wire::PartitionProposal> for Proposal {
    type Error = Error;

    fn try_from(proposal: wire::PartitionProposal) -> Result<Proposal, Error> {
        let member =
            |member: wire::IsrMember| (BrokerId(member.broker_id), member.broker_epoch.map(BrokerEpoch));
        Ok(Proposal {
            partition: PartitionId::from_wire(&proposal.topic_id, proposal.partition)?,
            epoch: PartitionEpoch(proposal.partition_epoch),
            kind: match proposal.kind.ok_or_else(|| invalid("a proposal proposes nothing"))? {
                Kind::Isr(isr) => ProposalKind::Isr(isr.members.into_iter().map(member).collect()),
                Kind::HandOver(_) => ProposalKind::HandOver,
                Kind::Damaged(what) => ProposalKind::Damaged(what),
            },
        })
    }
}
