//! What is left of a search, and how it is shared out. There is no I/O here.
//!
//! The ranges that are left stand in *lanes*. Each lane has one step under way at a time, for the ranges at its front,
//! so the matches of a partition stay in order. A range moves on only as its matches are handed to the caller, which
//! makes every response a place to resume from.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use prost::Message;
use raftline_metadata::Topic;
use raftline_proto::internal::{OffsetRange, ScanResponse, SearchPlace};
use raftline_proto::{Error, ErrorCode, v1};

const PLACE_VERSION: u32 = 1;
/// A leader reads for one lane while it searches for another.
const LANES_PER_LEADER: usize = 3;
const MAX_LANES: usize = 16;
const RANGES_PER_STEP: usize = 512;

pub struct Plan {
    topic_id: Bytes,
    lanes: Vec<VecDeque<OffsetRange>>,
    total_offsets: u64,
    searched_bytes: u64,
}

impl Plan {
    pub fn new(topic: &Topic, mut ranges: Vec<OffsetRange>) -> Plan {
        ranges.retain(|range| range.from < range.until);
        let total_offsets = offsets_in(&ranges);
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for range in ranges {
            by_leader
                .entry(topic.partition(range.partition).and_then(|it| it.leader))
                .or_default()
                .push(range);
        }
        let shares =
            by_leader.values().flat_map(|ranges| ranges.chunks(ranges.len().div_ceil(LANES_PER_LEADER)));
        let mut lanes = vec![VecDeque::new(); MAX_LANES];
        shares.enumerate().for_each(|(index, share)| lanes[index % MAX_LANES].extend(share));
        lanes.retain(|lane| !lane.is_empty());
        Plan { topic_id: topic.id.to_bytes(), lanes, total_offsets, searched_bytes: 0 }
    }

    pub fn resumed(topic: &Topic, place: &[u8]) -> Result<Plan, Error> {
        let invalid =
            |message| Error::new(ErrorCode::InvalidRequest, message).with_help("begin the search again");
        let place = SearchPlace::decode(place).ok().filter(|place| place.version == PLACE_VERSION);
        let place = place.ok_or_else(|| invalid("`resume` is not from a response of a search"))?;
        let mut seen = BTreeSet::new();
        let fits =
            |range: &OffsetRange| topic.partition(range.partition).is_some() && seen.insert(range.partition);
        if place.topic_id != topic.id.to_bytes() || !place.ranges.iter().all(fits) {
            return Err(invalid(
                "`resume` is from a search of another topic, or of an earlier one with this name",
            ));
        }
        let SearchPlace { ranges, total_offsets, searched_bytes, .. } = place;
        Ok(Plan { total_offsets, searched_bytes, ..Plan::new(topic, ranges) })
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The ranges for a lane's next step. There are none once it is done.
    pub fn step(&self, lane: usize) -> Vec<OffsetRange> {
        self.lanes[lane].iter().take(RANGES_PER_STEP).copied().collect()
    }

    /// Takes up to `max` of a step's matches. The others are left to be found again.
    pub fn take(&mut self, lane: usize, answer: ScanResponse, max: usize) -> Vec<v1::Record> {
        let (lane, mut records) = (&mut self.lanes[lane], Vec::new());
        self.searched_bytes = self.searched_bytes.saturating_add(answer.read_bytes);
        for (range, scanned) in lane.iter_mut().zip(answer.ranges) {
            let room = max - records.len();
            range.from =
                scanned.records.get(room).map_or(scanned.next_offset, |first_left| first_left.offset);
            records.extend(scanned.records.into_iter().take(room));
        }
        while lane.pop_front_if(|range| range.from >= range.until).is_some() {}
        records
    }

    pub fn response(&self, records: Vec<v1::Record>) -> v1::SearchResponse {
        let Plan { total_offsets, searched_bytes, .. } = *self;
        let ranges = self.lanes.iter().flatten().filter(|range| range.from < range.until);
        let ranges: Vec<_> = ranges.copied().collect();
        let (done, searched_offsets) = (ranges.is_empty(), total_offsets.saturating_sub(offsets_in(&ranges)));
        let topic_id = self.topic_id.clone();
        let place = SearchPlace { version: PLACE_VERSION, topic_id, ranges, total_offsets, searched_bytes };
        v1::SearchResponse {
            records,
            progress: Some(v1::SearchProgress { searched_offsets, total_offsets, searched_bytes }),
            resume: place.encode_to_vec().into(),
            done,
        }
    }

    pub fn is_done(&self) -> bool {
        self.lanes.iter().all(VecDeque::is_empty)
    }
}

fn offsets_in(ranges: &[OffsetRange]) -> u64 {
    ranges.iter().fold(0, |sum, range| sum.saturating_add(range.until - range.from))
}
