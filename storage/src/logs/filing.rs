//! Taking a log's aborted transactions out of memory.
//!
//! Each sealed segment below the last stable offset gets a [file](aborted_file) of them. The file is synced before the log
//! forgets anything, and the next checkpoint stores both changes at once.

use raftline_proto::{Offset, PartitionId};

use super::aborted_file;
use super::capture::live_writes;
use super::disk::Disk;
use super::read::Extent;
use super::state::{Aborted, Log, Write};
use super::table::Table;
use crate::Error;

/// The job that writes the files which one log lacks.
#[derive(Debug)]
pub struct Filing {
    id: PartitionId,
    /// What the log's files still lack.
    writes: Vec<Write>,
    aborted: Aborted,
    /// The segments up to `until` that have no file, in order.
    extents: Vec<Extent>,
    until: Offset,
    /// Whether each has got one. A segment with no aborted records needs none.
    is_filed: Vec<bool>,
}

impl Filing {
    pub fn plan(id: PartitionId, log: &Log) -> Option<Filing> {
        let stable = log.last_stable();
        let ready = log.segments.iter().take_while(|segment| segment.sealed && segment.end <= stable);
        let until = ready.clone().last().filter(|_| log.damage.is_none())?.end;
        let extents = ready.filter(|segment| !segment.has_aborted_file).map(Extent::whole).collect();
        Some(Filing {
            id,
            writes: live_writes(log).collect(),
            aborted: log.aborted(),
            extents,
            until,
            is_filed: Vec::new(),
        })
    }

    pub fn run(mut self, disk: &Disk) -> Result<Option<Filing>, Error> {
        disk.write(&std::mem::take(&mut self.writes))?;
        Ok(self.write_files(disk))
    }

    /// The log keeps its transactions in memory if this fails, so a failure does not stop the node.
    fn write_files(mut self, disk: &Disk) -> Option<Filing> {
        let mut files = vec![Vec::new(); self.extents.len()];
        for (marker, transaction) in self.aborted.iter() {
            let from = self.extents.partition_point(|extent| extent.end <= transaction.first);
            let until = self.extents.partition_point(|extent| extent.file.base < marker);
            for file in files.iter_mut().take(until).skip(from) {
                file.push((marker, transaction));
            }
        }
        for (extent, file) in self.extents.iter().zip(&files).filter(|(_, file)| !file.is_empty()) {
            aborted_file::write(disk, &extent.file, file)
                .inspect_err(|error| tracing::warn!("aborted transactions stay in memory: {error}"))
                .ok()?;
        }
        self.is_filed = files.iter().map(|file| !file.is_empty()).collect();
        Some(self)
    }

    pub fn finish(self, table: &mut Table) {
        if self.extents.iter().any(Extent::is_stale)
            || table.get(self.id).is_none_or(|log| log.end < self.until)
        {
            return;
        }
        table.change(self.id, |log| {
            for (extent, _) in self.extents.iter().zip(self.is_filed).filter(|(_, is_filed)| *is_filed) {
                let at = log.segments.partition_point(|segment| segment.end < extent.end);
                let mut later = log.segments[at..].iter_mut();
                let segment = later.find(|segment| segment.file.serial == extent.file.serial);
                segment.expect("a segment that leaves its log makes its extent stale").has_aborted_file =
                    true;
            }
            // Only a read of the disk looks at the files.
            log.forget_tail_before(self.until);
            log.forget_aborted_before(self.until);
        });
    }
}
