//! How topics leave a mirror.

use raftline_metadata::mirror::{Fork, Handover, Mirrored, Phase};
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::internal::{
    EmptyCopy, MirrorChange, MirrorEdit, MirrorSet, TopicMark, TopicMarks, TopicShape, TopicShapes,
};

use super::*;

const MIRROR: MirrorId = MirrorId::from_u128(5);

fn shape(id: TopicId) -> TopicShape {
    TopicShape { name: "t".into(), topic_id: id.to_bytes(), partitions: 1, ..Default::default() }
}

fn promoted() -> Phase {
    Phase::Promoted([Handover::default()].into())
}

impl Cluster {
    fn with_copy() -> Cluster {
        let mut cluster = Cluster::new(3);
        let spec = Some(v1::MirrorSpec { from: vec!["source:9092".into()], ..Default::default() });
        let mirror = MirrorSet { id: MIRROR.to_bytes(), name: "m".into(), spec, ..Default::default() };
        cluster.change_mirror(Kind::Create(mirror)).unwrap();
        cluster.change_mirror(Kind::Shapes(TopicShapes { topics: vec![shape(FIRST.topic)] })).unwrap();
        cluster
    }

    fn change_mirror(&mut self, kind: Kind) -> Result<Reply, Error> {
        self.ask(Command::Mirror(
            MirrorChange { mirror_id: MIRROR.to_bytes(), user: None, kind: Some(kind) }.into(),
        ))
    }

    fn mirrored(&self) -> Mirrored {
        self.image.stored_topic(FIRST.topic).unwrap().mirrored.as_deref().unwrap().clone()
    }

    fn mark(&self, phase: Phase, closes: bool) -> Kind {
        let (topic_id, old) = (FIRST.topic.to_bytes(), self.mirrored());
        let (serial, state) = (old.serial, Some(Mirrored { phase, ..old }.to_wire()));
        Kind::Marks(TopicMarks {
            marks: vec![TopicMark { topic_id, serial, state, cause: "moves on".into(), partitions: 1 }],
            closes,
        })
    }

    fn enter(&mut self, phase: Phase) -> Result<Reply, Error> {
        self.change_mirror(self.mark(phase, false))
    }

    fn write_refusal(&self) -> Option<ErrorCode> {
        self.image
            .check_not_a_copy(self.image.topic(FIRST.topic).unwrap(), "write to")
            .err()
            .map(|error| error.code)
    }
}

#[test]
fn a_copy_that_is_restored_under_another_name_can_only_be_promoted_and_then_has_no_mirror() {
    let mut cluster = Cluster::with_copy();
    cluster.delete("t", false).unwrap();
    cluster.restore("t", None, "t").unwrap();
    assert_eq!(cluster.write_refusal(), Some(ErrorCode::Refused));

    cluster.delete("t", false).unwrap();
    cluster.restore("t", None, "old").unwrap();
    assert_eq!(cluster.write_refusal(), Some(ErrorCode::Unavailable));
    cluster.enter(Phase::Copying).unwrap_err();
    let promotion = cluster.mark(promoted(), false);
    [promotion.clone(), promotion].into_iter().for_each(|repeat| _ = cluster.change_mirror(repeat).unwrap());
    assert_eq!((cluster.write_refusal(), cluster.image.mirrored_by(MIRROR).count()), (None, 0));
}

#[test]
fn a_promoted_topic_that_is_restored_under_another_name_keeps_its_handovers_and_leaves_the_mirror() {
    let mut cluster = Cluster::with_copy();
    [Phase::Sealed, promoted()].into_iter().for_each(|phase| _ = cluster.enter(phase).unwrap());
    cluster.delete("t", false).unwrap();
    cluster.restore("t", None, "old").unwrap();
    assert_eq!((cluster.mirrored().phase, cluster.image.mirrored_by(MIRROR).count()), (promoted(), 0));
}

#[test]
fn an_empty_copy_is_replaced_only_in_the_state_in_which_it_was_found_empty() {
    let (mut cluster, new) = (Cluster::with_copy(), TopicId::from_u128(9));
    let replacement = |cluster: &Cluster| {
        let (topic_id, serial) = (FIRST.topic.to_bytes(), cluster.mirrored().serial);
        Kind::EmptyCopy(EmptyCopy { topic_id, serial, successor: Some(shape(new)) })
    };
    let failed = || Phase::Failed("its source was replaced".into());
    cluster.enter(failed()).unwrap();
    let late = replacement(&cluster);
    [Phase::Copying, failed()].into_iter().for_each(|phase| _ = cluster.enter(phase).unwrap());
    cluster.change_mirror(late).unwrap();
    assert_eq!(cluster.image.topic_named("t").unwrap().id, FIRST.topic);
    cluster.change_mirror(replacement(&cluster)).unwrap();
    assert_eq!(cluster.image.topic_named("t").unwrap().id, new);
}

#[test]
fn a_mirror_that_is_promoted_whole_can_be_neither_paused_nor_resumed() {
    let mut cluster = Cluster::with_copy();
    cluster.enter(Phase::Sealed).unwrap();
    cluster.change_mirror(cluster.mark(promoted(), true)).unwrap();
    for paused in [Some(true), Some(false)] {
        let error = cluster.change_mirror(Kind::Edit(MirrorEdit { spec: None, paused })).unwrap_err();
        assert!(error.help.unwrap().contains("mirror delete m"));
    }
}

#[test]
fn a_claimed_topic_begins_a_leader_epoch_and_stops_compacting_as_it_becomes_a_copy() {
    let mut cluster = Cluster::with_copy();
    let compacted =
        TopicShape { set: [("cleanup.policy".into(), "compact".into())].into(), ..shape(FIRST.topic) };
    cluster.change_mirror(Kind::Shapes(TopicShapes { topics: vec![compacted] })).unwrap();
    assert!(cluster.image.topic(FIRST.topic).unwrap().settings.compacts);
    let (topic_id, copy) = (FIRST.topic.to_bytes(), cluster.mirrored());
    let claimed = Mirrored { phase: Phase::Claimed, ..copy.clone() }.to_wire();
    let mut mark = |serial, state, partitions| {
        let marks = vec![TopicMark {
            topic_id: topic_id.clone(),
            serial,
            state,
            cause: "moves on".into(),
            partitions,
        }];
        cluster.change_mirror(Kind::Marks(TopicMarks { marks, closes: false }))
    };
    mark(copy.serial, None, 1).unwrap();
    mark(0, Some(claimed.clone()), 2).expect_err("the claim was decided on another number of partitions");
    mark(0, Some(claimed), 1).unwrap();
    let epoch = |cluster: &Cluster| cluster.image.partition(FIRST).unwrap().1.leader_epoch;
    let fork = Fork { epoch: epoch(&cluster).next(), end: raftline_proto::Offset(0) };
    for phase in [Phase::Copying, Phase::Sealed, promoted()] {
        cluster.enter(phase).unwrap();
        assert_eq!((&cluster.mirrored().forks[..], epoch(&cluster)), (&[fork][..], fork.epoch));
    }
    let settings = &cluster.image.topic(FIRST.topic).unwrap().settings;
    assert!(!settings.compacts && !settings.deletes);
}

#[test]
fn a_copy_takes_no_dead_letters() {
    let mut cluster = Cluster::with_copy();
    cluster.configure(&[("errors.deadletterqueue.topic.name.prefix", "")]).unwrap();
    let refusal = cluster.set_group("g", &[("errors.deadletterqueue.topic.name", "t")]).unwrap_err();
    assert!(refusal.message.contains("read-only copy"), "{refusal}");
}
