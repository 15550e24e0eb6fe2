//! A partition's batches that are appended, and wait to be as safe as their producers asked. Kafka calls this its
//! purgatory.

use std::collections::VecDeque;
use std::time::Duration;

use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};

use super::effect::{Effect, Ticket};
use super::host::Host;

/// How long a batch may wait for its replicas. Followers that lag leave the ISR well before this,
/// unless the quorum is down.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// In one shard.
const MAX_WAITERS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acks {
    /// Answered when the batch has its offset.
    None,
    /// Answered when it is durable on the leader.
    Leader,
    /// Answered when it is committed.
    All,
}

struct Waiter {
    ticket: Ticket,
    base_offset: Offset,
    end: Offset,
    since: Duration,
}

/// Each queue is ordered by the batches' ends.
#[derive(Default)]
pub(super) struct Waiters {
    for_leader: VecDeque<Waiter>,
    for_all: VecDeque<Waiter>,
    /// None has waited since before this.
    oldest: Option<Duration>,
}

impl Waiters {
    pub fn check_room(host: &Host, id: PartitionId) -> Result<(), Error> {
        if host.waiting < MAX_WAITERS {
            return Ok(());
        }
        let why = format!("{MAX_WAITERS} batches are waiting in one shard of broker {}", host.id);
        Err(host.cannot_write(id, ErrorCode::Unavailable, &why))
    }

    pub fn is_empty(&self) -> bool {
        self.for_leader.is_empty() && self.for_all.is_empty()
    }

    pub fn add(
        &mut self,
        host: &mut Host,
        (base_offset, end): (Offset, Offset),
        acks: Acks,
        ticket: Ticket,
        now: Now,
    ) {
        let queue = match acks {
            Acks::None => return host.effects.push(Effect::Produced(ticket, Ok(base_offset))),
            Acks::Leader => &mut self.for_leader,
            Acks::All => &mut self.for_all,
        };
        // Only a retry goes anywhere but the back.
        let later = queue.iter().rev().take_while(|other| other.end > end).count();
        queue.insert(queue.len() - later, Waiter { ticket, base_offset, end, since: now.uptime });
        self.oldest.get_or_insert(now.uptime);
        host.waiting += 1;
    }

    pub fn release(&mut self, host: &mut Host, durable_end: Offset, high_watermark: Offset) {
        for (queue, reached) in [(&mut self.for_leader, durable_end), (&mut self.for_all, high_watermark)] {
            while let Some(waiter) = queue.pop_front_if(|waiter| waiter.end <= reached) {
                answer(host, waiter.ticket, Ok(waiter.base_offset));
            }
        }
    }

    /// Fails those that wait for a commit, and with `and_the_rest` also those that wait for the leader's disk.
    pub fn fail(&mut self, host: &mut Host, and_the_rest: bool, why: impl FnOnce(&Host) -> Error) {
        let rest = if and_the_rest { std::mem::take(&mut self.for_leader) } else { VecDeque::new() };
        if !(rest.is_empty() && self.for_all.is_empty()) {
            let error = why(host);
            rest.into_iter()
                .chain(self.for_all.drain(..))
                .for_each(|it| answer(host, it.ticket, Err(error.clone())));
        }
    }

    pub fn expire(&mut self, host: &mut Host, id: PartitionId, now: Now) {
        if self.oldest.is_none_or(|oldest| now.since(oldest) <= MAX_WAIT) {
            return;
        }
        let (name, seconds) = (host.image.partition_name(id), MAX_WAIT.as_secs());
        let message = format!("the replicas of {name} did not store the batch within {seconds} s");
        for queue in [&mut self.for_leader, &mut self.for_all] {
            queue.retain(|waiter| {
                let stays = now.since(waiter.since) <= MAX_WAIT;
                if !stays {
                    answer(host, waiter.ticket, Err(Error::new(ErrorCode::TimedOut, &message)));
                }
                stays
            });
        }
        self.oldest = self.for_leader.iter().chain(&self.for_all).map(|waiter| waiter.since).min();
    }
}

fn answer(host: &mut Host, ticket: Ticket, result: Result<Offset, Error>) {
    host.waiting -= 1;
    host.effects.push(Effect::Produced(ticket, result));
}
