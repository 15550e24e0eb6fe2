//! A topic and its partitions, as an image holds them.

use std::sync::Arc;

use imbl::Vector;
use raftline_proto::{BrokerId, LeaderEpoch, PartitionEpoch, PartitionId, TopicId};
use smallvec::SmallVec;

use crate::mirrored::{Handover, Mirrored};
use crate::name::INTERNAL_TOPICS;
use crate::{Settings, Values};

/// A list of a partition's brokers.
pub type Members = SmallVec<[BrokerId; 4]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub settings: Arc<Settings>,
    pub partitions: Vector<Partition>,
    pub deleted: Option<SoftDeletion>,
    pub mirrored: Option<Arc<Mirrored>>,
    /// If it was restored from an object store: by partition, where the records from there end.
    pub imported: Option<Arc<[Handover]>>,
}

/// A topic of a recovery point, as the archivist asks the controller to create it.
#[derive(Clone, Debug)]
pub struct ImportedTopic {
    pub name: String,
    pub id: TopicId,
    pub replicas: usize,
    pub settings: Values,
    /// No batch of the old topic has a later one, so its leaders must begin above this.
    pub last_epoch: LeaderEpoch,
    /// One for each partition.
    pub handovers: Arc<[Handover]>,
}

/// The mark of a topic that clients no longer see, and that can be [restored](crate::deleted).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SoftDeletion {
    pub unix_ms: i64,
    /// Only an operator purges the topic: a recovery of the quorum may have lost the entry that restored it.
    pub is_held: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// The first is the preferred leader. The ISR, `eligible` and `last_known_elr` are disjoint parts of this list.
    pub replicas: Members,
    /// Always in the ISR.
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub epoch: PartitionEpoch,
    pub isr: Members,
    /// Replicas that left the ISR when it fell below the minimum. Nothing has been committed since,
    /// so they hold every committed record and may lead.
    pub eligible: Members,
    /// The eligible replicas that have restarted since. Their disks may have lost something unnoticed, so one
    /// of them leads only after its log has been compared with another's.
    pub restarted: Members,
    /// Replicas that were eligible until they may have lost the ends of their logs: in an unclean stop with
    /// `durability=replicated`, or by going back to an older copy. One leads only if its log is the longest of all.
    pub last_known_elr: Members,
    pub moving: Option<Arc<Move>>,
    /// An operator has chosen its replicas, so self-repair leaves it alone.
    pub is_pinned: bool,
}

/// A change of replicas that is under way. Until it ends the partition has the replicas of both
/// lists, and any that an earlier target added and that cannot be spared yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The replicas before the move. A new target keeps them, and a cancelled move returns to them.
    pub origin: Members,
    pub target: Members,
    /// Whichever controller takes the next step gives this as its cause.
    pub cause: Arc<str>,
    /// Self-repair has chosen the target.
    pub is_automatic: bool,
}

impl Partition {
    /// A new partition, led by its first replica, with all in sync.
    pub fn new(replicas: Members) -> Self {
        Self {
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            epoch: PartitionEpoch(0),
            isr: replicas.clone(),
            eligible: Members::new(),
            restarted: Members::new(),
            last_known_elr: Members::new(),
            moving: None,
            is_pinned: false,
            replicas,
        }
    }

    /// Its replicas before the move that is under way, if any.
    pub fn origin(&self) -> &Members {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.origin)
    }

    /// Its replicas after the move that is under way, if any.
    pub fn target(&self) -> &Members {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    /// The replicas outside the ISR that have a claim to lead.
    pub fn claimants(&self) -> impl Iterator<Item = BrokerId> + Clone {
        self.eligible.iter().chain(&self.last_known_elr).copied()
    }

    /// Whether `id` is a replica only because of a move.
    pub fn is_adding(&self, id: BrokerId) -> bool {
        self.replicas.contains(&id) && !self.origin().contains(&id)
    }

    /// A replica that a move is still filling is not missed.
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.origin().len()
    }
}

impl Topic {
    /// Its state while it is a mirror's read-only copy.
    pub fn as_copy(&self) -> Option<&Mirrored> {
        self.mirrored.as_deref().filter(|state| !state.is_promoted())
    }

    /// Where a partition's restored records end.
    pub fn import(&self, partition: u32) -> Option<Handover> {
        self.imported.as_ref()?.get(partition as usize).copied()
    }

    /// Whether the brokers keep their own state in this topic. Clients may read it, but not write.
    pub fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&&*self.name)
    }

    /// The size of ISR below which `partition` commits nothing. A move changes it only as it ends, so
    /// starting one neither stops writes nor weakens them.
    pub fn min_in_sync(&self, partition: &Partition) -> usize {
        self.settings.min_in_sync(partition.origin().len())
    }

    /// Whether `id` may be elected on its own word. After a restart it may not, unless the topic promises to
    /// survive the loss of no disk, or no other replica has a claim.
    pub fn trusts(&self, partition: &Partition, id: BrokerId) -> bool {
        let is_alone = || partition.isr.is_empty() && partition.claimants().eq([id]);
        partition.eligible.contains(&id)
            && (!partition.restarted.contains(&id) || self.min_in_sync(partition) <= 1 || is_alone())
    }

    /// How many replicas of its target a moving partition needs in sync before the others go: the
    /// minimum that it will have, and enough that no in-sync replica is traded for one that is not.
    pub fn in_sync_to_end_move(&self, partition: &Partition) -> usize {
        let had = partition.origin().iter().filter(|id| partition.isr.contains(id)).count();
        let wanted = partition.target().len();
        self.settings.min_in_sync(wanted).max(had.min(wanted))
    }

    /// The number of replicas of the first partition, once any move has ended.
    pub fn replica_count(&self) -> usize {
        self.partitions.front().map_or(0, |partition| partition.target().len())
    }

    pub fn partition(&self, index: u32) -> Option<&Partition> {
        self.partitions.get(index as usize)
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).map(|index| PartitionId::new(self.id, index)).zip(&self.partitions)
    }
}
