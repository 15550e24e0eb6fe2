//! The error that stops the broker.

use raftline_proto::Error;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Faults(watch::Sender<Option<Error>>);

impl Faults {
    /// Stops the broker. The first fault is the one reported.
    pub fn report(&self, error: Error) {
        self.0.send_modify(|fault| _ = fault.get_or_insert(error));
    }

    pub(crate) async fn first(&self) -> Error {
        let mut faults = self.0.subscribe();
        let fault = faults.wait_for(Option::is_some).await.ok().and_then(|fault| fault.clone());
        fault.expect("the sender is borrowed for this call")
    }
}
