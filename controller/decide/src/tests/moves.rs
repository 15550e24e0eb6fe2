//! Moves, step by step. The test plays the leaders, and says when followers have caught up.

use raftline_metadata::access::Rights;
use raftline_metadata::{OFFSETS_TOPIC, health};
use raftline_proto::{LeaderEpoch, Offset, v1};

use super::*;
use crate::leaders::{FIRST_SHUN, STABLE_FOR};

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];

impl Cluster {
    /// Five brokers, and one partition on the first `replicas` of them.
    fn movable(replicas: u32) -> Cluster {
        let mut cluster = Cluster::new(replicas);
        cluster.create("t", 1, replicas, &[]).unwrap();
        (replicas + 1..=5).for_each(|id| cluster.restart(id));
        cluster
    }

    pub(super) fn operate(&mut self, operation: Operation) -> Result<Reply, Error> {
        self.ask(Command::Operate(operation))
    }

    /// No replicas cancel the move.
    pub(super) fn assignment(&self, id: PartitionId, replicas: &[u32]) -> Result<plan::Plan, Error> {
        let topic = self.image.topic(id.topic).unwrap().name.to_string();
        let partitions = vec![v1::Assignment { topic, partition: id.index, replicas: replicas.into() }];
        let (plan, mut refused) =
            plan::assign(&self.image, &v1::Assignments { partitions, ..Default::default() })?;
        refused.pop().map_or(Ok(plan), |refused| Err(refused.error.unwrap().into()))
    }

    fn assign(&mut self, replicas: &[u32]) {
        self.operate(Operation::Move(self.assignment(FIRST, replicas).unwrap())).unwrap();
    }

    pub(super) fn drain(&mut self, id: u32) -> Result<Reply, Error> {
        let plan = plan::drain(&self.image, BrokerId(id))?;
        self.operate(Operation::SetDraining { broker: BrokerId(id), draining: true })?;
        self.operate(Operation::Move(plan))
    }

    /// Every active replica of every led partition joins its ISR.
    pub(super) fn catch_up(&mut self) {
        let image = self.image.clone();
        for (id, state) in image.topics().flat_map(|topic| topic.partitions_with_ids()) {
            let active: Vec<_> =
                state.replicas.iter().filter(|id| image.is_active(**id)).map(|id| id.0).collect();
            if let Some(leader) = state.leader.filter(|_| active.len() > state.isr.len()) {
                self.submit(self.proposal(leader.0, id, self.isr(&active)));
            }
        }
        self.settle();
    }

    fn report_isr(&mut self, members: &[u32]) {
        self.propose(self.first().leader.unwrap().0, self.isr(members));
    }

    fn replicas(&self) -> Vec<u32> {
        self.first().replicas.iter().map(|id| id.0).collect()
    }

    fn minimum(&self) -> usize {
        let (topic, partition) = self.image.partition(FIRST).unwrap();
        topic.min_in_sync(partition)
    }

    fn blockage(&self) -> String {
        let request = v1::ListMovesRequest { limit: 1, ..Default::default() };
        health::moves(&self.image, &request, &Rights::ALL).unwrap().moves.remove(0).blocked
    }

    /// Forces an election among logs of these last epochs and ends.
    fn force(&mut self, logs: &[(u32, u32, u64)]) -> plan::Forced {
        let ends = logs.iter().map(|&(id, epoch, end)| {
            let log = LogEnd {
                last_epoch: Some(LeaderEpoch(epoch)),
                end: Offset(end),
                high_watermark: Offset(0),
                damaged: false,
            };
            (BrokerId(id), self.caller(id).epoch, log)
        });
        plan::forced_election(&self.image, FIRST, &ends.collect::<Vec<_>>()).unwrap()
    }
}

#[test]
fn a_move_adds_then_waits_then_hands_over_and_removes_under_any_controller() {
    let mut cluster = Cluster::movable(3);
    cluster.assign(&[4, 2, 5]);
    assert_eq!((cluster.replicas(), cluster.minimum()), (vec![1, 2, 3, 4, 5], 2));
    assert!(!cluster.first().is_under_replicated());
    cluster.fail_over();
    cluster.report_isr(&[1, 2, 3, 4]);
    assert_eq!(cluster.replicas().len(), 5);
    cluster.report_isr(&[1, 2, 3, 4, 5]);
    assert_eq!((cluster.replicas(), cluster.state()), (vec![4, 2, 5], "leader 4, isr [2, 4, 5]".into()));
    assert_eq!((cluster.last_cause(), cluster.image.moving().count()), ("reassignment in topic t", 0));
}

#[test]
fn the_minimum_changes_only_as_a_move_ends() {
    let mut cluster = Cluster::movable(1);
    cluster.assign(&[1, 2, 3]);
    cluster.report_isr(&[1, 2]);
    assert_eq!(cluster.minimum(), 1);
    cluster.catch_up();
    assert_eq!(cluster.minimum(), 2);

    cluster.crash(&[3]);
    cluster.assign(&[3]);
    assert_eq!((cluster.minimum(), cluster.blockage().as_str()), (2, "broker 3 is down"));
    cluster.restart(3);
    cluster.catch_up();
    assert_eq!((cluster.minimum(), cluster.state().as_str()), (1, "leader 3, isr [3]"));
}

#[test]
fn no_replica_stays_eligible_when_a_move_lowers_the_minimum() {
    let mut cluster = Cluster::movable(3);
    cluster.crash(&[2, 3]);
    assert_eq!(cluster.state(), "leader 1, isr [1], eligible [2, 3]");
    cluster.assign(&[1, 2]);
    assert_eq!((cluster.minimum(), cluster.state().as_str()), (1, "leader 1, isr [1]"));
}

#[test]
fn a_move_waits_until_enough_of_its_target_are_in_sync() {
    let mut cluster = Cluster::movable(3);
    cluster.crash(&[2]);
    cluster.assign(&[1, 2]);
    assert_eq!(cluster.replicas(), [1, 2, 3], "an in-sync replica was traded for a dead one");
    cluster.assign(&[1, 2, 4]);
    cluster.crash(&[1]);
    cluster.catch_up();
    assert_eq!((cluster.state().as_str(), cluster.replicas().len()), ("leader 3, isr [3, 4]", 4));
    assert_eq!(cluster.blockage(), "brokers 1, 2 are down");
    cluster.restart(1);
    cluster.catch_up();
    assert_eq!(cluster.state(), "leader 1, isr [1, 4]");
}

#[test]
fn a_new_target_drops_what_the_old_one_added_under_a_new_leader_epoch() {
    let mut cluster = Cluster::movable(3);
    cluster.assign(&[1, 2, 4]);
    assert_eq!(cluster.first().leader_epoch, LeaderEpoch(0));
    cluster.assign(&[1, 2, 5]);
    assert_eq!((cluster.replicas(), cluster.first().leader_epoch), (vec![1, 2, 3, 5], LeaderEpoch(1)));
    cluster.assign(&[]);
    assert_eq!((cluster.replicas(), cluster.first().moving), (vec![1, 2, 3], None));
    assert_eq!(cluster.assignment(FIRST, &[]).unwrap_err().code, ErrorCode::NotMoving);
}

#[test]
fn a_cancel_never_removes_the_only_good_copy() {
    let mut cluster = Cluster::movable(1);
    cluster.assign(&[2, 3]);
    cluster.report_isr(&[1, 2]);
    cluster.crash(&[1]);
    cluster.assign(&[]);
    assert_eq!((cluster.replicas(), cluster.state().as_str()), (vec![1, 2], "leader 2, isr [2]"));
    cluster.crash(&[2]);
    cluster.restart(1);
    assert_eq!(cluster.state(), "offline, eligible [2]");
    cluster.restart(2);
    cluster.catch_up();
    assert_eq!((cluster.replicas(), cluster.state().as_str()), (vec![1], "leader 1, isr [1]"));
}

#[test]
fn a_plan_that_cannot_be_met_is_refused() {
    let mut cluster = Cluster::movable(3);
    cluster.set("min.insync.replicas", "2").unwrap();
    cluster.drain(5).unwrap();
    let cases: [(&[u32], _); 4] = [
        (&[1, 2, 9], "broker 9 is not registered"),
        (&[1, 2, 1], "broker 1 is listed twice"),
        (&[1, 2, 5], "broker 5 is draining"),
        (&[1], "min.insync.replicas=2"),
    ];
    for (replicas, why) in cases {
        assert!(cluster.assignment(FIRST, replicas).unwrap_err().message.contains(why), "{why}");
    }
    cluster.crash(&[4]);
    for count in [0, 1, 4, 5, usize::MAX] {
        assert!(plan::replica_count(&cluster.image, "t", count).is_err(), "{count}");
    }
    assert_eq!(cluster.drain(1).unwrap_err().code, ErrorCode::InvalidReplicaCount);
    assert_eq!(cluster.drain(9).unwrap_err().code, ErrorCode::UnknownBroker);
}

#[test]
fn a_plan_made_on_an_older_image_is_not_carried_out() {
    let mut cluster = Cluster::movable(3);
    let stale = cluster.assignment(FIRST, &[1, 2, 4]).unwrap();
    cluster.assign(&[1, 2, 5]);
    assert!(cluster.operate(Operation::Move(stale)).unwrap_err().is_retriable());
    assert_eq!(cluster.replicas(), [1, 2, 3, 5]);
}

#[test]
fn a_dead_broker_is_drained_in_slices_and_then_removed() {
    let mut cluster = Cluster::with_entry_bytes(4, 600);
    cluster.create("t", 40, 3, &[]).unwrap();
    let remove = Operation::RemoveBroker { broker: BrokerId(3), dry_run: false };
    assert!(cluster.operate(remove.clone()).unwrap_err().message.contains("is running"));
    cluster.crash(&[3]);
    cluster.drain(3).unwrap();
    assert!(cluster.operate(remove.clone()).unwrap_err().message.contains("holds replicas"));
    cluster.fail_over();
    cluster.catch_up();
    assert_eq!(cluster.last_cause(), "drain of broker 3");
    assert!(cluster.partitions().all(|partition| sorted(&partition.isr) == [1, 2, 4]));
    cluster.operate(remove).unwrap();
    cluster.pass(2 * SESSION, &[1, 2, 4]);
    assert_eq!(cluster.image.brokers().count(), 3);
}

#[test]
fn a_draining_broker_gets_no_replica_through_a_restart_until_the_drain_is_undone() {
    let mut cluster = Cluster::new(3);
    cluster.create("t", 1, 2, &[]).unwrap();
    cluster.drain(1).unwrap();
    cluster.restart(1);
    assert_eq!(cluster.image.default_replicas(), 2);
    assert!(cluster.create("three", 1, 3, &[]).unwrap_err().message.contains("not draining (2, 3)"));
    cluster.create("two", 9, 2, &[]).unwrap();
    assert_eq!(cluster.image.hosted_count(BrokerId(1)), 1);
    cluster.operate(Operation::Move(plan::undo_drain(&cluster.image, BrokerId(1)).unwrap())).unwrap();
    cluster.operate(Operation::SetDraining { broker: BrokerId(1), draining: false }).unwrap();
    assert_eq!((cluster.replicas()[0], cluster.image.moving().count()), (1, 0));
    cluster.create("three", 1, 3, &[]).unwrap();
}

#[test]
fn the_offsets_topic_grows_to_three_replicas_and_a_drain_may_shrink_it() {
    let mut cluster = Cluster::new(1);
    cluster.create(OFFSETS_TOPIC, 50, 1, COMPACTED).unwrap();
    let has = |cluster: &mut Cluster, count| {
        cluster.catch_up();
        assert!(
            cluster.partitions().all(|it| (it.replicas.len(), it.isr.len()) == (count, count)),
            "{count}"
        );
    };
    for (id, count) in [(2, 2), (3, 3), (4, 3)] {
        cluster.restart(id);
        has(&mut cluster, count);
    }
    for (id, count) in [(1, 3), (2, 2), (3, 1)] {
        cluster.drain(id).unwrap();
        has(&mut cluster, count);
    }
    assert!(cluster.drain(4).is_err());
    cluster.restart(5);
    has(&mut cluster, 2);
}

#[test]
fn users_cannot_harm_the_offsets_topic() {
    let mut cluster = Cluster::new(3);
    for (partitions, replicas, set) in [(49, 3, COMPACTED), (50, 1, COMPACTED), (50, 3, REPLICATED)] {
        assert!(cluster.create(OFFSETS_TOPIC, partitions, replicas, set).is_err());
    }
    cluster.create(OFFSETS_TOPIC, 50, 3, &[]).unwrap();
    assert!(cluster.image.topic_named(OFFSETS_TOPIC).unwrap().settings.compacts);
    let alter = |change| Command::AlterTopic(AlterTopic { name: OFFSETS_TOPIC.into(), ..change });
    let harms = [
        Command::DeleteTopic(DeleteTopic { name: OFFSETS_TOPIC.into(), id: None, purge: false }),
        alter(AlterTopic { partitions: Some(51), ..Default::default() }),
        alter(AlterTopic { set: settings(&[("cleanup.policy", "compact,delete")]), ..Default::default() }),
        alter(AlterTopic { reset: vec!["cleanup.policy".into()], ..Default::default() }),
    ];
    for harm in harms {
        assert!(cluster.ask(harm.clone()).is_err(), "{harm:?}");
    }
    assert!(plan::replica_count(&cluster.image, OFFSETS_TOPIC, 2).is_err());
    cluster
        .ask(alter(AlterTopic { set: settings(&[("segment.bytes", "2MiB")]), ..Default::default() }))
        .unwrap();
}

#[test]
fn leadership_returns_once_the_preferred_replica_has_stayed_in_sync() {
    let mut cluster = Cluster::with_partition(&[]);
    let (almost, all) = (STABLE_FOR - Duration::from_secs(1), [1, 2, 3]);
    cluster.restart(1);
    cluster.catch_up();
    cluster.pass(almost, &all);
    cluster.report_isr(&[2, 3]);
    cluster.catch_up();
    cluster.pass(almost, &all);
    assert_eq!(cluster.first().leader, Some(BrokerId(2)));
    cluster.fail_over();
    cluster.pass(STABLE_FOR + SESSION, &all);
    assert_eq!(cluster.state(), "leader 1, isr [1, 2, 3]");
    assert_eq!(cluster.last_cause(), "preferred leader 1 is back in sync");
}

#[test]
fn leadership_is_slow_to_return_to_a_broker_that_was_cut_off() {
    let mut cluster = Cluster::with_partition(&[]);
    for shun in [FIRST_SHUN, 2 * FIRST_SHUN] {
        cluster.report_isr(&[1]);
        cluster.propose(1, ProposalKind::HandOver);
        cluster.catch_up();
        cluster.pass(shun - SESSION, &[1, 2, 3]);
        assert_eq!(cluster.first().leader, Some(BrokerId(2)));
        cluster.pass(2 * SESSION, &[1, 2, 3]);
        assert_eq!(cluster.first().leader, Some(BrokerId(1)));
    }
}

#[test]
fn a_forced_election_takes_the_highest_epoch_then_the_highest_offset() {
    let mut cluster = Cluster::movable(4);
    assert_eq!(
        plan::forced_candidates(&cluster.image, FIRST).unwrap_err().code,
        ErrorCode::ElectionNotNeeded
    );
    cluster.set("min.insync.replicas", "1").unwrap();
    cluster.crash(&[2, 3, 4]);
    cluster.crash(&[1]);
    assert_eq!(plan::forced_candidates(&cluster.image, FIRST).unwrap_err().code, ErrorCode::NoCandidate);
    (2..=4).for_each(|id| cluster.restart(id));
    assert_eq!(sorted(&plan::forced_candidates(&cluster.image, FIRST).unwrap()), [2, 3, 4]);

    let logs = [(2, 1, 90), (3, 2, 40), (4, 2, 50)];
    let stale = cluster.force(&logs);
    cluster.restart(4);
    cluster.operate(Operation::Elect(vec![stale.appointment])).unwrap();
    assert_eq!(cluster.state(), "offline, eligible [1]", "a log was trusted across a restart");
    let forced = cluster.force(&logs);
    assert!(forced.loss.contains("from offset 50") && forced.loss.contains("broker 1"), "{}", forced.loss);
    cluster.operate(Operation::Elect(vec![forced.appointment])).unwrap();
    assert_eq!(cluster.state(), "leader 4, isr [4]");
}

#[test]
fn a_forced_election_ends_the_claims_of_the_others_and_yields_to_one_that_returns() {
    for returns in [false, true] {
        let mut cluster = Cluster::with_partition(&[]);
        cluster.crash(&[3]);
        cluster.crash(&[1, 2]);
        cluster.restart(3);
        let forced = cluster.force(&[(3, 0, 7)]);
        returns.then(|| cluster.restart(2));
        cluster.operate(Operation::Elect(vec![forced.appointment])).unwrap();
        assert_eq!(cluster.state(), if returns { "offline, eligible [1, 2]" } else { "leader 3, isr [3]" });
    }
}
