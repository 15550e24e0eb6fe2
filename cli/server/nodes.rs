//! Controllers and brokers that share one process.

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};

/// Nodes that stop together.
#[derive(Default)]
pub(super) struct Nodes {
    tasks: JoinSet<Result>,
    pub stop: CancellationToken,
}

impl Nodes {
    pub fn spawn(
        &mut self,
        name: String,
        node: impl Future<Output = std::result::Result<(), raftline_proto::Error>> + Send + 'static,
    ) {
        self.tasks.spawn(async move { node.await.map_err(|error| Failure::from(error).at(name)) });
    }

    async fn next_to_end(&mut self) -> Option<Result> {
        let ended = self.tasks.join_next().await?;
        Some(ended.unwrap_or_else(|error| Err(Failure::new(format!("a node ended: {error}")))))
    }

    async fn stop(mut self) -> Result {
        self.stop.cancel();
        let mut outcome = Ok(());
        while let Some(ended) = self.next_to_end().await {
            outcome = outcome.and(ended);
        }
        outcome
    }
}

/// Stops all of them once `until` or any node has ended.
pub(super) async fn run(
    mut controllers: Nodes,
    mut brokers: Nodes,
    until: impl Future<Output = Result>,
) -> Result {
    let outcome = tokio::select! {
        outcome = until => outcome,
        Some(outcome) = controllers.next_to_end() => outcome,
        Some(outcome) = brokers.next_to_end() => outcome,
    };
    // Brokers go first, because they need the quorum to record that they stopped cleanly.
    outcome.and(brokers.stop().await).and(controllers.stop().await)
}
