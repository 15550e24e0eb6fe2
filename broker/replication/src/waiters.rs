//! The batches that are appended, and wait to be as safe as their producers asked. Kafka calls this its purgatory.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};

use super::effect::{Effect, Ticket};
use super::host::Host;

/// How long a batch may wait for its replicas. Followers that lag leave the ISR well before this,
/// unless the quorum is down.
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_WAITERS: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acks {
    /// Answered when the batch has its offset.
    None,
    /// Answered when it is durable on the leader.
    Leader,
    /// Answered when it is committed.
    All,
}

/// Ordered so that the waiters which an offset releases are one range.
type WaiterKey = (PartitionId, Acks, Offset, Ticket);

struct Waiter {
    base_offset: Offset,
    since: Duration,
}

#[derive(Default)]
pub(super) struct Waiters(BTreeMap<WaiterKey, Waiter>);

fn keys(id: PartitionId, acks: RangeInclusive<Acks>, until: Offset) -> RangeInclusive<WaiterKey> {
    (id, *acks.start(), Offset(0), Ticket(0))..=(id, *acks.end(), until, Ticket(u64::MAX))
}

impl Waiters {
    pub fn check_room(&self, host: &Host, id: PartitionId) -> Result<(), Error> {
        if self.0.len() < MAX_WAITERS {
            return Ok(());
        }
        let why = format!("{MAX_WAITERS} batches are waiting on broker {}", host.id);
        Err(host.cannot_write(id, ErrorCode::Unavailable, &why))
    }

    /// Answers `ticket` at once, or has it wait for the end of what was `appended`.
    pub fn add(
        &mut self,
        host: &mut Host,
        id: PartitionId,
        appended: Result<(Offset, Offset), Error>,
        acks: Acks,
        ticket: Ticket,
        now: Now,
    ) {
        match appended {
            Ok((base_offset, end)) if acks != Acks::None => {
                self.0.insert((id, acks, end, ticket), Waiter { base_offset, since: now.uptime });
            }
            _ => host.effects.push(Effect::Produced(ticket, appended.map(|(base_offset, _)| base_offset))),
        }
    }

    pub fn release(&mut self, host: &mut Host, id: PartitionId) {
        let log = host.logs.get(id);
        for (acks, reached) in [(Acks::Leader, log.durable_end()), (Acks::All, log.high_watermark())] {
            let released = self.0.extract_if(keys(id, acks..=acks, reached), |_, _| true);
            host.effects.extend(
                released.map(|((.., ticket), waiter)| Effect::Produced(ticket, Ok(waiter.base_offset))),
            );
        }
    }

    /// Fails the partition's waiters: all of them, or those that asked for `only`.
    pub fn fail(
        &mut self,
        host: &mut Host,
        id: PartitionId,
        only: Option<Acks>,
        why: impl FnOnce(&Host) -> Error,
    ) {
        let range = keys(id, only.map_or(Acks::None..=Acks::All, |acks| acks..=acks), Offset(u64::MAX));
        if self.0.range(range.clone()).next().is_some() {
            let error = why(host);
            let failed = self.0.extract_if(range, |_, _| true);
            host.effects.extend(failed.map(|((.., ticket), _)| Effect::Produced(ticket, Err(error.clone()))));
        }
    }

    pub fn expire(&mut self, host: &mut Host, now: Now) {
        for ((id, .., ticket), _) in self.0.extract_if(.., |_, waiter| now.since(waiter.since) > MAX_WAIT) {
            let name = host.image.partition_name(id);
            let message =
                format!("the replicas of {name} did not store the batch within {} s", MAX_WAIT.as_secs());
            host.effects.push(Effect::Produced(ticket, Err(Error::new(ErrorCode::TimedOut, message))));
        }
    }
}
