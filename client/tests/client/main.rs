//! The client against mock nodes on loopback.

mod admin;
mod mock;
mod records;

use std::time::Duration;

/// Fails a test that would otherwise hang.
async fn eventually<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it never happened")
}
