//! Scenarios for one coordinator. The simulator has it among partitions, groups and faults.

use raftline_metadata::{Delta, Image, Level, Record};
use raftline_proto::ErrorCode::{self, *};
use raftline_proto::batch::Batch;
use raftline_proto::{ClusterId, LeaderEpoch, Offset, TopicId};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const P: PartitionId = PartitionId { topic: TopicId::from_u128(1), index: 0 };

struct Rig {
    core: Coordinator,
    image: Image,
    now: Now,
    log: Vec<Batch>,
    committed: usize,
    is_stalled: bool,
    answers: usize,
    marks: Vec<TransactionResult>,
}

fn fresh() -> Result<ProducerId, Error> {
    Ok(ProducerId(50))
}

impl Rig {
    fn new() -> Rig {
        let mut image = Image::default();
        let records = [
            Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST },
            Record::TopicSet { id: P.topic, name: "t".into(), settings: Default::default() },
            Record::TopicDeleted(P.topic),
        ];
        image.apply_records(&records, &mut Delta::default()).unwrap();
        let (core, now) = (Coordinator::default(), Now::default());
        Rig {
            core,
            image,
            now,
            log: Vec::new(),
            committed: 0,
            is_stalled: false,
            answers: 0,
            marks: Vec::new(),
        }
    }

    fn run(&mut self) {
        let end = |log: &[Batch]| log.last().map_or(Offset(0), |last| last.header().end_offset());
        self.core.tick(&self.image, self.now);
        while let Some((batch, _)) = self.core.poll_write(usize::MAX, self.now) {
            self.log.push(batch.stamp(end(&self.log), LeaderEpoch(0)));
            self.core.on_append(Ok(end(&self.log)), self.now);
        }
        self.committed = if self.is_stalled { self.committed } else { self.log.len() };
        self.core.on_committed(end(&self.log[..self.committed]));
        for effect in self.core.take_effects() {
            match effect {
                Effect::Done(..) => self.answers += 1,
                Effect::Mark { verdict, .. } => self.marks.push(verdict),
            }
        }
    }

    /// A refusal must change nothing.
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Coordinator, &Image, Now) -> Result<T, Error>,
    ) -> Result<T, ErrorCode> {
        let (before, result) = (self.log.len(), call(&mut self.core, &self.image, self.now));
        self.run();
        assert!(result.is_ok() || self.log.len() == before);
        result.map_err(|error| error.code)
    }

    fn init(&mut self, continues: Option<Writer>, instance: u64) -> Result<Writer, ErrorCode> {
        self.call(|core, image, now| {
            core.init("a", Init { timeout: TIMEOUT, continues, instance }, fresh, Ticket(0), image, now)
        })
    }

    fn enlist(&mut self, writer: Writer, join: bool) -> Result<(), ErrorCode> {
        self.call(|core, image, now| core.enlist("a", writer, &[P].into(), join, Ticket(0), image, now))
    }

    fn end(&mut self, writer: Writer, commits: bool, advances: bool) -> Result<Writer, ErrorCode> {
        self.call(|core, _, now| {
            core.end("a", End { writer, commits, advances }, || Ok(ProducerId(100)), Ticket(0), now)
        })
    }

    fn begin(&mut self) -> Writer {
        let writer = self.init(None, 0).unwrap();
        self.enlist(writer, true).map(|()| writer).unwrap()
    }

    /// Returns the one verdict that is on its way.
    fn deliver(&mut self) -> TransactionResult {
        let [verdict] = std::mem::take(&mut self.marks)[..] else { panic!("there is not one verdict") };
        self.core.on_marked("a", verdict, self.now);
        self.run();
        verdict
    }

    fn fail_over(&mut self) {
        self.log.truncate(self.committed);
        let mut loader = Loader::default();
        self.log.iter().for_each(|batch| loader.read(batch).unwrap());
        (self.core, self.is_stalled, self.marks) = (loader.finish(self.now), false, Vec::new());
        self.run();
    }

    fn state(&self) -> Option<State> {
        self.core.describe("a").map(|one| one.state)
    }
}

#[test]
fn no_marker_or_answer_leaves_before_the_decision_is_committed_and_a_successor_finishes_the_markers() {
    let mut rig = Rig::new();
    let writer = rig.begin();
    rig.is_stalled = true;
    rig.end(writer, true, true).unwrap();
    assert_eq!((rig.answers, rig.marks.len()), (2, 0));
    rig.fail_over();
    assert_eq!(rig.state(), Some(State::Open));

    let next = rig.end(writer, true, true).unwrap();
    assert_eq!(rig.enlist(next, true), Err(TransactionBusy));
    rig.fail_over();
    let marker = rig.deliver().marker;
    assert_eq!((marker.writer, marker.commits, rig.state()), (next, true, Some(State::Committed)));
    assert_eq!(
        [rig.end(writer, true, true), rig.end(writer, false, true)],
        [Ok(next), Err(InvalidTransactionState)]
    );
}

#[test]
fn a_deposed_coordinator_takes_no_call_of_an_older_client_for_a_repeat() {
    for ended in [None, Some(true), Some(false)] {
        let mut rig = Rig::new();
        let writer = rig.begin();
        let repeat = |rig: &mut Rig| match ended {
            None => rig.enlist(writer, true),
            Some(commits) => rig.end(writer, commits, false).map(drop),
        };
        repeat(&mut rig).unwrap();
        assert_eq!(rig.answers, 3);
        // Its successor may have ended that transaction, and this call may be the next one's.
        rig.is_stalled = true;
        repeat(&mut rig).unwrap();
        assert_eq!(rig.answers, 3, "{ended:?}");
        rig.is_stalled = false;
        rig.run();
        assert_eq!(rig.answers, 4);
    }
}

#[test]
fn a_new_instance_aborts_what_is_open_and_fences_the_last_but_a_repeat_of_its_call_fences_nobody() {
    let mut rig = Rig::new();
    let old = rig.begin();
    let new = rig.init(None, 9).unwrap();
    assert!(!rig.deliver().marker.commits);
    assert_eq!(rig.enlist(old, true), Err(ProducerFenced));
    assert_eq!(
        [rig.end(old, false, true), rig.end(old, true, false), rig.init(Some(old), 0)],
        [Err(ProducerFenced); 3]
    );
    rig.enlist(new, true).unwrap();
    assert_eq!((rig.init(None, 9), rig.state()), (Ok(new), Some(State::Open)));
}

#[test]
fn a_transaction_times_out_across_a_failover_and_its_producer_can_abort_but_not_commit() {
    for advances in [true, false] {
        let mut rig = Rig::new();
        let writer = rig.begin();
        rig.now = rig.now + TIMEOUT / 2;
        rig.fail_over();
        assert_eq!(rig.core.next_deadline(), Some(TIMEOUT));
        rig.now = rig.now + TIMEOUT / 2;
        rig.run();
        assert_eq!(rig.deliver().marker.writer.epoch, writer.epoch + 1);
        assert_eq!(rig.end(writer, true, advances), Err(ProducerFenced));
        let next = if advances { rig.end(writer, false, true) } else { rig.init(Some(writer), 0) };
        assert_eq!(rig.enlist(next.unwrap(), true), Ok(()));
    }
}

#[test]
fn what_is_outside_a_transaction_or_its_limits_is_refused() {
    let mut rig = Rig::new();
    for timeout in [Duration::ZERO, Duration::from_secs(3600) + Duration::from_millis(1)] {
        let init = Init { timeout, continues: None, instance: 0 };
        assert_eq!(
            rig.call(|core, image, now| core.init("a", init, fresh, Ticket(0), image, now)),
            Err(InvalidTransactionTimeout)
        );
    }
    assert_eq!(rig.enlist(Writer { id: ProducerId(1), epoch: 0 }, true), Err(UnknownProducer));
    let writer = rig.init(None, 0).unwrap();
    assert_eq!(rig.enlist(writer, false), Err(InvalidTransactionState));
    assert_eq!(
        [rig.end(writer, true, true), rig.end(writer, false, false)],
        [Err(InvalidTransactionState); 2]
    );
    // This abort may have overtaken the first write, which must then fail.
    assert_ne!(rig.end(writer, false, true).unwrap(), writer);
    assert_eq!(rig.enlist(writer, true), Err(ProducerFenced));
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id_and_its_last_transaction_keeps_the_old() {
    let mut rig = Rig::new();
    rig.init(None, 0).unwrap();
    rig.core.by_id.get_mut("a").unwrap().writer.epoch = i16::MAX - 2;
    let last = rig.begin();
    let next = rig.end(last, true, true).unwrap();
    assert_eq!((next, rig.end(last, true, true)), (Writer { id: ProducerId(100), epoch: 0 }, Ok(next)));
    assert_eq!(rig.call(|core, _, _| core.owns(last, P, Ticket(0))), Ok(true));
    assert_eq!(rig.deliver().marker.writer, Writer { id: last.id, epoch: i16::MAX });
    assert_eq!(rig.call(|core, _, _| core.owns(last, P, Ticket(0))), Ok(false));
}

#[test]
fn the_epoch_that_is_kept_for_fencing_opens_no_transaction() {
    let mut rig = Rig::new();
    rig.init(None, 0).unwrap();
    rig.core.by_id.get_mut("a").unwrap().writer.epoch = i16::MAX - 2;
    let last = rig.begin();
    rig.now = rig.now + TIMEOUT;
    rig.run();
    let fencing = rig.deliver().marker.writer;
    assert_eq!((fencing.epoch, rig.enlist(fencing, true)), (i16::MAX, Err(ProducerFenced)));
    assert_eq!(rig.end(last, false, true), Ok(Writer { id: ProducerId(100), epoch: 0 }));
}

#[test]
fn an_id_that_is_unused_for_a_week_is_forgotten_in_the_log_too() {
    let mut rig = Rig::new();
    rig.init(None, 0).unwrap();
    rig.now = rig.now + Duration::from_secs(7 * 86_400);
    rig.run();
    rig.fail_over();
    assert_eq!(rig.state(), None);
}

#[test]
fn the_cluster_sets_the_longest_timeout_and_how_long_an_id_is_kept() {
    let mut rig = Rig::new();
    let init = Init { timeout: Duration::from_secs(3600), continues: None, instance: 0 };
    let start =
        |rig: &mut Rig| rig.call(|core, image, now| core.init("a", init, fresh, Ticket(0), image, now));
    assert!(start(&mut rig).is_ok());
    let values = [("transaction.max.timeout.ms", "60000"), ("transactional.id.expiration.ms", "5000")];
    let set = Record::ClusterSettingsSet(values.map(|(name, value)| (name.into(), value.into())).into());
    rig.image.apply_records([&set], &mut Delta::default()).unwrap();
    assert_eq!(start(&mut rig), Err(InvalidTransactionTimeout));
    rig.now = rig.now + Duration::from_secs(5);
    rig.run();
    assert_eq!(rig.state(), None);
}

#[test]
fn a_hold_keeps_new_markers_back_and_waits_for_those_under_way() {
    let (mut rig, time) = (Rig::new(), Duration::from_secs(2));
    let writer = rig.begin();
    let writer = rig.end(writer, true, true).unwrap();
    assert!(!rig.core.hold_markers((1, 1), time, rig.now));
    rig.deliver();
    assert!(rig.core.hold_markers((1, 1), time, rig.now));

    rig.enlist(writer, true).unwrap();
    let writer = rig.end(writer, true, true).unwrap();
    assert!(rig.marks.is_empty() && rig.core.release_markers((1, 1)));
    rig.run();
    rig.deliver();

    // A hold that nobody releases runs out, and says so.
    assert!(rig.core.hold_markers((1, 2), time, rig.now));
    rig.enlist(writer, true).unwrap();
    rig.end(writer, true, true).unwrap();
    rig.now = rig.now + time;
    rig.run();
    assert!(rig.deliver().marker.commits && !rig.core.release_markers((1, 2)));
}
