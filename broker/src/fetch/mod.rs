//! The way out for batches: long polls, and looking offsets up.

mod gather;
mod session;

use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::Batch;
use raftline_proto::{BrokerId, Error, ErrorCode, Offset, PartitionId};
use raftline_replication::{Fetched, Isolation, OffsetLookup, Position, Replicas};
use raftline_storage::{Aborted, DiskRead, Read, ReadError};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::session::Session;
use crate::blocking::blocking;
use crate::confirm::{self, Confirmer};
use crate::evicted::Evicted;
use crate::metadata::Metadata;
pub use crate::metrics::Distance;
use crate::metrics::Metrics;
use crate::replicas::SharedReplicas;

pub const MAX_FETCH_BYTES: usize = 16 << 20;
pub const MAX_FETCH_WAIT: Duration = Duration::from_secs(60);

/// How long a fetch waits to confirm a leadership, while its other partitions wait too.
pub const CONFIRMATION_WAIT: Duration = Duration::from_secs(1);

/// Bounds the threads and the memory that reads take while the disk hangs. Further ones wait their turn.
const DISK_READS_AT_ONCE: usize = 32;

/// How many blocks of the object store a reader may have on their way.
const BLOCKS_AHEAD: usize = 4;

pub struct Fetch {
    /// The fetch waits until it has this much.
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    /// It waits for a batch, and reads none.
    pub peeks: bool,
    pub isolation: Isolation,
    /// As in Kafka, only the first batch of the answer may pass its partition's limit. Otherwise the first of each may.
    pub is_strict: bool,
    /// A consumer in the same rack is also served the partitions that this broker follows.
    pub distance: Option<Distance>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Wanted {
    pub id: PartitionId,
    pub offset: Offset,
    pub max_bytes: usize,
}

impl Wanted {
    fn plan(
        &self,
        replicas: &mut Replicas,
        distance: Option<Distance>,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Fetched, Error> {
        match distance {
            Some(Distance::SameRack) => replicas.fetch_nearby(self.id, self.offset, max_bytes, isolation),
            _ => replicas.fetch(self.id, self.offset, max_bytes, isolation),
        }
    }
}

pub struct Found {
    pub batches: Vec<Batch>,
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// Of the transactions that the batches are in, those that the reader must leave out.
    pub aborted: Aborted,
    /// Set while its batches, which end by this offset, are still to come from the object store.
    evicted_until: Option<Offset>,
}

impl Found {
    /// It has no batches yet.
    fn split(
        Fetched { read, evicted_until, log_start, high_watermark, last_stable, aborted }: Fetched,
    ) -> (Found, Read) {
        (Found { batches: Vec::new(), log_start, high_watermark, last_stable, aborted, evicted_until }, read)
    }

    fn take_evicted(&mut self, (batches, aborted): (Vec<Batch>, Aborted), isolation: Isolation) {
        (self.batches, self.evicted_until) = (batches, None);
        if isolation == Isolation::Committed {
            self.aborted = aborted;
        }
    }

    fn size(&self) -> usize {
        self.batches.iter().map(|batch| batch.header().len).sum()
    }

    /// How far a reader may go.
    pub fn end(&self, isolation: Isolation) -> Offset {
        isolation.choose(self.high_watermark, self.last_stable)
    }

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

pub struct Reads {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    confirmer: Confirmer,
    metrics: Arc<Metrics>,
    closing: CancellationToken,
    disk_reads: Arc<Semaphore>,
    evicted: Option<Arc<Evicted>>,
    rack: Option<String>,
}

impl Reads {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        confirmer: &Confirmer,
        metrics: &Arc<Metrics>,
        closing: &CancellationToken,
        evicted: Option<Arc<Evicted>>,
        rack: Option<String>,
    ) -> Self {
        Self {
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            confirmer: confirmer.clone(),
            metrics: metrics.clone(),
            closing: closing.clone(),
            disk_reads: Arc::new(Semaphore::new(DISK_READS_AT_ONCE)),
            evicted,
            rack,
        }
    }

    pub fn distance_to(&self, rack: Option<&str>) -> Option<Distance> {
        let (own, rack) = self.rack.as_deref().zip(rack.filter(|rack| !rack.is_empty()))?;
        Some(if own == rack { Distance::SameRack } else { Distance::OtherRack })
    }

    /// Whether this broker leads the partition, and the consumer may go on at `follower` (KIP-392).
    pub fn hand_reader_to(&self, wanted: &Wanted, follower: BrokerId) -> bool {
        self.replicas
            .with(wanted.id, |replicas, _| replicas.hand_reader_to(wanted.id, wanted.offset, follower))
    }

    pub(crate) async fn read_one(
        &self,
        wanted: &Wanted,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Found, Error> {
        self.read_from(None, wanted, max_bytes, isolation).await
    }

    async fn read_from(
        &self,
        distance: Option<Distance>,
        wanted: &Wanted,
        max_bytes: Option<usize>,
        isolation: Isolation,
    ) -> Result<Found, Error> {
        loop {
            let fetched =
                self.replicas.with(wanted.id, |it, _| wanted.plan(it, distance, max_bytes, isolation));
            let (mut found, read) = Found::split(fetched?);
            match read {
                Read::Ready(batches) => found.batches = batches,
                Read::Disk(read) => match self.read_batches(wanted.id, read, found.aborted, isolation).await?
                {
                    Some(read) => (found.batches, found.aborted) = read,
                    None => continue,
                },
            }
            if let Some((until, max_bytes)) = found.evicted_until.zip(max_bytes) {
                let read =
                    self.evicted(wanted.id)?.read(wanted.id, wanted.offset..until, max_bytes, BLOCKS_AHEAD);
                found.take_evicted(Box::pin(read).await?, isolation);
            }
            return Ok(found);
        }
    }

    /// Also makes `aborted` complete for the batches, if the reader needs that.
    async fn read_batches(
        &self,
        id: PartitionId,
        read: DiskRead,
        mut aborted: Aborted,
        isolation: Isolation,
    ) -> Result<Option<(Vec<Batch>, Aborted)>, Error> {
        let run = move || {
            Ok((read.run_with((isolation == Isolation::Committed).then_some(&mut aborted))?, aborted))
        };
        self.read_disk(id, run).await
    }

    fn evicted(&self, id: PartitionId) -> Result<&Arc<Evicted>, Error> {
        self.evicted.as_ref().ok_or_else(|| {
            let (me, name) = (self.metadata.own_id(), self.metadata.latest().partition_name(id));
            let message =
                format!("the older records of {name} are in an object store, and broker {me} has none");
            Error::new(ErrorCode::Unavailable, message)
                .with_help("start it with --object-store, as the other nodes")
        })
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
            let lookup = self.replicas.read(id, |replicas| replicas.find_offset(id, position, isolation))?;
            match lookup {
                OffsetLookup::Found(offset) => return Ok(FoundOffset { offset, unix_ms: None }),
                OffsetLookup::Search { search, evicted, end } => {
                    if let Some(mut found) = self.read_disk(id, move || search.run()).await? {
                        if !evicted.is_empty() {
                            let (store, latest) =
                                (self.evicted(id)?, found.map_or(0, |(_, unix_ms)| unix_ms));
                            let earlier = match position {
                                Position::Time(unix_ms) => {
                                    Box::pin(store.find_time(id, evicted, unix_ms)).await?
                                }
                                _ => Box::pin(store.find_newest(id, evicted, latest)).await?,
                            };
                            found = earlier.or(found);
                        }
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
                self.replicas.with(id, |replicas, now| replicas.on_damage(id, what.clone(), now));
                (ErrorCode::DamagedLog, what.to_string())
            }
            Err(error) => (ErrorCode::Unavailable, error.to_string()),
        };
        let name = self.metadata.latest().partition_name(id);
        Err(Error::new(code, format!("broker {} cannot read {name}: {cause}", self.metadata.own_id())))
    }
}

pub fn header(name: &[u8], value: Option<bytes::Bytes>) -> raftline_proto::v1::RecordHeader {
    raftline_proto::v1::RecordHeader { name: String::from_utf8_lossy(name).into_owned(), value }
}
