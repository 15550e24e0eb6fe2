//! SIGTERM and Ctrl-C: the first asks for a clean stop, and a second exits at once.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Result};

/// What a shell reports for a process that Ctrl-C has killed.
const INTERRUPTED: i32 = 130;

/// A token that the first signal cancels.
pub fn stop_token() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(|error| Failure::new(format!("cannot handle signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            trigger.cancel();
        }
        std::process::exit(INTERRUPTED);
    });
    Ok(stop)
}
