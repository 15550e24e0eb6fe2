//! The index of the history by partition, topic and broker, which lets `why` skip the replay.
//!
//! It is only ever a copy. One thread owns it and makes every call to sled, so an error, a panic or a
//! hang there reaches nobody else: those who ask get no answer, and replay the history themselves.
//! After an error or a panic the files are removed, and built again from the history.
//!
//! The thread is level-triggered. It compares its shards with the eras that the history has now, so
//! trimming, a replaced history and a lost tail need no message of their own.

mod shards;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftline_proto::MetadataOffset;
use raftline_proto::v1::Step;

use self::shards::Failure;
pub(super) use self::shards::Shards;
use super::store::Store;
use super::story::Subject;

const THREAD: &str = "history-index";
const QUEUED_MESSAGES: usize = 256;
/// The wait before indexing, unless someone asks. It gathers a burst of entries into one write, and
/// keeps sled out of a controller's start.
const DELAY: Duration = Duration::from_secs(2);
/// A history below this size gets no index until someone asks, which spares it sled's threads and memory.
const SMALL_BYTES: u64 = 64 << 10;
/// How long the thread may take to answer, or to stop.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between two rebuilds, for a fault that a rebuild does not cure.
const REBUILD_EVERY: Duration = Duration::from_secs(60);

/// Whether the current thread works for the index alone, so that its panic must not stop the process.
pub fn is_index_thread() -> bool {
    std::thread::current().name().is_some_and(|name| name == THREAD || name.starts_with("sled-"))
}

/// Asks for the newest `wanted` steps of a subject up to `until`, in the era that starts at `base`.
#[derive(Clone)]
pub struct Question {
    pub subject: Subject,
    pub base: MetadataOffset,
    pub until: MetadataOffset,
    pub wanted: usize,
}

enum Message {
    Changed,
    Ask(Question, mpsc::Sender<Vec<Step>>),
    /// The sender is dropped once the files are closed.
    Close(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct Index {
    messages: mpsc::SyncSender<Message>,
    /// The thread has let a question time out, and has taken no message since.
    stalled: Arc<AtomicBool>,
}

pub struct Indexer {
    dir: PathBuf,
    messages: mpsc::Receiver<Message>,
    stalled: Arc<AtomicBool>,
}

impl Index {
    pub fn new(dir: PathBuf) -> (Index, Indexer) {
        let ((sender, messages), stalled) =
            (mpsc::sync_channel(QUEUED_MESSAGES), Arc::<AtomicBool>::default());
        (Index { messages: sender, stalled: stalled.clone() }, Indexer { dir, messages, stalled })
    }

    /// Says that the history may have changed. It never waits.
    pub fn nudge(&self) {
        let _ = self.messages.try_send(Message::Changed);
    }

    /// Newest first, or `None` if the index cannot vouch for an answer. Blocks.
    pub fn ask(&self, question: Question) -> Option<Vec<Step>> {
        if self.stalled.load(Ordering::Relaxed) {
            return None;
        }
        let (reply, answer) = mpsc::channel();
        self.messages.try_send(Message::Ask(question, reply)).ok()?;
        let answer = answer.recv_timeout(PATIENCE);
        self.stalled.store(answer == Err(RecvTimeoutError::Timeout), Ordering::Relaxed);
        answer.ok()
    }

    /// Blocks, but not for long: an index that is cut off in a write is mended like any other.
    pub fn close(&self) {
        let (done, closed) = mpsc::channel();
        if self.messages.try_send(Message::Close(done)).is_ok() {
            let _ = closed.recv_timeout(PATIENCE);
        }
    }
}

impl Indexer {
    pub fn spawn(self, store: Arc<Mutex<Store>>) {
        if let Err(error) = std::thread::Builder::new().name(THREAD.into()).spawn(move || self.run(&store)) {
            tracing::warn!("the history gets no index: cannot start a thread: {error}");
        }
    }

    fn run(self, store: &Arc<Mutex<Store>>) {
        let (mut due, mut rebuilt) = (Instant::now() + DELAY, None::<Instant>);
        loop {
            let mut opened = None;
            let outcome = catch_unwind(AssertUnwindSafe(|| self.serve(store, &mut opened, due)));
            // Closing may panic too, which would abort the process if it came during the first unwinding.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(opened)));
            let cause = match outcome {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it caused a panic".into(),
            };
            tracing::warn!("rebuilding the index of the history in {:?}: {cause}", self.dir);
            shards::remove(&self.dir);
            due = rebuilt.map_or(Instant::now(), |last| last + REBUILD_EVERY);
            // Until then, questions go unanswered.
            while let Some(pause) = due.checked_duration_since(Instant::now()) {
                if let Ok(Message::Close(_)) | Err(RecvTimeoutError::Disconnected) = self.receive(Some(pause))
                {
                    return;
                }
            }
            rebuilt = Some(Instant::now());
        }
    }

    /// Returns when it is told to, or at the first fault.
    fn serve(
        &self,
        store: &Arc<Mutex<Store>>,
        opened: &mut Option<Shards>,
        due: Instant,
    ) -> Result<(), Failure> {
        let mut due = Some(due);
        loop {
            let question = match self.receive(due.map(|due| due.saturating_duration_since(Instant::now()))) {
                Ok(Message::Changed) => {
                    due.get_or_insert(Instant::now() + DELAY);
                    continue;
                }
                Ok(Message::Close(_done)) => {
                    *opened = None;
                    return Ok(());
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Ok(Message::Ask(question, reply)) => Some((question, reply)),
                Err(RecvTimeoutError::Timeout)
                    if store.lock().bytes() < SMALL_BYTES && !self.dir.exists() =>
                {
                    due = None;
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => None,
            };
            let shards = match opened {
                Some(shards) => shards,
                None => opened.insert(Shards::open(&self.dir, store.clone())?),
            };
            if let Some((question, reply)) = question {
                let _ = shards.answer(&question)?.map(|steps| reply.send(steps));
                due.get_or_insert(Instant::now() + DELAY);
            } else {
                due = shards.work()?.then(Instant::now);
            }
        }
    }

    fn receive(&self, timeout: Option<Duration>) -> Result<Message, RecvTimeoutError> {
        self.stalled.store(false, Ordering::Relaxed);
        match timeout {
            Some(timeout) => self.messages.recv_timeout(timeout),
            None => Ok(self.messages.recv()?),
        }
    }
}
