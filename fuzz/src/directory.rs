//! A broker's directory on a simulated disk, as a crash left it, and a broker's use of a changed copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use raftline_proto::batch::{Batch, Compression, ValidBatch};
use raftline_proto::{LeaderEpoch, Now, Offset, PartitionId, TopicId};
use raftline_storage::fs::Mode;
use raftline_storage::{
    Compaction, Durability, Error, Fs, Lane, LogConfig, LogShard, Logs, Options, Read, ReadError, SimFs,
};

use crate::batches::sample;

const DIR: &str = "/data";
pub const NOW: Now = Now::new(Duration::ZERO, 1_000_000);
const CONFIG: LogConfig = LogConfig {
    durability: Durability::Fsync,
    segment_bytes: 700,
    segment_age: Duration::MAX,
    is_copy: false,
    compacts: false,
};
const COMPACTION: Compaction = Compaction {
    delete_retention: Duration::ZERO,
    min_lag: Duration::ZERO,
    max_lag: None,
    min_dirty_ratio: 0.0,
    segment_bytes: 2000,
    segment_age: Duration::MAX,
    tombstones_until: Offset(u64::MAX),
    expires_by_age: false,
};
const END: Offset = Offset(u64::MAX);

pub struct Directory {
    pub fs: SimFs,
    /// What recovery finds if nothing is changed.
    pub batches: BTreeMap<PartitionId, Vec<Batch>>,
}

/// It has a compacted log with gaps, batches that are in a segment alone, and every kind of
/// change in the journal.
pub static CRASHED: LazyLock<Directory> = LazyLock::new(|| {
    let [compacted, truncated, unsynced, restarted, deleted] =
        [0, 1, 2, 3, 4].map(|index| PartitionId::new(TopicId::from_u128(7), index));
    let fs = SimFs::new(1);
    let mut logs = open(&fs).unwrap();
    for number in 0..14 {
        append(
            &mut logs,
            compacted,
            [Compression::None, Compression::Lz4][number as usize % 2],
            number,
            CONFIG,
        );
        logs.set_high_watermark(compacted, END);
    }
    logs.compact(compacted, COMPACTION, NOW);
    (0..5).for_each(|number| append(&mut logs, truncated, Compression::None, number, CONFIG));
    logs.store().clone().close(&mut [&mut logs], NOW).unwrap();
    drop(logs);

    let mut logs = open_with(&fs, 256 << 10).unwrap();
    let replicated = LogConfig { durability: Durability::Replicated, ..CONFIG };
    (0..4).for_each(|number| append(&mut logs, unsynced, Compression::None, number, replicated));
    append(&mut logs, unsynced, Compression::None, 4, CONFIG);
    append(&mut logs, unsynced, Compression::None, 5, replicated);
    logs.truncate(truncated, Offset(12));
    append(&mut logs, truncated, Compression::Lz4, 4, CONFIG);
    logs.set_high_watermark(truncated, END);
    logs.advance_start(truncated, Offset(3));
    logs.restart_at(restarted, Offset(50), logs.get(truncated).producer_snapshot()).unwrap();
    logs.inherit_tombstones_removed_until(restarted, Offset(40));
    append(&mut logs, restarted, Compression::None, 5, CONFIG);
    append(&mut logs, deleted, Compression::None, 0, CONFIG);
    logs.delete(deleted);
    logs.compact(restarted, Compaction { segment_age: Duration::ZERO, ..COMPACTION }, NOW);
    settle(&mut logs);
    fs.crash_process();

    let logs = open(&fs.fork(1)).unwrap();
    let batches = logs.ids().map(|id| (id, read(&logs, id, Offset(0)).unwrap())).collect();
    Directory { fs, batches }
});

impl Directory {
    pub fn files(&self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let dir = Path::new(DIR).join(folder);
        let paths = self.fs.list(&dir).unwrap().into_iter().map(|name| dir.join(name));
        paths
            .map(|path| (path.clone(), self.fs.open(&path, Mode::Read).unwrap().read_all().unwrap()))
            .collect()
    }

    pub fn with_file(&self, path: &Path, contents: &[u8]) -> SimFs {
        let fs = self.fs.fork(1);
        fs.set_capacity(Some(16 << 20));
        let file = fs.open(path, Mode::Write).unwrap();
        file.set_len(0).and_then(|()| file.write_at(0, &[contents])).unwrap();
        fs
    }
}

/// Small journal files make a start quick.
pub fn open(fs: &SimFs) -> Result<LogShard, Error> {
    open_with(fs, 16 << 10)
}

fn open_with(fs: &SimFs, journal_file_bytes: u64) -> Result<LogShard, Error> {
    let options = Options { journal_file_bytes, disk_reserve: 1 << 20, ..Options::default() };
    Logs::open(fs.shared(), Path::new(DIR), options, NOW).map(|mut logs| logs.shards.remove(0))
}

fn append(logs: &mut LogShard, id: PartitionId, codec: Compression, number: i32, config: LogConfig) {
    let batch = ValidBatch::new(&sample(codec, number), usize::MAX).unwrap();
    let epoch = LeaderEpoch(1 + number as u32 / 4);
    logs.append(id, batch.stamp(logs.get(id).end(), epoch), config, NOW);
    settle(logs);
}

fn settle(logs: &mut LogShard) {
    let store = logs.store().clone();
    loop {
        while logs.catch_up(&mut Vec::new(), NOW) {}
        logs.report();
        if let Some(job) = Lane::OF_STORE.into_iter().find_map(|lane| store.take_job(lane)) {
            store.finish(job.run().unwrap());
        } else if let Some(job) = Lane::OF_SHARD.into_iter().find_map(|lane| logs.take_job(lane)) {
            logs.finish(job.run().unwrap(), NOW);
        } else {
            return;
        }
    }
}

/// Whatever the files hold, the batches that come out must follow each other.
pub fn read(logs: &LogShard, id: PartitionId, mut from: Offset) -> Result<Vec<Batch>, ReadError> {
    let mut all: Vec<Batch> = Vec::new();
    loop {
        let batches = match logs.read(id, from, END, 400) {
            Read::Ready(batches) => batches,
            Read::Disk(read) => read.run()?,
        };
        if batches.is_empty() {
            return Ok(all);
        }
        for batch in batches {
            let header = batch.header();
            assert!(header.end_offset() > from && (all.is_empty() || header.base_offset >= from));
            from = header.end_offset();
            all.push(batch);
        }
    }
}

/// Reads, searches and compacts every log. What was opened once must then open again.
pub fn exercise(fs: &SimFs, mut logs: LogShard) {
    for id in logs.ids().collect::<Vec<_>>() {
        let _ = read(&logs, id, Offset(0));
        let _ = read(&logs, id, Offset(logs.get(id).end().0.saturating_sub(4)));
        let _ = logs.find_time(id, 1_005, END).run();
        logs.set_high_watermark(id, END);
        logs.compact(id, COMPACTION, NOW);
    }
    settle(&mut logs);
    fs.crash_process();
    open(fs).unwrap();
}
