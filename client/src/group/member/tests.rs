//! Races between a member, its application and the coordinator, each told as a script.

use raftline_proto::consumer_protocol::{Subscription, TopicPartitions};
use raftline_proto::{self as proto, ErrorCode};

use super::*;
use crate::group::calls::Answer;
use crate::group::owned_partitions::{Notice, Start};
use crate::group::plan::Share;
use crate::routes::tests::TOPIC;
use crate::{ErrorKind, Position, StickyAssignor, Subscriber, TopicPartition};

const STICKY: &str = "cooperative-sticky";

struct Rig {
    member: Member,
    now: Duration,
    calls: BTreeMap<CallId, Request>,
}

fn t(partitions: &[u32]) -> Vec<TopicPartition> {
    partitions.iter().map(|&partition| TopicPartition::new("t", partition)).collect()
}

impl Rig {
    /// A follower in generation 1 that reads partitions 0 and 1, both committed at 10.
    fn stable(protocol: &str) -> Rig {
        let member = Member::new(Arc::new(GroupConfig::new("g").topics(["t"])), ["t".into()].into());
        let mut rig = Rig { member, now: Duration::ZERO, calls: BTreeMap::new() };
        rig.round(1, protocol, &[0, 1]);
        let start = Start { topic_id: TOPIC, position: Some(Position::Offset(10)), is_committed: true };
        rig.answer(Lane::Load, Answer::Loaded(t(&[0, 1]).into_iter().map(|one| (one, start)).collect()));
        assert!(matches!(rig.read(), Some(Notice::Assigned(_))));
        rig
    }

    fn call(&mut self, lane: Lane) -> Option<&Request> {
        self.calls.extend(self.member.poll(self.now).calls);
        self.calls.get(&self.member.slots[lane as usize].call?)
    }

    #[track_caller]
    fn finish(&mut self, lane: Lane, answer: Result<Answer, proto::Error>) {
        assert!(self.call(lane).is_some(), "no call in {lane:?}");
        self.member.on_answer(self.member.slots[lane as usize].call.unwrap(), answer, self.now);
    }

    #[track_caller]
    fn answer(&mut self, lane: Lane, answer: Answer) {
        self.finish(lane, Ok(answer));
    }

    #[track_caller]
    fn refuse(&mut self, lane: Lane, code: ErrorCode) {
        self.finish(lane, Err(proto::Error::new(code, "no")));
    }

    fn joined(&mut self, generation: i32, protocol: &str) {
        let (member_id, leader, protocol) = ("me".into(), "other".into(), protocol.into());
        let joined = v1::JoinGroupResponse { member_id, generation, protocol, leader, ..Default::default() };
        self.answer(Lane::Round, Answer::Joined(joined));
    }

    fn synced(&mut self, partitions: &[u32]) {
        let share = Share { partitions: t(partitions).into_iter().collect(), more_to_come: false };
        self.answer(Lane::Round, Answer::Synced(share.encode()));
    }

    fn round(&mut self, generation: i32, protocol: &str, partitions: &[u32]) {
        self.joined(generation, protocol);
        self.synced(partitions);
    }

    fn wait(&mut self, seconds: u64) {
        self.call(Lane::Round);
        self.now += Duration::from_secs(seconds);
    }

    fn receive(&mut self, partition: u32, up_to: u64) {
        self.member.owned_partitions.on_received(TopicPartition::new("t", partition), up_to);
    }

    /// The application comes back.
    fn read(&mut self) -> Option<Notice> {
        self.call(Lane::Round);
        self.member.owned_partitions.on_return();
        self.member.owned_partitions.next_notice()
    }

    fn commit(&mut self) -> Option<(i32, Vec<(u32, u64)>)> {
        let Request::Commit(commit) = self.call(Lane::Commit)? else { unreachable!() };
        Some((commit.generation?, commit.offsets.iter().map(|one| (one.partition, one.offset)).collect()))
    }

    /// The partitions that the pending join claims.
    fn join(&mut self) -> Option<Vec<u32>> {
        let Request::Join(join) = self.call(Lane::Round)? else { return None };
        let owned = Subscription::decode(&join.protocols[0].metadata).unwrap().owned;
        Some(owned.into_iter().flat_map(|topic| topic.partitions).collect())
    }
}

#[test]
fn a_cooperative_member_lets_go_only_after_the_application_and_the_commit() {
    let mut rig = Rig::stable(STICKY);
    rig.refuse(Lane::Heartbeat, ErrorCode::RebalanceInProgress);
    assert_eq!(rig.join(), Some(vec![0, 1]));
    assert!(rig.member.may_read(rig.now));
    rig.receive(1, 15);
    rig.round(2, STICKY, &[0]);
    assert_eq!((rig.join(), rig.commit()), (None, None));
    assert_eq!(rig.read(), Some(Notice::Revoked(t(&[1]))));
    assert_eq!(rig.read(), None);
    assert_eq!((rig.join(), rig.commit()), (None, Some((2, vec![(1, 15)]))));
    rig.answer(Lane::Commit, Answer::Committed(Vec::new()));
    assert_eq!(rig.join(), Some(vec![0]));
}

#[test]
fn an_eager_member_gives_everything_up_before_it_joins() {
    let mut rig = Rig::stable("range");
    rig.refuse(Lane::Heartbeat, ErrorCode::RebalanceInProgress);
    assert_eq!(rig.read(), Some(Notice::Revoked(t(&[0, 1]))));
    assert_eq!(rig.join(), None);
    rig.read();
    assert_eq!(rig.join(), Some(vec![]));
}

#[test]
fn a_member_that_was_frozen_reads_nothing_until_a_fresh_heartbeat_is_answered() {
    let mut rig = Rig::stable(STICKY);
    rig.wait(11);
    rig.answer(Lane::Heartbeat, Answer::Alive);
    assert!(!rig.member.may_read(rig.now), "that answer may be eleven seconds old");
    assert!(matches!(rig.call(Lane::Heartbeat), Some(Request::Heartbeat(beat)) if beat.max_wait_ms == 0));
    rig.answer(Lane::Heartbeat, Answer::Alive);
    assert!(rig.member.may_read(rig.now));
}

#[test]
fn a_member_that_was_removed_commits_nothing_and_reports_it() {
    let mut rig = Rig::stable(STICKY);
    rig.receive(0, 12);
    rig.read();
    rig.refuse(Lane::Commit, ErrorCode::UnknownMember);
    assert_eq!(rig.member.owned_partitions.errors[0].kind(), ErrorKind::CommitRefused);
    let unaware = rig.member.owned_partitions.all_received();
    assert_eq!(rig.member.owned_partitions.commit(unaware).unwrap_err().kind(), ErrorKind::CommitRefused);
    assert_eq!((rig.join(), rig.commit()), (None, None));
    assert_eq!(rig.read(), Some(Notice::Lost(t(&[0, 1]))));
    assert_eq!((rig.join(), rig.member.id.as_str()), (Some(vec![]), ""));
}

#[test]
fn a_commit_that_is_repeated_after_a_failover_carries_the_latest_offsets() {
    let mut rig = Rig::stable(STICKY);
    let ticket = {
        rig.receive(0, 12);
        rig.member.owned_partitions.commit(rig.member.owned_partitions.all_received()).unwrap()
    };
    rig.refuse(Lane::Commit, ErrorCode::NotCoordinator);
    rig.refuse(Lane::Heartbeat, ErrorCode::CoordinatorLoading);
    rig.receive(0, 14);
    rig.read();
    rig.wait(1);
    assert_eq!((rig.join(), rig.commit()), (None, Some((1, vec![(0, 14)]))));
    rig.answer(Lane::Commit, Answer::Committed(Vec::new()));
    assert_eq!(rig.member.owned_partitions.outcomes, [(ticket, Ok(()))]);
}

#[test]
fn a_commit_that_the_members_own_join_overtakes_is_sent_again() {
    let mut rig = Rig::stable(STICKY);
    rig.refuse(Lane::Heartbeat, ErrorCode::RebalanceInProgress);
    rig.receive(0, 12);
    rig.read();
    rig.round(2, STICKY, &[0, 1]);
    rig.refuse(Lane::Commit, ErrorCode::IllegalGeneration);
    rig.wait(1);
    assert_eq!((rig.read(), rig.commit()), (None, Some((2, vec![(0, 12)]))));
}

#[test]
fn a_member_whose_group_turns_eager_stops_reading_until_it_knows_its_share() {
    let mut rig = Rig::stable(STICKY);
    rig.refuse(Lane::Heartbeat, ErrorCode::RebalanceInProgress);
    rig.joined(2, "range");
    assert!(!rig.member.may_read(rig.now));
    rig.synced(&[1]);
    assert_eq!(rig.read(), Some(Notice::Lost(t(&[0]))));
}

#[test]
fn an_application_that_is_stuck_loses_its_partitions_and_gets_no_new_ones() {
    let mut rig = Rig::stable(STICKY);
    rig.refuse(Lane::Heartbeat, ErrorCode::RebalanceInProgress);
    rig.round(2, STICKY, &[0]);
    rig.wait(300);
    assert!(matches!(rig.call(Lane::Round), Some(Request::Leave(_))));
    rig.answer(Lane::Round, Answer::Left);
    assert_eq!(rig.join(), None);
    assert_eq!(rig.read(), Some(Notice::Lost(t(&[0, 1]))));
    assert_eq!(rig.join(), Some(vec![]));
}

#[test]
fn closing_does_not_wait_for_a_rebalance() {
    let mut rig = Rig::stable(STICKY);
    rig.refuse(Lane::Heartbeat, ErrorCode::RebalanceInProgress);
    rig.receive(0, 12);
    rig.read();
    rig.member.close();
    rig.answer(Lane::Commit, Answer::Committed(Vec::new()));
    assert!(matches!(rig.call(Lane::Round), Some(Request::Leave(_))));
    rig.answer(Lane::Round, Answer::Left);
    assert!(matches!(rig.member.stopped(), Some(Stop::Closed)));
}

fn claimant(
    id: &str,
    partitions: &[u32],
    generation: Option<i32>,
    user_data: &[u8],
) -> v1::JoinedGroupMember {
    let owned = vec![TopicPartitions { topic: "t".into(), partitions: partitions.into() }];
    let user_data = Some(Bytes::copy_from_slice(user_data));
    let metadata =
        Subscription { topics: vec!["t".into()], user_data, owned, generation, rack: None }.encode();
    v1::JoinedGroupMember {
        member: Some(v1::GroupMemberRef { member_id: id.into(), ..Default::default() }),
        metadata,
    }
}

fn shares(members: Vec<v1::JoinedGroupMember>) -> Vec<(usize, bool)> {
    let assignments =
        Roster::new(members).assign(&StickyAssignor, &[("t".into(), 2)].into(), &Default::default()).unwrap();
    let shares = assignments.values().map(|bytes| Share::decode(bytes).unwrap());
    shares.map(|share| (share.partitions.len(), share.more_to_come)).collect()
}

#[test]
fn a_leader_holds_a_partition_back_while_another_member_claims_it() {
    let newcomer = claimant("b", &[], None, b"");
    assert_eq!(shares(vec![claimant("a", &[0, 1], Some(3), b""), newcomer]), [(1, false), (0, true)]);
    let rivals = ["a", "b"].map(|id| claimant(id, &[0, 1], Some(3), b""));
    assert_eq!(shares(rivals.into()), [(0, true), (0, true)]);
}

#[test]
fn the_later_claim_wins_wherever_a_kafka_client_puts_its_generation() {
    let java = &b"\0\0\0\x04"[..];
    let librdkafka = &b"\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\x04"[..];
    for user_data in [java, librdkafka] {
        let members = vec![claimant("a", &[0, 1], Some(3), b""), claimant("b", &[0, 1], None, user_data)];
        assert_eq!(shares(members), [(0, true), (1, false)]);
    }
    let ours = plan::subscription(
        &StickyAssignor,
        &["t".into()].into(),
        &t(&[0, 1]).into_iter().collect(),
        Some(4),
        &None,
    );
    assert_eq!(ours, claimant("", &[0, 1], Some(4), librdkafka).metadata);
}

#[test]
fn an_assignor_that_breaks_a_rule_is_named() {
    #[derive(Debug)]
    struct Fixed(Vec<Vec<TopicPartition>>);
    impl Assignor for Fixed {
        fn name(&self) -> &str {
            "fixed"
        }
        fn assign(&self, _: &BTreeMap<Arc<str>, u32>, _: &[Subscriber]) -> Vec<Vec<TopicPartition>> {
            self.0.clone()
        }
    }
    let unreadable = v1::JoinedGroupMember { metadata: "?".into(), ..claimant("b", &[], None, b"") };
    let roster = Roster::new(vec![claimant("a", &[], None, b""), unreadable]);
    for (shares, fault) in [
        (vec![t(&[0])], "gave 1 lists for 2 members"),
        (vec![t(&[0, 0]), t(&[])], "gave t/0 out twice"),
        (vec![t(&[2]), t(&[])], "gave out t/2, which does not exist"),
        (vec![t(&[]), t(&[0])], "gave t/0 to a member that does not subscribe to it"),
    ] {
        let error =
            roster.assign(&Fixed(shares), &[("t".into(), 2)].into(), &Default::default()).unwrap_err();
        assert_eq!(error.message, format!("the assignor \"fixed\" {fault}"));
    }
}
