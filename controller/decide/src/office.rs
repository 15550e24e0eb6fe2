//! What a controller records when it takes office: the cluster's founding, its own election, and the voters.

use std::time::Duration;

use raftline_metadata::{ApplyError, Feature, Level, Record, Values, Voter};
use raftline_proto::{ClusterId, ControllerEpoch, ControllerId, ids};

use super::access::{self, FirstAccess};
use super::draft::Draft;
use super::round::{CommandOutcome, Failure, Reply};

/// The size at which an entry takes no more changes.
pub const ENTRY_BYTES: usize = 1 << 20;

/// Who decides, and under which limits.
#[derive(Clone, Debug)]
pub struct DeciderConfig {
    pub id: ControllerId,
    pub epoch: ControllerEpoch,
    pub voters: Vec<Voter>,
    /// Used only if the cluster has not been founded yet.
    pub founding: Founding,
    /// `None` if this controller does not authenticate.
    pub first_access: Option<FirstAccess>,
    pub session_timeout: Duration,
    /// [`ENTRY_BYTES`], or less to make small clusters work in slices too.
    pub entry_bytes: usize,
}

/// What a new cluster starts with.
#[derive(Clone, Debug)]
pub struct Founding {
    pub id: ClusterId,
    /// The highest level that all founding controllers speak.
    pub level: Level,
    /// Checked, and in canonical form. At a level with no cluster settings they are left out.
    pub settings: Values,
}

impl Founding {
    pub fn new(id: ClusterId) -> Founding {
        Founding { id, level: Level::NEWEST, settings: Values::new() }
    }
}

impl DeciderConfig {
    pub(crate) fn take_office(&mut self, draft: &mut Draft) -> Result<(), ApplyError> {
        let DeciderConfig { id, epoch, ref voters, ref founding, .. } = *self;
        if draft.image().cluster_id().is_none() {
            let cause = format!("controller {id} founded the cluster");
            draft.push(
                cause.clone(),
                vec![Record::ClusterFounded { id: founding.id, level: founding.level }],
            )?;
            if !founding.settings.is_empty() && draft.image().has(Feature::ClusterSettings) {
                draft.push(cause, vec![Record::ClusterSettingsSet(founding.settings.clone())])?;
            }
        }
        if draft.image().controller() != Some((id, epoch)) {
            let cause = format!("controller {id} was elected in epoch {epoch}");
            draft.push(cause, vec![Record::ControllerElected { id, epoch }])?;
        }
        if draft.image().voters() != voters {
            let cause = format!("the voters are {}", ids::list(voters.iter().map(|voter| voter.id)));
            draft.push(cause, vec![Record::QuorumSet(voters.clone())])?;
        }
        self.first_access.take().map_or(Ok(()), |first| access::start(draft, &first))
    }

    pub(crate) fn set_voters(
        &mut self,
        draft: &mut Draft,
        voters: &[Voter],
        cause: &str,
    ) -> Result<CommandOutcome, Failure> {
        self.voters = voters.to_vec();
        draft.push(cause.into(), vec![Record::QuorumSet(voters.to_vec())])?;
        Ok(CommandOutcome::Done(Reply::Done))
    }
}
