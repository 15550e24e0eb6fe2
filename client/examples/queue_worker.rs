//! Works through the topic `orders` as one of any number of workers of the queue `cooks`. Run `producer` first.
//!
//!     cargo run -p raftline-client --example queue_worker -- HOST:PORT

use std::time::Duration;

use raftline_client::{Client, ErrorKind, QueueConfig};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("usage: queue_worker HOST:PORT")?).await?;
    let mut queue = client.queue_consumer(QueueConfig::new("cooks").topics(["orders"])).await?;

    // It stops after two idle seconds. `recv` would wait for ever.
    while let Some(order) = queue.recv_within(1, Duration::from_secs(2)).await?.pop() {
        let acknowledged = match order.record.value.as_deref().map(str::from_utf8) {
            // A passing fault, played here by every fifth order's first delivery, is worth another try.
            Some(Ok(_)) if order.record.offset % 5 == 0 && order.delivery_count == 1 => {
                order.release_after(Duration::from_millis(200)).await
            }
            Some(Ok(text)) => {
                println!("cooked {text:?} on delivery {}", order.delivery_count);
                order.accept().await
            }
            // No worker will ever make sense of this one.
            _ => order.reject().await,
        };
        match acknowledged {
            Err(error) if error.kind() == ErrorKind::RecordNotHeld => eprintln!("it may come again: {error}"),
            other => other?,
        }
    }
    Ok(queue.close().await?)
}
