//! The audit trail: what this node has seen, until a broker has stored it.
//!
//! No request waits for it. While the trail's topic takes no writes, the entries wait here.

mod fold;
pub mod ship;

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::access::{Deed, DeedKind, Outcome};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::fold::Folder;
pub use self::fold::{Entry, Event};
use crate::wall_clock::unix_ms;

/// Changes may wait in twice this number, so that no flood of other events costs one.
const MAX_WAITING: usize = 25_000;
/// An action and its cause are cut to this.
const MAX_TEXT_BYTES: usize = 1000;
/// How long a node that stops waits for its last entries to be stored, and how many of the rest it logs.
const LAST_WAIT: Duration = Duration::from_secs(1);
const LAST_LOGGED: usize = 100;

pub(crate) struct Audit {
    pub is_on: AtomicBool,
    began: Instant,
    state: Mutex<State>,
    /// The number of entries that wait.
    waiting: watch::Sender<usize>,
}

#[derive(Default)]
struct State {
    folder: Folder,
    queue: VecDeque<Entry>,
    figures: Figures,
    /// Events that found the queue full, and that no entry has told of yet.
    untold: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    pub refusals: u64,
    pub events: u64,
    pub folded: u64,
    pub lost: u64,
    pub waiting: u64,
}

fn is_a_change(deed: &Deed) -> bool {
    deed.kind == DeedKind::Change && deed.outcome != Outcome::Failed
}

impl State {
    fn push(&mut self, entry: Entry) {
        if self.queue.len() < MAX_WAITING * if is_a_change(&entry.event.deed) { 2 } else { 1 } {
            self.queue.push_back(entry);
        } else {
            self.untold += entry.count;
            self.figures.lost += entry.count;
        }
    }
}

impl Audit {
    pub fn new() -> Audit {
        Audit {
            is_on: AtomicBool::new(false),
            began: Instant::now(),
            state: Mutex::default(),
            waiting: watch::Sender::new(0),
        }
    }

    /// Returns whether it is worth a line in the log: it is not one of many.
    pub fn record(&self, mut event: Event) -> bool {
        for text in [&mut event.deed.action].into_iter().chain(&mut event.deed.cause) {
            if text.len() > MAX_TEXT_BYTES {
                *text = format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
            }
        }
        // The change that turns the trail off has taken effect by now.
        let is_kept = self.is_on.load(Relaxed)
            || (is_a_change(&event.deed) && event.deed.action.contains("audit.enable="));
        let mut state = self.state.lock();
        state.figures.refusals += u64::from(event.deed.kind == DeedKind::Refusal);
        let entry = state.folder.add(event, self.began.elapsed(), unix_ms());
        let is_new = entry.is_some();
        if is_kept {
            state.figures.events += 1;
            state.figures.folded += u64::from(!is_new);
            entry.into_iter().for_each(|entry| state.push(entry));
            self.publish(&state);
        }
        is_new
    }

    /// Queues the counts of the windows that have ended, or of all.
    pub fn sweep(&self, all: bool) {
        let mut state = self.state.lock();
        let entries = state.folder.close((!all).then(|| self.began.elapsed()));
        entries.into_iter().filter(|_| self.is_on.load(Relaxed)).for_each(|entry| state.push(entry));
        if state.untold > 0 && state.queue.len() < MAX_WAITING {
            let cause =
                Some("they are lost: the audit trail took no writes, and too many were waiting".into());
            let deed = Deed {
                kind: DeedKind::Change,
                action: "record events".into(),
                outcome: Outcome::Failed,
                cause,
            };
            let count = std::mem::take(&mut state.untold);
            state.push(Entry { event: Event { user: None, address: None, deed }, count, unix_ms: unix_ms() });
        }
        self.publish(&state);
    }

    fn publish(&self, state: &State) {
        self.waiting
            .send_if_modified(|count| std::mem::replace(count, state.queue.len()) != state.queue.len());
    }

    /// Waits until there are some. They stay until they are [stored](Self::on_stored).
    async fn next(&self, most: usize) -> Vec<Entry> {
        _ = self.waiting.subscribe().wait_for(|count| *count > 0).await;
        self.state.lock().queue.iter().take(most).cloned().collect()
    }

    fn on_stored(&self, count: usize) {
        let mut state = self.state.lock();
        state.queue.drain(..count);
        self.publish(&state);
    }

    /// For a node that is about to stop.
    pub async fn flush(&self) {
        self.sweep(true);
        if timeout(LAST_WAIT, self.waiting.subscribe().wait_for(|count| *count == 0)).await.is_err() {
            let mut left = Vec::from(self.state.lock().queue.clone());
            tracing::warn!("{} entries have not reached the audit trail", left.len());
            left.sort_by_key(|entry| !is_a_change(&entry.event.deed));
            left.iter()
                .take(LAST_LOGGED)
                .for_each(|entry| tracing::warn!("not in the audit trail: {}", ship::text(entry, "")));
        }
    }

    pub fn figures(&self) -> Figures {
        let state = self.state.lock();
        Figures { waiting: state.queue.len() as u64, ..state.figures }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_keeps_room_for_changes_and_tells_what_it_has_lost() {
        let audit = Audit::new();
        audit.is_on.store(true, Relaxed);
        let event = |kind, nth: usize| Event {
            user: None,
            address: None,
            deed: Deed { kind, action: nth.to_string(), outcome: Outcome::Done, cause: None },
        };
        for nth in 0..MAX_WAITING + 7 {
            tokio::time::advance(Duration::from_millis(400)).await;
            audit.record(event(DeedKind::Login, nth));
        }
        audit.record(event(DeedKind::Change, 0));
        assert_eq!((audit.figures().waiting, audit.figures().lost), (MAX_WAITING as u64 + 1, 7));
        audit.on_stored(MAX_WAITING);
        audit.sweep(false);
        assert_eq!(Vec::from_iter(audit.next(9).await.iter().map(|entry| entry.count)), [1, 7]);
    }
}
