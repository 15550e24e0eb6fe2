//! The thread that runs Raft's tasks, its calls to other controllers, and whatever watches its metrics.
//!
//! One heartbeat passes through a dozen tasks. On one thread each hop is a function call, and on a pool of workers
//! it wakes another thread, which was most of an idle controller's CPU time. Nothing here may block.

use std::sync::Arc;

use raftline_proto::Error;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::fault::fatal;
use crate::joined;

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub struct RaftThread {
    runtime: Handle,
    _alive: Arc<oneshot::Sender<()>>,
}

impl RaftThread {
    pub async fn start() -> Result<RaftThread, Error> {
        let ((alive, dropped), (started, handle)) = (oneshot::channel(), oneshot::channel());
        let work = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = started.send(Ok(runtime.handle().clone()));
                _ = runtime.block_on(dropped);
            }
            Err(error) => _ = started.send(Err(error)),
        };
        let cannot_start = |error| fatal(format!("cannot start the Raft thread: {error}"));
        std::thread::Builder::new().name("raft".into()).spawn(work).map_err(cannot_start)?;
        Ok(RaftThread {
            runtime: handle.await.map_err(fatal)?.map_err(cannot_start)?,
            _alive: Arc::new(alive),
        })
    }

    /// Dropping the future cancels `work`.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        joined(AbortOnDropHandle::new(self.runtime.spawn(work)).await).await
    }
}
