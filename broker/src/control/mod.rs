//! Everything between a broker and the controllers: registering, heartbeats, pulling the metadata,
//! and passing proposals on. Partitions keep serving while any of it fails.

mod heartbeat;
pub mod peers;
mod puller;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{RecoveryEpoch, Release};
use raftline_proto::internal::{AlterPartitionsRequest, RegisterRequest, TopicLogs};
use raftline_proto::{BrokerEpoch, ClusterId, Error, ErrorCode, IncarnationId, MetadataOffset};
use raftline_rpc::Patience;
use raftline_rpc::internal::control_client::ControlClient;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::blocking::blocking;
use crate::memory::Memory;
use crate::metadata::Registration;
use crate::node::Node;
use crate::storage::Storage;

/// A registration with 100,000 partitions to clean up takes a second or two, and a repeat is harmless.
const REGISTER: Patience = Patience::new(Duration::from_secs(2), Duration::from_secs(5));
const ID_IN_USE_PAUSE: Duration = Duration::from_millis(250);
const TIME_CHECK: Duration = Duration::from_millis(500);
const PROPOSAL_PATIENCE: Duration = Duration::from_secs(5);

/// How long a stopping broker waits for its partitions to be handed over, and then to read of that.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(6);
const FENCE_LIMIT: Duration = Duration::from_millis(500);

/// Returns once `stop` has been cancelled and the partitions are handed over, or cannot be.
pub async fn run(node: &Arc<Node>, storage: &Arc<Storage>, stop: &CancellationToken) -> Result<(), Error> {
    let memory = Memory::new(storage);
    memory.addresses().iter().for_each(|address| node.controller.contacts.learn(address));
    while let Some(registration) = stop.run_until_cancelled(register(node, storage, &memory)).await {
        node.metadata.set_registration(registration?);
        match stay_registered(node, &memory, stop).await {
            Err(error) if error.code == ErrorCode::QuorumRecovered => {
                let id = node.config.id;
                tracing::warn!(
                    "the quorum has been recovered: broker {id} gives up its roles, and registers again"
                );
                node.replicas.each(|replicas, _| replicas.start_over());
            }
            outcome => return outcome,
        }
    }
    Ok(())
}

async fn stay_registered(node: &Arc<Node>, memory: &Memory, stop: &CancellationToken) -> Result<(), Error> {
    let leave = async {
        if heartbeat::run(node, stop).await? == heartbeat::Ended::HandedOver {
            let id = node.config.id;
            _ = timeout(FENCE_LIMIT, node.metadata.image_when(|image| !image.is_active(id))).await;
        }
        Ok(())
    };
    let give_up = async {
        stop.cancelled().await;
        sleep(HAND_OVER_LIMIT).await;
        tracing::warn!("broker {} stops without having handed its partitions over", node.config.id);
    };
    tokio::select! {
        outcome = leave => outcome,
        Err(error) = puller::run(node, memory) => Err(error),
        Err(error) = send_proposals(node) => Err(error),
        never = remember_time(node, memory) => match never {},
        () = give_up => Ok(()),
    }
}

async fn register(node: &Node, storage: &Arc<Storage>, memory: &Memory) -> Result<Registration, Error> {
    let config = &node.config;
    let mut logs = node.replicas.each(|replicas, _| Vec::from_iter(replicas.logs().ids())).concat();
    logs.sort_unstable();
    let logs = logs.chunk_by(|a, b| a.topic == b.topic).map(|ids| TopicLogs {
        topic_id: ids[0].topic.to_bytes(),
        partitions: ids.iter().map(|id| id.index).collect(),
    });
    let request = RegisterRequest {
        authenticates: node.gate.authenticates(),
        allows_plaintext: node.gate.allows_plaintext(),
        cluster_id: storage.dir.cluster_id().map(|id| id.to_bytes()).unwrap_or_default(),
        broker_id: config.id.0,
        directory_id: storage.dir.directory_id().to_bytes(),
        incarnation_id: IncarnationId::random().to_bytes(),
        address: config.advertise.clone(),
        listeners: config.listeners.clone(),
        rack: config.rack.clone(),
        release: Some(Release::own().to_wire()),
        last_epoch: memory.last_epoch(),
        is_rebuilt: memory.is_rebuilt(),
        clean_stop_epoch: storage.clean_epoch.map(|epoch| epoch.0),
        recovery_epoch: memory.recovery_epoch().to_wire(),
        logs: logs.collect(),
    };
    let mut reported = None;
    let response = loop {
        let call = node.controller.contacts.call(REGISTER, |channel| {
            let request = request.clone();
            async move { ControlClient::new(channel).register(request).await }
        });
        match call.await {
            Ok(response) => break response,
            Err(error) if error.is_retriable() || error.code == ErrorCode::BrokerIdInUse => {
                // That code has many causes, and a new one may need the operator.
                let cause =
                    (error.code, (error.code == ErrorCode::Unavailable).then(|| error.message.clone()));
                if reported.replace(cause.clone()) != Some(cause) {
                    tracing::warn!("broker {} cannot register yet, and keeps trying: {error}", config.id);
                }
                if error.code == ErrorCode::BrokerIdInUse {
                    sleep(ID_IN_USE_PAUSE).await;
                }
            }
            Err(error) => {
                return Err(Error {
                    message: format!("broker {} cannot register: {error}", config.id),
                    ..error
                });
            }
        }
    };
    let cluster = ClusterId::from_bytes(&response.cluster_id)?;
    let storage = storage.clone();
    blocking(move || storage.dir.set_cluster_id(cluster)).await?;
    let recovery_epoch = RecoveryEpoch::from_wire(response.recovery_epoch);
    memory.note_registration(recovery_epoch, BrokerEpoch(response.broker_epoch)).await?;
    Ok(Registration {
        recovery_epoch,
        cluster,
        epoch: BrokerEpoch(response.broker_epoch),
        offset: MetadataOffset(response.metadata_offset),
    })
}

async fn remember_time(node: &Node, memory: &Memory) -> std::convert::Infallible {
    loop {
        // A time that is not stored only makes the next start more careful.
        if let Err(error) = memory.note_time(node.clock.now()).await {
            tracing::debug!("cannot store the time: {error}");
        }
        sleep(TIME_CHECK).await;
    }
}

async fn send_proposals(node: &Node) -> Result<std::convert::Infallible, Error> {
    loop {
        let proposals = node.replicas.next_proposals().await;
        let request = AlterPartitionsRequest { caller: Some(node.metadata.caller()?), proposals };
        let call = node.controller.call(PROPOSAL_PATIENCE, |channel| {
            let request = request.clone();
            async move { ControlClient::new(channel).alter_partitions(request).await }
        });
        // The core repeats a proposal until the metadata shows that it was decided on.
        if let Err(error) = call.await {
            tracing::debug!("cannot propose a change of ISR: {error}");
        }
    }
}

/// Whether the controller has said that this registration has ended.
fn is_fatal(error: &Error) -> bool {
    matches!(error.code, ErrorCode::StaleBrokerEpoch | ErrorCode::UnknownBroker | ErrorCode::QuorumRecovered)
}
