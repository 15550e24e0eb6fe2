//! The broker's shell around the archive: it answers the archivist, and refills logs.

mod host;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use raftline_archive::messages::{Request, Step};
use raftline_archive::{Limits, Uploader, read};
use raftline_proto::{ClusterId, Error, ErrorCode};
use raftline_replication::Leadership;
use raftline_server::Scrape;
use raftline_store::Client;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::host::NodeHost;
use crate::evicted::{self, Evicted};
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// How long a broker that starts waits for the catalog, without which it could not tell that its logs lack records.
const START_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const REFILLS_AT_ONCE: usize = 16;
const REFILL_AHEAD: usize = 2;
/// The archivist calls every few seconds.
const UNASKED_FOR: Duration = Duration::from_secs(120);

pub struct Archive {
    client: Arc<Client>,
    uploader: Arc<Uploader>,
    evicted: Arc<Evicted>,
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    last_asked: Mutex<Instant>,
}

impl Archive {
    pub(crate) fn new(client: Arc<Client>, evicted: Arc<Evicted>, host: NodeHost) -> Arc<Archive> {
        let (replicas, metadata) = (host.replicas.clone(), host.metadata.clone());
        let uploader = Arc::new(Uploader::new(Arc::new(host), evicted.catalogs.clone(), Limits::default()));
        Arc::new(Archive {
            client,
            uploader,
            evicted,
            replicas,
            metadata,
            last_asked: Mutex::new(Instant::now()),
        })
    }

    /// Answers an encoded request of the archivist.
    pub async fn answer(&self, request: Bytes) -> Result<Bytes, Error> {
        let request = Request::decode(request)
            .map_err(|error| Error::new(ErrorCode::InvalidRequest, error.to_string()))?;
        *self.last_asked.lock() = Instant::now();
        // The others are quick, and the markers of commits may be waiting for them.
        let is_heavy = matches!(request.step, Some(Step::Begin(_) | Step::Upload(_)));
        let uploader = self.uploader.clone();
        let answer = async move { uploader.answer(request).await };
        let mut reply = if is_heavy { raftline_store::spawn(answer).await? } else { answer.await? };
        reply.bad_object = reply.bad_object.or(self.evicted.bad_object());
        Ok(reply.encode_to_vec().into())
    }

    pub(crate) fn report(&self, scrape: &mut Scrape) {
        self.client.report(scrape);
        scrape.gauge(
            "store_cache_bytes",
            "Memory for what was last read from the object store",
            self.evicted.cache.bytes(),
        );
    }

    /// Looks for the catalog, briefly. A store that is down must not keep the broker from starting.
    pub(crate) async fn start(&self, cluster: Option<ClusterId>) {
        if let Ok(Err(error)) = timeout(START_PATIENCE, self.evicted.catalogs.refresh(cluster)).await {
            tracing::error!("{error}");
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let name = format!("broker-{}", self.metadata.own_id());
        let probe =
            async { self.client.probe(&name).await.unwrap_or_else(|error| tracing::error!("{error}")) };
        tokio::join!(probe, self.look_after(), self.refill());
    }

    async fn look_after(&self) {
        loop {
            sleep(5 * RETRY_PAUSE).await;
            self.evicted.cache.drop_unused();
            self.evicted.try_unreadable_again().await;
            if self.evicted.catalogs.newest().is_none() {
                _ = self.evicted.catalogs.refresh(self.metadata.latest().cluster_id()).await;
            }
            if self.last_asked.lock().elapsed() >= UNASKED_FOR {
                *self.last_asked.lock() = Instant::now();
                tracing::warn!(
                    "no controller asks for uploads: see that each has --object-store, and `raftline cluster status`"
                );
            }
        }
    }

    /// Fills the logs that lack records which the store has. A slow partition holds up no other's beginning.
    async fn refill(&self) {
        let mut images = self.metadata.subscribe();
        loop {
            let wanted = self.replicas.each(|replicas, _| replicas.refilling()).concat();
            let steps = stream::iter(wanted.clone())
                .map(|led| self.refill_some(led))
                .buffer_unordered(REFILLS_AT_ONCE);
            if steps.fold(false, async |any, has_appended| any || has_appended).await {
                continue;
            }
            tokio::select! {
                _ = images.changed() => {}
                () = self.evicted.new_catalog.notified() => {}
                () = sleep(if wanted.is_empty() { 5 * RETRY_PAUSE } else { RETRY_PAUSE }) => {}
            }
        }
    }

    /// Returns whether it has appended anything.
    async fn refill_some(&self, led: Leadership) -> bool {
        let id = led.partition;
        let step = async {
            let Some(refill) = self.replicas.with(id, |replicas, now| replicas.next_refill(led, now))? else {
                return Ok(false);
            };
            let nodes = self.evicted.nodes();
            let found =
                read::read(&nodes, &refill.manifest, refill.from..refill.manifest.end(), usize::MAX, true)
                    .await?;
            evicted::read_ahead(nodes, found.rest, REFILL_AHEAD);
            self.replicas.wait_for_disk().await;
            self.replicas
                .with(id, |replicas, now| replicas.refill(led, &refill, found.batches, now))
                .map(|()| true)
        };
        step.await.unwrap_or_else(|error: Error| {
            let message = format!("cannot restore {}: {error}", self.metadata.latest().partition_name(id));
            match error.code {
                ErrorCode::NotLeader => {}
                ErrorCode::BadObject => self.evicted.complain(&message),
                _ => tracing::warn!("{message}"),
            }
            false
        })
    }
}
