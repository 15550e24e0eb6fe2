//! The steps by which a member gets from what it has to its target.

use raftline_proto::PartitionId;

use crate::group::member::Partitions;
use crate::group::rebalance::next_generation;
use crate::group::state::consumer::Consumer;
use crate::group::state::consumers::Holders;

impl Consumer {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }

    /// Whether the member has held a partition without a break since `epoch`, so that a commit in that epoch is still
    /// valid (KIP-1251).
    pub fn has_kept(&self, id: &PartitionId, epoch: i32) -> bool {
        self.held_since.get(id).is_some_and(|since| (*since..=self.epoch).contains(&epoch))
    }

    /// The member has committed in `epoch`. A commit of an earlier epoch that comes now was overtaken, and would move
    /// the offsets back. Returns whether any would have been taken.
    pub fn close_epochs_before(&mut self, epoch: i32) -> bool {
        let is_news = self.held_since.values().any(|since| *since < epoch);
        if is_news {
            self.held_since.values_mut().for_each(|since| *since = epoch.max(*since));
        }
        is_news
    }

    /// A member that is revoking is always behind its group's epoch.
    pub fn is_at_rest(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && self.assigned == self.target
    }

    /// The partitions in the member's target that it has not been given yet.
    pub fn awaited(&self) -> impl Iterator<Item = &PartitionId> {
        self.target.difference(&self.assigned)
    }

    /// Takes every step that is possible now, and returns whether there was one. `owned` is what the
    /// member says that it has. If it does not say, it may have anything that it was ever given.
    pub fn reconcile(&mut self, owned: Option<&Partitions>, group_epoch: i32, holders: &mut Holders) -> bool {
        if self.is_at_rest(group_epoch) {
            return false;
        }
        self.date_holdings();
        let has_moved = self.step(owned, group_epoch, holders);
        self.date_holdings();
        has_moved
    }

    fn date_holdings(&mut self) {
        let since = |id: &PartitionId| (*id, self.held_since.get(id).copied().unwrap_or(self.epoch));
        self.held_since = self.held().map(since).collect();
    }

    fn step(&mut self, owned: Option<&Partitions>, group_epoch: i32, holders: &mut Holders) -> bool {
        let has_let_go = |partitions: &Partitions| owned.is_some_and(|owned| owned.is_disjoint(partitions));
        let was_revoking = !self.revoking.is_empty();
        if was_revoking && !has_let_go(&self.revoking) {
            return false;
        }
        self.held_since.retain(|id, _| !self.revoking.contains(id));
        holders.release(&std::mem::take(&mut self.revoking));
        self.revoke_by = None;

        let going: Partitions = self.assigned.extract_if(.., |id| !self.target.contains(id)).collect();
        if !going.is_empty() && !has_let_go(&going) {
            if was_revoking {
                // The target has changed twice, so this is still behind the group.
                self.epoch = next_generation(self.epoch);
            }
            self.revoking = going;
            return true;
        }
        holders.release(&going);

        let coming: Vec<_> = self.awaited().filter(|id| holders.is_free(id)).copied().collect();
        holders.hold(&coming);
        let has_moved = self.epoch != group_epoch || !coming.is_empty();
        self.assigned.extend(coming);
        self.epoch = group_epoch;
        has_moved
    }
}
