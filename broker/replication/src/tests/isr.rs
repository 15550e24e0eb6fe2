use std::time::Duration;

use raftline_metadata::BrokerState;
use raftline_proto::{ErrorCode, Offset};

use super::rig::*;
use crate::{Acks, Replicas};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_lagging_follower_is_waited_for_until_the_controller_has_removed_it() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(3);
    rig.wait(SECOND);
    let ticket = rig.produce(1, "a");
    rig.wait(LAG - SECOND);
    assert_eq!(rig.proposal(1), None);
    rig.wait(2 * SECOND);
    assert_eq!((rig.proposal(1).unwrap().as_str(), rig.result(ticket)), ("isr 1 2", None));
    rig.wait(SECOND);
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2", "it is repeated while the outcome is unknown");
    rig.set(&[1, 2], &[]);
    assert_eq!(rig.result(ticket), Some(Ok(0)));
    rig.wait(SECOND);
    assert_eq!(rig.proposal(1), None);
}

#[test]
fn a_proposed_member_holds_the_watermark_until_the_outcome_is_known() {
    let mut rig = Rig::new(&[]);
    rig.set(&[1, 2], &[]);
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2 3@3");
    rig.cut_off.insert(3);
    let ticket = rig.produce(1, "a");
    rig.set_state(3, BrokerState::Fenced);
    rig.wait(5 * SECOND);
    assert_eq!(rig.result(ticket), None);
    rig.set(&[1, 2], &[]);
    assert_eq!(rig.result(ticket), Some(Ok(0)));
}

#[test]
fn a_follower_joins_only_while_active_and_under_its_current_registration() {
    let mut rig = Rig::new(&[]);
    rig.set_state(3, BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    rig.produce(1, "a");
    assert_eq!((rig.stored(3).len(), rig.proposal(1)), (1, None));
    rig.cut_off.insert(3);
    rig.start(3);
    assert_eq!(rig.proposal(1), None, "what its last run reported does not count");
    rig.heal();
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2 3@4");
}

#[test]
fn a_follower_must_reach_the_start_of_the_epoch_to_join() {
    let mut rig = Rig::new(&[]);
    rig.set_state(3, BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    rig.stalled_disks.insert(3);
    rig.produce(1, "committed");
    rig.cut_off.insert(1);
    rig.set_state(1, BrokerState::Fenced);
    rig.set(&[2], &[1]);
    rig.set_state(3, BrokerState::Active);
    assert_eq!((rig.log(2).high_watermark(), rig.proposal(2)), (Offset(0), None));
    rig.heal();
    assert_eq!(rig.proposal(2).unwrap(), "isr 2 3@3");
}

#[test]
fn below_the_minimum_nothing_commits_and_acks_all_is_refused() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.extend([2, 3]);
    let waiting = rig.produce(1, "a");
    rig.set(&[1], &[2, 3]);
    let [refused, weak] = [Acks::All, Acks::Leader].map(|acks| rig.send(1, "b", acks, None));
    assert_eq!(rig.result(waiting), Some(Err(ErrorCode::NotEnoughReplicasAfterAppend)));
    assert_eq!(rig.result(refused), Some(Err(ErrorCode::NotEnoughReplicas)));
    assert_eq!((rig.result(weak), rig.visible(1).len()), (Some(Ok(1)), 0));
}

#[test]
fn a_leader_cut_off_from_its_followers_alone_hands_over() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(1);
    rig.produce(1, "a");
    rig.wait(LAG + SECOND);
    assert_eq!(rig.proposal(1).unwrap(), "isr 1");
    rig.set(&[1], &[2, 3]);
    assert_eq!(rig.proposal(1).unwrap(), "hand over");
}

#[test]
fn a_follower_that_is_cut_off_leaves_an_idle_partition() {
    let mut rig = Rig::new(&[]);
    rig.wait(SECOND);
    rig.break_streams(3);
    rig.wait(LAG - 2 * SECOND);
    assert_eq!(rig.proposal(1), None);
    rig.wait(2 * SECOND);
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2");
    assert_eq!(rig.brokers[&1].unsettled_count(), 0, "it costs nothing while no controller answers");
    rig.set(&[1, 2], &[]);
    rig.heal();
    assert_eq!(rig.proposal(1).unwrap(), "isr 1 2 3@3");
}

#[test]
fn a_follower_that_reconnects_in_time_stays_in_an_idle_partition() {
    let mut rig = Rig::new(&[]);
    rig.break_streams(3);
    rig.wait(LAG - SECOND);
    rig.heal();
    rig.wait(2 * LAG);
    assert_eq!((rig.proposal(1), rig.brokers[&1].unsettled_count()), (None, 0));
}

#[test]
fn a_leader_that_hears_no_follower_hands_over_an_idle_partition() {
    let mut rig = Rig::new(&[]);
    rig.wait(SECOND);
    rig.break_streams(1);
    rig.wait(LAG);
    assert_eq!(rig.proposal(1).unwrap(), "isr 1");
    rig.set(&[1], &[2, 3]);
    assert_eq!(rig.proposal(1).unwrap(), "hand over");
}

#[test]
fn a_leader_that_stood_still_does_not_blame_its_followers() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(1);
    rig.wait(SECOND);
    rig.produce(1, "a");
    rig.now = rig.now + 2 * LAG;
    rig.wait(SECOND);
    assert_eq!(rig.proposal(1), None);
}

#[test]
fn a_batch_that_cannot_commit_is_given_up_in_the_end() {
    let mut rig = Rig::new(&[]);
    rig.cut_off.insert(3);
    let ticket = rig.produce(1, "a");
    rig.wait(32 * SECOND);
    assert_eq!(rig.result(ticket), Some(Err(ErrorCode::TimedOut)));
}

#[test]
fn an_idle_partition_causes_no_message_and_no_work() {
    let mut rig = Rig::new(&[]);
    rig.produce(1, "a");
    rig.wait(Replicas::TICK);
    assert_eq!(rig.log(3).high_watermark(), Offset(1));
    let messages = rig.messages;
    rig.wait(2 * LAG);
    assert_eq!((rig.messages, rig.brokers[&1].unsettled_count()), (messages, 0));
}
