//! Spreads calls that wait for long over several sets of connections.
//!
//! A connection carries 1,024 calls, and one more would wait behind long polls that may last a minute.

use std::sync::Arc;

use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode};

/// A subscription may have two long polls, an offset lookup and a commit open at one broker.
const USERS_PER_SHARE: usize = 256;
const SHARES: usize = 16;

pub struct Pool<T> {
    shares: Mutex<Vec<Arc<T>>>,
    new_share: Box<dyn Fn() -> T + Send + Sync>,
}

impl<T> Pool<T> {
    pub fn new(new_share: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Pool { shares: Mutex::default(), new_share: Box::new(new_share) }
    }

    /// A place in a share, until the result is dropped. `users` names them for the error.
    pub fn lease(&self, users: &str) -> Result<Arc<T>, Error> {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.iter().find(|share| Arc::strong_count(share) <= USERS_PER_SHARE) {
            return Ok(share.clone());
        }
        if shares.len() == SHARES {
            let message =
                format!("this broker serves {} {users}, which is its limit", SHARES * USERS_PER_SHARE);
            return Err(Error::new(ErrorCode::LimitExceeded, message).with_help("use another broker"));
        }
        Ok(shares.push_mut(Arc::new((self.new_share)())).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_names_its_limit_and_has_room_again_when_a_user_leaves() {
        let pool = Pool::new(u8::default);
        let mut leases: Vec<_> = (0..4096).map(|_| pool.lease("subscriptions").unwrap()).collect();
        assert!(!Arc::ptr_eq(&leases[0], &leases[USERS_PER_SHARE]));
        assert!(pool.lease("subscriptions").unwrap_err().message.contains("4096 subscriptions"));
        leases.swap_remove(700);
        assert!(pool.lease("subscriptions").is_ok());
    }
}
