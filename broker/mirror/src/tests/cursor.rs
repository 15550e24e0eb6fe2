use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::mirror::{Audit, Mirrored, Phase};
use raftline_metadata::{Image, Topic};
use raftline_proto::batch::Batch;
use raftline_proto::{LeaderEpoch, MirrorId, Offset, PartitionId, TopicId};
use raftline_replication::{Copied, Leadership};

use super::{WRITER, batch, marker, read, within};
use crate::{Ask, Cursor, Layout, Reading, Route, SourceTopic, Verdict};

const MINUTE: Duration = Duration::from_secs(60);

/// A cursor whose topic keeps tombstones for a minute.
struct Rig {
    cursor: Cursor,
    topic: Topic,
    state: Mirrored,
    source_id: TopicId,
    source_start: Offset,
    uptime: Duration,
}

impl Rig {
    fn after(last: Option<&Batch>) -> Rig {
        let (id, source_id) = (TopicId::from_u128(1), TopicId::from_u128(2));
        let settings = Image::default()
            .settings()
            .of_topic("t", [("delete.retention.ms".into(), "60000".into())].into());
        let led = Leadership { partition: PartitionId::new(id, 0), epoch: LeaderEpoch(0) };
        let end = last.map_or(Offset(0), |last| last.header().end_offset());
        Rig {
            cursor: Cursor::new(led, end, last, Duration::ZERO),
            topic: Topic {
                id,
                name: "t".into(),
                settings: Arc::from(settings),
                partitions: Default::default(),
                deleted: None,
                mirrored: None,
                imported: None,
            },
            state: Mirrored::new(MirrorId::from_u128(3), Some(source_id), Phase::Copying),
            source_id,
            source_start: Offset(0),
            uptime: Duration::ZERO,
        }
    }

    /// Answers questions from `log`, with two batches at most, until there is a verdict.
    fn follow(&mut self, log: &[Batch]) -> Option<Verdict> {
        (0..50).find_map(|_| {
            self.uptime += Duration::from_millis(200);
            let (cursor, uptime) = (&mut self.cursor, self.uptime);
            let Some(question) = cursor.question(uptime) else {
                let leaders = vec![Some(Route { broker: 1, epoch: 0 })];
                let topics =
                    [("t".into(), SourceTopic { id: Some(self.source_id), leaders, ..Default::default() })]
                        .into();
                return cursor.on_layout(&Layout { topics, ..Default::default() }, &self.topic, &self.state);
            };
            match question.ask {
                Ask::Bounds => cursor.on_bounds(question, Offset(0), read(log, Offset(0), 0).end, uptime),
                Ask::Fetch(from) => cursor.on_reading(
                    question,
                    Ok(Reading { start: self.source_start, ..read(log, from, 2) }),
                    (&self.topic, &self.state),
                    uptime,
                    uptime,
                ),
            }
        })
    }

    fn append(&mut self, log: &[Batch]) -> Copied {
        match self.follow(log) {
            Some(Verdict::Append(copied)) => copied,
            other => panic!("{other:?}"),
        }
    }

    fn failure(&mut self, log: &[Batch]) -> String {
        match self.follow(log) {
            Some(Verdict::Fail(why)) => why,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_new_leader_goes_on_only_from_a_batch_that_the_source_still_has() {
    let log = [batch(0, "a=1"), batch(1, "a=2"), batch(2, "a=3")];
    let copied = Rig::after(Some(&log[1])).append(&log);
    assert_eq!((copied.from, copied.batches.len(), copied.until), (Offset(2), 1, Offset(3)));

    let rewritten = [log[0].clone(), batch(1, "b=1"), log[2].clone()];
    assert!(Rig::after(Some(&log[1])).failure(&rewritten).contains("other records before offset 2"));
    assert!(Rig::after(Some(&log[1])).failure(&log[..1]).contains("ends at 1 there, and at 2 here"));
}

#[test]
fn a_copy_that_ends_where_its_source_was_trimmed_into_a_batch_starts_afresh() {
    let (filler, log) = (Batch::empty(Offset(0), LeaderEpoch(0)), [batch(0, "a=1 a=2")]);
    let mut rig = Rig { source_start: Offset(1), ..Rig::after(Some(&filler)) };
    assert!(matches!(rig.follow(&log), Some(Verdict::CopyAfresh(_))));
}

#[test]
fn a_topic_that_only_has_the_name_is_not_copied() {
    let mut rig = Rig { source_id: TopicId::from_u128(9), ..Rig::after(None) };
    assert!(rig.failure(&[batch(0, "a=1")]).contains("another has its name"));
}

#[test]
fn a_gap_needs_an_audit_only_once_the_copy_is_further_behind_than_tombstones_last() {
    let log = [batch(0, "a=1"), batch(5, "b=1"), batch(9, "c=1")];
    let mut rig = Rig::after(None);
    rig.append(&log[..1]);
    assert!(!rig.append(&log[..2]).needs_audit);

    rig.uptime += MINUTE;
    assert!(matches!(rig.follow(&log), Some(Verdict::Audit)));
    rig.state.audit = Audit::Needed;
    let copied = rig.append(&log);
    assert_eq!((copied.needs_audit, copied.until), (true, Offset(10)));
}

#[test]
fn a_gap_may_hide_the_marker_of_a_transaction_whose_records_the_source_has_not_lately_had() {
    let sure_of = |source: &[Batch]| {
        let mut rig = Rig::after(None);
        rig.append(&[within(0, "a=1")]);
        (rig.uptime, rig.state.audit) = (rig.uptime + MINUTE, Audit::Needed);
        rig.append(source).sure_of
    };
    assert_eq!(sure_of(&[within(0, "a=1"), marker(3, false)]), Some(vec![WRITER.id]));
    assert_eq!(sure_of(&[within(4, "a=2"), marker(5, true)]), Some(vec![]));
}

#[test]
fn a_log_that_was_rewound_into_a_batch_of_its_own_is_compared_with_the_source() {
    let mut rig = Rig::after(None);
    rig.cursor = Cursor::new(rig.cursor.led(), Offset(1), None, rig.uptime);
    assert!(matches!(rig.follow(&[batch(0, "a=1"), batch(1, "a=2")]), Some(Verdict::Audit)));
}
