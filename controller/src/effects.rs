//! Carries out what the decider asks for. Failures go unreported: it asks again if it still cares.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use raftline_decide::{Effect, Event, LogEnd};
use raftline_metadata::Image;
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, Error, LeaderEpoch, Offset, PartitionId, internal as wire,
};
use raftline_rpc::Dialer;
use raftline_rpc::internal::replication_client::ReplicationClient;
use tokio::net::TcpStream;

use crate::active::ActiveController;

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn carry_out(active: &Arc<ActiveController>, effect: Effect) {
    match effect {
        Effect::MayStop { broker, epoch } => {
            active.may_stop.send_if_modified(|may_stop| may_stop.insert(broker, epoch) != Some(epoch));
        }
        Effect::AgreedTime { origin_ms } => *active.agreed_origin_ms.lock() = origin_ms,
        Effect::Probe { broker, epoch, address } => call_broker(active, async move |active| {
            // Any other failure may be the network's, and says nothing of the process.
            let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            if TcpStream::connect(address).await.is_err_and(refused) {
                active.report(broker, epoch, Event::Refused).await;
            }
            Ok(())
        }),
        Effect::AskLogEnds { broker, address, partitions } => {
            call_broker(active, async move |active| {
                ask_log_ends(&active, broker, &address, partitions).await
            });
        }
    }
}

fn call_broker<F>(active: &Arc<ActiveController>, call: impl FnOnce(Arc<ActiveController>) -> F)
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let work = call(active.clone());
    let active = active.clone();
    tokio::spawn(tokio::time::timeout(TIMEOUT, async move {
        if let Err(error) = active.during(work).await {
            tracing::debug!("a call to a broker failed: {error}");
        }
    }));
}

async fn ask_log_ends(
    active: &ActiveController,
    broker: BrokerId,
    address: &str,
    partitions: Vec<(PartitionId, LeaderEpoch)>,
) -> Result<(), Error> {
    let ids: Vec<_> = partitions.iter().map(|(id, _)| *id).collect();
    let (epoch, ends) =
        log_ends(active.publisher.dialer(), &active.publisher.image(), broker, address, &ids).await?;
    let ends = partitions.into_iter().zip(ends).map(|((id, leader_epoch), end)| (id, leader_epoch, end));
    active.report(broker, epoch, Event::LogEnds(ends.collect())).await;
    Ok(())
}

/// Where a broker's logs end once it has applied `image`, and which registration said so.
pub async fn log_ends(
    dialer: &Dialer,
    image: &Image,
    broker: BrokerId,
    address: &str,
    partitions: &[PartitionId],
) -> Result<(BrokerEpoch, Vec<LogEnd>), Error> {
    let request = wire::GetLogEndsRequest {
        cluster_id: image.cluster_id().map(ClusterId::to_bytes).unwrap_or_default(),
        broker_id: broker.0,
        metadata_offset: image.offset().0,
        partitions: PartitionId::to_refs(partitions),
    };
    let response = ReplicationClient::new(dialer.channel(address)?).get_log_ends(request).await?.into_inner();
    let ends = response.ends.into_iter().map(|log| LogEnd {
        last_epoch: log.last_epoch.map(LeaderEpoch),
        end: Offset(log.end),
        high_watermark: Offset(log.high_watermark),
        damaged: log.damaged,
    });
    Ok((BrokerEpoch(response.broker_epoch), ends.collect()))
}
