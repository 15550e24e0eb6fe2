//! The way to a group's coordinator: finds it, and leaves it when another broker takes over.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::units::format_duration;
use raftline_proto::{self as proto, ErrorCode, v1};
use raftline_rpc::v1::groups_client::GroupsClient;
use raftline_rpc::{Channel, with_limits};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Response, Status};

use crate::cluster::{Cluster, Lane};
use crate::routes::Address;
use crate::{Error, ErrorKind, Result, pacing};

/// Calls may wait for long, so a frozen coordinator is found out by asking this often who has its job.
const SUSPECT_PERIOD: Duration = Duration::from_millis(500);

const MAX_NAME_BYTES: usize = i16::MAX as usize;

#[derive(Debug)]
pub(crate) struct Coordinator {
    pub cluster: Arc<Cluster>,
    pub group: String,
    address: Mutex<Option<Address>>,
    broker_id: AtomicU32,
}

pub(crate) fn stub(channel: Channel) -> GroupsClient<Channel> {
    with_limits!(GroupsClient::new(channel))
}

pub(crate) fn check_name(group: &str) -> Result<()> {
    if !(1..=MAX_NAME_BYTES).contains(&group.len()) {
        let message = format!("a group's name has 1 to {MAX_NAME_BYTES} bytes, not {}", group.len());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

impl Coordinator {
    pub fn new(cluster: Arc<Cluster>, group: &str) -> Result<Self> {
        check_name(group)?;
        Ok(Self { cluster, group: group.to_owned(), address: Mutex::default(), broker_id: AtomicU32::new(0) })
    }

    /// The broker that was last found to be the coordinator.
    pub fn broker_id(&self) -> u32 {
        self.broker_id.load(Ordering::Relaxed)
    }

    /// Makes a call once. It is given up only if the coordinator has changed, so that it cannot take
    /// effect after a later call.
    pub async fn attempt<T, F>(
        &self,
        call: impl FnOnce(GroupsClient<Channel>) -> F,
    ) -> Result<T, proto::Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let known = self.address.lock().clone();
        let address = match known {
            Some(address) => address,
            None => self.find().await?,
        };
        let replaced = async {
            sleep(SUSPECT_PERIOD).await;
            while !self.find().await.is_ok_and(|latest| latest != address) {
                sleep(SUSPECT_PERIOD).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            answer = call(stub(self.cluster.channel(&address, Lane::Group)?)) => answer.map_err(Into::into),
            () = replaced => Err(proto::Error::new(ErrorCode::NotCoordinator, "the coordinator has changed")),
        };
        if outcome.as_ref().is_err_and(proto::Error::is_retriable) {
            self.address.lock().take_if(|known| *known == address);
        }
        outcome.map(Response::into_inner).map_err(|error| error.of_peer(&address))
    }

    /// Repeats a call until it has a final answer, or `patience` runs out.
    pub async fn call<T, F>(
        &self,
        patience: Duration,
        call: impl Fn(GroupsClient<Channel>) -> F,
    ) -> Result<T, proto::Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let started = Instant::now();
        let mut cause = "no answer".to_owned();
        while let Ok(outcome) = timeout_at(started + patience, self.attempt(&call)).await {
            match outcome {
                Err(error) if error.is_retriable() => cause = error.message,
                outcome => return outcome,
            }
            sleep(pacing::pause(started.elapsed())).await;
        }
        let message =
            format!("gave up on the group's coordinator after {}: {cause}", format_duration(patience));
        Err(proto::Error::new(ErrorCode::TimedOut, message))
    }

    async fn find(&self) -> Result<Address, proto::Error> {
        let answer = self.cluster.ask_broker(|broker| async move {
            let request = v1::FindCoordinatorRequest { group: self.group.clone() };
            Ok(stub(broker).find_coordinator(request).await?.into_inner())
        });
        let broker = answer.await?.coordinator.unwrap_or_default();
        let address: Address = broker.address.into();
        self.broker_id.store(broker.id, Ordering::Relaxed);
        *self.address.lock() = Some(address.clone());
        Ok(address)
    }
}
