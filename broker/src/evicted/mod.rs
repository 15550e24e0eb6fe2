//! Reading the records that only the object store has.

mod cache;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use raftline_archive::read::{self, Walk};
use raftline_archive::{Catalog, Catalogs, Limits, Manifest, Nodes, Objects};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId};
use raftline_storage::Aborted;
use raftline_store::Client;
use tokio::sync::Notify;

use self::cache::{Cache, Cached};
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// The reads that fetches wait for. Further ones begin as these end.
const MAX_AWAITED: usize = 1024;
/// The least time between two searches for a newer catalog.
const REFRESH_PAUSE: Duration = Duration::from_secs(2);
/// How long the status names an object after it was last found to be bad.
const BAD_OBJECT_SHOWN: Duration = Duration::from_secs(60);

type Refresh = Shared<BoxFuture<'static, Result<(), Error>>>;

pub struct Evicted {
    pub(super) catalogs: Arc<Catalogs>,
    pub(super) new_catalog: Arc<Notify>,
    pub(super) cache: Arc<Cache>,
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    awaited: Mutex<BTreeSet<(PartitionId, Offset)>>,
    refresh: Mutex<Option<(Instant, Refresh)>>,
    bad_object: Mutex<Option<(Instant, String)>>,
    /// Where a read last met a bad object.
    unreadable: Mutex<Option<(PartitionId, Offset)>>,
}

impl Evicted {
    pub(super) fn new(
        client: Arc<Client>,
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
    ) -> Evicted {
        let new_catalog = Arc::<Notify>::default();
        let (shards, wake, least_bytes) =
            (replicas.clone(), new_catalog.clone(), Limits::default().object_bytes);
        let listener = move |catalog: &Arc<Catalog>, counts| {
            let known = raftline_replication::Archive { catalog: catalog.clone(), counts, least_bytes };
            shards.each(|replicas, _| replicas.on_catalog(known.clone()));
            wake.notify_one();
        };
        let catalogs = Arc::new(Catalogs::new(client, Box::new(listener)));
        let (awaited, refresh, bad_object, unreadable) = Default::default();
        let (replicas, metadata) = (replicas.clone(), metadata.clone());
        Evicted {
            catalogs,
            new_catalog,
            cache: Cache::new(),
            replicas,
            metadata,
            awaited,
            refresh,
            bad_object,
            unreadable,
        }
    }

    /// Some batches from the start of `offsets`. It also begins to load the next `ahead` blocks.
    pub async fn read(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        max_bytes: usize,
        ahead: usize,
    ) -> Result<(Vec<Batch>, Aborted), Error> {
        let found = self.attempt(id, |nodes, manifest| {
            let offsets = offsets.clone();
            async move {
                let found = read::fetch(&nodes, &manifest, offsets, max_bytes).await?;
                read_ahead(nodes, found.rest, ahead);
                Ok((found.batches, found.aborted))
            }
        });
        let found = found.await;
        if found.as_ref().is_err_and(|error| error.code == ErrorCode::DamagedLog) {
            *self.unreadable.lock() = Some((id, offsets.start));
        }
        found
    }

    /// Keeps a bad object in the status while no one reads it, and takes it out once it is back or given up.
    pub(super) async fn try_unreadable_again(&self) {
        let Some((id, offset)) = *self.unreadable.lock() else { return };
        let is_kept =
            self.catalogs.newest().is_some_and(|it| it.manifest(id).is_some_and(|it| it.start <= offset.0));
        if !is_kept || self.read(id, offset..Offset(offset.0 + 1), 0, 0).await.is_ok() {
            (*self.unreadable.lock(), *self.bad_object.lock()) = (None, None);
        }
    }

    /// The same if the cache has them. Otherwise they are loaded, and the partition's watchers are then woken. So a store
    /// that hangs holds up no other partition of a fetch.
    pub fn try_read(
        self: &Arc<Self>,
        id: PartitionId,
        offsets: Range<Offset>,
        max_bytes: usize,
        ahead: usize,
    ) -> Option<Result<(Vec<Batch>, Aborted), Error>> {
        let found = self.read(id, offsets.clone(), max_bytes, ahead).now_or_never();
        let (key, mut awaited) = ((id, offsets.start), self.awaited.lock());
        if found.is_none() && awaited.len() < MAX_AWAITED && awaited.insert(key) {
            let this = self.clone();
            tokio::spawn(async move {
                _ = this.read(id, offsets, 0, ahead).await;
                this.awaited.lock().remove(&key);
                this.replicas.with(id, |replicas, _| replicas.on_evicted_read(id));
            });
        }
        found
    }

    pub async fn find_time(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        unix_ms: i64,
    ) -> Result<Option<(Offset, i64)>, Error> {
        let found = self.attempt(id, |nodes, manifest| {
            let offsets = offsets.clone();
            async move { read::find_time(&nodes, &manifest, offsets, unix_ms).await }
        });
        found.await
    }

    pub async fn find_newest(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        least_ms: i64,
    ) -> Result<Option<(Offset, i64)>, Error> {
        let found = self.attempt(id, |nodes, manifest| {
            let offsets = offsets.clone();
            async move { read::find_newest(&nodes, &manifest, offsets, least_ms).await }
        });
        found.await
    }

    pub(super) fn nodes(&self) -> Cached {
        let mounts = self.catalogs.newest().map(|catalog| catalog.head.mounts.clone()).unwrap_or_default();
        Cached(self.cache.clone(), Objects { store: self.catalogs.store.clone(), mounts })
    }

    pub(super) fn bad_object(&self) -> Option<String> {
        self.bad_object
            .lock()
            .clone()
            .filter(|(since, _)| since.elapsed() < BAD_OBJECT_SHOWN)
            .map(|(_, what)| what)
    }

    /// Notes a failure for the status, and logs it unless it is the last one again.
    pub(super) fn complain(&self, message: &str) {
        if self.bad_object().as_deref() != Some(message) {
            tracing::error!("{message}");
        }
        *self.bad_object.lock() = Some((Instant::now(), message.into()));
    }

    /// This broker's catalog may be too old to have the offsets, or name objects that have since been replaced. Every
    /// error is one after which a consumer keeps its position and tries again.
    async fn attempt<T, F>(
        &self,
        id: PartitionId,
        read: impl Fn(Cached, Arc<Manifest>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let manifest = || self.catalogs.newest().and_then(|it| it.manifest(id).cloned()).unwrap_or_default();
        let mut outcome = read(self.nodes(), manifest()).await;
        if outcome.as_ref().is_err_and(|error| error.code == ErrorCode::BadObject) {
            outcome = match self.refresh().await {
                Ok(()) => read(self.nodes(), manifest()).await,
                Err(error) => Err(error),
            };
        }
        outcome.map_err(|error| {
            let (me, name) = (self.metadata.own_id(), self.metadata.latest().partition_name(id));
            if error.code != ErrorCode::BadObject {
                return Error::new(
                    ErrorCode::Unavailable,
                    format!("broker {me} cannot read {name}: {error}"),
                );
            }
            self.complain(&format!("cannot read {name}: {error}"));
            Error::new(ErrorCode::DamagedLog, format!("broker {me} cannot read {name}: {error}"))
                .with_help("put the object back, or skip its records with `raftline topic trim`")
        })
    }

    fn refresh(&self) -> Refresh {
        let mut last = self.refresh.lock();
        last.take_if(|(since, refresh)| refresh.peek().is_some() && since.elapsed() >= REFRESH_PAUSE);
        let (_, refresh) = last.get_or_insert_with(|| {
            let (catalogs, cluster) = (self.catalogs.clone(), self.metadata.latest().cluster_id());
            let refresh = raftline_store::spawn(async move { catalogs.refresh(cluster).await.map(drop) })
                .boxed()
                .shared();
            tokio::spawn(refresh.clone());
            (Instant::now(), refresh)
        });
        refresh.clone()
    }
}

pub(super) fn read_ahead(nodes: Cached, mut rest: Walk, blocks: usize) {
    if blocks > 0 && nodes.0.is_idle() {
        tokio::spawn(async move {
            for _ in 0..blocks {
                let Ok(Some(entry)) = rest.next(&nodes, &|_| true).await else { return };
                drop(nodes.load(&entry));
            }
        });
    }
}
