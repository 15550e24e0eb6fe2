//! The memory for requests and responses that are on their way.
//!
//! Requests and responses have a pool each: a full disk queue must not stop reads, nor stalled readers
//! writes. No party may hold more than a quarter of a pool, so one that floods or stalls delays only itself.
//! Whoever holds nothing needs only a pool that is not full, so no message is too large for it.
//!
//! Those who wait are woken in turn, and then take what they need if it is still there. Nothing is set
//! aside for them, because the task of a waiter may not look at it again for as long as its peer likes.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// From clients: requests, and the quota for producing.
    In,
    /// To clients: responses, and the quota for fetching.
    Out,
}

/// Whose memory it is: the user who first logged in on a connection, or else its address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Party {
    User(Arc<str>),
    Address(IpAddr),
}

pub(crate) struct Pool {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    /// Only those that hold or wait.
    shares: HashMap<Party, Share>,
    /// The parties that wait, each once. One that has been served goes to the back.
    line: VecDeque<Party>,
}

#[derive(Default)]
struct Share {
    used: usize,
    waiting: VecDeque<(usize, oneshot::Sender<()>)>,
}

impl Pool {
    pub fn new(limit: usize) -> Pool {
        Pool { limit, state: Mutex::default() }
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    /// Makes up for waiters who were woken and did not come, and says whether any are left.
    pub fn sweep(&self) -> bool {
        let state = &mut *self.state.lock();
        self.wake(state);
        !state.line.is_empty()
    }

    pub fn share(&self) -> usize {
        self.limit / 4
    }

    fn fits(&self, of_all: usize, of_party: usize, bytes: usize) -> bool {
        of_all < self.limit && (of_party == 0 || of_party + bytes <= self.share())
    }

    /// Waits until there is room for `least`, and takes what `choose` makes of the room that there is.
    pub async fn take(&self, party: &Party, least: usize, choose: impl Fn(usize) -> usize) -> usize {
        let mut has_waited = false;
        loop {
            let (wake, woken) = oneshot::channel();
            {
                let State { used, shares, line } = &mut *self.state.lock();
                let share = shares.entry(party.clone()).or_default();
                if (has_waited || share.waiting.is_empty()) && self.fits(*used, share.used, least) {
                    let bytes = choose((self.limit - *used).min(self.share().saturating_sub(share.used)));
                    (*used, share.used) = (*used + bytes, share.used + bytes);
                    return bytes;
                }
                line.extend(share.waiting.is_empty().then(|| party.clone()));
                let place = if has_waited { 0 } else { share.waiting.len() };
                share.waiting.insert(place, (least, wake));
            }
            _ = woken.await;
            has_waited = true;
        }
    }

    /// Takes `bytes` out of turn, unless the party would then hold more than `most`.
    pub fn seize(&self, party: &Party, bytes: usize, most: usize) -> bool {
        let State { used, shares, .. } = &mut *self.state.lock();
        let fits = shares.get(party).map_or(0, |share| share.used) + bytes <= most;
        if fits {
            *used += bytes;
            shares.entry(party.clone()).or_default().used += bytes;
        }
        fits
    }

    pub fn give_back(&self, party: &Party, bytes: usize) {
        let state = &mut *self.state.lock();
        let share = state.shares.get_mut(party).expect("a party that holds something has a share");
        (state.used, share.used) = (state.used - bytes, share.used - bytes);
        if share.used == 0 && share.waiting.is_empty() {
            state.shares.remove(party);
        }
        self.wake(state);
    }

    fn wake(&self, State { used, shares, line }: &mut State) {
        let mut of_all = *used;
        for _ in 0..line.len() {
            let Some(party) = line.pop_front_if(|_| of_all < self.limit) else { return };
            let share = shares.get_mut(&party).expect("a party that waits has a share");
            let mut of_party = share.used;
            while let Some((bytes, waiter)) = share
                .waiting
                .pop_front_if(|(bytes, waiter)| waiter.is_closed() || self.fits(of_all, of_party, *bytes))
            {
                if waiter.send(()).is_ok() {
                    (of_all, of_party) = (of_all + bytes, of_party + bytes);
                }
            }
            if !share.waiting.is_empty() {
                line.push_back(party);
            } else if share.used == 0 {
                shares.remove(&party);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;

    use super::*;

    fn party(name: &str) -> Party {
        Party::User(name.into())
    }

    /// It is polled once, and gives what is left of it if it must wait.
    fn ask<'a>(pool: &'a Pool, name: &'a str, bytes: usize) -> Option<BoxFuture<'a, usize>> {
        let mut asking = async move { pool.take(&party(name), bytes, |_| bytes).await }.boxed();
        (&mut asking).now_or_never().is_none().then_some(asking)
    }

    #[test]
    fn a_party_that_has_its_share_waits_in_order_and_others_do_not_wait_for_it() {
        let pool = Pool::new(100);
        assert!(ask(&pool, "a", 15).is_none());
        let (mut large, mut small) = (ask(&pool, "a", 70).unwrap(), ask(&pool, "a", 5).unwrap());
        assert!(ask(&pool, "b", 50).is_none() && pool.sweep());
        pool.give_back(&party("a"), 15);
        assert_eq!([(&mut small).now_or_never(), (&mut large).now_or_never()], [None, Some(70)]);
        let last = ask(&pool, "c", 1).unwrap();
        pool.give_back(&party("a"), 70);
        assert_eq!([small.now_or_never(), last.now_or_never()], [Some(5), Some(1)]);
        [("a", 5), ("b", 50), ("c", 1)]
            .into_iter()
            .for_each(|(name, bytes)| pool.give_back(&party(name), bytes));
        assert!(pool.used() == 0 && !pool.sweep() && pool.state.lock().shares.is_empty());
    }

    #[test]
    fn a_waiter_that_has_gone_or_is_never_polled_again_holds_nobody_up() {
        let pool = Pool::new(100);
        assert!(ask(&pool, "a", 50).is_none());
        let [gone, _forgotten, mut last] = [(); 3].map(|()| ask(&pool, "a", 50).unwrap());
        drop(gone);
        pool.give_back(&party("a"), 50);
        assert_eq!((&mut last).now_or_never(), None);
        pool.sweep();
        assert_eq!(last.now_or_never(), Some(50));
    }
}
