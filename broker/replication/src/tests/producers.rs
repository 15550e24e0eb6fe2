use std::time::Duration;

use raftline_proto::batch::ProducerStamp;
use raftline_proto::{ErrorCode, Offset, ProducerId};

use super::rig::*;
use crate::{Acks, Ticket};

fn send(rig: &mut Rig, broker: u32, value: &str, base_sequence: i32) -> Ticket {
    rig.send(broker, value, Acks::All, Some(ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence }))
}

#[test]
fn a_retry_is_answered_only_when_its_original_is_committed() {
    let mut rig = Rig::new(&[]);
    rig.stalled_disks.insert(3);
    let tickets = [send(&mut rig, 1, "a", 0), send(&mut rig, 1, "a", 0)];
    assert_eq!(tickets.map(|ticket| rig.result(ticket)), [None, None]);
    rig.heal();
    assert_eq!(tickets.map(|ticket| rig.result(ticket)), [Some(Ok(0)), Some(Ok(0))]);
    assert_eq!(rig.visible(1), ["a"]);
}

#[test]
fn a_retry_across_a_failover_is_stored_once() {
    let mut rig = Rig::new(&[]);
    send(&mut rig, 1, "copied", 0);
    rig.cut_off.insert(1);
    send(&mut rig, 1, "not copied", 1);
    rig.set(&[2, 3], &[]);
    let tickets = [send(&mut rig, 2, "copied", 0), send(&mut rig, 2, "not copied", 1)];
    assert_eq!(tickets.map(|ticket| rig.result(ticket)), [Some(Ok(0)), Some(Ok(1))]);
    rig.heal();
    assert_eq!(rig.stored(1), ["copied", "not copied"]);
}

#[test]
fn a_second_batch_waits_for_a_first_that_was_lost() {
    let mut rig = Rig::new(&[]);
    let early = send(&mut rig, 1, "second", 1);
    assert_eq!((rig.result(early), rig.stored(1).len()), (Some(Err(ErrorCode::Unavailable)), 0));
    let tickets = [send(&mut rig, 1, "first", 0), send(&mut rig, 1, "second", 1)];
    assert_eq!(tickets.map(|ticket| rig.result(ticket)), [Some(Ok(0)), Some(Ok(1))]);
}

#[test]
fn an_unknown_producer_goes_on_from_the_oldest_batch_that_it_sends_again() {
    let mut rig = Rig::new(&[]);
    // Batch 5 is lost, so the first round shows only 6 and 7.
    for sequence in [6, 7, 5, 6, 7] {
        send(&mut rig, 1, &sequence.to_string(), sequence);
    }
    assert_eq!(rig.stored(1), [""; 0]);
    for sequence in [5, 6, 7] {
        send(&mut rig, 1, &sequence.to_string(), sequence);
    }
    assert_eq!(rig.visible(1), ["5", "6", "7"]);
}

#[test]
fn a_follower_behind_the_log_start_restarts_there_with_the_leaders_producers() {
    let mut rig = Rig::new(&[("retention.ms", "2s")]);
    send(&mut rig, 1, "a", 0);
    rig.cut_off.insert(3);
    rig.set(&[1, 2], &[]);
    rig.set_state(3, raftline_metadata::BrokerState::Fenced);
    rig.set(&[1, 2], &[]);
    send(&mut rig, 1, "b", 1);
    rig.wait(Duration::from_secs(4));
    assert_eq!([1, 2].map(|broker| rig.log(broker).start()), [Offset(2); 2]);
    rig.produce(1, "c");
    rig.heal();
    assert_eq!(rig.stored(3), ["c"]);
    rig.set(&[3, 1, 2], &[]);
    let retry = send(&mut rig, 3, "b", 1);
    assert_eq!((rig.result(retry), rig.visible(3)), (Some(Ok(1)), vec!["c".to_owned()]));
}
