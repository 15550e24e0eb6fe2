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
use raftline_proto::BrokerId;

use super::draft::Draft;
use super::round::{LogEnd, Registration};

/// How many sessions an election waits for a broker that is on record, but not as a replica.
const SESSIONS_FOR_THE_MISSING: u32 = 10;

/// Whether the elections that follow a recovery may go ahead.
#[derive(Clone, Copy)]
pub(super) struct RollCall {
    /// No broker has registered for a while, so brokers that the metadata does not know have had time to show up.
    quiet: bool,
    complete: bool,
}

impl RollCall {
    /// `quiet_for` is the time for which this controller has listened, and no broker has registered.
    pub fn new(image: &Image, quiet_for: Duration, session_timeout: Duration) -> RollCall {
        let complete = image.missing_since_recovery().next().is_none();
        let wait = session_timeout * if complete { 1 } else { SESSIONS_FOR_THE_MISSING };
        RollCall { quiet: quiet_for >= wait, complete }
    }

    /// A replica with no log may have been moved to another broker, so in that case every broker must have
    /// registered.
    pub fn allows<'a>(self, mut ends: impl Iterator<Item = &'a LogEnd>) -> bool {
        self.quiet && (self.complete || ends.all(|log| log.last_epoch.is_some()))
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
        let back = || Move {
            origin: old.replicas.clone(),
            target: old.replicas.clone(),
            cause: cause.clone(),
            is_automatic: false,
        };
        next.moving.get_or_insert_with(|| Arc::new(back()));
        next.replicas.push(id);
    }
    next.last_known_elr.push(id);
    next
}
