//! A leader's proof that it still leads, for answers that a deposed one would get wrong: where a log ends, and what a
//! group has committed.
//!
//! It is a commit with no record. The leader sends a number to its followers, and each that still follows it sends the
//! number back. Only they could have been elected, so once all have, no other broker has committed anything.

use raftline_metadata::Feature;
use raftline_proto::{Error, PartitionId};

use super::{Leadership, Replicas, leader_mut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    leadership: Leadership,
    number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// [`Effect::Readable`](super::Effect::Readable) tells of each answer.
    Awaited,
    /// The log's high watermark is past all that was acknowledged before the probe, by any leader.
    Given,
    /// The ISR is below the minimum, so an eligible replica that does not follow this leader may have been elected.
    /// Only the controller knows.
    UpToTheController,
}

impl Replicas {
    pub fn probe(&mut self, id: PartitionId) -> Result<Probe, Error> {
        let leadership = Leadership { partition: id, epoch: self.leader(id)?.0.epoch };
        let leader = leader_mut(&mut self.replicas, id).expect("it was just found");
        leader.last_probe += 1;
        let probe = Probe { leadership, number: leader.last_probe };
        self.offer_to_followers(id);
        Ok(probe)
    }

    /// Fails once the leadership is over.
    pub fn proof(&self, Probe { leadership, number }: Probe) -> Result<Proof, Error> {
        let (bounds, (leader, _)) = (self.bounds(leadership)?, self.leader(leadership.partition)?);
        Ok(if !self.image.has(Feature::ConfirmedReads) {
            Proof::Given
        } else if !leader.can_commit() {
            Proof::UpToTheController
        } else if leader.all_have_answered(number) && bounds.high_watermark >= leader.epoch_start {
            Proof::Given
        } else {
            Proof::Awaited
        })
    }
}
