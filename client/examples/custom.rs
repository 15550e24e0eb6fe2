//! A partitioner that keeps partition 0 for urgent tickets, and an assignor that gives that partition a
//! member to itself.
//!
//!     cargo run -p raftline-client --example custom -- HOST:PORT

use std::collections::BTreeMap;
use std::sync::Arc;

use raftline_client::{
    Assignor, Client, ErrorKind, GroupConfig, NewTopic, Partitioner, Partitions, ProducerConfig,
    ProducerRecord, Subscriber, TopicPartition,
};

struct UrgentFirst;

impl Partitioner for UrgentFirst {
    fn partition(&self, record: &ProducerRecord<'_>, partitions: &mut Partitions) -> u32 {
        match record.key {
            Some(b"urgent") => 0,
            // Every other key is hashed over the other partitions, if there are any.
            key => partitions.of_key(key.unwrap_or_default()).max(1) % partitions.count(),
        }
    }
}

#[derive(Debug)]
struct UrgentApart;

impl Assignor for UrgentApart {
    fn name(&self) -> &str {
        "urgent-apart"
    }

    fn assign(&self, topics: &BTreeMap<Arc<str>, u32>, members: &[Subscriber]) -> Vec<Vec<TopicPartition>> {
        let mut shares = vec![Vec::new(); members.len()];
        for (topic, &count) in topics {
            let subscribers: Vec<_> =
                (0..members.len()).filter(|&m| members[m].topics.contains(topic)).collect();
            let others = if subscribers.len() > 1 { &subscribers[1..] } else { &subscribers };
            for (partition, &member) in (0..count).zip(subscribers[..1].iter().chain(others.iter().cycle())) {
                shares[member].push(TopicPartition::new(topic.clone(), partition));
            }
        }
        shares
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("usage: custom HOST:PORT")?).await?;
    match client.admin().create_topic(NewTopic::new("tickets").partitions(4)).await {
        Err(error) if error.kind() != ErrorKind::TopicExists => return Err(error.into()),
        _ => {}
    }

    let producer = client.producer(ProducerConfig::new().partitioner(UrgentFirst));
    for key in ["billing", "urgent", "shipping", "returns"] {
        producer.send(ProducerRecord::new("tickets").key(key).value("please help")).await?;
    }
    producer.flush().await?;

    let config = GroupConfig::new("support").topics(["tickets"]).assignors([Arc::new(UrgentApart) as _]);
    let mut consumer = client.group_consumer(config).await?;
    consumer.stop_at_end().await?;
    while let Some(record) = consumer.recv().await? {
        println!("partition {}: {}", record.partition, record.key.unwrap_or_default().escape_ascii());
    }
    Ok(consumer.close().await?)
}
