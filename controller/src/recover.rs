//! Rebuilds the quorum from one controller's data directory, when most controllers are gone for good.
//!
//! [`plan`] decides how the metadata goes on. The old files are kept beside the new.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use raftline_decide::quorum_recovery::plan;
use raftline_metadata::{Image, Voter};
use raftline_proto::{ControllerId, DirectoryId, Error, ErrorCode};
use raftline_storage::{DataDir, Fs, Identity, Role};

use crate::blocking;
use crate::fault::{Faults, fatal};
use crate::history::{self, History, Limits};
use crate::raft::Survivor;

/// What a recovery did.
#[derive(Clone, Debug)]
pub struct Recovered {
    /// The only voter.
    pub survivor: Voter,
    /// The metadata that the survivor had. Whatever came after it is lost.
    pub found: Image,
    pub recovery_epoch: u32,
    /// Where the old Raft log and snapshot are now.
    pub kept: PathBuf,
}

/// Recovers from the stopped controller at `path`, into `recovery_epoch` or else the next one.
pub async fn run(fs: Arc<dyn Fs>, path: &Path, recovery_epoch: Option<u32>) -> Result<Recovered, Error> {
    let path = path.to_owned();
    let (dir, id) = blocking(move || open(fs, &path)).await?;
    let faults = Faults::default();
    // The controller's own limits are not known here, and it applies them when it starts.
    let unlimited = Limits { age: Duration::MAX, bytes: u64::MAX };
    let history =
        History::start(dir.fs().clone(), dir.path().join(history::DIR), None, unlimited, faults.clone());
    let recovered = async {
        let survivor = Survivor::open(&dir, id, history.clone(), faults.clone()).await?;
        let (found, voter) = (survivor.image(), survivor.voter().clone());
        let id = u128::from_be_bytes(DirectoryId::random().0) as u64;
        let plan = plan(&found, &voter, survivor.position(), recovery_epoch, id)?;
        let recovery_epoch = plan.recovery_epoch.number;
        let kept = survivor.start_over(&dir, plan).await?;
        Ok(Recovered { survivor: voter, found, recovery_epoch, kept })
    };
    let recovered = recovered.await;
    history.close().await;
    faults.check().and(recovered)
}

fn open(fs: Arc<dyn Fs>, path: &Path) -> Result<(DataDir, ControllerId), Error> {
    let identity = Identity::read(&*fs, path)?.filter(|identity| identity.role == Role::Controller);
    let Identity { node_id, directory_id, .. } = identity.ok_or_else(|| {
        Error::new(ErrorCode::Refused, format!("{path:?} is not the data directory of a controller"))
            .with_help("give the --data-dir of the surviving controller")
    })?;
    let dir = DataDir::open(fs, path, Role::Controller, node_id, directory_id)
        .map_err(|error| fatal(error).with_help("stop the controller first"))?;
    crate::formats::check(&dir).map_err(fatal)?;
    Ok((dir, ControllerId(node_id)))
}
