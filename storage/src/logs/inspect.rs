//! A broker's logs, read with no change to any file and no lock.
//!
//! The real recovery runs on an overlay in memory. So an inspection sees just what the broker would
//! at its next start, the batches that are only in the journal too. Everything here blocks.

use std::path::Path;
use std::sync::Arc;

use raftline_proto::batch::Batch;
use raftline_proto::{Now, Offset, PartitionId};

use super::state::FileKind;
use super::{Log, Logs, Options, Read, ReadError};
use crate::fs::Overlay;
use crate::{Error, Fs};

const READ_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Inspection(Logs);

impl Inspection {
    /// Damage to the journal or the checkpoints is an error, as it is for the broker.
    pub fn open(fs: Arc<dyn Fs>, dir: &Path, now: Now) -> Result<Inspection, Error> {
        Logs::open(Arc::new(Overlay::new(fs)), dir, Options::default(), now).map(Inspection)
    }

    /// False after a crash, and while the broker runs.
    pub fn stopped_cleanly(&self) -> bool {
        self.0.stopped_cleanly()
    }

    pub fn logs(&self) -> impl Iterator<Item = (PartitionId, &Log)> {
        self.0.ids().map(|id| (id, self.0.get(id)))
    }

    /// The batches from the one that holds `from`, each verified. After damage, which names its file
    /// and position, it goes on with the next segment.
    pub fn batches(&self, id: PartitionId, from: Offset) -> impl Iterator<Item = Result<Batch, ReadError>> {
        let log = self.0.get(id);
        let mut next = from.max(log.start);
        let reads = std::iter::from_fn(move || {
            let read = match self.0.read(id, next, log.end, READ_BYTES) {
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
        let segment = self.0.get(id).segments.iter().find(|segment| segment.end > offset)?;
        Some(self.0.disk.path(&segment.file, FileKind::Log))
    }
}
