//! Prints what the group `kitchen` has not yet read of the topic `orders`. Run `producer` first.
//!
//!     cargo run -p raftline-client --example group_consumer -- HOST:PORT

use futures::StreamExt;
use raftline_client::{Client, GroupConfig};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("usage: group_consumer HOST:PORT")?).await?;
    let config =
        GroupConfig::new("kitchen").topics(["orders"]).on_rebalance(|change, _| eprintln!("{change:?}"));
    let mut consumer = client.group_consumer(config).await?;
    // Without this line it waits for new records for ever.
    consumer.stop_at_end().await?;

    // Asking for the next record marks the last one as handled, and it is committed soon after.
    while let Some(record) = consumer.next().await {
        match record {
            Ok(record) => {
                let value = record.value.as_deref().unwrap_or_default();
                println!("{} at {}: {}", record.topic_partition(), record.offset, value.escape_ascii());
            }
            Err(error) if consumer.has_failed() => return Err(error.into()),
            Err(error) => eprintln!("warning: {error}"),
        }
    }
    Ok(consumer.close().await?)
}
