//! What one node sends another to start from: a metadata snapshot, a metadata entry, or a partition's
//! producer state. An image that is accepted must come back the same from its own snapshot.

use std::sync::LazyLock;

use bytes::Bytes;
use raftline_metadata::access::Rights;
use raftline_metadata::{
    Broker, BrokerState, Change, Delta, Entry, Image, Level, Move, Partition, Reason, Record, SnapshotReader,
    Voter, health, verdict, view,
};
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, ControllerId, DirectoryId, IncarnationId, LeaderEpoch,
    MetadataOffset, Offset, PartitionEpoch, PartitionId, TopicId,
};
use raftline_storage::SimFs;

use crate::directory::{self, CRASHED};
use crate::with_mode;

const TOPIC: TopicId = TopicId::from_u128(7);

static IMAGE: LazyLock<Image> = LazyLock::new(|| {
    let founded = Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST };
    let mut image = Image::default();
    image.apply_records([founded].iter().chain(&records(TOPIC)), &mut Delta::default()).unwrap();
    image
});

fn broker(id: u32) -> Record {
    Record::BrokerSet(Broker {
        id: BrokerId(id),
        epoch: BrokerEpoch(id.into()),
        directory: DirectoryId::from_u128(id.into()),
        incarnation: IncarnationId::from_u128(id.into()),
        address: format!("host:{id}"),
        listeners: [("outside".into(), format!("other:{id}"))].into(),
        rack: Some("a".into()),
        state: BrokerState::Active,
        reason: Reason::CaughtUp,
        ailment: None,
        draining: false,
    })
}

fn records(topic: TopicId) -> Vec<Record> {
    let settings = [("retention.ms", "3600000"), ("cleanup.policy", "compact"), ("min.insync.replicas", "1")];
    let settings = settings.map(|(k, v)| (k.into(), v.into())).into();
    let ids = |ids: &[u32]| ids.iter().copied().map(BrokerId).collect();
    let moving = Partition {
        epoch: PartitionEpoch(1),
        leader_epoch: LeaderEpoch(1),
        isr: ids(&[1]),
        eligible: ids(&[2]),
        moving: Some(
            Move { origin: ids(&[1]), target: ids(&[2]), cause: "a drain".into(), is_automatic: false }
                .into(),
        ),
        ..Partition::new(ids(&[1, 2]))
    };
    let gone = TopicId::from_u128(u128::from_be_bytes(topic.0) + 100);
    vec![
        Record::ControllerElected { id: ControllerId(1), epoch: ControllerEpoch(2) },
        Record::QuorumSet(vec![Voter { id: ControllerId(1), address: "host:9".into() }]),
        Record::ThrottleSet(Some(1000)),
        broker(1),
        broker(2),
        broker(3),
        Record::BrokerRemoved(BrokerId(3)),
        Record::TopicSet { id: topic, name: format!("t{}", topic.0[15]), settings },
        Record::PartitionsAdded { topic, replicas_each: 2, replicas: [1, 2, 2, 1].map(BrokerId).into() },
        Record::PartitionsSet { topic, partitions: vec![(1, moving)] },
        Record::TopicSet { id: gone, name: "gone".into(), settings: Default::default() },
        Record::TopicDeleted(gone),
    ]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let changes = vec![Change { cause: "a seed".into(), records: records(TopicId::from_u128(8)) }];
    let entry = Entry { unix_ms: 5, decided_on: IMAGE.offset(), changes };
    let logs = directory::open(&CRASHED.fs.fork(1)).unwrap();
    let producers = logs.ids().map(|id| with_mode(2, &logs.get(id).producer_snapshot()));
    let snapshot = IMAGE.snapshot_chunks().next().unwrap();
    producers.chain([with_mode(0, &snapshot), with_mode(1, &entry.encode())]).collect()
}

pub fn check(input: &[u8]) {
    let Some((mode, bytes)) = input.split_first() else { return };
    let bytes = Bytes::copy_from_slice(bytes);
    match mode % 3 {
        0 => restore([bytes]).iter().for_each(check_image),
        1 => {
            let (Ok(entry), mut image) = (Entry::decode(bytes), IMAGE.clone()) else { return };
            assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
            match image.apply(MetadataOffset(9), &entry, &mut Delta::default()) {
                Ok(true) => check_image(&image),
                _ => assert_eq!(image, *IMAGE),
            }
        }
        _ => {
            let fs = SimFs::new(1);
            let mut logs = directory::open(&fs).unwrap();
            if logs.restart_at(PartitionId::new(TOPIC, 0), Offset(10), bytes).is_ok() {
                directory::exercise(&fs, logs);
            }
        }
    }
}

fn restore(chunks: impl IntoIterator<Item = Bytes>) -> Option<Image> {
    let mut reader = SnapshotReader::default();
    chunks.into_iter().try_for_each(|chunk| reader.push(chunk)).ok()?;
    reader.finish().ok()
}

fn check_image(image: &Image) {
    assert_eq!(restore(image.snapshot_chunks()).as_ref(), Some(image));
    view::cluster(image);
    let _ = health::check(image, Some(BrokerId(1)), &Rights::ALL);
    for topic in image.topics() {
        view::topic(image, topic);
        verdict::topic(image, topic);
    }
}
