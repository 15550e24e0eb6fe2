//! Prints how long it takes to plan a rebalance of 100,000 partitions, in clusters of several shapes.
//!
//! `cargo bench -p raftline-decide --bench rebalance`

use std::time::Instant;

use raftline_decide::plan;
use raftline_metadata::{Broker, BrokerState, Delta, Image, Level, Reason, Record};
use raftline_proto::{BrokerEpoch, BrokerId, ClusterId, DirectoryId, IncarnationId, TopicId};

const PARTITIONS: u32 = 100_000;
const REPLICAS: u32 = 3;

fn main() {
    for (topics, old, new, racks) in
        [(1, 3, 2, 1), (1000, 30, 10, 3), (100_000, 30, 10, 3), (100, 200, 100, 4)]
    {
        let image = cluster(topics, old, new, racks);
        let started = Instant::now();
        let plan = plan::rebalance(&image).describe(&image, 0);
        println!(
            "{PARTITIONS} partitions in {topics} topics, {old} + {new} brokers in {racks} racks: \
             {} moves with {} copies, planned in {:.0?}",
            plan.partitions,
            plan.copies,
            started.elapsed(),
        );
    }
}

/// The replicas are spread over the first `old` brokers, and `new` more have just joined.
fn cluster(topics: u32, old: u32, new: u32, racks: u32) -> Image {
    let mut records = vec![Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST }];
    records.extend((0..old + new).map(|id| {
        Record::BrokerSet(Broker {
            id: BrokerId(id),
            epoch: BrokerEpoch(id.into()),
            directory: DirectoryId::from_u128(id.into()),
            incarnation: IncarnationId::from_u128(id.into()),
            address: String::new(),
            listeners: Default::default(),
            rack: Some((id % racks).to_string()),
            state: BrokerState::Active,
            reason: Reason::CaughtUp,
            ailment: None,
            draining: false,
        })
    }));
    let each = PARTITIONS / topics;
    for number in 0..topics {
        let id = TopicId::from_u128(u128::from(number) + 1);
        let firsts = number * each..(number + 1) * each;
        let replicas = firsts.flat_map(|first| (first..first + REPLICAS).map(|id| BrokerId(id % old)));
        records.push(Record::TopicSet { id, name: format!("t{number}"), settings: Default::default() });
        records.push(Record::PartitionsAdded {
            topic: id,
            replicas_each: REPLICAS as usize,
            replicas: replicas.collect(),
        });
    }
    let mut image = Image::default();
    image.apply_records(&records, &mut Delta::default()).expect("the records are valid");
    image
}
