//! What a subscription has sent of each partition that it owns, and what its caller has committed. No I/O.
//!
//! The caller reads the stream late, so its commit may stem from an earlier time at which it owned
//! the partition. Such a commit must not move the group back behind what others have done since.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_client::TopicPartition;
use raftline_proto::{Error, ErrorCode};

use super::pace::Pace;
use crate::proxy::invalid;

#[derive(Default)]
pub struct Ledger {
    sent: BTreeMap<TopicPartition, SentRange>,
    /// The partitions that it has had to give up at some time.
    given_up: BTreeSet<TopicPartition>,
    /// The offsets that are sent and not committed, in all partitions.
    outstanding: u64,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct SentRange {
    first: u64,
    committed: u64,
    next: u64,
}

impl Ledger {
    pub fn on_sent(&mut self, partition: TopicPartition, offset: u64, now: Duration) {
        if self.outstanding == 0 {
            self.pace.on_work(now);
        }
        let fresh = SentRange { first: offset, committed: offset, next: offset };
        let progress = self.sent.entry(partition).or_insert(fresh);
        self.outstanding -= progress.next - progress.committed;
        // Offsets go back only when the reader has been reset to the start.
        if offset < progress.next {
            *progress = fresh;
        }
        progress.next = offset + 1;
        self.outstanding += progress.next - progress.committed;
    }

    pub fn on_gone(&mut self, partitions: &[TopicPartition]) {
        for (partition, progress) in partitions.iter().filter_map(|one| self.sent.remove_entry(one)) {
            self.outstanding -= progress.next - progress.committed;
            self.given_up.insert(partition);
        }
    }

    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    pub fn has_committed(&self) -> bool {
        self.pace.has_committed()
    }

    /// See [`Pace::room`].
    pub fn room(&mut self, now: Duration) -> Result<u64, Duration> {
        self.pace.room(self.outstanding, now)
    }

    pub fn is_all_committed(&self, partitions: &[TopicPartition]) -> bool {
        partitions.iter().filter_map(|one| self.sent.get(one)).all(|sent| sent.committed == sent.next)
    }

    /// Accepts all of the offsets or none, and returns those to store.
    pub fn commit(
        &mut self,
        offsets: &[(TopicPartition, u64)],
        now: Duration,
    ) -> Result<BTreeMap<TopicPartition, u64>, Error> {
        for (partition, offset) in offsets {
            let refusal =
                |why| format!("cannot commit offset {offset} of {:?}: {why}", partition.to_string());
            match self.sent.get(partition) {
                Some(sent) if (sent.first..=sent.next).contains(offset) => {}
                Some(_) if !self.given_up.contains(partition) => {
                    return Err(invalid(refusal("it follows no record that the subscription has sent")));
                }
                _ => {
                    let message = refusal("the subscription has lost the partition, or has sent none of it");
                    return Err(Error::new(ErrorCode::IllegalGeneration, message)
                        .with_help("go on reading; the partition's owner starts from the last commit"));
                }
            }
        }
        let before = self.outstanding;
        let raise = |(partition, offset): &(TopicPartition, u64)| {
            let sent = self.sent.get_mut(partition).expect("it was just checked");
            self.outstanding -= offset.saturating_sub(sent.committed);
            sent.committed = sent.committed.max(*offset);
            (partition.clone(), sent.committed)
        };
        let raised = offsets.iter().map(raise).collect();
        if self.outstanding < before {
            self.pace.on_commit(before - self.outstanding, before, now);
        }
        Ok(raised)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::ZERO;

    fn at(partition: u32) -> TopicPartition {
        TopicPartition::new("t", partition)
    }

    fn commit(ledger: &mut Ledger, offset: u64) -> Result<u64, ErrorCode> {
        ledger.commit(&[(at(0), offset)], NOW).map(|stored| stored[&at(0)]).map_err(|error| error.code)
    }

    #[test]
    fn a_commit_stays_within_what_was_sent_and_never_goes_back() {
        let mut ledger = Ledger::default();
        (10..20).for_each(|offset| ledger.on_sent(at(0), offset, NOW));
        assert_eq!(commit(&mut ledger, 21), Err(ErrorCode::InvalidRequest));
        assert_eq!(commit(&mut ledger, 15), Ok(15));
        assert_eq!(commit(&mut ledger, 12), Ok(15));
        assert!(ledger.commit(&[(at(0), 20), (at(1), 1)], NOW).is_err());
        assert!(!ledger.is_all_committed(&[at(0), at(1)]));
        assert_eq!(commit(&mut ledger, 20), Ok(20));
        assert!(ledger.is_all_committed(&[at(0), at(1)]));
    }

    #[test]
    fn a_commit_from_before_a_partition_was_lost_and_regained_is_refused() {
        let mut ledger = Ledger::default();
        ledger.on_sent(at(0), 9, NOW);
        ledger.on_gone(&[at(0)]);
        assert_eq!(commit(&mut ledger, 10), Err(ErrorCode::IllegalGeneration));
        ledger.on_sent(at(0), 50, NOW);
        assert_eq!(commit(&mut ledger, 10), Err(ErrorCode::IllegalGeneration));
        assert_eq!(commit(&mut ledger, 51), Ok(51));
    }
}
