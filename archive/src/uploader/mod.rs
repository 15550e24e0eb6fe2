//! A broker's side of a round: it notes where its partitions end, and uploads what is due.

mod catalogs;
mod plan;
mod run;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use raftline_proto::batch::Batch;
use raftline_proto::internal::GroupBackup;
use raftline_proto::{BrokerEpoch, Error, ErrorCode, LeaderEpoch, MetadataOffset, Offset, PartitionId};
use raftline_storage::Aborted;

pub use self::catalogs::Catalogs;
pub use self::plan::Standing;
use crate::limits::Limits;
use crate::messages::{Led, Reply, Request, Step};
use crate::round::Round;
use crate::store::Pending;

const MARKER_POLL: Duration = Duration::from_millis(2);

/// Batches of a leader's log, with what it knew as they were read.
pub struct Piece {
    pub batches: Vec<Batch>,
    pub aborted: Aborted,
    pub compacted_until: Offset,
    pub tombstones_removed_until: Offset,
}

/// What an uploader needs of its broker.
pub trait Host: Send + Sync {
    fn uptime(&self) -> Duration;
    fn sleep(&self, time: Duration) -> BoxFuture<'_, ()>;
    /// Waits until the replicas have the roles of this offset, and returns the broker's epoch.
    fn catch_up(&self, offset: MetadataOffset) -> Pending<'_, BrokerEpoch>;
    /// Of each partition that the broker leads, if it knows how far that is committed.
    fn standings(&self) -> Pending<'_, Vec<Standing>>;
    /// Fails once the leadership is over, or if the log no longer has the first of `offsets`.
    fn read(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Pending<'_, Piece>;
    /// Has each transaction coordinator hold its markers back, if it does not yet. Says which have none under way, and
    /// whether that is all of them.
    fn hold_markers(&self, round: Round, time: Duration) -> Pending<'_, (Vec<Led>, bool)>;
    /// Returns the coordinators that have held them since this round asked.
    fn release_markers(&self, round: Round) -> Pending<'_, Vec<Led>>;
    /// The group coordinators, and all offsets that their logs have committed.
    fn offsets(&self) -> Pending<'_, (Vec<Led>, Vec<GroupBackup>)>;
    /// Returns whether this broker coordinates the group, and has stored the offsets.
    fn restore_offsets(&self, group: GroupBackup) -> Pending<'_, bool>;
}

pub struct Uploader {
    host: Arc<dyn Host>,
    catalogs: Arc<Catalogs>,
    limits: Limits,
    notes: Mutex<Notes>,
}

/// What the broker remembers between the steps of a round.
#[derive(Default)]
struct Notes {
    round: Round,
    base: Round,
    epoch: BrokerEpoch,
    /// With the coordinators that gave them.
    offsets: Option<(Vec<Led>, Vec<GroupBackup>)>,
    standings: Option<Vec<Standing>>,
    /// A step that is repeated must not change what was noted, or give a name twice.
    has_ends: bool,
}

impl Uploader {
    pub fn new(host: Arc<dyn Host>, catalogs: Arc<Catalogs>, limits: Limits) -> Uploader {
        Uploader { host, catalogs, limits, notes: Mutex::default() }
    }

    pub async fn answer(&self, Request { round, step }: Request) -> Result<Reply, Error> {
        let (host, done) = (&*self.host, |done| Reply { done, ..Reply::default() });
        match step.ok_or_else(|| Error::new(ErrorCode::InvalidRequest, "the request names no step"))? {
            Step::Begin(begin) => {
                self.catalogs.learn(begin.catalog).await?;
                let epoch = host.catch_up(MetadataOffset(begin.metadata_offset)).await?;
                let mut notes = self.notes.lock();
                if round > notes.round {
                    *notes = Notes { round, base: begin.catalog, epoch, ..Notes::default() };
                }
                Ok(Reply::default())
            }
            Step::HoldMarkers(()) => {
                let deadline = host.uptime() + self.limits.marker_wait;
                loop {
                    self.with_notes(round, |_| Some(()))?;
                    let (quiet, is_all) = host.hold_markers(round, self.limits.hold).await?;
                    if is_all || host.uptime() >= deadline {
                        return Ok(done(quiet));
                    }
                    host.sleep(MARKER_POLL).await;
                }
            }
            Step::NoteOffsets(()) => {
                let (coordinators, offsets) = host.offsets().await?;
                self.with_notes(round, |notes| {
                    notes.offsets.is_none().then(|| notes.offsets = Some((coordinators.clone(), offsets)))
                })?;
                Ok(done(coordinators))
            }
            Step::NoteEnds(()) => {
                let standings = host.standings().await?;
                self.with_notes(round, |notes| {
                    (!std::mem::replace(&mut notes.has_ends, true)).then(|| notes.standings = Some(standings))
                })?;
                Ok(Reply::default())
            }
            Step::ReleaseMarkers(()) => host.release_markers(round).await.map(done),
            Step::Upload(upload) => {
                let (standings, offsets, base, epoch) = self.with_notes(round, |notes| {
                    Some((notes.standings.take()?, notes.offsets.take(), notes.base, notes.epoch))
                })?;
                let catalog =
                    self.catalogs.confirmed().filter(|it| it.head.round == base).ok_or_else(overtaken)?;
                let run = run::Run::new(host, &*self.catalogs.store, self.limits, round, epoch, upload);
                Ok(run.upload(&catalog, standings, offsets.unwrap_or_default()).await)
            }
            Step::RestoreOffsets(offsets) => {
                let calls =
                    Vec::from_iter(offsets.groups.into_iter().map(|group| host.restore_offsets(group)));
                let stored = futures::future::try_join_all(calls).await?;
                let restored_groups = (0..).zip(stored).filter_map(|(at, is_stored)| is_stored.then_some(at));
                Ok(Reply { restored_groups: restored_groups.collect(), ..Reply::default() })
            }
        }
    }

    fn with_notes<T>(&self, round: Round, enter: impl FnOnce(&mut Notes) -> Option<T>) -> Result<T, Error> {
        let mut notes = self.notes.lock();
        (notes.round == round).then(|| enter(&mut notes)).flatten().ok_or_else(overtaken)
    }
}

fn overtaken() -> Error {
    Error::new(ErrorCode::Unavailable, "the broker has restarted, or has begun a later round")
}
