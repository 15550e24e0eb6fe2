//! Drives the fetcher by hand, with no runtime.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use raftline_proto::batch::{Batch, BatchBuilder, Compression, HEADER_LEN, set_producer};
use raftline_proto::{self as proto, ErrorCode, PartitionId};

use super::fetcher::{Answer, Call, Fetched, Fetcher, Request, SHUNNED_FOR};
use super::{ConsumerConfig, Reset};
use crate::routes::Route;
use crate::routes::tests::{TOPIC, route};
use crate::{ErrorKind, Position, Result};

struct Rig {
    fetcher: Fetcher,
    now: Duration,
}

impl Rig {
    fn new(config: ConsumerConfig, leaders: &[&str]) -> Self {
        let (mut fetcher, route) = (Fetcher::new(config), route(leaders));
        route.partitions().for_each(|partition| fetcher.assign(&route, partition, Position::Offset(0)));
        Self { fetcher, now: Duration::ZERO }
    }

    /// The calls that start 5 ms later.
    fn calls(&mut self) -> Vec<Call> {
        self.now += Duration::from_millis(5);
        self.fetcher.poll(self.now).calls
    }

    fn call(&mut self) -> Call {
        let [call] = self.calls().try_into().unwrap();
        call
    }

    fn answer(&mut self, call: &Call, partition: u32, batches: Vec<Batch>, error: Option<ErrorCode>) {
        let error = error.map(|code| proto::Error::new(code, code.as_str_name()));
        let fetched = Fetched { partition: id(partition), batches, error };
        self.fetcher.on_answer(call.id, Answer::Fetch(vec![fetched]), self.now);
    }

    fn serve(&mut self, partition: u32, batches: Vec<Batch>, error: Option<ErrorCode>) {
        let call = self.call();
        self.answer(&call, partition, batches, error);
    }

    fn take(&mut self, max: usize) -> Result<Vec<u64>> {
        let mut offsets = Vec::new();
        self.fetcher.take(max, |record| offsets.push(record.offset)).map(|_| offsets)
    }
}

fn id(partition: u32) -> PartitionId {
    PartitionId::new(TOPIC, partition)
}

fn asked(call: &Call) -> Vec<(u32, u64)> {
    let Request::Fetch { partitions, .. } = &call.request else { panic!("{call:?} is no fetch") };
    partitions.iter().map(|(id, offset)| (id.index, *offset)).collect()
}

const ATTRIBUTES_LOW_BYTE: usize = 22;
const LAST_OFFSET_DELTA_LOW_BYTE: usize = 26;

fn altered(offsets: Range<u64>, alter: impl FnOnce(&mut bytes::BytesMut)) -> Batch {
    let mut builder = BatchBuilder::default();
    offsets.clone().for_each(|_| builder.push(0, None, Some(b"v"), &[]));
    let mut bytes = builder.finish(Compression::None, None);
    bytes[..8].copy_from_slice(&offsets.start.to_be_bytes());
    alter(&mut bytes);
    set_producer(&mut bytes, None);
    Batch::split_from(&mut bytes.freeze()).unwrap()
}

fn batch(offsets: Range<u64>) -> Batch {
    altered(offsets, |_| {})
}

#[test]
fn the_position_moves_only_by_what_was_received() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a"]);
    rig.fetcher.seek(id(0), Position::Offset(2));
    rig.serve(0, vec![batch(0..5), batch(5..8)], None);
    assert_eq!((asked(&rig.call()), rig.fetcher.position(id(0))), (vec![(0, 8)], Some(2)));
    assert_eq!((rig.take(2), rig.fetcher.position(id(0))), (Ok(vec![2, 3]), Some(4)));
    assert_eq!(rig.take(9), Ok(vec![4, 5, 6, 7]));
}

#[test]
fn the_end_is_reached_across_gaps_control_batches_and_empty_batches_and_partitions() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a", "a"]);
    rig.fetcher.stop_at(&BTreeMap::from([(id(0), 30), (id(1), 0)]));
    let thinned = altered(3..5, |bytes| bytes[LAST_OFFSET_DELTA_LOW_BYTE] = 6);
    let control = altered(10..11, |bytes| bytes[ATTRIBUTES_LOW_BYTE] = 0x30);
    let emptied = altered(20..30, |bytes| bytes.truncate(HEADER_LEN));
    rig.serve(0, vec![thinned, control, emptied], None);
    assert!(rig.calls().is_empty() && !rig.fetcher.is_at_end());
    assert_eq!(rig.take(9), Ok(vec![3, 4]));
    assert!(rig.fetcher.is_at_end());
}

#[test]
fn records_past_the_end_wait_until_the_end_is_moved() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a"]);
    rig.serve(0, vec![batch(0..4), batch(4..6)], None);
    rig.fetcher.stop_at(&BTreeMap::from([(id(0), 2)]));
    assert_eq!((rig.take(9), rig.fetcher.is_at_end()), (Ok(vec![0, 1]), true));
    rig.fetcher.stop_at(&BTreeMap::from([(id(0), 6)]));
    assert_eq!(asked(&rig.call()), [(0, 2)]);
}

#[test]
fn the_partition_served_last_is_asked_for_last() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a"; 3]);
    rig.serve(0, vec![batch(0..1)], None);
    assert_eq!(asked(&rig.call()), [(1, 0), (2, 0), (0, 1)]);
}

#[test]
fn fetching_waits_while_the_prefetch_is_full() {
    let mut rig = Rig::new(ConsumerConfig::new().prefetch(200), &["a"]);
    rig.serve(0, vec![batch(0..10)], None);
    assert!(rig.calls().is_empty());
    rig.take(10).unwrap();
    assert_eq!(rig.call().request, Request::Fetch { partitions: vec![(id(0), 10)], max_bytes: 100 });
}

#[test]
fn a_seek_drops_what_was_fetched_and_the_answer_that_is_on_its_way() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a"]);
    rig.serve(0, vec![batch(0..5)], None);
    let stale = rig.call();
    rig.fetcher.seek(id(0), Position::Offset(1));
    assert_eq!(asked(&rig.call()), [(0, 1)]);
    rig.answer(&stale, 0, vec![batch(5..9)], None);
    assert_eq!(rig.take(9), Ok(vec![]));
}

#[test]
fn a_paused_partition_gives_nothing_and_resumes_at_its_position() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a", "a"]);
    rig.serve(0, vec![batch(0..5)], None);
    rig.take(2).unwrap();
    rig.fetcher.set_paused(id(0), true);
    assert_eq!((rig.take(9), asked(&rig.call())), (Ok(vec![]), vec![(1, 0)]));
    rig.fetcher.set_paused(id(0), false);
    assert_eq!(asked(&rig.call()), [(1, 0), (0, 2)]);
}

#[test]
fn a_silent_leader_is_left_as_soon_as_the_routes_change() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a"]);
    let unanswered = rig.call();
    rig.fetcher.on_routes(|_| Some(route(&["b"])));
    assert_eq!(&*rig.call().broker, "b");
    assert!(!rig.fetcher.awaits(unanswered.id));
}

#[test]
fn a_failing_partition_rests_while_the_others_go_on() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a", "a"]);
    rig.serve(0, vec![], Some(ErrorCode::NotLeader));
    assert_eq!(asked(&rig.call()), [(1, 0)]);
    assert_eq!(asked(&rig.call()), [(0, 0), (1, 0)]);
}

#[test]
fn a_partition_that_stays_offline_is_reported_and_not_given_up() {
    let mut rig = Rig::new(ConsumerConfig::new().timeout(Duration::from_secs(1)), &[""]);
    rig.calls();
    assert_eq!(rig.take(1), Ok(vec![]));
    rig.now += Duration::from_secs(1);
    rig.calls();
    let error = rig.take(1).unwrap_err();
    assert!(
        error.is_retriable() && error.message().ends_with("unavailable for 1s: the partition has no leader")
    );
    rig.fetcher.on_routes(|_| Some(route(&["a"])));
    assert_eq!(asked(&rig.call()), [(0, 0)]);
}

#[test]
fn a_reset_takes_effect_after_the_records_before_it() {
    for (reset, position) in [(Reset::Start, Position::Start), (Reset::End, Position::End)] {
        let mut rig = Rig::new(ConsumerConfig::new().reset(reset), &["a"]);
        rig.serve(0, vec![batch(0..2)], None);
        rig.serve(0, vec![], Some(ErrorCode::OffsetOutOfRange));
        let lookup = rig.call();
        assert_eq!(lookup.request, Request::Lookup(vec![(id(0), position)]));
        rig.fetcher.on_answer(lookup.id, Answer::Lookup(vec![((id(0), position), Ok(50))]), rig.now);
        assert_eq!((asked(&rig.call()), rig.fetcher.position(id(0))), (vec![(0, 50)], Some(0)));
        assert_eq!((rig.take(9), rig.fetcher.position(id(0))), (Ok(vec![0, 1]), Some(50)));
    }
}

#[test]
fn with_no_reset_a_partition_that_is_out_of_range_waits_for_a_seek() {
    let mut rig = Rig::new(ConsumerConfig::new().reset(Reset::Fail), &["a"]);
    rig.serve(0, vec![], Some(ErrorCode::OffsetOutOfRange));
    assert_eq!(rig.take(1).unwrap_err().kind(), ErrorKind::OffsetOutOfRange);
    assert!(rig.calls().is_empty());
    rig.fetcher.seek(id(0), Position::Offset(7));
    assert_eq!(asked(&rig.call()), [(0, 7)]);
}

#[test]
fn an_unreadable_batch_is_reported_after_the_good_records_and_never_skipped() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a"]);
    let not_gzip = altered(2..4, |bytes| bytes[ATTRIBUTES_LOW_BYTE] = Compression::Gzip as u8);
    rig.serve(0, vec![batch(0..2), not_gzip, batch(4..6)], None);
    assert_eq!(rig.take(9), Ok(vec![0, 1]));
    let error = rig.take(9).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Corrupt && error.message().contains("partition 0 of \"t\" at offset 2")
    );
    assert_eq!((rig.take(9), rig.calls().len()), (Ok(vec![]), 0));
    rig.fetcher.set_paused(id(0), false);
    assert_eq!(asked(&rig.call()), [(0, 2)]);
}

#[test]
fn a_deleted_topic_is_reported_once_and_unassigned() {
    let mut rig = Rig::new(ConsumerConfig::new(), &["a", "b"]);
    rig.fetcher.on_routes(|_| None);
    assert_eq!(rig.take(1).unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!((rig.take(1), rig.fetcher.assignment(), rig.calls().len()), (Ok(vec![]), vec![], 0));
}

#[test]
fn a_consumer_reads_from_the_nearest_replica_and_returns_to_the_leader_for_a_while_if_that_fails() {
    let route =
        std::sync::Arc::new(Route { nearest: vec![Some("near".into())], ..Route::clone(&route(&["far"])) });
    let mut rig = Rig { fetcher: Fetcher::new(ConsumerConfig::new()), now: Duration::ZERO };
    let id = PartitionId::new(TOPIC, 0);
    rig.fetcher.assign(&route, 0, Position::End);
    let call = rig.calls().remove(0);
    assert_eq!(&*call.broker, "far");
    rig.fetcher.on_answer(call.id, Answer::Lookup(vec![((id, Position::End), Ok(7))]), rig.now);
    let call = rig.calls().remove(0);
    assert_eq!(&*call.broker, "near");

    let error = Some(proto::Error::new(ErrorCode::DamagedLog, "its copy is damaged"));
    rig.fetcher.on_answer(
        call.id,
        Answer::Fetch(vec![Fetched { partition: id, batches: Vec::new(), error }]),
        rig.now,
    );
    assert_eq!((&*rig.calls()[0].broker, rig.fetcher.take(1, drop)), ("far", Ok(0)));
    rig.fetcher.on_refreshed(rig.now + SHUNNED_FOR);
    assert_eq!(&*rig.calls()[0].broker, "near");
}
