//! Changes the quorum while this controller is active: one change at a time, each with its cause in
//! the metadata log, from which brokers learn where the controllers are.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use raftline_decide::Command;
use raftline_proto::{Error, ErrorCode};
use tokio::time::sleep;

use crate::active::ActiveController;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const SEEK_WIPED_EVERY: Duration = Duration::from_millis(500);

/// Promotes learners, and takes in controllers that have lost their disks.
pub async fn run(active: &Arc<ActiveController>) -> Infallible {
    let promote = async {
        loop {
            let may_advance = active.node.may_advance();
            if let Err(error) = in_turn(active, false, active.node.advance()).await {
                tracing::debug!("cannot change the quorum: {error}");
            }
            sleep(LOOK_EVERY).await;
            if active.publisher.untold_change().is_none() {
                may_advance.await;
            }
        }
    };
    let replace = async {
        let mut too_old = BTreeSet::new();
        loop {
            for voter in active.node.wiped().await {
                match in_turn(active, true, active.node.add(&voter)).await {
                    Ok(_) => {}
                    Err(error) if error.code == ErrorCode::UnsupportedLevel && too_old.insert(voter.id) => {
                        tracing::warn!("{error}");
                    }
                    Err(error) => tracing::debug!("cannot replace a controller: {error}"),
                }
            }
            sleep(SEEK_WIPED_EVERY).await;
        }
    };
    tokio::select! { never = promote => never, never = replace => never }
}

/// Makes an operator's change, on a membership that a majority has just confirmed. If the caller hangs
/// up halfway, [`run`] finishes it.
pub async fn change<T>(
    active: &ActiveController,
    user: Option<&Arc<str>>,
    change: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    active
        .during(Box::pin(async {
            let mut by = active.changing_quorum.lock().await;
            active.confirm().await?;
            active.node.advance().await?;
            tell(active, &by).await?;
            *by = user.cloned();
            let outcome = change.await?;
            tell(active, &by).await.map(|()| outcome)
        }))
        .await
}

/// A step that nobody has just asked for. It may finish what a user began.
async fn in_turn<T>(
    active: &ActiveController,
    is_new: bool,
    change: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let mut by = active.changing_quorum.lock().await;
    by.take_if(|_| is_new);
    let outcome = change.await?;
    tell(active, &by).await.map(|()| outcome)
}

async fn tell(active: &ActiveController, user: &Option<Arc<str>>) -> Result<(), Error> {
    let Some(cause) = active.publisher.untold_change() else { return Ok(()) };
    active.submit(Command::SetVoters { voters: active.node.voters(), cause }.by(user.as_ref())).await?;
    // The controllers that the brokers know may be the next to go.
    active.brokers_catch_up().await;
    Ok(())
}
