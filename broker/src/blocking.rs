//! Work that must not hold up the async runtime.

use raftline_server::allocator::tidy_this_thread;
use tokio::task::JoinHandle;

/// Runs disk or long CPU work off the async runtime.
pub async fn blocking<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    match start_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops this task next.
        Err(_) => std::future::pending().await,
    }
}

/// As [`blocking`], for work that goes on whether or not anybody waits for it.
pub fn start_blocking<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    tokio::task::spawn_blocking(move || (work(), tidy_this_thread()).0)
}
