//! Logs on a simulated disk, with a clock and helpers that stand in for a broker.

use std::path::{Path, PathBuf};
use std::time::Duration;

use raftline_proto::batch::{Batch, BatchBuilder, Compression, ProducerStamp, ValidBatch};
use raftline_proto::{LeaderEpoch, Now, Offset, PartitionId, ProducerId, TopicId};
use raftline_storage::{Durability, Error, Fs, Lane, Log, LogConfig, Options, Read, ReadError, SimFs};

use crate::owner::{Logs, all_lanes};

pub const DIR: &str = "/data";
pub const START: Now = Now::new(Duration::ZERO, 1_000_000);
pub const FSYNC: LogConfig = LogConfig {
    durability: Durability::Fsync,
    segment_bytes: 1 << 30,
    segment_age: Duration::MAX,
    is_copy: false,
    compacts: false,
};
pub const REPLICATED: LogConfig = LogConfig { durability: Durability::Replicated, ..FSYNC };
pub const P: PartitionId = partition(0);

pub const fn partition(index: u32) -> PartitionId {
    PartitionId { topic: TopicId::from_u128(7), index }
}

pub fn stamp(id: i64, epoch: i16, base_sequence: i32) -> Option<ProducerStamp> {
    Some(ProducerStamp { id: ProducerId(id), epoch, base_sequence })
}

pub fn finish(builder: BatchBuilder, codec: Compression, producer: Option<ProducerStamp>) -> ValidBatch {
    ValidBatch::new(&builder.finish(codec, producer), usize::MAX).unwrap()
}

/// A batch of one record.
pub fn record(timestamp: i64, value: &[u8], producer: Option<ProducerStamp>) -> ValidBatch {
    let mut builder = BatchBuilder::default();
    builder.push(timestamp, None, Some(value), &[]);
    finish(builder, Compression::None, producer)
}

pub fn run(read: Read) -> Result<Vec<Batch>, ReadError> {
    match read {
        Read::Ready(batches) => Ok(batches),
        Read::Disk(read) => read.run(),
    }
}

pub fn read_all(logs: &Logs, id: PartitionId, max_bytes: usize) -> Result<Vec<Batch>, ReadError> {
    let mut all: Vec<Batch> = Vec::new();
    loop {
        let from = all.last().map_or(Offset(0), |batch| batch.header().end_offset());
        match run(logs.read(id, from, Offset(u64::MAX), max_bytes))? {
            batches if batches.is_empty() => return Ok(all),
            batches => all.extend(batches),
        }
    }
}

pub fn small_options() -> Options {
    Options { shards: 3, journal_file_bytes: 256 << 10, ..Options::default() }
}

pub struct Rig {
    pub fs: SimFs,
    pub logs: Logs,
    pub now: Now,
    pub config: LogConfig,
    pub epoch: LeaderEpoch,
    pub options: Options,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with(small_options())
    }

    pub fn with(options: Options) -> Rig {
        let fs = SimFs::new(1);
        let logs = Logs::open(fs.shared(), Path::new(DIR), options.clone(), START).unwrap();
        Rig { fs, logs, now: START, config: FSYNC, epoch: LeaderEpoch(1), options }
    }

    pub fn log(&self) -> &Log {
        self.logs.get(P)
    }

    pub fn append(&mut self, id: PartitionId, batch: ValidBatch) -> Batch {
        let batch = batch.stamp(self.logs.get(id).end(), self.epoch);
        self.logs.append(id, batch.clone(), self.config, self.now);
        batch
    }

    /// Appends `count` batches with a value of `len` bytes to [`P`], and makes each durable.
    pub fn fill(&mut self, count: usize, len: usize) -> Vec<Batch> {
        let append = |i| {
            let batch = self.append(P, record(self.now.unix_ms, &vec![i as u8; len], None));
            self.settle();
            batch
        };
        (0..count).map(append).collect()
    }

    pub fn commit(&mut self) {
        self.logs.set_high_watermark(P, Offset(u64::MAX));
    }

    pub fn run(&mut self, lane: Lane) -> Result<Vec<PartitionId>, Error> {
        while lane == Lane::Checkpoint && self.logs.has_job(Lane::Capture) {
            self.run(Lane::Capture)?;
        }
        let done = self.logs.take_job(lane).expect("the lane has a job").run()?;
        Ok(self.logs.finish(done, self.now))
    }

    /// Runs jobs until there are none.
    pub fn settle(&mut self) {
        while let Some(lane) = all_lanes().into_iter().find(|&lane| self.logs.has_job(lane)) {
            self.run(lane).unwrap();
        }
    }

    /// Lets time pass, in a few ticks.
    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..4 {
            self.now = self.now + Duration::from_secs(seconds) / 4;
            self.logs.tick(self.now);
            self.settle();
        }
    }

    pub fn try_open(&self) -> Result<Logs, Error> {
        Logs::open(self.fs.shared(), Path::new(DIR), self.options.clone(), self.now)
    }

    pub fn try_rebuild(&self) -> Result<Logs, Error> {
        Logs::rebuild(self.fs.shared(), Path::new(DIR), self.options.clone(), self.now)
    }

    pub fn cut_power(&mut self) {
        self.fs.cut_power();
        self.logs = self.try_open().unwrap();
    }

    pub fn crash(&mut self) {
        self.fs.crash_process();
        self.logs = self.try_open().unwrap();
    }

    pub fn read_all(&self) -> Result<Vec<Batch>, ReadError> {
        read_all(&self.logs, P, 1 << 20)
    }

    /// The files in a folder of the data directory whose names end as given.
    pub fn files(&self, folder: &str, ending: &str) -> Vec<PathBuf> {
        let dir = Path::new(DIR).join(folder);
        let names = self.fs.list(&dir).unwrap_or_default().into_iter();
        names.filter(|name| name.ends_with(ending)).map(|name| dir.join(name)).collect()
    }
}
