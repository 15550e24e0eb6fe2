//! The committed image, and the latest entries as brokers pull them: encoded once, and shared.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use raftline_metadata::{Image, RecoveryEpoch};
use raftline_proto::{ClusterId, MetadataOffset, internal as wire};
use raftline_rpc::Dialer;
use raftline_server::Gate;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;

const KEPT_BYTES: usize = 32 << 20;
const PULL_BYTES: usize = 4 << 20;

/// An entry that took effect.
#[derive(Clone, Debug)]
pub struct Applied {
    pub before: Image,
    pub after: Image,
    pub bytes: Bytes,
}

#[derive(Clone)]
pub struct MetadataPublisher {
    /// It learns of every image before anyone else does.
    gate: Arc<Gate>,
    state: watch::Sender<State>,
    kept_entries: usize,
}

#[derive(Debug, Default)]
struct State {
    image: Image,
    /// Each with the offset of the image that it applies to.
    recent: VecDeque<(MetadataOffset, wire::CommittedEntry)>,
    recent_bytes: usize,
    total_bytes: u64,
    untold_change: Option<String>,
}

impl MetadataPublisher {
    pub fn new(kept_entries: u64, gate: Arc<Gate>) -> MetadataPublisher {
        MetadataPublisher {
            gate,
            state: watch::Sender::default(),
            kept_entries: kept_entries.try_into().unwrap_or(usize::MAX),
        }
    }

    /// How this controller connects to other nodes.
    pub fn dialer(&self) -> &Dialer {
        self.gate.dialer()
    }

    pub fn image(&self) -> Image {
        self.state.borrow().image.clone()
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.state.borrow().image.cluster_id()
    }

    pub fn recovery_epoch(&self) -> RecoveryEpoch {
        self.state.borrow().image.recovery_epoch()
    }

    /// The cause of a change of voters that is in the Raft log, and not yet in the metadata.
    pub fn untold_change(&self) -> Option<String> {
        self.state.borrow().untold_change.clone()
    }

    pub fn set_untold_change(&self, cause: Option<String>) {
        self.state.send_modify(|state| state.untold_change = cause);
    }

    pub fn push(&self, Applied { before, after, bytes }: Applied) {
        self.gate.learn(&after);
        self.state.send_modify(|state| {
            state.recent_bytes += bytes.len();
            state.total_bytes += bytes.len() as u64;
            state.recent.push_back((
                before.offset(),
                wire::CommittedEntry { offset: after.offset().0, entry: bytes },
            ));
            state.image = after;
            while (state.recent.len() > self.kept_entries || state.recent_bytes > KEPT_BYTES)
                && let Some((_, oldest)) = state.recent.pop_front()
            {
                state.recent_bytes -= oldest.entry.len();
            }
        });
    }

    /// Jumps to a snapshot.
    pub fn replace(&self, image: Image) {
        self.gate.learn(&image);
        self.state.send_modify(|state| {
            *state = State { image, total_bytes: state.total_bytes, ..State::default() }
        });
    }

    /// The entries that follow `applied`, or `None` if they are no longer kept.
    pub fn entries_after(&self, applied: MetadataOffset) -> Option<Vec<wire::CommittedEntry>> {
        let state = self.state.borrow();
        if applied == state.image.offset() {
            return Some(Vec::new());
        }
        let first = state.recent.binary_search_by_key(&applied, |(before, _)| *before).ok()?;
        let mut bytes = 0;
        let fitting = state.recent.range(first..).take_while(|(_, next)| {
            let fits = bytes < PULL_BYTES;
            bytes += next.entry.len();
            fits
        });
        Some(fitting.map(|(_, entry)| entry.clone()).collect())
    }

    pub async fn moves_past(&self, offset: MetadataOffset) {
        self.watch(|state| (state.image.offset() > offset).then_some(())).await;
    }

    pub async fn founded(&self) -> ClusterId {
        self.watch(|state| state.image.cluster_id()).await
    }

    /// Waits until this many bytes of entries have been applied, and returns how many have.
    pub async fn bytes_reach(&self, bytes: u64) -> u64 {
        self.watch(|state| Some(state.total_bytes).filter(|total| *total >= bytes)).await
    }

    async fn watch<T>(&self, test: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.state.subscribe();
        loop {
            if let Some(found) = test(&state.borrow_and_update()) {
                return found;
            }
            state.changed().await.expect("`self` is a sender");
        }
    }
}

/// Encodes an image off the runtime, no faster than it is read.
pub fn snapshot_chunks(image: Image) -> ReceiverStream<Bytes> {
    let (sender, chunks) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        image.snapshot_chunks().try_for_each(|chunk| sender.blocking_send(chunk))
    });
    ReceiverStream::new(chunks)
}
