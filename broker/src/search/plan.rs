//! What is left of a search, and how it is shared out. There is no I/O here.
//!
//! The ranges that are left stand in *lanes*. Each lane has one step under way at a time, for the ranges at its front,
//! so the matches of a partition stay in order. A range moves on only as its matches are handed to the caller, which
//! makes every response a place to resume from.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use prost::Message;
use raftline_metadata::Topic;
use raftline_proto::internal::{OffsetRange, ScanResponse, SearchPlace};
use raftline_proto::{Error, ErrorCode, v1};

const PLACE_VERSION: u32 = 1;
/// A leader reads for one lane while it searches for another.
const LANES_PER_LEADER: usize = 3;
const MAX_LANES: usize = 16;
const RANGES_PER_STEP: usize = 512;

#[derive(Default)]
pub struct Plan {
    lanes: Vec<VecDeque<OffsetRange>>,
    /// The partitions whose ranges are not known yet.
    waiting: Vec<u32>,
    progress: v1::SearchProgress,
}

/// What the leaders of some partitions have said of their ranges.
#[derive(Default)]
pub struct Located {
    pub ranges: Vec<OffsetRange>,
    pub held_offsets: u64,
    pub waiting: Vec<u32>,
}

impl Plan {
    /// Only while no lane has anything left.
    pub fn add(&mut self, topic: &Topic, Located { mut ranges, held_offsets, waiting }: Located) {
        ranges.retain(|range| range.from < range.until);
        self.progress.total_offsets = self.progress.total_offsets.saturating_add(offsets_in(&ranges));
        self.progress.held_offsets = self.progress.held_offsets.saturating_add(held_offsets);
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for range in ranges {
            by_leader
                .entry(topic.partition(range.partition).and_then(|it| it.leader))
                .or_default()
                .push(range);
        }
        let shares =
            by_leader.values().flat_map(|ranges| ranges.chunks(ranges.len().div_ceil(LANES_PER_LEADER)));
        (self.lanes, self.waiting) = (vec![VecDeque::new(); MAX_LANES], waiting);
        shares.enumerate().for_each(|(index, share)| self.lanes[index % MAX_LANES].extend(share));
        self.lanes.retain(|lane| !lane.is_empty());
    }

    pub fn resumed(topic: &Topic, place: &[u8]) -> Result<Plan, Error> {
        let invalid =
            |message| Error::new(ErrorCode::InvalidRequest, message).with_help("begin the search again");
        let place = SearchPlace::decode(place).ok().filter(|place| place.version == PLACE_VERSION);
        let SearchPlace { topic_id, ranges, waiting, progress, .. } =
            place.ok_or_else(|| invalid("`resume` is not from a response of a search"))?;
        let mut seen = BTreeSet::new();
        let mut partitions = ranges.iter().map(|range| range.partition).chain(waiting.iter().copied());
        if topic_id != topic.id.to_bytes()
            || !partitions.all(|it| topic.partition(it).is_some() && seen.insert(it))
        {
            return Err(invalid(
                "`resume` is from a search of another topic, or of an earlier one with this name",
            ));
        }
        let mut plan = Plan::default();
        plan.add(topic, Located { ranges, held_offsets: 0, waiting });
        Ok(Plan { progress: progress.unwrap_or_default(), ..plan })
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The partitions to locate next. There are none until the lanes are done, so that they hold no others up.
    pub fn due_to_locate(&self) -> &[u32] {
        if self.lanes.iter().all(VecDeque::is_empty) { &self.waiting } else { &[] }
    }

    /// The ranges for a lane's next step. There are none once it is done.
    pub fn step(&self, lane: usize) -> Vec<OffsetRange> {
        self.lanes[lane].iter().take(RANGES_PER_STEP).copied().collect()
    }

    /// Takes up to `max` of a step's matches. The others are left to be found again.
    pub fn take(&mut self, lane: usize, answer: ScanResponse, max: usize) -> Vec<v1::Record> {
        let (lane, mut records) = (&mut self.lanes[lane], Vec::new());
        let v1::SearchProgress { searched_bytes, deleted_offsets, .. } = &mut self.progress;
        *searched_bytes = searched_bytes.saturating_add(answer.read_bytes);
        *deleted_offsets = deleted_offsets.saturating_add(answer.deleted_offsets);
        for (range, scanned) in lane.iter_mut().zip(answer.ranges) {
            let room = max - records.len();
            range.from =
                scanned.records.get(room).map_or(scanned.next_offset, |first_left| first_left.offset);
            records.extend(scanned.records.into_iter().take(room));
        }
        while lane.pop_front_if(|range| range.from >= range.until).is_some() {}
        records
    }

    pub fn response(&self, topic: &Topic, records: Vec<v1::Record>) -> v1::SearchResponse {
        let ranges = self.lanes.iter().flatten().filter(|range| range.from < range.until);
        let (ranges, waiting) = (Vec::from_iter(ranges.copied()), self.waiting.clone());
        let progress = Some(v1::SearchProgress {
            searched_offsets: self.progress.total_offsets.saturating_sub(offsets_in(&ranges)),
            waiting_partitions: waiting.len() as u32,
            ..self.progress
        });
        let place =
            SearchPlace { version: PLACE_VERSION, topic_id: topic.id.to_bytes(), ranges, waiting, progress };
        v1::SearchResponse { records, progress, resume: place.encode_to_vec().into(), done: self.is_done() }
    }

    pub fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.lanes.iter().all(VecDeque::is_empty)
    }
}

fn offsets_in(ranges: &[OffsetRange]) -> u64 {
    ranges.iter().fold(0, |sum, range| sum.saturating_add(range.until - range.from))
}
