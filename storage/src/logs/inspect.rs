//! A broker's logs, read with no change to any file and no lock.
//!
//! The real recovery runs on an overlay in memory. So an inspection sees just what the broker would
//! at its next start, the batches that are only in the journal too. Everything here blocks.

use std::path::Path;
use std::sync::Arc;

use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId};

use super::disk::aside::AsideFile;
use super::disk::{Cursor, Disk, Fate, Place};
use super::read::Extent;
use super::state::{Aborted, FileKind};
use super::{Log, Logs, Options, Read, ReadError};
use crate::fs::Overlay;
use crate::{Error, Fs};

const READ_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Inspection {
    logs: Logs,
    damage: Option<Error>,
}

impl Inspection {
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, now: Now) -> Result<Inspection, Error> {
        let overlay = || Arc::new(Overlay::new(fs.clone()));
        match Logs::open(overlay(), dir, Options::default(), now) {
            Err(damage @ Error::Damaged { .. }) => Ok(Inspection {
                logs: Logs::rebuild(overlay(), dir, Options::default(), now)?,
                damage: Some(damage),
            }),
            opened => Ok(Inspection { logs: opened?, damage: None }),
        }
    }

    /// Damage to the journal or the checkpoints. The logs are then as a rebuild finds them.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// False after a crash, and while the broker runs.
    pub fn stopped_cleanly(&self) -> bool {
        self.logs.store.stopped_cleanly()
    }

    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, &Log)> {
        self.logs.ids().map(|id| (id, self.logs.get(id)))
    }

    /// All aborted transactions of a log, with those that are in files.
    pub fn aborted(&self, id: PartitionId) -> Result<Aborted, ReadError> {
        let (log, all) = (self.logs.get(id), Offset(0)..Offset(u64::MAX));
        let mut aborted = log.aborted();
        let mut extents = log.segments.iter().map(Extent::whole);
        extents.try_for_each(|it| it.add_aborted(&self.logs.store.disk, all.clone(), &mut aborted))?;
        Ok(aborted)
    }

    /// The batches from the one that holds `from`, each verified. After damage, which names its file
    /// and position, it goes on with the next segment.
    pub fn batches(&self, id: PartitionId, from: Offset) -> impl Iterator<Item = Result<Batch, ReadError>> {
        let log = self.logs.get(id);
        let mut next = from.max(log.start);
        let reads = std::iter::from_fn(move || {
            let read = match self.logs.shard(id).read(id, next, log.end, READ_BYTES) {
                Read::Ready(batches) => Ok(batches),
                Read::Disk(read) => read.run(),
            };
            Some(match read {
                Ok(batches) => {
                    next = batches.last()?.header().end_offset();
                    batches.into_iter().map(Ok).collect()
                }
                Err(error) => {
                    next = log.segments.iter().map(|s| s.end).find(|end| *end > next).unwrap_or(log.end);
                    vec![Err(error)]
                }
            })
        });
        reads.flatten()
    }

    /// The segment that holds an offset, or will once the journal is written out.
    pub fn file_of(&self, id: PartitionId, offset: Offset) -> Option<std::path::PathBuf> {
        let segment = self.logs.get(id).segments.iter().find(|segment| segment.end > offset)?;
        Some(self.logs.store.disk.path(&segment.file, FileKind::Log))
    }
}

/// One file in `set-aside/`.
#[derive(Debug)]
pub struct AsideSegment {
    found: AsideFile,
    disk: Disk,
}

impl AsideSegment {
    /// In order of partition and offset.
    pub fn list(fs: Arc<dyn Fs>, dir: &Path) -> Result<Vec<AsideSegment>, Error> {
        let disk = || Disk::new(Arc::new(Overlay::new(fs.clone())), dir, 2);
        let mut all = disk().list_aside(Fate::Kept)?;
        all.extend(disk().list_aside(Fate::Replaced)?);
        all.sort_by_key(|one| (one.file.partition, one.from));
        let segment = |found: AsideFile| AsideSegment { disk: disk().with_only_file(&found.path), found };
        Ok(all.into_iter().map(segment).collect())
    }

    pub fn partition(&self) -> PartitionId {
        self.found.file.partition
    }

    pub fn path(&self) -> &Path {
        &self.found.path
    }

    /// Each verified, up to the first damage.
    pub fn batches(&self) -> impl Iterator<Item = Result<Batch, ReadError>> {
        let AsideFile { file, from, size, .. } = &self.found;
        let mut rest = Some(Cursor::new(&self.disk, file, Place::first(file.base), *size));
        let all = std::iter::from_fn(move || match rest.take()? {
            Ok(cursor) if cursor.place().position == *size => None,
            Ok(mut cursor) => {
                Some(cursor.take().map(|entry| entry.batch).inspect(|_| rest = Some(Ok(cursor))))
            }
            Err(error) => Some(Err(error)),
        });
        all.filter(move |batch| !batch.as_ref().is_ok_and(|batch| batch.header().end_offset() <= *from))
    }
}
