//! Workers that freeze, fail and come back, and what a request must wait for.

use std::time::Duration;

use raftline_proto::ErrorCode::*;

use super::rig::Verdict::*;
use super::rig::*;

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn a_frozen_worker_holds_up_only_its_own_records_and_only_until_their_locks_end() {
    let mut rig = Rig::new(Rules { max_locks: 10, ..defaults() }, &[100; 10]);
    assert_eq!(rig.take("frozen", 2), [(0, 2, 1)]);
    for first in (2..1000).step_by(8) {
        let end = 1000.min(first + 8);
        assert_eq!(rig.take("b", 100), [(first, end, 1)]);
        rig.say("b", first..end, Accept).unwrap();
    }
    assert_eq!(rig.queue.next_deadline(), LOCK);
    rig.wait(LOCK - MILLISECOND);
    assert_eq!(rig.take("b", 100), []);
    rig.wait(MILLISECOND);
    assert_eq!(rig.take("b", 100), [(0, 2, 2)]);
    assert_eq!(rig.say("frozen", 0..2, Accept), Err(RecordNotHeld));
}

#[test]
fn the_back_off_grows_to_its_maximum_and_outlasts_a_reload() {
    let rules = Rules { backoff: SECOND, backoff_multiplier: 3, max_backoff: 10 * SECOND, ..defaults() };
    let mut rig = Rig::new(Rules { delivery_limit: 9, ..rules }, &[1]);
    for (deliveries, seconds) in (1..).zip([1, 3, 9, 10, 10]) {
        assert_eq!(rig.take("a", 1), [(0, 1, deliveries)]);
        rig.say("a", 0..1, Release(None)).unwrap();
        rig.wait(seconds * SECOND - MILLISECOND);
        rig.reload();
        assert_eq!((rig.take("a", 1), rig.backlog().delayed), (vec![], 1));
        rig.wait(MILLISECOND);
    }
}

#[test]
fn a_leader_whose_clock_is_behind_waits_no_longer_than_the_whole_back_off() {
    let mut rig = Rig::new(defaults(), &[1]);
    rig.take("a", 1);
    rig.say("a", 0..1, Release(Some(SECOND))).unwrap();
    rig.now.unix_ms -= 3_600_000;
    rig.reload();
    assert_eq!(rig.take("a", 1), []);
    rig.wait(SECOND);
    assert_eq!(rig.take("a", 1), [(0, 1, 2)]);
}

#[test]
fn records_that_wait_use_no_locks_and_at_their_own_bound_stop_only_new_records() {
    let mut rig = Rig::new(Rules { max_locks: 4, max_waiting: 12, backoff: SECOND, ..defaults() }, &[100]);
    for first in [0, 4, 8] {
        assert_eq!(rig.take("a", 100), [(first, first + 4, 1)]);
        rig.say("a", first..first + 4, Release(None)).unwrap();
    }
    assert_eq!(rig.take("a", 100), []);
    rig.wait(SECOND);
    assert_eq!(rig.take("a", 100), [(0, 4, 2)]);
    rig.say("a", 0..4, Accept).unwrap();
    assert!(!rig.queue.is_crowded());
}

#[test]
fn a_new_worker_waits_for_a_stored_change_and_a_known_one_for_a_sign_of_leadership() {
    let (mut rig, worker) = (Rig::new(defaults(), &[5]), "a".into());
    let first = rig.queue.arrive(&worker, rig.now);
    assert_eq!(rig.queue.offer(&first, true), Offer::Pending);
    rig.store();
    assert_eq!(rig.queue.offer(&first, false), Offer::Records);

    let second = rig.queue.arrive(&worker, rig.now);
    assert_eq!([false, true].map(|it| rig.queue.offer(&second, it)), [Offer::Unconfirmed, Offer::Records]);
    rig.log.append(1);
    rig.wait(rig.rules.session_timeout / 2);
    assert_eq!(rig.queue.offer(&second, false), Offer::Records);

    let after_an_absence = rig.queue.arrive(&worker, rig.now);
    assert_eq!(rig.queue.offer(&after_an_absence, true), Offer::Pending);
}

#[test]
fn a_letter_is_due_from_when_the_death_is_stored_until_it_is_written() {
    let mut rig = Rig::new(Rules { has_dead_letters: true, ..defaults() }, &[2]);
    rig.take("a", 2);
    rig.queue.acknowledge("a", &[Ack { offsets: 0..2, verdict: Reject }], rig.now).unwrap();
    assert!(!rig.queue.has_doomed());
    rig.store();
    rig.reload();
    let doomed = rig.queue.doomed(10);
    assert_eq!(Vec::from_iter(doomed.iter().flat_map(|one| one.offsets.clone())), [0, 1]);

    // The letter is read and sent back before its writer hears that it is committed.
    rig.queue.requeue(&[1]).unwrap();
    rig.queue.on_letters_written(&doomed);
    assert!(!rig.queue.has_doomed());
    assert_eq!(rig.take("a", 2), [(1, 2, 1)]);
}
