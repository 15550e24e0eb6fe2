//! The future of one record. All records of a batch share one outcome, so a record costs no allocation.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use raftline_proto::Offset;

use crate::Result;

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The record's partition.
    pub partition: u32,
    /// The record's offset in it.
    pub offset: u64,
}

/// Resolves once a record is acknowledged, or has failed for good.
///
/// The record is sent whether or not this is awaited. [`Producer::flush`](crate::Producer::flush)
/// reports failures too.
#[derive(Debug)]
pub struct Delivery {
    completion: Arc<Completion>,
    /// The record's place in its batch.
    index: u32,
    /// This future's place among the wakers.
    slot: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Completion {
    partition: u32,
    base_offset: OnceLock<Result<Offset>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Completion {
    pub fn new(partition: u32) -> Arc<Self> {
        Arc::new(Self { partition, base_offset: OnceLock::new(), wakers: Mutex::default() })
    }

    pub fn delivery(self: &Arc<Self>, index: u32) -> Delivery {
        Delivery { completion: self.clone(), index, slot: None }
    }

    pub fn complete(&self, base_offset: Result<Offset>) {
        self.base_offset.get_or_init(|| base_offset);
        let wakers = std::mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Future for Delivery {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { completion, index, slot } = self.get_mut();
        // The outcome is set before the wakers are taken, so no wake-up is missed under this lock.
        let mut wakers = completion.wakers.lock();
        if let Some(outcome) = completion.base_offset.get() {
            let receipt = |base: Offset| Receipt {
                partition: completion.partition,
                offset: base.0 + u64::from(*index),
            };
            return Poll::Ready(outcome.clone().map(receipt));
        }
        match *slot {
            Some(slot) => wakers[slot].clone_from(cx.waker()),
            None => {
                *slot = Some(wakers.len());
                wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}
