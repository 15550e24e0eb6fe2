//! What the archivist asks of this controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use raftline_archive::messages::{Reply, Request, Step};
use raftline_archive::{Cluster, Pending};
use raftline_decide::Command;
use raftline_metadata::{Image, ImportedTopic, StoreMark};
use raftline_proto::internal::ArchivingRequest;
use raftline_proto::{BrokerId, ClusterId, Error, ErrorCode, Now, TopicId};
use raftline_rpc::internal::archiving_client::ArchivingClient;
use raftline_rpc::{Channel, with_limits};
use tokio::time::sleep;

use crate::active::ActiveController;

/// For the steps during which the markers of commits wait.
const QUICK: Duration = Duration::from_secs(1);
/// For those that take a request to the store, with its retries.
const PATIENT: Duration = Duration::from_secs(45);
const UPLOADS: Duration = Duration::from_secs(600);

pub struct Office {
    pub active: Arc<ActiveController>,
    /// With the address that each leads to.
    channels: Mutex<BTreeMap<BrokerId, (String, Channel)>>,
}

impl Office {
    pub fn new(active: &Arc<ActiveController>) -> Arc<Office> {
        Arc::new(Office { active: active.clone(), channels: Mutex::default() })
    }

    fn channel(&self, image: &Image, id: BrokerId) -> Result<Channel, Error> {
        let address = &image.broker(id).ok_or_else(|| silent("it has been removed"))?.address;
        let mut channels = self.channels.lock();
        if channels.get(&id).is_none_or(|(known, _)| known != address) {
            channels.retain(|id, _| image.broker(*id).is_some());
            channels.insert(id, (address.clone(), self.active.publisher.dialer().channel(address)?));
        }
        Ok(channels[&id].1.clone())
    }

    async fn fenced(&self, id: BrokerId) {
        let publisher = &self.active.publisher;
        while let Some(offset) = Some(publisher.image()).filter(|it| it.is_active(id)).map(|it| it.offset()) {
            publisher.moves_past(offset).await;
        }
    }

    fn submit(&self, command: Command, user: Option<String>) -> Pending<'_, ()> {
        Box::pin(async move { self.active.submit(command.by(user.map(Arc::from).as_ref())).await.map(drop) })
    }
}

fn silent(why: &str) -> Error {
    Error::new(ErrorCode::Unavailable, why)
}

impl Cluster for Office {
    fn now(&self) -> Now {
        let (own, agreed) = (self.active.clock.now(), self.active.agreed_unix_ms());
        Now { unix_ms: agreed.unwrap_or(own.unix_ms), is_doubted: agreed.is_none(), ..own }
    }

    fn current_image(&self) -> Pending<'_, Image> {
        Box::pin(async { self.active.confirm().await.map(|()| self.active.publisher.image()) })
    }

    fn ask(&self, broker: BrokerId, request: Request) -> Pending<'_, Reply> {
        let patience = match request.step {
            Some(Step::Upload(_)) => UPLOADS,
            Some(Step::Begin(_) | Step::RestoreOffsets(_)) => PATIENT,
            _ => QUICK,
        };
        Box::pin(async move {
            let image = self.active.publisher.image();
            let mut client = with_limits!(ArchivingClient::new(self.channel(&image, broker)?));
            let cluster_id = image.cluster_id().map(ClusterId::to_bytes).unwrap_or_default();
            let request =
                ArchivingRequest { cluster_id, broker_id: broker.0, request: request.encode_to_vec().into() };
            tokio::select! {
                answer = client.ask(request) => Reply::decode(answer?.into_inner().reply).map_err(|it| silent(&it.to_string())),
                () = sleep(patience) => Err(silent("it did not answer in time")),
                () = self.fenced(broker) => Err(silent("it has stopped")),
            }
        })
    }

    fn note_store(&self, mark: StoreMark) -> Pending<'_, ()> {
        self.submit(Command::SetStore(Some(mark)), None)
    }

    fn new_topic_id(&self) -> TopicId {
        TopicId::random()
    }

    fn check_topic(&self, topic: ImportedTopic) -> Pending<'_, ()> {
        self.submit(Command::ImportTopic { topic: Box::new(topic), validate_only: true }, None)
    }

    fn import_topic(&self, topic: ImportedTopic, user: Option<String>) -> Pending<'_, ()> {
        self.submit(Command::ImportTopic { topic: Box::new(topic), validate_only: false }, user)
    }

    fn import_rules(&self, old: Image, user: Option<String>) -> Pending<'_, ()> {
        self.submit(Command::ImportRules(Box::new(old)), user)
    }
}
