//! Writes 100-byte records to a new topic, reads them back, prints both rates and deletes the topic.
//!
//!     cargo run --release -p raftline-client --example throughput -- HOST:PORT [RECORDS] [PARTITIONS]

use std::error::Error;
use std::time::Instant;

use raftline_client::{Client, ConsumerConfig, NewTopic, Position, ProducerConfig, ProducerRecord};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let bootstrap = arguments.next().ok_or("usage: throughput HOST:PORT [RECORDS] [PARTITIONS]")?;
    let records: u32 = arguments.next().map_or(Ok(5_000_000), |text| text.parse())?;
    let partitions = arguments.next().map_or(Ok(1), |text| text.parse())?;
    let rate = |count: f64, since: Instant| count / since.elapsed().as_secs_f64();

    let client = Client::connect(bootstrap).await?;
    let topic = format!("throughput-{:08x}", fastrand::u32(..));
    client.admin().create_topic(NewTopic::new(&topic).partitions(partitions)).await?;

    let producer = client.producer(ProducerConfig::new());
    let started = Instant::now();
    for _ in 0..records {
        producer.send(ProducerRecord::new(&topic).value(&[b'x'; 100])).await?;
    }
    producer.flush().await?;
    println!("wrote {records} records at {:.0} a second", rate(records.into(), started));

    let mut consumer = client.consumer(ConsumerConfig::new());
    let (started, mut read) = (Instant::now(), 0u32);
    consumer.assign_topic(&topic, Position::Start).await?;
    consumer.stop_at_end().await?;
    while consumer.recv().await?.is_some() {
        read += 1;
    }
    println!("read {read} records at {:.0} a second", rate(read.into(), started));

    Ok(client.admin().delete_topic(&topic).await?)
}
