//! The coordinators' part in making a recovery point, and in restoring one.

use std::time::Duration;

use raftline_coordinator::group::partition_for;
use raftline_coordinator::runtime::StateMachine;
use raftline_coordinator::transaction::HoldId;
use raftline_proto::Error;
use raftline_proto::internal::GroupBackup;
use raftline_replication::Leadership;

use super::term::replicated;
use super::{Groups, Transactions};

impl Transactions {
    /// Returns the coordinators that hold their markers back and have none under way, and whether that is all.
    pub(crate) fn hold_markers(&self, id: HoldId, time: Duration) -> (Vec<Leadership>, bool) {
        let terms = self.coordinators.serving();
        let quiet = terms.filter(|term| term.with(|core, now| core.hold_markers(id, time, now)) == Ok(true));
        let quiet = Vec::from_iter(quiet.map(|term| term.led));
        let is_all = quiet.len() == self.coordinators.led_count();
        (quiet, is_all)
    }

    /// Returns the coordinators whose hold has lasted.
    pub(crate) fn release_markers(&self, id: HoldId) -> Vec<Leadership> {
        let terms = self.coordinators.serving();
        terms
            .filter(|term| term.with(|core, _| core.release_markers(id)) == Ok(true))
            .map(|term| term.led)
            .collect()
    }
}

impl Groups {
    /// The coordinators that are loaded, and their offsets. It blocks.
    pub(crate) fn back_up_offsets(&self) -> (Vec<Leadership>, Vec<GroupBackup>) {
        let (mut coordinators, mut all) = (Vec::new(), Vec::new());
        for term in self.coordinators.serving() {
            let offsets = self.coordinators.log_state(term.led).and_then(|log| {
                term.with(|core, now| {
                    core.catch_up(&log, now);
                    core.back_up_offsets()
                })
            });
            if let Ok(offsets) = offsets {
                coordinators.push(term.led);
                all.extend(offsets);
            }
        }
        (coordinators, all)
    }

    /// Returns `false` if another broker coordinates the group.
    pub(crate) async fn restore_offsets(&self, backup: &GroupBackup) -> Result<bool, Error> {
        self.coordinators.create_topic().await?;
        let Some(term) = self.coordinators.term(partition_for(&backup.group)).await? else {
            return Ok(false);
        };
        let done = term.ask(
            |waiting| &mut waiting.others,
            |core, ticket, now| core.restore_offsets(backup, ticket, now),
        )?;
        replicated(done).await.map(|()| true)
    }
}
