//! What a member makes of each answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_proto::units::format_duration;
use raftline_proto::{self as proto, ErrorCode, v1};

use super::{Member, Phase, Stop};
use crate::group::calls::{Answer, CallId, LANES, Lane, Layout, Slot};
use crate::group::plan::{Roster, Share};
use crate::{Error, ErrorKind, TopicPartition};

/// How often to look for new partitions and topics.
const SURVEY_PERIOD: Duration = Duration::from_secs(1);

/// Keeps a call that is answered at once from being repeated in a tight loop.
const SHORTEST_GAP: Duration = Duration::from_millis(20);

impl Member {
    pub fn on_answer(&mut self, call: CallId, answer: Result<Answer, proto::Error>, now: Duration) {
        let Some(lane) = LANES.into_iter().find(|&lane| self.slots[lane as usize].call == Some(call)) else {
            return;
        };
        let slot = &mut self.slots[lane as usize];
        slot.call = None;
        let sent_at = slot.sent_at;
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) => return self.on_error(lane, error, now),
        };
        slot.failing_since = None;
        match answer {
            Answer::Joined(joined) => self.on_joined(joined),
            Answer::Assigned(layout, assignments) => {
                if let Phase::Assigning(roster, _) = &self.phase {
                    self.led = Some((roster.topics(), layout));
                }
                // A survey that is under way knows of neither.
                self.slots[Lane::Survey as usize].call = None;
                self.enter(Phase::Syncing(assignments));
            }
            Answer::Synced(assignment) => match Share::decode(&assignment) {
                Ok(share) => self.on_synced(share, sent_at),
                Err(error) => self.fail(error),
            },
            Answer::Left => self.on_left(),
            Answer::Alive => {
                slot.not_before = sent_at + SHORTEST_GAP;
                (self.alive_at, self.stable_at) = (sent_at, sent_at);
            }
            Answer::Committed(failures) => {
                let refusal = |failure: v1::GroupOffsetFailure| {
                    let error =
                        Error::new(ErrorKind::CommitRefused, failure.error.unwrap_or_default().message);
                    (TopicPartition::new(failure.topic, failure.partition), error)
                };
                let refused: BTreeMap<_, _> = failures.into_iter().map(refusal).collect();
                self.owned_partitions.on_committed(|partition| refused.get(partition).cloned());
                self.auto_commit_at = sent_at + self.config.auto_commit.unwrap_or_default();
            }
            Answer::Loaded(starts) => {
                slot.not_before = if starts.is_empty() { now + SURVEY_PERIOD / 4 } else { now };
                starts
                    .iter()
                    .for_each(|(partition, start)| self.owned_partitions.on_loaded(partition, *start));
            }
            Answer::Surveyed { layout, matching } => {
                slot.not_before = now + SURVEY_PERIOD;
                self.on_surveyed(&layout, matching);
            }
        }
    }

    fn on_joined(&mut self, joined: v1::JoinGroupResponse) {
        self.id = joined.member_id;
        if joined.join_again {
            return;
        }
        let Some(assignor) = self.config.assignor(&joined.protocol).cloned() else {
            let message = format!("it uses the assignor {:?}, which this member lacks", joined.protocol);
            return self.fail(proto::Error::new(ErrorCode::InconsistentGroupProtocol, message));
        };
        (self.generation, self.is_cooperative) = (Some(joined.generation), assignor.is_cooperative());
        self.led = None;
        self.slots[Lane::Heartbeat as usize] = Slot::default();
        self.enter(match joined.leader == self.id {
            true => {
                Phase::Assigning(Roster::new(joined.members), (!joined.skip_assignment).then_some(assignor))
            }
            false => Phase::Syncing(BTreeMap::new()),
        });
    }

    fn on_synced(&mut self, share: Share, sent_at: Duration) {
        (self.alive_at, self.stable_at) = (sent_at, sent_at);
        self.enter(Phase::Stable { more_to_come: share.more_to_come });
        self.slots[Lane::Commit as usize].not_before = Duration::ZERO;
        // What is being loaded may be from before another member's turn with the partition.
        self.slots[Lane::Load as usize] = Slot::default();
        let goes = |partition: &TopicPartition| !share.partitions.contains(partition);
        if !self.is_cooperative {
            self.owned_partitions.lose(goes, "the group changed to an eager assignor");
        } else if self.owned_partitions.revoke(goes) {
            self.rejoin();
        }
        if !self.is_closing {
            for partition in share.partitions {
                // A static member inherits its predecessor's partitions, whatever it subscribes to.
                match self.topics.contains(&*partition.topic) {
                    true => self.owned_partitions.add(partition),
                    false => self.rejoin(),
                }
            }
        }
        if self.joined_with != self.topics {
            self.rejoin();
        }
    }

    fn on_left(&mut self) {
        self.id.clear();
        match &self.phase {
            Phase::Leaving(Some(stop)) => self.enter(Phase::Stopped(stop.clone())),
            _ => self.enter(Phase::Preparing),
        }
    }

    /// The reader has let go of a deleted topic. A survey would miss that if the topic is restored before it, and the
    /// member would then hold partitions that nobody reads.
    pub fn on_topic_deleted(&mut self, is_read: impl Fn(&TopicPartition) -> bool) {
        let unread: BTreeSet<_> =
            self.owned_partitions.active().into_iter().filter(|one| !is_read(one)).collect();
        if self.owned_partitions.lose(|partition| unread.contains(partition), "its topic was deleted") {
            self.rejoin();
        }
    }

    fn on_surveyed(&mut self, layout: &Layout, mut topics: BTreeSet<String>) {
        let id_of = |partition: &TopicPartition| layout.get(&*partition.topic).map(|(id, _)| *id);
        let replaced =
            self.owned_partitions.topic_ids().filter(|(partition, id)| id_of(partition) != Some(*id));
        let replaced: BTreeSet<_> = replaced.map(|(partition, _)| partition.clone()).collect();
        let has_lost =
            self.owned_partitions.lose(|partition| replaced.contains(partition), "its topic was deleted");
        topics.extend(self.config.topics.iter().cloned());
        self.topics = topics;
        let is_outdated = |(topics, then): &(BTreeSet<String>, Layout)| {
            topics.iter().any(|topic| then.get(topic) != layout.get(topic))
        };
        if has_lost || self.topics != self.joined_with || self.led.as_ref().is_some_and(is_outdated) {
            self.rejoin();
        }
    }

    fn on_error(&mut self, lane: Lane, error: proto::Error, now: Duration) {
        let is_in_round = matches!(self.phase, Phase::Joining | Phase::Assigning(..) | Phase::Syncing(_));
        let slot = &mut self.slots[lane as usize];
        match (lane, error.code) {
            (Lane::Round, _) if matches!(self.phase, Phase::Leaving(_)) => {
                // Once the session has run out, there is nothing left to leave.
                if !error.is_retriable() || slot.on_failure(now) >= self.config.session_timeout {
                    self.on_left();
                }
            }
            (Lane::Survey, _) => slot.not_before = now + SURVEY_PERIOD,
            _ if error.is_retriable() => {
                let timeout = self.config.consumer.timeout;
                if slot.on_failure(now) >= timeout {
                    self.slots.iter_mut().for_each(|slot| slot.failing_since = None);
                    let message = format!("unavailable for {}: {error}", format_duration(timeout));
                    self.owned_partitions.report(self.in_group(Error::new(ErrorKind::Unavailable, message)));
                }
            }
            (Lane::Heartbeat, ErrorCode::RebalanceInProgress) => {
                (slot.not_before, slot.failing_since) = (now + self.config.session_timeout / 4, None);
                self.alive_at = slot.sent_at;
                self.rejoin();
            }
            (Lane::Round, ErrorCode::RebalanceInProgress) => {
                if !self.is_cooperative {
                    self.owned_partitions.lose(|_| true, "the group changed to an eager assignor");
                }
                self.enter(Phase::Preparing);
            }
            // The member's own join may have overtaken the call. If it is really out, it hears that from
            // the round or from a heartbeat.
            (Lane::Commit, ErrorCode::RebalanceInProgress) => _ = slot.on_failure(now),
            (Lane::Commit, ErrorCode::IllegalGeneration)
                if is_in_round || self.committed_in != self.generation =>
            {
                slot.on_failure(now);
            }
            (Lane::Heartbeat, ErrorCode::IllegalGeneration) if is_in_round => _ = slot.on_failure(now),
            (_, ErrorCode::IllegalGeneration) => self.lose(&error.message),
            (_, ErrorCode::UnknownMember) => {
                self.id.clear();
                self.lose(&error.message);
            }
            (Lane::Commit, code) if code != ErrorCode::FencedInstance && !error.is_about_access() => {
                self.owned_partitions
                    .on_committed(|_| Some(Error::new(ErrorKind::CommitRefused, &*error.message)));
            }
            _ => self.fail(error),
        }
    }

    fn fail(&mut self, error: proto::Error) {
        let error = self.in_group(Error::from_wire(error));
        self.leave(Some(Stop::Failed(error.clone())), error.message());
    }

    fn in_group(&self, error: Error) -> Error {
        error.during(format_args!("cannot take part in group {:?}", self.config.group))
    }
}
