//! The memory that one connection's requests and responses hold, out of the node's pools.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Link;
use crate::limits::pool::{Flow, Party, Pool};

/// Messages up to this size are not counted, so heartbeats and commits never wait behind bulk data.
const SMALL_BYTES: usize = 16 << 10;

/// A read is given this part of what is free, so that responses shrink as the pool fills.
const READ_SHARE: usize = 2;

/// A read gives at least one batch, whatever it was asked for.
const LEAST_READ_BYTES: usize = 1 << 20;

/// Bytes of a pool, until it is dropped. The default holds nothing.
#[derive(Default)]
pub struct Hold(Option<Held>);

struct Held {
    link: Arc<Link>,
    party: Party,
    flow: Flow,
    bytes: usize,
    /// It waits for the peer, which is closed if it stalls while memory is short.
    is_owed: bool,
}

impl Hold {
    /// For a request that has arrived whole: how long it takes from here is not up to the peer.
    pub fn arrived(&mut self) {
        if let Some(held) = self.0.as_mut().filter(|held| held.is_owed) {
            held.is_owed = false;
            held.link.owed[held.flow as usize].fetch_sub(held.bytes, SeqCst);
        }
    }

    /// Gives back what a request that has arrived turns out not to need.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        if let Some(held) = self.0.as_mut().filter(|held| !held.is_owed && held.bytes > bytes) {
            held.link.pool(held.flow).give_back(&held.party, held.bytes - bytes);
            held.bytes = bytes;
        }
    }

    pub(crate) fn is_owed(&self) -> bool {
        self.0.as_ref().is_some_and(|held| held.is_owed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.arrived();
        if let Some(Held { link, party, flow, bytes, .. }) = &self.0 {
            link.pool(*flow).give_back(party, *bytes);
        }
    }
}

impl Link {
    fn pool(&self, flow: Flow) -> &Pool {
        &self.gate.pools[flow as usize]
    }

    fn is_free(&self, bytes: usize) -> bool {
        bytes <= SMALL_BYTES || self.is_node()
    }

    /// For bytes that have been taken from the pool.
    fn hold(self: &Arc<Self>, party: Party, flow: Flow, bytes: usize, is_owed: bool) -> Hold {
        self.owed[flow as usize].fetch_add(if is_owed { bytes } else { 0 }, SeqCst);
        Hold(Some(Held { link: self.clone(), party, flow, bytes, is_owed }))
    }

    /// Waits for room for a request of this size, which has yet to be read.
    pub(crate) async fn receive(self: Arc<Self>, bytes: usize) -> Hold {
        if self.is_free(bytes) {
            return Hold::default();
        }
        let (pool, party) = (self.pool(Flow::In), self.party());
        // The calls of an HTTP/2 connection share its window. If some waited while another is being
        // received, their unread bytes could keep the rest of that one from coming.
        let beside_another = async {
            loop {
                let begun = self.receiving.notified();
                if self.owed[Flow::In as usize].load(Relaxed) > 0
                    && pool.seize(&party, bytes, 2 * pool.share())
                {
                    return;
                }
                begun.await;
            }
        };
        tokio::select! {
            biased;
            _ = pool.take(&party, bytes, |_| bytes) => {}
            () = beside_another => {}
        }
        let hold = self.hold(party, Flow::In, bytes, true);
        self.receiving.notify_waiters();
        hold
    }

    /// Waits for room to read records into. Returns how many of the `wanted` bytes may be read.
    pub async fn prepare(self: &Arc<Self>, wanted: usize) -> (usize, Hold) {
        if self.is_node() {
            return (wanted, Hold::default());
        }
        let (party, choose) =
            (self.party(), |free: usize| wanted.min(free / READ_SHARE).max(LEAST_READ_BYTES));
        let bytes = self.pool(Flow::Out).take(&party, LEAST_READ_BYTES, choose).await;
        (bytes.min(wanted), self.hold(party, Flow::Out, bytes, false))
    }

    /// Counts a response that exists already, until the peer has taken it.
    pub fn send(self: &Arc<Self>, bytes: usize) -> Hold {
        if self.is_free(bytes) {
            return Hold::default();
        }
        let party = self.party();
        self.pool(Flow::Out).seize(&party, bytes, usize::MAX);
        self.hold(party, Flow::Out, bytes, true)
    }
}
