//! Finds the partitions' records again after a recovery of the quorum.
//!
//! The recovery leaves every partition with no leader and all of its replicas in the last known ELR, so
//! the longest log is elected. But the entries that were lost may have moved a partition. So a broker
//! that brings a log of it becomes a replica before it is registered, and the election waits for
//! brokers that could still bring one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{ApplyError, Image, Move, Partition};
use raftline_proto::{BrokerId, Now};

use super::draft::Draft;
use super::{Decider, LogEnd, Registration};

/// How many sessions an election waits for a broker that is on record, but not as a replica.
const SESSIONS_FOR_THE_MISSING: u32 = 10;

/// Whether the elections that follow a recovery may go ahead.
#[derive(Clone, Copy)]
pub(super) struct Muster {
    /// No broker has registered for a while, so brokers that the metadata does not know have had time to show up.
    quiet: bool,
    complete: bool,
}

impl Muster {
    /// A replica with no log may have been moved to another broker, so in that case every broker must have
    /// registered.
    pub fn allows<'a>(self, mut ends: impl Iterator<Item = &'a LogEnd>) -> bool {
        self.quiet && (self.complete || ends.all(|log| log.last_epoch.is_some()))
    }
}

impl Decider {
    pub(super) fn muster(&self, image: &Image, now: Now) -> Muster {
        let complete = image.missing_since_recovery().next().is_none();
        let wait: Duration =
            self.decider_config.session_timeout * if complete { 1 } else { SESSIONS_FOR_THE_MISSING };
        Muster { quiet: now.since(self.last_arrival.max(self.listening_since)) >= wait, complete }
    }
}

/// Whether the broker's disk holds records, although the recovered metadata has another directory id for the broker.
pub(super) fn changed_disk_unseen(image: &Image, new: &Registration) -> bool {
    !new.logs.is_empty() && image.missing_since_recovery().any(|broker| broker.id == new.broker)
}

/// Makes a registered broker a candidate wherever it has a log. Returns whether the entry had room
/// for all of that.
pub(super) fn adopt_logs(draft: &mut Draft, new: &Registration) -> Result<bool, ApplyError> {
    let (image, id) = (draft.image().clone(), new.broker);
    if image.recovery_epoch().number == 0 {
        return Ok(true);
    }
    let cause: Arc<str> = format!("broker {id} has a copy that the recovered metadata did not know").into();
    let strays: BTreeMap<_, _> = (new.logs.iter())
        .filter_map(|log| Some((*log, image.partition(*log)?.1)))
        .filter(|(_, old)| image.is_recovering(old) && !old.last_known_elr.contains(&id))
        .collect();
    let mut slice = draft.slice();
    let mut rest = strays.into_iter().peekable();
    while let Some((partition, old)) = rest.next_if(|_| !slice.is_full()) {
        slice.set(&cause, partition, with_candidate(old, id, &cause));
    }
    draft.push_slice(slice)?;
    Ok(rest.peek().is_none())
}

/// The reassignment removes the extra replica again, once the replicas on record have caught up.
fn with_candidate(old: &Partition, id: BrokerId, cause: &Arc<str>) -> Partition {
    let mut next = old.clone();
    if !next.replicas.contains(&id) {
        let back =
            || Move { origin: old.replicas.clone(), target: old.replicas.clone(), cause: cause.clone() };
        next.moving.get_or_insert_with(|| Arc::new(back()));
        next.replicas.push(id);
    }
    next.last_known_elr.push(id);
    next
}
