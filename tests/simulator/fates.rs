//! What anybody has been told of each transaction, and the check that it is committed whole or not at all.

use std::collections::BTreeMap;

use raftline_coordinator::group::Coordinator;
use raftline_metadata::Image;
use raftline_proto::batch::Batch;
use raftline_storage::Aborted;

use crate::ledger::{Content, contents};
use crate::transactors::NAMES;

#[derive(Default)]
pub struct Fates {
    /// Numbered from 1.
    all: Vec<Fate>,
    /// By a record's serial.
    transactions: BTreeMap<u64, usize>,
}

struct Fate {
    name: &'static str,
    asked_to_commit: bool,
    /// Whether it committed, and who said so first.
    known: Option<(bool, &'static str)>,
}

impl Fates {
    pub fn begin(&mut self, name: &'static str) -> usize {
        self.all.push(Fate { name, asked_to_commit: false, known: None });
        self.all.len()
    }

    pub fn on_records(&mut self, transaction: usize, records: &[Content]) {
        self.transactions.extend(records.iter().map(|record| (record.serial, transaction)));
    }

    pub fn on_asked(&mut self, transaction: usize, commits: bool) {
        self.all[transaction - 1].asked_to_commit |= commits;
    }

    pub fn decide(&mut self, transaction: usize, commits: bool, witness: &'static str) {
        let fate = &mut self.all[transaction - 1];
        assert!(
            fate.asked_to_commit || !commits,
            "transaction {transaction} counts for {witness}, and nobody committed it"
        );
        let (known, first) = *fate.known.get_or_insert((commits, witness));
        assert_eq!(
            known, commits,
            "{first} and {witness} differ on whether transaction {transaction} committed"
        );
    }

    /// For batches below the last stable offset.
    pub fn on_read(&mut self, batches: &[Batch], aborted: &Aborted) {
        for batch in batches.iter().filter(|batch| batch.header().transactional) {
            for (_, record) in contents(std::slice::from_ref(batch)) {
                self.decide(
                    self.transactions[&record.serial],
                    aborted.of(batch.header()).is_none(),
                    "a reader",
                );
            }
        }
    }

    /// The number of a record's transaction, and its transactional id.
    pub fn transaction_of(&self, record: &Content) -> Option<(usize, &'static str)> {
        self.transactions.get(&record.serial).map(|number| (*number, self.all[number - 1].name))
    }

    /// Whether a record counts, once all transactions have ended. Nobody may have been told.
    pub fn counts(&self, record: &Content) -> Option<bool> {
        let Some(transaction) = self.transactions.get(&record.serial) else { return Some(true) };
        let fate = &self.all[transaction - 1];
        fate.known.map(|(commits, _)| commits).or((!fate.asked_to_commit).then_some(false))
    }

    /// A group's one offset is the number of a transaction, which must have committed.
    pub fn read_offset(&mut self, group: &str, coordinator: &Coordinator, image: &Image) -> Option<usize> {
        let transaction =
            coordinator.offsets(group, None, image).values().next()?.partitions[&0].offset as usize;
        self.decide(transaction, true, "a group");
        Some(transaction)
    }

    /// In the end, each group's offset is its last committed transaction.
    pub fn check_offsets(&mut self, coordinator: &Coordinator, image: &Image) {
        for name in NAMES {
            let found = self.read_offset(name, coordinator, image);
            let last =
                self.all.iter().rposition(|fate| fate.name == name && matches!(fate.known, Some((true, _))));
            assert!(
                found == last.map(|at| at + 1),
                "group {name} lacks the offset of a committed transaction"
            );
        }
    }
}
