//! The bytes of a Kafka connection, and of the subscriptions and assignments that group members send.
//! How the bytes are cut into packets must make no difference.

use std::sync::LazyLock;

use raftline_kafka::fuzzing::parse_requests;
use raftline_proto::consumer_protocol::{Assignment, Subscription, TopicPartitions};
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// Each version of each request that is served, with the fillings that make it valid.
pub fn seeds() -> Vec<Vec<u8>> {
    let fillings: [&[u8]; 5] = [&[0], &[1], &[0, 0, 0, 1], &[2, 0], &[2, 2, 1, 0]];
    let mut seeds = Vec::new();
    for (key, version) in (0..100).flat_map(|key| (0..20).map(move |version| (key, version))) {
        for filling in fillings {
            let header = [0, 0, 0, 139, 0, key, 0, version, 0, 0, 0, 7, 0, 0, 0];
            seeds.push(header.iter().chain(filling.iter().cycle().take(128)).copied().collect());
        }
    }
    seeds.retain(|seed: &Vec<u8>| RUNTIME.block_on(parse_requests(&seed[..])) == 1);
    assert!(seeds.len() > 200);
    let partitions = vec![TopicPartitions { topic: "t".into(), partitions: vec![0, 5] }];
    let (topics, user_data, rack) = (vec!["t".into()], Some("data".into()), Some("a".into()));
    let subscription =
        Subscription { topics, user_data, owned: partitions.clone(), generation: Some(3), rack };
    seeds.extend([subscription.encode().into(), Assignment { partitions, user_data: None }.encode().into()]);
    seeds
}

pub fn check(input: &[u8]) {
    let (first, second) = input.split_at(input.last().map_or(0, |&cut| usize::from(cut) % input.len()));
    RUNTIME.block_on(async {
        assert_eq!(parse_requests(first.chain(second)).await, parse_requests(input).await);
    });
    let _ = Subscription::decode_topics(input);
    if let Ok(subscription) = Subscription::decode(input) {
        subscription.sticky_generation();
        assert_eq!(Subscription::decode(&subscription.encode()).unwrap(), subscription);
    }
    if let Ok(assignment) = Assignment::decode(input) {
        assert_eq!(Assignment::decode(&assignment.encode()).unwrap(), assignment);
    }
}
