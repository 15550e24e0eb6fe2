//! The way out for batches: long polls, and looking offsets up.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::access::{Operation, Rights};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId};
use raftline_replication::{Isolation, OffsetLookup, Position};
use raftline_server::{Caller, Flow, Hold};
use raftline_storage::{Aborted, Read, ReadError};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::blocking::blocking;
use crate::confirm::{self, Confirmer};
use crate::metadata::{Metadata, permit};
use crate::metrics::Metrics;
use crate::replicas::SharedReplicas;

pub const MAX_FETCH_BYTES: usize = 16 << 20;
pub const MAX_FETCH_WAIT: Duration = Duration::from_secs(60);

/// How long a fetch waits to confirm a leadership, while its other partitions wait too.
pub const CONFIRMATION_WAIT: Duration = Duration::from_secs(1);

/// A caller who is past its quota waits at least this long for an empty answer.
const LEAST_THROTTLE: Duration = Duration::from_millis(100);
const SLOW_READ: Duration = Duration::from_millis(500);
/// Bounds the threads and the memory that reads take while the disk hangs. Further ones wait their turn.
const DISK_READS_AT_ONCE: usize = 32;

pub struct Fetch {
    pub partitions: Vec<Wanted>,
    /// The fetch waits until it has this much.
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    /// It waits for a batch, and reads none.
    pub peeks: bool,
    pub isolation: Isolation,
    /// As in Kafka, only the first batch of the answer may pass its partition's limit. Otherwise the first of each may.
    pub is_strict: bool,
}

pub struct Wanted {
    pub id: PartitionId,
    pub offset: Offset,
    pub max_bytes: usize,
}

pub struct Found {
    pub batches: Vec<Batch>,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// Of the transactions that the batches are in, those that the reader must leave out.
    pub aborted: Aborted,
}

impl Found {
    /// For readers that know nothing of transactions: markers and aborted records give way to empty batches.
    pub fn into_visible(self) -> impl Iterator<Item = Batch> {
        let is_hidden =
            move |batch: &Batch| batch.header().control || self.aborted.of(batch.header()).is_some();
        self.batches.into_iter().map(move |batch| if is_hidden(&batch) { batch.emptied() } else { batch })
    }
}

pub struct FoundOffset {
    pub offset: Offset,
    /// The time of the record there, if a search by time found one.
    pub unix_ms: Option<i64>,
}

fn size_of(found: &[Result<Found, Error>]) -> usize {
    found.iter().flatten().flat_map(|found| &found.batches).map(|batch| batch.header().len).sum()
}

fn is_enough(fetch: &Fetch, found: &[Result<Found, Error>]) -> bool {
    let mut size = 0;
    for (found, wanted) in found.iter().zip(&fetch.partitions) {
        let Ok(Found { batches, high_watermark, last_stable, .. }) = found else { return true };
        // A read that stopped short of the end would not grow by waiting.
        let reached =
            batches.last().map(|last| last.header().end_offset()).or(fetch.peeks.then_some(wanted.offset));
        if reached.is_some_and(|reached| reached < fetch.isolation.choose(*high_watermark, *last_stable)) {
            return true;
        }
        size += batches.iter().map(|batch| batch.header().len).sum::<usize>();
    }
    size >= fetch.min_bytes
}

pub struct Reads {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    confirmer: Confirmer,
    metrics: Arc<Metrics>,
    closing: CancellationToken,
    disk_reads: Arc<Semaphore>,
}

impl Reads {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        confirmer: &Confirmer,
        metrics: &Arc<Metrics>,
        closing: &CancellationToken,
    ) -> Self {
        Self {
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            confirmer: confirmer.clone(),
            metrics: metrics.clone(),
            closing: closing.clone(),
            disk_reads: Arc::new(Semaphore::new(DISK_READS_AT_ONCE)),
        }
    }

    /// Answers for every partition, in order, once there are enough bytes or an error, or the wait is over.
    /// The hold is for the batches, and must be kept until they are sent.
    pub async fn fetch(&self, caller: &Caller, fetch: &Fetch) -> (Vec<Result<Found, Error>>, Hold) {
        let wait = fetch.max_wait.min(MAX_FETCH_WAIT);
        let deadline = Instant::now() + wait;
        let mut max_bytes = fetch.max_bytes.clamp(1, MAX_FETCH_BYTES);
        if let Some(rate) = caller.rate(Flow::Out) {
            if timeout(wait.max(LEAST_THROTTLE), caller.pace(Flow::Out, 0)).await.is_err() {
                let found = self.read_all(&caller.rights(), fetch, 0, &mut Hold::default()).await;
                return (found, Hold::default());
            }
            max_bytes = max_bytes.min(rate as usize);
        }
        let may_read = |rights: &Rights| {
            let image = self.metadata.latest();
            fetch.partitions.iter().try_for_each(|one| permit(&image, rights, Operation::Read, one.id.topic))
        };
        // Watching first means that no change can slip in between a read and the wait.
        let (watch, mut has_lapsed) =
            (self.replicas.watch(fetch.partitions.iter().map(|wanted| wanted.id).collect()), false);
        loop {
            let (room, mut reserved) =
                if fetch.peeks { Default::default() } else { caller.link.prepare(max_bytes).await };
            let found = self.read_all(&caller.rights(), fetch, room, &mut reserved).await;
            let size = size_of(&found);
            let is_over = has_lapsed || Instant::now() >= deadline || self.closing.is_cancelled();
            if is_over || is_enough(fetch, &found) {
                self.metrics.fetched_bytes.inc_by(size as u64);
                caller.charge(Flow::Out, size);
                return (found, caller.link.send(size));
            }
            // Batches that are too few are read again, rather than held for as long as the caller likes.
            let nothing = (size == 0).then_some(found);
            drop(reserved);
            tokio::select! {
                () = watch.changed.notified() => {}
                () = sleep_until(deadline) => if let Some(found) = nothing { return (found, Hold::default()) },
                () = self.closing.cancelled() => {}
                _ = caller.clone().lapse(may_read), if caller.identity.user().is_some() => has_lapsed = true,
            }
        }
    }

    /// A read that the disk holds up must not keep `reserved` from other fetches, which memory could serve. So the
    /// answer ends before it. If it is the first, it is awaited without the reservation, and the answer ends after it.
    async fn read_all(
        &self,
        rights: &Rights,
        Fetch { partitions, isolation, is_strict, .. }: &Fetch,
        mut max_bytes: usize,
        reserved: &mut Hold,
    ) -> Vec<Result<Found, Error>> {
        let (image, mut size) = (self.metadata.latest(), 0);
        let mut found = Vec::with_capacity(partitions.len());
        for wanted in partitions {
            if let Err(error) = permit(&image, rights, Operation::Read, wanted.id.topic) {
                found.push(Err(error));
                continue;
            }
            let room = max_bytes.saturating_sub(size);
            let mut read =
                pin!(self.read_one(wanted, (room > 0).then(|| room.min(wanted.max_bytes)), *isolation));
            let mut one = match timeout(SLOW_READ, &mut read).await {
                Ok(one) => one,
                Err(_) if size > 0 => {
                    max_bytes = 0;
                    self.read_one(wanted, None, *isolation).await
                }
                Err(_) => {
                    (*reserved, max_bytes) = (Hold::default(), 0);
                    read.await
                }
            };
            if let Ok(Found { batches, .. }) = &mut one {
                let bytes: usize = batches.iter().map(|batch| batch.header().len).sum();
                // Only the response's first batch may pass its limit, so that it cannot be starved.
                if size > 0 && (bytes > room || (*is_strict && bytes > wanted.max_bytes)) {
                    batches.clear();
                }
                size += bytes;
            }
            found.push(one);
        }
        // A reader that is past the end of a deposed leader's log must not be told to start over.
        let is_astray = |one: &Result<Found, Error>| {
            one.as_ref().is_err_and(|error| error.code == ErrorCode::OffsetOutOfRange)
        };
        let astray =
            partitions.iter().zip(&found).filter(|(_, one)| is_astray(one)).map(|(wanted, _)| wanted.id);
        let deposed =
            Box::pin(self.confirmer.confirm_leading(astray.collect::<Vec<_>>(), CONFIRMATION_WAIT)).await;
        for (wanted, one) in partitions.iter().zip(&mut found).filter(|_| !deposed.is_empty()) {
            deposed.get(&wanted.id).into_iter().for_each(|error| *one = Err(error.clone()));
        }
        found
    }

    pub(crate) async fn read_one(
        &self,
        wanted: &Wanted,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Found, Error> {
        loop {
            let fetched = self
                .replicas
                .read(|replicas| replicas.fetch(wanted.id, wanted.offset, max_bytes, isolation))?;
            let batches = match fetched.read {
                Read::Ready(batches) => batches,
                Read::Disk(read) => match self.read_disk(wanted.id, move || read.run()).await? {
                    Some(batches) => batches,
                    None => continue,
                },
            };
            return Ok(Found {
                batches,
                log_start: fetched.log_start,
                high_watermark: fetched.high_watermark,
                last_stable: fetched.last_stable,
                aborted: fetched.aborted,
            });
        }
    }

    /// Answers each query, in order. Any position but the start depends on where the log ends, so the leadership
    /// is confirmed first.
    pub async fn find_offsets(
        &self,
        queries: &[(PartitionId, Position)],
        isolation: Isolation,
    ) -> Vec<Result<FoundOffset, Error>> {
        let ends: Vec<_> =
            queries.iter().filter(|(_, position)| *position != Position::Start).map(|(id, _)| *id).collect();
        let (deposed, mut found) =
            (self.confirmer.confirm_leading(ends, confirm::PATIENCE).await, Vec::new());
        for &(id, position) in queries {
            found.push(match deposed.get(&id) {
                Some(error) => Err(error.clone()),
                None => self.find_offset(id, position, isolation).await,
            });
        }
        found
    }

    async fn find_offset(
        &self,
        id: PartitionId,
        position: Position,
        isolation: Isolation,
    ) -> Result<FoundOffset, Error> {
        loop {
            let lookup = self.replicas.read(|replicas| replicas.find_offset(id, position, isolation))?;
            match lookup {
                OffsetLookup::Found(offset) => return Ok(FoundOffset { offset, unix_ms: None }),
                OffsetLookup::Search { search, end } => {
                    if let Some(found) = self.read_disk(id, move || search.run()).await? {
                        let (offset, unix_ms) = found.unzip();
                        return Ok(FoundOffset { offset: offset.unwrap_or(end), unix_ms });
                    }
                }
            }
        }
    }

    /// Returns `None` if the log changed under the read, which must then be planned again.
    pub(crate) async fn read_disk<T: Send + 'static>(
        &self,
        id: PartitionId,
        read: impl FnOnce() -> Result<T, ReadError> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        // The thread keeps the turn, since it goes on if the caller gives up.
        let turn = self.disk_reads.clone().acquire_owned().await;
        let (code, cause) = match blocking(move || (read(), turn).0).await {
            Ok(found) => return Ok(Some(found)),
            Err(ReadError::Stale) => return Ok(None),
            Err(ReadError::Damaged(what)) => {
                self.replicas.with(|replicas, now| replicas.on_damage(id, what.clone(), now));
                (ErrorCode::DamagedLog, what.to_string())
            }
            Err(error) => (ErrorCode::Unavailable, error.to_string()),
        };
        let name = self.metadata.latest().partition_name(id);
        Err(Error::new(code, format!("broker {} cannot read {name}: {cause}", self.metadata.own_id())))
    }
}
