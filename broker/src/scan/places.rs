//! How many searches a broker serves at a time. Each may hold an answer for every lane.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode};

const SEARCHES: usize = 32;
const SEARCHES_PER_USER: usize = 8;

type User = Option<Arc<str>>;

#[derive(Clone, Default)]
pub struct Places(Arc<Mutex<HashMap<User, usize>>>);

/// It is given up when it is dropped.
pub struct Place(Places, User);

impl Places {
    pub fn take(&self, user: User) -> Result<Place, Error> {
        let mut taken = self.0.lock();
        let full = |message: String| {
            Err(Error::new(ErrorCode::LimitExceeded, message)
                .with_help("wait for one to end, or use another broker"))
        };
        if taken.values().sum::<usize>() >= SEARCHES {
            return full(format!("this broker serves {SEARCHES} searches, which is its limit"));
        }
        if user.is_some() && taken.get(&user).is_some_and(|count| *count >= SEARCHES_PER_USER) {
            return full(format!(
                "this user has {SEARCHES_PER_USER} searches at this broker, which is the limit"
            ));
        }
        *taken.entry(user.clone()).or_default() += 1;
        Ok(Place(self.clone(), user))
    }

    pub fn taken(&self) -> usize {
        self.0.lock().values().sum()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.lock().retain(|user, count| {
            *count -= usize::from(*user == self.1);
            *count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_take_every_place_and_a_search_that_ends_frees_one() {
        let (places, ann) = (Places::default(), Some(Arc::from("ann")));
        let mut taken: Vec<_> = (0..8).map(|_| places.take(ann.clone()).unwrap()).collect();
        assert!(places.take(ann.clone()).err().unwrap().message.contains("this user has 8"));
        taken.extend((0..24).map(|_| places.take(None).unwrap()));
        assert!(places.take(Some("bob".into())).err().unwrap().message.contains("32 searches"));
        taken.remove(0);
        assert!(places.taken() == 31 && places.take(ann).is_ok());
    }
}
