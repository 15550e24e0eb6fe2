//! Sends a consumer with `client.rack` to a follower in that rack (KIP-392).
//!
//! The leader cannot tell whether the consumer reaches the follower. One that comes back at the offset at which it was
//! sent has got nothing there, and is served here for a while. So it never goes to and fro without reading.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use raftline_broker::fetch::Wanted;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{BrokerId, Offset, PartitionId};

use super::Client;

const SERVED_HERE_FOR: Duration = Duration::from_secs(30);

/// One connection's.
#[derive(Default)]
pub struct Redirects(HashMap<PartitionId, Redirect>);

#[derive(Clone, Copy)]
enum Redirect {
    SentAt(Offset),
    FailedAt(Instant),
}

impl Redirects {
    fn may_send(&mut self, id: PartitionId, offset: Offset, now: Instant) -> bool {
        match self.0.get(&id).copied() {
            Some(Redirect::SentAt(sent)) if sent == offset => {
                self.0.insert(id, Redirect::FailedAt(now));
                false
            }
            Some(Redirect::FailedAt(since)) => now - since >= SERVED_HERE_FOR,
            _ => true,
        }
    }

    fn on_sent(&mut self, id: PartitionId, offset: Offset) {
        if self.0.len() > MAX_PARTITIONS_PER_REQUEST {
            self.0.clear();
        }
        self.0.insert(id, Redirect::SentAt(offset));
    }
}

/// The follower at which the consumer should go on, if any.
pub fn redirect(client: &mut Client, wanted: &Wanted, rack: &str) -> Option<BrokerId> {
    let follower = client.image.nearby_follower(wanted.id, rack)?;
    client.endpoint(client.image.broker(follower)?)?;
    let is_sent = client.redirects.may_send(wanted.id, wanted.offset, Instant::now())
        && client.node.reads.hand_reader_to(wanted, follower);
    is_sent.then(|| {
        client.redirects.on_sent(wanted.id, wanted.offset);
        follower
    })
}

#[cfg(test)]
mod tests {
    use raftline_proto::TopicId;

    use super::*;

    #[test]
    fn a_consumer_that_got_nothing_from_the_follower_is_served_by_the_leader_for_a_while() {
        let (mut redirects, now) = (Redirects::default(), Instant::now());
        let id = PartitionId::new(TopicId::from_u128(1), 0);
        redirects.on_sent(id, Offset(5));
        assert!(redirects.may_send(id, Offset(9), now));
        assert!(!redirects.may_send(id, Offset(5), now));
        assert!(!redirects.may_send(id, Offset(9), now + SERVED_HERE_FOR / 2));
        assert!(redirects.may_send(id, Offset(9), now + SERVED_HERE_FOR));
    }
}
