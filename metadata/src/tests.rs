use raftline_proto::*;
use smallvec::smallvec;

use crate::*;

const ORDERS: TopicId = TopicId::from_u128(7);

fn broker(id: u32) -> Record {
    Record::BrokerSet(Broker {
        id: BrokerId(id),
        epoch: BrokerEpoch(id.into()),
        directory: DirectoryId::from_u128(id.into()),
        incarnation: IncarnationId::from_u128(id.into()),
        address: format!("127.0.0.1:{id}"),
        listeners: [("outside".into(), format!("host:{id}"))].into(),
        rack: (id == 1).then(|| "a".into()),
        state: BrokerState::Active,
        reason: Reason::CaughtUp,
        ailment: None,
        draining: false,
    })
}

fn topic(id: TopicId, name: &str, partitions: usize) -> Vec<Record> {
    let settings = [("retention.ms".into(), "3600000".into())].into();
    let replicas = (0..partitions).flat_map(|_| [BrokerId(1), BrokerId(2)]).collect();
    vec![
        Record::TopicSet { id, name: name.into(), settings },
        Record::PartitionsAdded { topic: id, replicas_each: 2, replicas },
    ]
}

fn entry(image: &Image, records: Vec<Record>) -> Entry {
    Entry {
        unix_ms: 5,
        decided_on: image.offset(),
        changes: vec![Change { cause: "a test".into(), records }],
    }
}

/// Commits `records` through their encoded form.
fn commit(image: &mut Image, records: Vec<Record>) -> Result<Delta, ApplyError> {
    let entry = entry(image, records);
    let decoded = Entry::decode(entry.encode()).unwrap();
    assert_eq!(decoded, entry);
    let mut delta = Delta::default();
    assert!(image.apply(image.offset().next(), &decoded, &mut delta)?);
    Ok(delta)
}

fn cluster() -> Image {
    let mut image = Image::default();
    let founding = vec![
        Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST },
        Record::ControllerElected { id: ControllerId(1), epoch: ControllerEpoch(2) },
        Record::QuorumSet(vec![Voter { id: ControllerId(1), address: "127.0.0.1:9".into() }]),
        broker(1),
        broker(2),
        broker(3),
    ];
    commit(&mut image, founding).unwrap();
    commit(&mut image, topic(ORDERS, "orders", 3)).unwrap();
    image
}

fn set(index: u32, partition: Partition) -> Vec<Record> {
    vec![Record::PartitionsSet { topic: ORDERS, partitions: vec![(index, partition)] }]
}

fn moved() -> Partition {
    Partition {
        leader_epoch: LeaderEpoch(1),
        epoch: PartitionEpoch(1),
        isr: smallvec![BrokerId(3)],
        eligible: smallvec![BrokerId(2)],
        moving: Some(
            Move {
                origin: smallvec![BrokerId(3)],
                target: smallvec![BrokerId(2)],
                cause: "a test".into(),
                is_automatic: false,
            }
            .into(),
        ),
        ..Partition::new(smallvec![BrokerId(3), BrokerId(2)])
    }
}

#[test]
fn a_change_touches_only_what_it_names_and_leaves_older_images_alone() {
    let mut image = cluster();
    let before = image.clone();
    let id = PartitionId::new(ORDERS, 1);
    assert_eq!(commit(&mut image, set(1, moved())).unwrap().partitions, [id]);
    assert_eq!(image.hosted_by(BrokerId(3)).collect::<Vec<_>>(), [id]);
    assert_eq!((image.hosted_count(BrokerId(1)), before.hosted_count(BrokerId(1))), (2, 3));
    assert_eq!(before.partition(id).unwrap().1.leader, Some(BrokerId(1)));
}

#[test]
fn an_entry_decided_on_an_older_image_is_dropped() {
    let mut image = cluster();
    let stale = entry(&image, vec![Record::TopicDeleted(ORDERS)]);
    commit(&mut image, vec![broker(4)]).unwrap();
    let before = image.clone();
    assert_eq!(image.apply(MetadataOffset(9), &stale, &mut Delta::default()), Ok(false));
    assert_eq!(image, before);
}

#[test]
fn an_entry_with_an_invalid_record_changes_nothing() {
    let invalid = [
        set(9, moved()),
        set(0, Partition { leader: Some(BrokerId(2)), ..moved() }),
        set(0, Partition { leader_epoch: LeaderEpoch(0), ..moved() }),
        set(0, Partition { epoch: PartitionEpoch(0), ..moved() }),
        set(0, Partition { eligible: smallvec![BrokerId(3)], ..moved() }),
        set(0, Partition { replicas: smallvec![BrokerId(3), BrokerId(2), BrokerId(99)], ..moved() }),
        set(0, Partition { replicas: smallvec![BrokerId(3)], eligible: smallvec![], ..moved() }),
        vec![Record::BrokerRemoved(BrokerId(1))],
        topic(TopicId::from_u128(8), "orders", 1),
        vec![Record::TopicDeleted(TopicId::from_u128(8))],
        vec![Record::PartitionsAdded { topic: ORDERS, replicas_each: 0, replicas: vec![] }],
    ];
    for records in invalid {
        let mut image = cluster();
        assert!(commit(&mut image, [vec![broker(4)], records.clone()].concat()).is_err(), "{records:?}");
        assert_eq!(image, cluster());
    }
}

#[test]
fn a_deleted_topic_is_remembered_and_its_name_is_free() {
    let mut image = cluster();
    assert_eq!(commit(&mut image, vec![Record::TopicDeleted(ORDERS)]).unwrap().partitions.len(), 3);
    commit(&mut image, topic(TopicId::from_u128(8), "orders", 1)).unwrap();
    assert!(image.was_deleted(ORDERS));
    assert_eq!((image.partition_count(), image.hosted_count(BrokerId(1))), (1, 1));
}

#[test]
fn a_snapshot_of_several_chunks_rebuilds_the_same_image() {
    let mut image = cluster();
    commit(&mut image, set(1, moved())).unwrap();
    commit(&mut image, vec![broker(4), Record::BrokerRemoved(BrokerId(4)), Record::ThrottleSet(Some(9))])
        .unwrap();
    commit(&mut image, topic(TopicId::from_u128(8), "gone", 1)).unwrap();
    commit(&mut image, vec![Record::TopicDeleted(TopicId::from_u128(8))]).unwrap();
    commit(&mut image, topic(TopicId::from_u128(9), "wide", 70_000)).unwrap();
    let chunks: Vec<_> = image.snapshot_chunks().collect();
    assert!(chunks.len() > 1);
    let mut reader = SnapshotReader::default();
    for chunk in chunks {
        reader.push(chunk).unwrap();
    }
    assert!(reader.finish().unwrap() == image);
    assert!(SnapshotReader::default().finish().is_err());
}

#[test]
fn a_newer_level_is_refused() {
    use prost::Message;
    let level = Level(Level::NEWEST.0 + 1);
    let newer = internal::Entry { level: level.0, ..Default::default() }.encode_to_vec();
    assert_eq!(Entry::decode(newer.into()), Err(DecodeError::NewerLevel(level)));
}

#[test]
fn entries_and_snapshots_carry_the_clusters_level_and_not_this_releases() {
    use prost::Message;
    let of_entry = |records| {
        let changes = vec![Change { cause: String::new(), records }];
        let entry = Entry { unix_ms: 0, decided_on: MetadataOffset(0), changes };
        internal::Entry::decode(entry.encode()).unwrap().level
    };
    let of_snapshot = |image: &Image| {
        internal::SnapshotChunk::decode(image.snapshot_chunks().next().unwrap()).unwrap().level
    };
    let founding =
        vec![Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level(1) }, broker(1), broker(2)];
    let old = [founding, topic(ORDERS, "orders", 1)].concat();
    let new =
        vec![Record::GrowthSet { topic: ORDERS, grows: true }, Record::ClusterSettingsSet(Values::new())];
    let mut image = Image::default();
    commit(&mut image, old.clone()).unwrap();
    assert_eq!((of_entry(old), of_snapshot(&image)), (1, 1));
    for record in new.clone() {
        assert!(commit(&mut image, vec![record]).is_err());
    }

    let raise = vec![Record::LevelRaised(Level(2))];
    commit(&mut image, [raise.clone(), new].concat()).unwrap();
    assert_eq!((of_entry(raise.clone()), of_snapshot(&image)), (2, 2));
    assert!(commit(&mut image, raise).is_err());
}

#[test]
fn a_changed_default_touches_only_the_topics_that_take_it_and_survives_a_snapshot() {
    let (mut image, plain) = (cluster(), TopicId::from_u128(8));
    let mut records = topic(plain, "plain", 2);
    records[0] = Record::TopicSet { id: plain, name: "plain".into(), settings: Values::new() };
    records.push(Record::GrowthSet { topic: plain, grows: true });
    commit(&mut image, records).unwrap();
    let values = [("log.retention.ms", "5"), ("added.later", "on")].map(|(k, v)| (k.into(), v.into()));
    let delta = commit(&mut image, vec![Record::ClusterSettingsSet(values.into())]).unwrap();
    assert_eq!(delta.partitions.iter().map(|id| id.topic).collect::<Vec<_>>(), [plain; 2]);
    let retention = |id| image.topic(id).unwrap().settings.retention_age.unwrap().as_millis();
    assert_eq!([ORDERS, plain].map(retention), [3_600_000, 5]);

    let mut reader = SnapshotReader::default();
    image.snapshot_chunks().for_each(|chunk| reader.push(chunk).unwrap());
    assert_eq!(reader.finish().unwrap(), image);
}

#[test]
fn images_that_were_built_apart_share_only_their_equal_topics() {
    let (mut ours, mut theirs, events) = (cluster(), cluster(), TopicId::from_u128(8));
    for image in [&mut ours, &mut theirs] {
        commit(image, topic(events, "events", 2)).unwrap();
    }
    commit(&mut theirs, set(0, moved())).unwrap();
    let before = ours.clone();
    ours.share_with(&theirs);
    assert_eq!(ours, before);
    let is_shared = |id| std::ptr::eq(ours.topic(id).unwrap(), theirs.topic(id).unwrap());
    assert!(is_shared(events) && !is_shared(ORDERS));
}

const HIDDEN: SoftDeletion = SoftDeletion { unix_ms: 5, is_held: false };

fn restored(id: TopicId, name: &str) -> Vec<Record> {
    vec![Record::TopicRestored { id, name: name.into() }]
}

#[test]
fn a_soft_deleted_topic_is_hidden_keeps_its_replicas_and_comes_back_the_same() {
    let mut image = cluster();
    let before = image.clone();
    assert_eq!(
        commit(&mut image, vec![Record::TopicSoftDeleted(ORDERS, HIDDEN)]).unwrap().partitions.len(),
        3
    );
    assert!(image.topic(ORDERS).or(image.topic_named("orders")).or(image.topics().next()).is_none());
    assert!(image.was_deleted(ORDERS) && !image.was_purged(ORDERS));
    assert_eq!((image.topic_count(), image.partition_count(), image.hosted_count(BrokerId(1))), (0, 0, 3));
    commit(&mut image, restored(ORDERS, "orders")).unwrap();
    assert_eq!((image.topic_named("orders"), image.partition_count()), (before.topic(ORDERS), 3));
    assert!(commit(&mut image, restored(ORDERS, "other")).is_err());
}

#[test]
fn several_deleted_topics_share_a_name_with_its_holder_through_a_snapshot_and_a_purge() {
    let (mut image, [second, third]) = (cluster(), [3, 9].map(TopicId::from_u128));
    for (old, new) in [(ORDERS, second), (second, third)] {
        commit(&mut image, [vec![Record::TopicSoftDeleted(old, HIDDEN)], topic(new, "orders", 1)].concat())
            .unwrap();
    }
    commit(&mut image, set(1, moved())).unwrap();
    let mut reader = SnapshotReader::default();
    image.snapshot_chunks().for_each(|chunk| reader.push(chunk).unwrap());
    assert_eq!(reader.finish().unwrap(), image);
    assert_eq!(image.last_deleted("orders").unwrap().id, second);

    assert!(commit(&mut image, restored(ORDERS, "orders")).is_err());
    commit(&mut image, vec![Record::TopicDeleted(ORDERS)]).unwrap();
    assert_eq!(image.topic_named("orders").unwrap().id, third);
    assert_eq!((image.partition_count(), image.restorable_partition_count()), (1, 1));
}

#[test]
fn the_catalog_changes_with_a_name_and_not_with_a_partition() {
    let mut image = cluster();
    let before = image.catalog();
    commit(&mut image, set(1, moved())).unwrap();
    assert_eq!(image.catalog(), before);
    commit(&mut image, [vec![Record::TopicSoftDeleted(ORDERS, HIDDEN)], restored(ORDERS, "other")].concat())
        .unwrap();
    assert_ne!(image.catalog(), before);
}

#[test]
fn every_event_of_a_deleted_topic_names_it_for_the_acls_and_a_new_name_hides_the_old() {
    let mut image = cluster();
    let records =
        [vec![Record::TopicSoftDeleted(ORDERS, HIDDEN)], set(1, moved()), restored(ORDERS, "new")].concat();
    let told =
        describe::entry(&image, image.offset().next(), &entry(&image, records.clone()), &access::Rights::ALL)
            .unwrap();
    let events: Vec<_> = told[0].events.iter().map(|it| (it.topic.as_deref().unwrap(), &*it.text)).collect();
    assert_eq!(Vec::from_iter(events.iter().map(|it| it.0)), ["orders", "orders", "orders", "new"]);
    assert!(events[1].1.starts_with("(deleted) ") && !events[3].1.contains("orders"), "{events:?}");

    let before = image.clone();
    commit(&mut image, records).unwrap();
    let differences =
        diff::between(&before, &image, Some("new"), &access::Rights::ALL).map(|event| event.text);
    assert_eq!(differences.take(1).collect::<Vec<_>>(), [events[3].1]);
}

#[test]
fn mirrors_their_rules_and_every_phase_of_their_topics_survive_a_snapshot() {
    use crate::access::{Acl, Operation, ResourceKind};
    use crate::mirror::{Audit, Handover, Mirror, Mirrored, Phase, Rule};
    let (mut image, [id, gone]) = (cluster(), [1, 2].map(MirrorId::from_u128));
    let mirror = Mirror {
        id,
        name: "main".into(),
        spec: v1::MirrorSpec { from: vec!["kafka:9092".into()], throttle: Some(9), ..Default::default() },
        source_cluster_id: "theirs".into(),
        is_paused: true,
        is_closed: true,
        released: ["released".into()].into(),
    };
    let acl = Acl {
        user: "ann".into(),
        kind: ResourceKind::Topic,
        name: "orders".into(),
        prefixed: true,
        operation: Operation::Read,
        host: None,
        deny: true,
    };
    let other = Mirror { id: gone, name: "gone".into(), ..mirror.clone() };
    let mut records = Vec::from([mirror, other].map(|mirror| Record::MirrorSet(mirror.into())));
    let rules = [Rule::Acl(acl), Rule::Quota(None), Rule::Quota(Some("ann".into()))];
    records.extend(rules.map(|rule| Record::RuleCopied { mirror: id, rule, is_copy: true }));
    let promoted = Phase::Promoted(
        [Handover { end: Offset(5), stable: Offset(3), aborted: 2 }, Handover::default()].into(),
    );
    let phases = [
        Phase::Claimed,
        Phase::Rewinding([Offset(3), Offset(0)].into()),
        Phase::Copying,
        Phase::Draining,
        Phase::Sealed,
        Phase::Failed("it was truncated".into()),
        promoted.clone(),
    ];
    for (number, phase) in (100..).zip(phases) {
        let new = Mirrored::new(id, (number > 100).then_some(ORDERS), phase);
        let forks = [crate::mirror::Fork { epoch: LeaderEpoch(2), end: Offset(3) }].into();
        let new = Mirrored { is_leaving: new.phase == Phase::Sealed, forks, ..new };
        let state = Mirrored { serial: 4, since_ms: 77, has_compacted: true, audit: Audit::Needed, ..new };
        records.extend(topic(TopicId::from_u128(number), &format!("t{number}"), 2));
        records.push(Record::TopicMirrored(TopicId::from_u128(number), Some(state)));
    }
    records.push(Record::TopicSoftDeleted(TopicId::from_u128(102), HIDDEN));
    // A promoted topic outlives its mirror.
    records.extend([
        Record::TopicMirrored(ORDERS, Some(Mirrored::new(gone, None, promoted))),
        Record::MirrorRemoved(gone),
        Record::TopicImported(ORDERS, [Handover { end: Offset(5), stable: Offset(5), aborted: 2 }].into()),
    ]);
    commit(&mut image, records).unwrap();
    assert!(commit(&mut image, vec![Record::MirrorRemoved(id)]).is_err());

    let mut reader = SnapshotReader::default();
    image.snapshot_chunks().for_each(|chunk| reader.push(chunk).unwrap());
    let restored = reader.finish().unwrap();
    assert_eq!((restored.stored_mirrored_by(id).count(), restored.copied_rules(id).count()), (7, 3));
    assert_eq!(restored, image);
}
