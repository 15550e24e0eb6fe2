use raftline_metadata::mirror::{Audit, Mirror, Mirrored, Phase, SOURCE_CLUSTER_SETTING};
use raftline_metadata::{Broker, BrokerState, Delta, Image, Level, Reason, Record, SoftDeletion, Topic};
use raftline_proto::internal::{CopyState, GroupCopy, MirrorSet, OffsetCopy, TopicShape};
use raftline_proto::v1::{AbortedByPromotion, MirrorSpec, Promotion};
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, IncarnationId, MirrorId, Offset, TopicId,
};

use crate::groups::Sent;
use crate::{SourceSetting, SourceTopic, Survey, loops, promotion, topics};

const TOPIC: TopicId = TopicId::from_u128(1);

fn broker() -> Broker {
    Broker {
        id: BrokerId(1),
        epoch: BrokerEpoch(1),
        directory: DirectoryId::from_u128(1),
        incarnation: IncarnationId::from_u128(1),
        address: String::new(),
        listeners: Default::default(),
        rack: None,
        state: BrokerState::Active,
        reason: Reason::CaughtUp,
        ailment: None,
        draining: false,
    }
}

/// A cluster with a mirror in reverse, and a topic of one partition.
struct Rig {
    image: Image,
    mirror: Mirror,
}

impl Rig {
    fn new(cluster: u128, source_cluster: u128, policy: &str, phase: Option<Phase>) -> Rig {
        let (id, source_cluster_id) =
            (MirrorId::from_u128(5), ClusterId::from_u128(source_cluster).to_string());
        let spec = Some(MirrorSpec { reverse: true, set_aside: true, ..Default::default() });
        let mirror =
            Mirror::from_wire(MirrorSet { id: id.to_bytes(), spec, source_cluster_id, ..Default::default() })
                .unwrap();
        let records = [
            Record::ClusterFounded { id: ClusterId::from_u128(cluster), level: Level::NEWEST },
            Record::BrokerSet(broker()),
            Record::TopicSet {
                id: TOPIC,
                name: "t".into(),
                settings: [("cleanup.policy".into(), policy.into())].into(),
            },
            Record::PartitionsAdded { topic: TOPIC, replicas_each: 1, replicas: vec![BrokerId(1)] },
            Record::MirrorSet(mirror.clone().into()),
            Record::TopicMirrored(
                TOPIC,
                phase.map(|phase| Mirrored::new(id, Some(TopicId::from_u128(2)), phase)),
            ),
        ];
        let mut image = Image::default();
        image.apply_records(&records, &mut Delta::default()).unwrap();
        Rig { image, mirror }
    }

    fn topic(&self) -> &Topic {
        self.image.topic(TOPIC).unwrap()
    }

    /// `open` has the first offset of each open transaction.
    fn survey(&self, start: u64, end: u64, open: &[u64]) -> Survey {
        let open_transactions = open
            .iter()
            .map(|&first_offset| AbortedByPromotion { first_offset, ..Default::default() })
            .collect();
        let state = CopyState {
            topic_id: TOPIC.to_bytes(),
            start,
            end,
            is_settled: true,
            open_transactions,
            ..Default::default()
        };
        let mut survey = Survey::default();
        survey.add(&self.image, BrokerId(1), vec![state]);
        survey
    }

    /// The source was promoted at offset 10, and aborted a transaction from offset 7.
    fn reverse(&self, survey: &Survey) -> Result<Mirrored, String> {
        let source = SourceTopic { leaders: vec![None], ..Default::default() };
        let promotion = Promotion {
            source_topic_id: TOPIC.to_bytes(),
            end_offsets: vec![10],
            stable_offsets: vec![7],
            ..Default::default()
        };
        let mark =
            topics::take_over(&self.image, &self.mirror, self.topic(), &source, Some(&promotion), survey)?;
        Ok(Mirrored::from_wire(&mark.unwrap().state.unwrap()).unwrap())
    }
}

#[test]
fn a_reversal_waits_for_open_transactions_and_goes_back_to_the_first_that_the_source_aborted() {
    let rig = Rig::new(1, 2, "delete", None);
    assert!(rig.reverse(&rig.survey(0, 12, &[11])).unwrap_err().contains("a transaction is open here"));
    let state = rig.reverse(&rig.survey(0, 12, &[])).unwrap();
    assert_eq!((state.phase, state.audit), (Phase::Rewinding([Offset(7)].into()), Audit::NotNeeded));
}

#[test]
fn what_a_reversal_sets_aside_is_named_from_the_first_transaction_that_the_source_aborted() {
    let rig = Rig::new(1, 2, "delete", None);
    let named = |stable| {
        let promotion =
            Promotion { end_offsets: vec![10], stable_offsets: vec![stable], ..Default::default() };
        String::from_iter(topics::beyond(&promotion, &rig.survey(0, 12, &[]).of(rig.topic()).unwrap()))
    };
    assert_eq!(named(10), "partition 0 has offsets 10 to 11 here");
    assert_eq!(
        named(7),
        "partition 0 has transactions from offset 7 on that the promotion aborted, and offsets 10 to 11 here"
    );
}

#[test]
fn a_compacted_topic_that_sets_records_aside_is_compared_with_its_source() {
    let rig = Rig::new(1, 2, "compact", None);
    let audits = [10, 12].map(|end| rig.reverse(&rig.survey(0, end, &[])).unwrap().audit);
    assert_eq!(audits, [Audit::NotNeeded, Audit::Needed]);
}

#[test]
fn of_two_clusters_that_copy_each_other_just_one_gives_way_and_only_while_it_is_empty() {
    let gives_way = |own, other, end| {
        let rig = Rig::new(own, other, "delete", Some(Phase::Copying));
        let names = |cluster| {
            let value = ClusterId::from_u128(cluster).to_string();
            loops::follows_this_cluster(
                &rig.image,
                &[SourceSetting { name: SOURCE_CLUSTER_SETTING.into(), value, is_own: false }],
            )
        };
        assert!(names(own) && !names(3));
        loops::give_way(&rig.image, &rig.mirror, rig.topic(), &rig.survey(0, end, &[])).is_some()
    };
    assert_eq!([gives_way(1, 2, 0), gives_way(2, 1, 0), gives_way(2, 1, 1)], [false, true, false]);
}

#[test]
fn a_copy_whose_source_was_recreated_is_replaced_only_if_it_has_no_records() {
    let rig = Rig::new(1, 2, "delete", Some(Phase::Failed("replaced".into())));
    let source = |id| SourceTopic { id: Some(TopicId::from_u128(id)), ..Default::default() };
    assert_eq!([2, 3].map(|id| topics::is_orphaned(&rig.mirror, rig.topic(), &source(id))), [false, true]);
    let is_replaced = |(start, end)| {
        topics::replace_if_empty(rig.topic(), TopicShape::default(), &rig.survey(start, end, &[])).is_some()
    };
    assert_eq!([(0, 0), (4, 4), (3, 4)].map(is_replaced), [true, true, false]);
}

#[test]
fn a_copy_that_leaves_its_mirror_is_promoted_with_its_open_transactions_aborted() {
    let rig = Rig::new(1, 2, "delete", Some(Phase::Sealed));
    let (sealed, survey) = (rig.topic().as_copy().unwrap(), rig.survey(0, 9, &[6, 4]));
    let leaving = Mirrored { is_leaving: true, ..sealed.clone() };
    assert_eq!(promotion::let_go(rig.topic(), sealed, &survey), None);
    assert_eq!(topics::next_step(rig.topic(), &leaving, &survey, false), None);
    let state = promotion::let_go(rig.topic(), &leaving, &survey).unwrap().state.unwrap();
    assert_eq!((state.ends, state.stable, state.aborted), (vec![9], vec![4], vec![2]));
}

#[test]
fn a_promotion_whose_topic_is_copied_again_does_not_advise_to_force_the_empty_copy() {
    let mut rig = Rig::new(1, 2, "compact", Some(Phase::Failed("it differs".into())));
    let promotion = promotion::Promotion::new(&rig.image, &rig.mirror, &[], false).unwrap();
    assert!(promotion.check_phases(&rig.image, false).unwrap_err().help.unwrap().contains("--force"));
    let deleted = Record::TopicSoftDeleted(TOPIC, SoftDeletion { unix_ms: 0, is_held: false });
    rig.image.apply_records(&[deleted], &mut Delta::default()).unwrap();
    let refusal = promotion.check_phases(&rig.image, false).unwrap_err();
    assert!(refusal.message.contains("is being copied again") && !refusal.help.unwrap().contains("--force"));
}

#[test]
fn a_dry_run_does_not_count_as_sending_a_group() {
    let (mut sent, offsets) =
        (Sent::default(), vec![OffsetCopy { topic_id: TOPIC.to_bytes(), ..Default::default() }]);
    sent.on_copied(GroupCopy { group: "g".into(), offsets, dry_run: true });
    assert_eq!(sent.group_count(), 0);
}
