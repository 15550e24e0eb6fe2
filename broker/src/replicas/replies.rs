//! Where the answer for each waiting batch goes.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::{Error, Offset};
use raftline_replication::Ticket;
use tokio::sync::Notify;

use super::wake::Wakes;
use crate::metrics::{Arrival, Metrics};

/// The caller's tag for a batch, and the offset of its first record.
pub type Outcome = (u64, Result<Offset, Error>);

/// Collects the outcomes of one caller's batches. Those of a partition come in the order in which they were decided.
#[derive(Clone, Default)]
pub struct Outcomes(Arc<Collector>);

#[derive(Default)]
struct Collector {
    state: Mutex<Collected>,
    woken: Arc<Notify>,
}

#[derive(Default)]
struct Collected {
    ready: Vec<Outcome>,
    /// How many are still to come.
    open: usize,
    /// The caller waits for any outcome, and not for the last.
    wants_any: bool,
}

impl Outcomes {
    /// Those that have come so far.
    pub fn take(&self) -> Vec<Outcome> {
        std::mem::take(&mut self.0.state.lock().ready)
    }

    /// Waits until every batch that has been handed in has its outcome.
    pub async fn wait_for_all(&self) {
        while self.0.state.lock().open > 0 {
            self.0.woken.notified().await;
        }
    }

    /// Waits until there is an outcome, and takes up to `limit`.
    pub async fn next(&self, limit: usize) -> Vec<Outcome> {
        loop {
            {
                let Collected { ready, wants_any, .. } = &mut *self.0.state.lock();
                *wants_any = ready.is_empty();
                if !ready.is_empty() {
                    return ready.drain(..limit.min(ready.len())).collect();
                }
            }
            self.0.woken.notified().await;
        }
    }

    pub(crate) fn expect(&self, count: usize) {
        self.0.state.lock().open += count;
    }

    pub fn is_finished(&self) -> bool {
        let state = self.0.state.lock();
        state.open == 0 && state.ready.is_empty()
    }
}

/// One shard's waiting batches. A ticket is a place in `waiting`.
pub struct Replies {
    waiting: Vec<Option<(u64, Outcomes, Arrival)>>,
    free: Vec<usize>,
    acknowledged: Vec<Arrival>,
    metrics: Arc<Metrics>,
}

impl Replies {
    pub(super) fn new(metrics: Arc<Metrics>) -> Replies {
        Replies { waiting: Vec::new(), free: Vec::new(), acknowledged: Vec::new(), metrics }
    }

    /// The ticket under which the core will answer for a batch, which `to` must already [expect](Outcomes::expect).
    pub fn ticket(&mut self, tag: u64, to: &Outcomes, arrival: Arrival) -> Ticket {
        let place = self.free.pop().unwrap_or_else(|| {
            self.waiting.push(None);
            self.waiting.len() - 1
        });
        self.waiting[place] = Some((tag, to.clone(), arrival));
        Ticket(place as u64)
    }

    pub(super) fn answer(&mut self, ticket: Ticket, result: Result<Offset, Error>, wakes: &mut Wakes) {
        let (tag, Outcomes(to), arrival) =
            self.waiting[ticket.0 as usize].take().expect("a batch is answered once");
        self.free.push(ticket.0 as usize);
        match &result {
            Ok(_) => self.acknowledged.push(arrival),
            Err(error) => self.metrics.on_refused(error.code),
        }
        // The producer may have gone. Its batch stands all the same.
        let state = &mut *to.state.lock();
        state.ready.push((tag, result));
        state.open -= 1;
        if std::mem::take(&mut state.wants_any) || state.open == 0 {
            wakes.push(to.woken.clone());
        }
    }

    pub(super) fn count_acknowledged(&mut self, uptime: Duration) {
        if !self.acknowledged.is_empty() {
            self.metrics.on_acknowledged(&self.acknowledged, uptime);
            self.acknowledged.clear();
        }
    }

    /// Gives back the memory of a burst that is over.
    pub(super) fn shrink(&mut self) {
        if self.free.len() == self.waiting.len() {
            (self.waiting, self.free, self.acknowledged) = Default::default();
        }
    }
}
