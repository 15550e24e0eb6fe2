//! Brokers that run, but are sick.

use raftline_metadata::Ailment;

use super::*;
use crate::ailments::FIRST_PROBATION;

const YEAR_MS: i64 = 365 * 86_400_000;
const SECOND: Duration = Duration::from_secs(1);
const WELL: Symptoms =
    Symptoms { disk_delay: Duration::from_millis(5), disk_is_full: false, wall_unix_ms: 0 };
const FULL: Symptoms = Symptoms { disk_is_full: true, ..WELL };
const AHEAD: Symptoms = Symptoms { wall_unix_ms: YEAR_MS, ..WELL };

fn slow(ms: u64) -> Symptoms {
    Symptoms { disk_delay: Duration::from_millis(ms), ..WELL }
}

impl Cluster {
    /// Lets time pass while brokers 1 to 3 report these, with each clock as an error. Returns their ailments.
    fn suffer(&mut self, time: Duration, all: [Symptoms; 3]) -> [Option<Ailment>; 3] {
        for _ in 0..time.as_millis() / 100 {
            for (id, symptoms) in (1..).zip(all) {
                let wall_unix_ms = self.now.unix_ms + symptoms.wall_unix_ms;
                self.tell(id, Event::Symptoms(Symptoms { wall_unix_ms, ..symptoms }));
            }
            self.pass(Duration::from_millis(100), &[1, 2, 3]);
        }
        [1, 2, 3].map(|id| self.image.broker(BrokerId(id)).unwrap().ailment)
    }

    fn agreed_origin_ms(&self) -> Option<i64> {
        self.effects.iter().rev().find_map(|effect| match effect {
            Effect::AgreedTime { origin_ms } => Some(*origin_ms),
            _ => None,
        })?
    }
}

#[test]
fn a_sick_leader_gives_way_and_is_taken_back_once_it_has_been_well_for_a_while() {
    for (symptoms, ailment) in
        [(slow(4000), Ailment::DiskSlow), (FULL, Ailment::DiskFull), (AHEAD, Ailment::WrongClock)]
    {
        let mut cluster = Cluster::with_partition(&[]);
        assert_eq!(cluster.suffer(3 * SECOND, [symptoms, WELL, WELL]), [Some(ailment), None, None]);
        assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
        assert_eq!(cluster.suffer(FIRST_PROBATION - SECOND, [WELL; 3])[0], Some(ailment));
        assert_eq!(cluster.suffer(2 * SECOND, [WELL; 3]), [None; 3]);
        cluster.propose(2, cluster.isr(&[1, 2, 3]));
        cluster.suffer(6 * SECOND, [WELL; 3]);
        assert_eq!(cluster.state(), "leader 1, isr [1, 2, 3]");
    }
}

#[test]
fn a_relapse_doubles_the_probation() {
    let mut cluster = Cluster::with_partition(&[]);
    for ailment in [None, Some(Ailment::DiskFull)] {
        cluster.suffer(SECOND, [FULL, WELL, WELL]);
        assert_eq!(cluster.suffer(FIRST_PROBATION + SECOND, [WELL; 3])[0], ailment);
    }
}

#[test]
fn a_slow_day_for_every_disk_moves_nothing() {
    let mut cluster = Cluster::with_partition(&[]);
    assert_eq!(cluster.suffer(30 * SECOND, [slow(5000), slow(2000), slow(3000)]), [None; 3]);
    assert_eq!(cluster.suffer(SECOND, [slow(60_000); 3]), [Some(Ailment::DiskHung); 3]);
    assert_eq!((cluster.state().as_str(), cluster.first().epoch.0), ("leader 1, isr [1, 2, 3]", 0));
}

#[test]
fn a_sick_replica_stays_in_sync_while_the_minimum_needs_it() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.propose(1, cluster.isr(&[1, 2]));
    cluster.suffer(SECOND, [slow(4000), WELL, WELL]);
    assert_eq!(cluster.state(), "leader 2, isr [1, 2]");
    cluster.propose(2, cluster.isr(&[1, 2, 3]));
    assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
}

#[test]
fn a_sick_replica_leaves_once_a_lower_minimum_no_longer_needs_it() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.propose(1, cluster.isr(&[1, 2]));
    cluster.suffer(SECOND, [FULL, WELL, WELL]);
    assert_eq!(cluster.state(), "leader 2, isr [1, 2]");
    cluster.configure(&[("min.insync.replicas", "1")]).unwrap();
    assert_eq!(cluster.state(), "leader 2, isr [2]");
}

#[test]
fn the_time_is_that_of_most_brokers_and_there_is_none_without_a_majority() {
    let mut cluster = Cluster::new(3);
    cluster.suffer(SECOND, [WELL, AHEAD, WELL]);
    assert_eq!(cluster.agreed_origin_ms(), Some(0));
    cluster.suffer(SECOND, [AHEAD, AHEAD, AHEAD]);
    assert_eq!(cluster.agreed_origin_ms(), Some(YEAR_MS));
    let behind = Symptoms { wall_unix_ms: -YEAR_MS, ..WELL };
    assert_eq!(
        cluster.suffer(5 * SECOND, [AHEAD, behind, Symptoms { wall_unix_ms: 2 * YEAR_MS, ..WELL }]),
        [None; 3]
    );
    assert_eq!(cluster.agreed_origin_ms(), None);
}

#[test]
fn nobody_gives_way_at_level_one() {
    assert_eq!(Cluster::at_level_one(3).suffer(SECOND, [FULL, WELL, WELL]), [None; 3]);
}
