//! What a member asks of its shell, and the lanes in which those calls run. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::{TopicId, v1};

use super::owned_partitions::Start;
use super::plan::Roster;
use crate::{Assignor, TopicPartition, pacing};

/// The topics that exist, each with its id and its number of partitions.
pub(super) type Layout = BTreeMap<String, (TopicId, u32)>;

/// Tells the answer to a call from that to an earlier one, which was cancelled.
pub(super) type CallId = u64;

#[derive(Debug)]
pub(super) enum Request {
    Join(v1::JoinGroupRequest),
    /// Look the roster's topics up, and run the assignor if there is one.
    Assign(Roster, Option<Arc<dyn Assignor>>),
    Sync(v1::SyncGroupRequest),
    Leave(v1::LeaveGroupRequest),
    Heartbeat(v1::GroupHeartbeatRequest),
    Commit(v1::CommitGroupOffsetsRequest),
    /// Find where to start in these partitions.
    Load(Vec<TopicPartition>),
    /// Look up these topics, and those that match the pattern.
    Survey(BTreeSet<String>),
}

#[derive(Debug)]
pub(super) enum Answer {
    Joined(v1::JoinGroupResponse),
    Assigned(Layout, BTreeMap<String, Bytes>),
    Synced(Bytes),
    Left,
    Alive,
    Committed(Vec<v1::GroupOffsetFailure>),
    /// Without the partitions that do not exist.
    Loaded(Vec<(TopicPartition, Start)>),
    Surveyed {
        layout: Layout,
        matching: BTreeSet<String>,
    },
}

/// Each has one call at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Join, assign, sync and leave.
    Round,
    Heartbeat,
    Commit,
    Load,
    Survey,
}

pub(super) const LANES: [Lane; 5] = [Lane::Round, Lane::Heartbeat, Lane::Commit, Lane::Load, Lane::Survey];

#[derive(Debug, Default)]
pub(super) struct Slot {
    pub call: Option<CallId>,
    pub sent_at: Duration,
    pub not_before: Duration,
    pub failing_since: Option<Duration>,
}

impl Slot {
    /// Puts the next attempt off. Returns how long the lane has been failing.
    pub fn on_failure(&mut self, now: Duration) -> Duration {
        let failing_for = now - *self.failing_since.get_or_insert(now);
        self.not_before = now + pacing::pause(failing_for);
        failing_for
    }
}
