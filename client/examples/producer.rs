//! Sends keyed records with a header to the topic `orders`, which it creates if need be.
//!
//!     cargo run -p raftline-client --example producer -- HOST:PORT

use raftline_client::{Client, Compression, ErrorKind, Header, NewTopic, ProducerConfig, ProducerRecord};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("usage: producer HOST:PORT")?).await?;
    match client.admin().create_topic(NewTopic::new("orders").partitions(6)).await {
        Err(error) if error.kind() != ErrorKind::TopicExists => return Err(error.into()),
        _ => {}
    }

    let producer = client.producer(ProducerConfig::new().compression(Compression::Lz4));
    let headers = [Header::new("till", "front")];
    // Send everything first and wait afterwards, so that records share batches.
    let mut deliveries = Vec::new();
    for order in 0..20 {
        let (table, item) = (format!("table {}", order % 5), format!("order {order}"));
        deliveries.push(
            producer.send(ProducerRecord::new("orders").key(&table).value(&item).headers(&headers)).await?,
        );
    }
    for delivery in deliveries {
        let receipt = delivery.await?;
        println!("stored in partition {} at offset {}", receipt.partition, receipt.offset);
    }
    Ok(())
}
