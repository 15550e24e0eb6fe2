//! One member of a group whose coordinator assigns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_metadata::Catalog;
use raftline_proto::{Now, PartitionId};

use crate::group::Ticket;
use crate::group::consumer::ServerAssignor;
use crate::group::member::Partitions;
use crate::group::member::Profile;

/// What a topic takes in a stored member beside its name: its id, in the member's assignment.
const TOPIC_OVERHEAD_BYTES: usize = 32;

pub type Topics = BTreeSet<Arc<str>>;

#[derive(Default)]
pub struct Consumer {
    pub profile: Profile,
    pub rack: Option<String>,
    pub wish: Wish,
    /// The topics and rules for which its pattern was last matched.
    pub matched_in: Option<Catalog>,
    pub epoch: i32,
    /// The member's epoch before this one, which it still uses if it missed a response.
    pub previous_epoch: i32,
    pub assigned: Partitions,
    /// The partitions that the member has been told to give up, and has not yet reported as revoked.
    pub revoking: Partitions,
    /// The member epoch since which the member has held each assigned or revoking partition (KIP-1251). A partition
    /// that is not listed counts from the present epoch.
    pub held_since: BTreeMap<PartitionId, i32>,
    pub target: Partitions,
    /// A static member that has stopped. Its place is kept for one session.
    pub is_away: bool,
    pub classic: Option<Classic>,
    pub expires: Duration,
    pub revoke_by: Option<Duration>,
}

/// All that a member contributes to the targets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Wish {
    pub topics: Topics,
    pub pattern: Option<String>,
    pub matched: Topics,
    pub assignor: Option<ServerAssignor>,
}

/// The rest of a member that uses the classic calls.
#[derive(Default)]
pub struct Classic {
    /// The response to the member's SyncGroup.
    pub assignment: Bytes,
    pub owes_sync: bool,
    /// When the member is removed, unless it has sent the JoinGroup or SyncGroup that it owes.
    pub call_by: Option<Duration>,
    pub listening: Option<Ticket>,
}

impl Wish {
    /// A topic that is both named and matched comes twice.
    pub fn all_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.iter().chain(&self.matched)
    }

    pub fn size(&self) -> usize {
        let topics = self.all_topics().map(|topic| topic.len() + TOPIC_OVERHEAD_BYTES);
        self.pattern.as_ref().map_or(0, String::len) + topics.sum::<usize>()
    }
}

impl Consumer {
    pub fn size(&self) -> usize {
        self.profile.size() + self.rack.as_ref().map_or(0, String::len) + self.wish.size()
    }

    pub fn renew_session(&mut self, now: Now) {
        self.expires = now.uptime + self.profile.session_timeout;
    }

    /// The member's rebalance timeout counts from when it is first told to revoke partitions.
    pub fn start_revocation_clock(&mut self, now: Now) {
        if !self.revoking.is_empty() {
            self.revoke_by.get_or_insert(now.uptime + self.profile.rebalance_timeout);
        }
    }

    fn deadlines(&self) -> impl Iterator<Item = (Duration, &'static str)> {
        let call_by = self.classic.as_ref().and_then(|classic| classic.call_by);
        let deadlines = [
            (Some(self.expires), "let its session expire"),
            (self.revoke_by, "did not give its partitions up within the rebalance timeout"),
            (call_by, "did not join and sync within the rebalance timeout"),
        ];
        deadlines.into_iter().filter_map(|(at, what)| Some((at?, what)))
    }

    pub fn deadline(&self) -> Duration {
        self.deadlines().fold(Duration::MAX, |first, (at, _)| first.min(at))
    }

    /// Which deadline it has missed, if any.
    pub fn lapse(&self, now: Now) -> Option<&'static str> {
        self.deadlines().find(|(at, _)| *at <= now.uptime).map(|(_, what)| what)
    }
}
