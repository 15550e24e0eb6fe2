//! The past of the metadata, which outlives Raft's snapshots up to an age and a size.
//!
//! Every controller records what it applies, on a task of its own, so neither a commit nor a start
//! waits for these files. They are synced only before a snapshot: what a crash loses after that comes
//! back when the Raft log is replayed. Nothing depends on history, so a damaged one is set aside.
//!
//! An [`Archive`] answers questions about it, in a controller or from a data directory.

mod archive;
mod copy;
mod explain;
mod index;
mod log;
mod replay;
mod store;
mod story;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::Image;
use raftline_metadata::access::Rights;
use raftline_proto::{Error, ErrorCode, time};
use raftline_storage::Fs;
use tokio::sync::{mpsc, oneshot};

pub use archive::{Archive, MAX_LIMIT};
pub use index::is_index_thread;
pub use log::KINDS;
pub use store::{FORMAT, Limits};

use self::index::Index;
use self::store::Store;
use crate::blocking;
pub use crate::fault::Faults;
use crate::fault::fatal;
pub use crate::metadata_publisher::Applied;

/// Where a data directory has the history, and its index.
pub const DIR: &str = "history";
pub const INDEX_DIR: &str = "history-index";

const QUEUED_JOBS: usize = 64;
/// How often an idle history looks for eras that have grown too old.
const TRIM_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct History {
    jobs: mpsc::Sender<Job>,
    index: Option<Index>,
}

enum Job {
    Record(Box<Applied>),
    /// Answers with the store, once it holds all that was recorded before.
    Flush {
        sync: bool,
        done: oneshot::Sender<Arc<Mutex<Store>>>,
    },
    Close,
}

impl History {
    /// `index_dir` is on the real file system, whatever `fs` is.
    pub fn start(
        fs: Arc<dyn Fs>,
        dir: PathBuf,
        index_dir: Option<PathBuf>,
        limits: Limits,
        faults: Faults,
    ) -> History {
        let (sender, mut jobs) = mpsc::channel(QUEUED_JOBS);
        let (index, indexer) = index_dir.map(Index::new).unzip();
        let history = History { jobs: sender, index: index.clone() };
        tokio::spawn(async move {
            let work = async {
                let store = Arc::new(Mutex::new(blocking(move || open(&fs, &dir, limits)).await?));
                if let Some(indexer) = indexer {
                    indexer.spawn(store.clone());
                }
                loop {
                    let mut batch = Vec::new();
                    let received =
                        tokio::time::timeout(TRIM_EVERY, jobs.recv_many(&mut batch, QUEUED_JOBS)).await;
                    let closing = received == Ok(0) || batch.iter().any(|job| matches!(job, Job::Close));
                    let store = store.clone();
                    blocking(move || write(&store, batch)).await?;
                    index.iter().for_each(Index::nudge);
                    if closing {
                        return Ok::<_, raftline_storage::Error>(());
                    }
                }
            };
            if let Err(error) = work.await {
                faults.report(fatal(error));
            }
        });
        history
    }

    /// If the history has failed, that has been reported, and the controller is stopping.
    pub async fn record(&self, applied: Applied) {
        let _ = self.jobs.send(Job::Record(Box::new(applied))).await;
    }

    pub async fn sync(&self) -> Result<(), Error> {
        self.flush(true).await.map(drop)
    }

    /// Returns once all that was recorded can be read.
    pub async fn settle(&self) -> Result<(), Error> {
        self.flush(false).await.map(drop)
    }

    /// For questions about the past of `now`, which must have been recorded or installed.
    pub async fn archive(&self, now: Image) -> Result<Archive, Error> {
        Ok(Archive { rights: Rights::ALL, store: self.flush(false).await?, index: self.index.clone(), now })
    }

    /// Once this returns, the files are not changed again.
    pub async fn close(&self) {
        let _ = self.jobs.send(Job::Close).await;
        self.jobs.closed().await;
        if let Some(index) = self.index.clone() {
            blocking(move || index.close()).await;
        }
    }

    async fn flush(&self, sync: bool) -> Result<Arc<Mutex<Store>>, Error> {
        let closed = || Error::new(ErrorCode::Unavailable, "the controller is stopping");
        let (done, flushed) = oneshot::channel();
        self.jobs.send(Job::Flush { sync, done }).await.map_err(|_| closed())?;
        flushed.await.map_err(|_| closed())
    }
}

fn open(fs: &Arc<dyn Fs>, dir: &Path, limits: Limits) -> Result<Store, raftline_storage::Error> {
    match Store::open(fs.clone(), dir, limits) {
        Err(error @ raftline_storage::Error::Damaged { .. }) => {
            let aside = dir.with_extension(format!("damaged-{}", time::unix_ms()));
            tracing::warn!("{error}; the history starts afresh, and the old one is kept in {aside:?}");
            let failed = |cause| raftline_storage::Error::Io { action: "set aside", path: dir.into(), cause };
            fs.rename(dir, &aside).map_err(failed)?;
            Store::open(fs.clone(), dir, limits)
        }
        opened => opened,
    }
}

fn write(store: &Arc<Mutex<Store>>, batch: Vec<Job>) -> Result<(), raftline_storage::Error> {
    let mut locked = store.lock();
    for job in batch {
        match job {
            Job::Record(applied) => locked.append(&applied)?,
            Job::Flush { sync, done } => {
                if sync {
                    locked.sync()?;
                }
                let _ = done.send(store.clone());
            }
            Job::Close => {}
        }
    }
    locked.trim(time::unix_ms())
}
