//! Where the answer for each waiting batch goes.

use std::collections::HashMap;
use std::sync::Arc;

use raftline_proto::{Error, Offset};
use raftline_replication::Ticket;
use tokio::sync::mpsc;

use crate::metrics::{Arrival, Metrics};

/// The caller's tag for a batch, and the offset of its first record.
pub type Outcome = (u64, Result<Offset, Error>);

pub struct Replies {
    waiting: HashMap<Ticket, (u64, mpsc::UnboundedSender<Outcome>, Arrival)>,
    last_ticket: u64,
    metrics: Arc<Metrics>,
}

impl Replies {
    pub(super) fn new(metrics: Arc<Metrics>) -> Replies {
        Replies { waiting: HashMap::new(), last_ticket: 0, metrics }
    }

    /// The ticket under which the core will answer for a batch.
    pub fn expect(&mut self, tag: u64, to: &mpsc::UnboundedSender<Outcome>, arrival: Arrival) -> Ticket {
        self.last_ticket += 1;
        self.waiting.insert(Ticket(self.last_ticket), (tag, to.clone(), arrival));
        Ticket(self.last_ticket)
    }

    pub fn answer(&mut self, ticket: Ticket, result: Result<Offset, Error>) {
        if let Some((tag, to, arrival)) = self.waiting.remove(&ticket) {
            self.metrics.on_produced(arrival, &result);
            // The producer may have gone. Its batch stands all the same.
            _ = to.send((tag, result));
        }
    }
}
