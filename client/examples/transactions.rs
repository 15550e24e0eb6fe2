//! Writes an invoice for each record of the topic `orders`, exactly once. Run `producer` first.
//!
//!     cargo run -p raftline-client --example transactions -- HOST:PORT

use raftline_client::{Client, ErrorKind, GroupConfig, NewTopic, ProducerRecord, TransactionConfig};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("usage: transactions HOST:PORT")?).await?;
    match client.admin().create_topic(NewTopic::new("invoices")).await {
        Err(error) if error.kind() != ErrorKind::TopicExists => return Err(error.into()),
        _ => {}
    }

    // This fences an earlier run, and aborts what that has left open.
    let mut producer = client.transactional_producer(TransactionConfig::new("billing-1")).await?;
    let mut consumer =
        client.group_consumer(GroupConfig::new("billing").topics(["orders"]).manual_commit()).await?;
    // Without this line it waits for new records for ever.
    consumer.stop_at_end().await?;

    loop {
        let orders = consumer.recv_many(1000).await?;
        if orders.is_empty() {
            return Ok(consumer.close().await?);
        }
        for order in &orders {
            let invoice = [b"invoice for ", order.value.as_deref().unwrap_or_default()].concat();
            producer.send(ProducerRecord::new("invoices").value(&invoice)).await?;
        }
        match producer.commit_with(&mut consumer).await {
            Ok(()) => println!("billed {} orders", orders.len()),
            // The consumer has gone back, and gives these orders again.
            Err(error) if error.kind() == ErrorKind::Aborted => eprintln!("warning: {error}"),
            Err(error) => return Err(error.into()),
        }
    }
}
