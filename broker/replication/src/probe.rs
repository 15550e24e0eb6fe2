//! A leader's proof that it still leads, for answers that a deposed one would get wrong: where a log ends, and what a
//! group has committed.
//!
//! It is a commit with no record. The leader sends a number to its followers, and each that still follows it sends the
//! number back. Only they could have been elected, so once all have, no other broker has committed anything.

use raftline_metadata::Feature;
use raftline_proto::Error;

use super::host::Host;
use super::leader_log::LeaderLog;
use super::led::{Leadership, LedPartitions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    leadership: Leadership,
    pub(super) number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// [`Effect::Changed`](crate::Effect::Changed) tells of each answer.
    Awaited,
    /// The log's high watermark is past all that was acknowledged before the probe, by any leader.
    Given,
    /// The ISR is below the minimum, so an eligible replica that does not follow this leader may have been elected.
    /// Only the controller knows.
    UpToTheController,
}

impl Probe {
    pub(super) fn send(led: &mut LeaderLog<'_>) -> Probe {
        led.leader.last_probe += 1;
        led.offer_to_followers();
        Probe {
            leadership: Leadership { partition: led.id, epoch: led.leader.epoch },
            number: led.leader.last_probe,
        }
    }

    pub(super) fn proof(self, host: &Host, led: &LedPartitions) -> Result<Proof, Error> {
        let Probe { leadership, number } = self;
        let (bounds, leader) = (led.bounds(host, leadership)?, led.require(host, leadership.partition)?);
        Ok(if !host.image.has(Feature::ConfirmedReads) {
            Proof::Given
        } else if !leader.can_commit() {
            Proof::UpToTheController
        } else if leader.all_have_answered(number)
            && !leader.is_refilling
            && bounds.high_watermark >= leader.epoch_start
        {
            Proof::Given
        } else {
            Proof::Awaited
        })
    }
}
