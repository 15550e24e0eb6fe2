//! Which deleted topics a broker's disk has no room for.
//!
//! They may take a tenth of the disk, and nothing while it runs low. The broker only names those that must go, oldest
//! first. It keeps their logs until the controller has purged them, since a restore may come first.

use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::TopicId;
use raftline_proto::internal::eviction::Reason;
use raftline_storage::DiskUsage;

/// A disk runs low with less than a twentieth free, or less than this if it is large.
const AMPLE_BYTES: u64 = 10 << 30;
/// How long the files of a purged topic may take to go.
const FREED_WITHIN: Duration = Duration::from_secs(5);
const MAX_EVICTIONS: usize = 1000;

#[derive(Debug)]
pub struct DeletedLogs {
    /// The free bytes below which writes are refused.
    reserve: u64,
    /// As of the last review.
    sizes: Vec<(TopicId, u64)>,
    available: u64,
    /// The bytes that purges are about to free, and the uptime until which they count. Without them a low disk would
    /// ask for one topic after another while it waits for the first to go.
    coming: (u64, Duration),
}

impl DeletedLogs {
    pub fn new(reserve: u64) -> DeletedLogs {
        DeletedLogs { reserve, sizes: Vec::new(), available: 0, coming: Default::default() }
    }

    /// What all deleted topics took at the last review.
    pub fn bytes(&self) -> u64 {
        self.sizes.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Whether a topic with this many bytes here would be kept after its deletion, if need be in place of older ones.
    pub fn has_room_for(&self, bytes: u64, disk: DiskUsage) -> bool {
        bytes == 0 || (bytes <= share(disk) && disk.available_bytes + self.bytes() >= self.low_mark(disk))
    }

    /// Returns the topics that must go. `sizes` has the bytes here of each of [`Image::restorable`], in that order.
    pub fn review(
        &mut self,
        image: &Image,
        sizes: Vec<(TopicId, u64)>,
        disk: DiskUsage,
        uptime: Duration,
    ) -> Vec<(TopicId, Reason)> {
        let purged: u64 =
            self.sizes.iter().filter(|(id, _)| image.was_purged(*id)).map(|(_, bytes)| bytes).sum();
        let (earlier, until) = Some(self.coming).filter(|(_, until)| uptime < *until).unwrap_or_default();
        let coming = (earlier + purged).saturating_sub(disk.available_bytes.saturating_sub(self.available));
        self.coming = (coming, if purged > 0 { uptime + FREED_WITHIN } else { until });
        (self.sizes, self.available) = (sizes, disk.available_bytes);
        // The disk has not been measured yet.
        if disk.total_bytes == 0 {
            return Vec::new();
        }
        let is_held =
            |id| image.stored_topic(id).and_then(|topic| topic.deleted).is_some_and(|mark| mark.is_held);
        // One that is too large by itself goes alone, and does not take the older ones with it.
        let (too_large, others): (Vec<_>, Vec<_>) = (self.sizes.iter().copied())
            .filter(|&(id, bytes)| bytes > 0 && !is_held(id))
            .partition(|&(_, bytes)| bytes > share(disk));
        let sum = |topics: &[(TopicId, u64)]| topics.iter().map(|(_, bytes)| bytes).sum::<u64>();
        let (mut kept, mut free) = (sum(&others), disk.available_bytes + coming + sum(&too_large));
        let oldest = others.iter().map_while(|&(id, bytes)| {
            let is_low = free < self.low_mark(disk);
            let reason =
                if kept > share(disk) { Some(Reason::OverShare) } else { is_low.then_some(Reason::LowDisk) };
            (kept, free) = (kept - bytes, free + bytes);
            Some((id, reason?))
        });
        too_large.iter().map(|&(id, _)| (id, Reason::TooLarge)).chain(oldest).take(MAX_EVICTIONS).collect()
    }

    /// It is well above the reserve, so that deleted topics go before any write is refused.
    fn low_mark(&self, disk: DiskUsage) -> u64 {
        (disk.total_bytes / 20).min(AMPLE_BYTES).max(self.reserve.saturating_mul(2))
    }
}

fn share(disk: DiskUsage) -> u64 {
    disk.total_bytes / 10
}

#[cfg(test)]
mod tests {
    use raftline_metadata::{Delta, Level, Record, SoftDeletion};
    use raftline_proto::ClusterId;

    use super::*;

    /// A disk of 1,000 bytes, which runs low below 50, and topics 0, 1 and so on with these sizes.
    struct Rig {
        logs: DeletedLogs,
        image: Image,
        sizes: Vec<u64>,
    }

    fn id(number: usize) -> TopicId {
        TopicId::from_u128(number as u128)
    }

    fn disk(available_bytes: u64) -> DiskUsage {
        DiskUsage { available_bytes, total_bytes: 1000, ..Default::default() }
    }

    impl Rig {
        fn new(sizes: &[u64]) -> Rig {
            let mut rig = Rig { logs: DeletedLogs::new(10), image: Image::default(), sizes: sizes.into() };
            rig.apply(Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST });
            for id in (0..sizes.len()).map(id) {
                rig.apply(Record::TopicSet { id, name: "t".into(), settings: Default::default() });
                rig.apply(Record::TopicSoftDeleted(id, SoftDeletion { unix_ms: 0, is_held: false }));
            }
            rig
        }

        fn apply(&mut self, record: Record) {
            self.image.apply_records([&record], &mut Delta::default()).unwrap();
        }

        fn review(&mut self, disk: DiskUsage, seconds: u64) -> Vec<(TopicId, Reason)> {
            let sizes = (0..).map(id).zip(self.sizes.clone()).filter(|(id, _)| self.image.is_restorable(*id));
            self.logs.review(&self.image, sizes.collect(), disk, Duration::from_secs(seconds))
        }
    }

    #[test]
    fn past_a_tenth_of_the_disk_the_oldest_go_and_one_that_is_too_large_goes_alone() {
        assert_eq!(Rig::new(&[40, 60]).review(disk(500), 0), []);
        let over = [1, 2].map(|number| (id(number), Reason::OverShare));
        assert_eq!(Rig::new(&[0, 10, 40, 30, 60]).review(disk(500), 0), over);
        assert_eq!(Rig::new(&[40, 101, 60]).review(disk(500), 0), [(id(1), Reason::TooLarge)]);
    }

    #[test]
    fn a_low_disk_asks_for_no_more_than_it_needs_while_the_files_of_a_purged_topic_go() {
        let mut rig = Rig::new(&[30, 30, 30]);
        assert_eq!(rig.review(disk(40), 0), [(id(0), Reason::LowDisk)]);
        rig.apply(Record::TopicDeleted(id(0)));
        assert_eq!(rig.review(disk(40), 1), []);
        assert_eq!(rig.review(disk(70), 2), []);
        assert_eq!(rig.review(disk(40), 3), [(id(1), Reason::LowDisk)]);
        rig.apply(Record::TopicDeleted(id(1)));
        assert_eq!(rig.review(disk(40), 4), []);
        assert_eq!(rig.review(disk(40), 9), [(id(2), Reason::LowDisk)]);
    }

    #[test]
    fn nothing_goes_for_a_disk_that_is_not_measured_and_a_held_topic_never_does() {
        let mut rig = Rig::new(&[500]);
        assert_eq!(rig.review(DiskUsage::default(), 0), []);
        rig.apply(Record::TopicSoftDeleted(id(0), SoftDeletion { unix_ms: 0, is_held: true }));
        assert_eq!((rig.review(disk(0), 1), rig.logs.bytes()), (vec![], 500));
    }

    #[test]
    fn the_forecast_for_a_topic_agrees_with_what_its_deletion_brings() {
        for (size, available) in [(100, 500), (101, 500), (10, 20), (10, 19), (0, 0)] {
            let mut before = Rig::new(&[30]);
            before.review(disk(available), 0);
            let goes =
                Rig::new(&[30, size]).review(disk(available), 0).iter().any(|(gone, _)| *gone == id(1));
            assert_eq!(
                before.logs.has_room_for(size, disk(available)),
                !goes,
                "{size} with {available} free"
            );
        }
    }
}
