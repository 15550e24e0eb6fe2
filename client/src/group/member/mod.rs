//! One member's side of Kafka's classic group protocol. No I/O and no clock: [`Member::poll`] says which
//! calls to make, and [`Member::on_answer`] takes in what came of them.
//!
//! A member joins, syncs, and then heartbeats until the group rebalances. Under an eager assignor it hands
//! all its partitions over before it joins. Under a cooperative one it joins with them, hands over those
//! that the new assignment lacks, and joins once more so that they can move.
//!
//! The coordinator refuses the commits of a member that it has removed, and safety rests on that. The
//! lease only keeps such a member from handing out records that another is reading too.

mod answers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::consumer_protocol::PROTOCOL_TYPE;
use raftline_proto::v1;

use super::GroupConfig;
use super::calls::{CallId, LANES, Lane, Layout, Request, Slot};
use super::owned_partitions::OwnedPartitions;
use super::plan::{self, Roster};
use crate::{Assignor, Error};

#[derive(Debug)]
pub(super) struct Member {
    config: Arc<GroupConfig>,
    pub owned_partitions: OwnedPartitions,
    /// The subscription.
    topics: BTreeSet<String>,
    /// The subscription as the group last heard it.
    joined_with: BTreeSet<String>,
    /// Empty until the coordinator gives one.
    id: String,
    generation: Option<i32>,
    phase: Phase,
    /// Whether the group's last assignor was.
    is_cooperative: bool,
    /// For the leader: the topics of all members, and what it knew of them when it assigned.
    led: Option<(BTreeSet<String>, Layout)>,
    /// When the last call was sent that showed the session to be alive.
    alive_at: Duration,
    /// When the last call was sent that showed the group to be stable.
    stable_at: Duration,
    handing_over_since: Option<Duration>,
    auto_commit_at: Duration,
    /// The generation that the last commit was sent with.
    committed_in: Option<i32>,
    is_closing: bool,
    slots: [Slot; LANES.len()],
    next_call: CallId,
}

#[derive(Debug)]
enum Phase {
    /// It joins as soon as its partitions and the application allow.
    Preparing,
    Joining,
    Assigning(Roster, Option<Arc<dyn Assignor>>),
    Syncing(BTreeMap<String, Bytes>),
    Stable {
        more_to_come: bool,
    },
    /// It stops afterwards if there is a reason here, and otherwise joins afresh.
    Leaving(Option<Stop>),
    Stopped(Stop),
}

#[derive(Clone, Debug)]
pub(super) enum Stop {
    Closed,
    Failed(Error),
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    pub calls: Vec<(CallId, Request)>,
    pub wake_at: Option<Duration>,
}

impl Member {
    pub fn new(config: Arc<GroupConfig>, topics: BTreeSet<String>) -> Self {
        Self {
            owned_partitions: OwnedPartitions::new(config.auto_commit.is_some()),
            config,
            topics,
            joined_with: BTreeSet::new(),
            id: String::new(),
            generation: None,
            phase: Phase::Preparing,
            is_cooperative: false,
            led: None,
            alive_at: Duration::ZERO,
            stable_at: Duration::ZERO,
            handing_over_since: None,
            auto_commit_at: Duration::ZERO,
            committed_in: None,
            is_closing: false,
            slots: Default::default(),
            next_call: 0,
        }
    }

    pub fn topics(&self) -> &BTreeSet<String> {
        &self.topics
    }

    pub fn identity(&self) -> Option<(&str, i32)> {
        Some((&self.id, self.generation?))
    }

    pub fn stopped(&self) -> Option<&Stop> {
        if let Phase::Stopped(stop) = &self.phase { Some(stop) } else { None }
    }

    /// Whether the member can be sure that its partitions are still its own.
    pub fn may_read(&self, now: Duration) -> bool {
        // It may have joined with its partitions, and then found that the group has turned eager.
        let is_in_doubt =
            matches!(self.phase, Phase::Assigning(..) | Phase::Syncing(_)) && !self.is_cooperative;
        !is_in_doubt && now < self.lease_end()
    }

    /// Whether the application has every partition that the member is going to get.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Stable { more_to_come: false }) && self.owned_partitions.are_all_active()
    }

    /// Revokes every partition and takes no more. It leaves once they have been handed over.
    pub fn start_closing(&mut self) {
        self.is_closing = true;
        self.owned_partitions.revoke(|_| true);
    }

    /// Commits what is due, and leaves.
    pub fn close(&mut self) {
        self.is_closing = true;
        self.owned_partitions.abandon();
    }

    pub fn awaits(&self, call: CallId) -> bool {
        self.slots.iter().any(|slot| slot.call == Some(call))
    }

    pub fn poll(&mut self, now: Duration) -> Effects {
        self.advance(now);
        let mut effects = Effects::default();
        let mut wake_at = self.handover_deadline();
        for lane in LANES {
            let Some(due) = self.due(lane).filter(|_| self.slots[lane as usize].call.is_none()) else {
                continue;
            };
            let due = due.max(self.slots[lane as usize].not_before);
            if now < due {
                wake_at = Some(wake_at.map_or(due, |other| other.min(due)));
                continue;
            }
            self.next_call += 1;
            effects.calls.push((self.next_call, self.request(lane, now)));
            let slot = &mut self.slots[lane as usize];
            (slot.call, slot.sent_at) = (Some(self.next_call), now);
        }
        Effects { wake_at, ..effects }
    }

    /// Takes the steps that need no answer.
    fn advance(&mut self, now: Duration) {
        if matches!(self.phase, Phase::Preparing) && !self.is_cooperative {
            self.owned_partitions.revoke(|_| true);
        }
        self.owned_partitions.release();
        self.handing_over_since =
            self.owned_partitions.is_handing_over().then(|| self.handing_over_since.unwrap_or(now));
        if self.handover_deadline().is_some_and(|deadline| deadline <= now) {
            self.leave(None, "it did not give its partitions up within the rebalance timeout");
        }
        match &mut self.phase {
            Phase::Stopped(_) => {}
            Phase::Leaving(stop) if self.is_closing => _ = stop.get_or_insert(Stop::Closed),
            _ if self.is_closing && self.owned_partitions.is_empty() => {
                self.leave(Some(Stop::Closed), "it was closed")
            }
            // An application that is stuck must not be given partitions again.
            Phase::Preparing
                if self.handing_over_since.is_none() && !self.owned_partitions.has_untold_loss() =>
            {
                self.enter(Phase::Joining);
            }
            _ => {}
        }
    }

    /// When the lane has something to do, if at all.
    fn due(&self, lane: Lane) -> Option<Duration> {
        // Between the answers to join and to sync, the coordinator takes neither heartbeat nor commit.
        let is_member = self.generation.is_some()
            && matches!(self.phase, Phase::Preparing | Phase::Joining | Phase::Stable { .. });
        let has_work = match lane {
            Lane::Round => !matches!(self.phase, Phase::Preparing | Phase::Stable { .. } | Phase::Stopped(_)),
            Lane::Heartbeat => is_member,
            Lane::Commit if !is_member || !self.owned_partitions.has_due() => false,
            Lane::Commit if self.owned_partitions.is_commit_urgent() => true,
            Lane::Commit => return Some(self.auto_commit_at),
            Lane::Load => !self.owned_partitions.loading().is_empty(),
            Lane::Survey => !self.is_closing && self.stopped().is_none(),
        };
        has_work.then_some(Duration::ZERO)
    }

    fn request(&mut self, lane: Lane, now: Duration) -> Request {
        let group = self.config.group.clone();
        let instance_id = self.config.instance_id.clone().unwrap_or_default();
        let member = Some(v1::GroupMemberRef { member_id: self.id.clone(), instance_id });
        let generation = self.generation.unwrap_or_default();
        match (lane, &self.phase) {
            (Lane::Round, Phase::Joining) => Request::Join(v1::JoinGroupRequest {
                group,
                member,
                client_id: self.config.client_id.clone(),
                session_timeout_ms: self.config.session_timeout.as_millis() as u32,
                rebalance_timeout_ms: self.config.handover_timeout().as_millis() as u32,
                protocol_type: PROTOCOL_TYPE.into(),
                protocols: self.subscribe(),
            }),
            (Lane::Round, Phase::Assigning(roster, assignor)) => {
                Request::Assign(roster.clone(), assignor.clone())
            }
            (Lane::Round, Phase::Syncing(assignments)) => Request::Sync(v1::SyncGroupRequest {
                group,
                member,
                generation,
                assignments: assignments.clone(),
            }),
            (Lane::Round, _) => Request::Leave(v1::LeaveGroupRequest { group, member }),
            (Lane::Heartbeat, _) => {
                // The lease grows only when the answer comes, so a short lease cannot afford a long poll.
                let session = self.config.session_timeout;
                let wait = if now + session / 2 < self.lease_end() { session / 3 } else { Duration::ZERO };
                let max_wait_ms = wait.as_millis() as u32;
                Request::Heartbeat(v1::GroupHeartbeatRequest { group, member, generation, max_wait_ms })
            }
            (Lane::Commit, _) => {
                self.committed_in = self.generation;
                let offsets =
                    self.owned_partitions.start_commit().into_iter().map(|(at, topic_id, offset)| {
                        let (topic, topic_id) = (at.topic.to_string(), topic_id.to_bytes());
                        v1::GroupOffset {
                            topic,
                            topic_id,
                            partition: at.partition,
                            offset,
                            ..Default::default()
                        }
                    });
                let (generation, offsets) = (self.generation, offsets.collect());
                Request::Commit(v1::CommitGroupOffsetsRequest {
                    group,
                    member,
                    generation,
                    offsets,
                    ..Default::default()
                })
            }
            (Lane::Load, _) => Request::Load(self.owned_partitions.loading()),
            (Lane::Survey, _) => {
                let led = self.led.iter().flat_map(|(topics, _)| topics);
                Request::Survey(self.topics.iter().chain(led).cloned().collect())
            }
        }
    }

    fn subscribe(&mut self) -> Vec<v1::GroupProtocol> {
        self.joined_with = self.topics.clone();
        let owned = self.owned_partitions.all();
        let protocol = |assignor: &Arc<dyn Assignor>| v1::GroupProtocol {
            name: assignor.name().into(),
            metadata: plan::subscription(
                &**assignor,
                &self.topics,
                &owned,
                self.generation,
                &self.config.rack,
            ),
        };
        self.config.assignors.iter().map(protocol).collect()
    }

    /// The earliest time at which the coordinator could remove this member.
    fn lease_end(&self) -> Duration {
        (self.alive_at + self.config.session_timeout).min(self.stable_at + self.config.handover_timeout())
    }

    fn handover_deadline(&self) -> Option<Duration> {
        self.handing_over_since.map(|since| since + self.config.handover_timeout())
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.slots[Lane::Round as usize] = Slot::default();
    }

    fn rejoin(&mut self) {
        if matches!(self.phase, Phase::Stable { .. }) {
            self.auto_commit_at = Duration::ZERO;
            self.enter(Phase::Preparing);
        }
    }

    /// Drops all partitions with no commit, and cancels every call.
    fn lose(&mut self, cause: &str) {
        self.owned_partitions.lose(|_| true, cause);
        (self.generation, self.led, self.handing_over_since) = (None, None, None);
        self.slots = Default::default();
        self.phase = Phase::Preparing;
    }

    fn leave(&mut self, stop: Option<Stop>, cause: &str) {
        self.lose(cause);
        self.phase = match stop {
            // A static member keeps its place for its successor.
            Some(stop) if self.id.is_empty() || self.config.instance_id.is_some() => Phase::Stopped(stop),
            stop => Phase::Leaving(stop),
        };
    }
}
