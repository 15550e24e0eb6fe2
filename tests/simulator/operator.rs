//! Someone who creates, changes, moves, trims and deletes topics, and changes their defaults, in the middle of the storm.

use std::collections::BTreeMap;

use raftline_decide::plan::{Plan, Retarget};
use raftline_decide::{AlterSettings, AlterTopic, Command, CreateTopic, Operation};
use raftline_proto::{Offset, TopicId};

use crate::coordinator::OFFSETS;
use crate::plan::Losses;
use crate::transactions::TRANSACTIONS;
use crate::world::{Host, World, ms};

const NAMES: [&str; 3] = ["a", "b", "c"];
const MINIMUM: &str = "min.insync.replicas";

impl World {
    pub fn start_operator(&mut self) {
        self.every(ms(200), |world| {
            let name = NAMES[world.rng.usize(..NAMES.len())].to_owned();
            let command = match world.rng.u8(..40) {
                _ if !world.storm => return,
                _ if world.quorum.image.topic_named(&name).is_none() => match world.is_awaited_back(&name) {
                    true => return,
                    false => world.creation(name),
                },
                0 | 23 => world.deletion(name),
                1 => Command::AlterTopic(AlterTopic { name, partitions: Some(3), ..Default::default() }),
                2..6 => Command::AlterTopic(AlterTopic { name, set: world.minimum(3), ..Default::default() }),
                6..12 => return world.delete_records(),
                12..18 => match world.some_move() {
                    Some(step) => Command::Operate(Operation::Move(Plan { moves: vec![step] })),
                    None => return,
                },
                18 => Command::AlterTopic(AlterTopic {
                    name,
                    reset: vec![MINIMUM.into()],
                    ..Default::default()
                }),
                19..22 => {
                    Command::AlterSettings(AlterSettings { set: world.minimum(3), ..Default::default() })
                }
                22 if world.plan.losses == Losses::OneDisk => {
                    let durability = world.pick(vec!["replicated", "fsync"]).unwrap();
                    world.has_hidden_losses = true;
                    let set = [("durability".into(), durability.into())].into();
                    Command::AlterTopic(AlterTopic { name, set, ..Default::default() })
                }
                // Where no disk loses anything, a lone replica is right to lead.
                22 => {
                    let set = [("election.absent.replica.wait.ms".into(), "1s".into())].into();
                    Command::AlterSettings(AlterSettings { set, ..Default::default() })
                }
                _ => return,
            };
            world.ask_controller(Host::Client, command, |_, _| {});
        });
    }

    pub fn create_internal_topic(&mut self, name: &str) {
        let command = self.creation(name.into());
        self.ask_controller(Host::Client, command, |_, _| {});
    }

    fn creation(&mut self, name: String) -> Command {
        let (replicas, is_internal) = (self.replica_count(), [OFFSETS, TRANSACTIONS].contains(&&*name));
        let mut settings = self.minimum(replicas);
        let cleanup: &[_] = match if is_internal { 0 } else { self.rng.u8(..3) } {
            0 => &[
                ("cleanup.policy", "compact"),
                ("delete.retention.ms", "200"),
                ("min.cleanable.dirty.ratio", "0.1"),
            ],
            1 => &[("retention.bytes", "1024"), ("retention.ms", "1500")],
            _ => &[("retention.ms", "30d")],
        };
        let durability =
            if self.plan.losses == Losses::OneDisk && self.rng.bool() { "replicated" } else { "fsync" };
        let rest = [("segment.bytes", "1024"), ("segment.ms", "700"), ("durability", durability)];
        settings.extend(cleanup.iter().chain(&rest).map(|&(name, value)| (name.into(), value.into())));
        if self.plan.has_store {
            let tiers = vec![
                ("local.retention.ms", "300"),
                ("local.retention.bytes", "0"),
                ("local.retention.ms", "-2"),
            ];
            let (name, value) =
                if is_internal { ("remote.storage.enable", "false") } else { self.pick(tiers).unwrap() };
            settings.insert(name.into(), value.into());
        }
        Command::CreateTopic(CreateTopic {
            name,
            id: TopicId::from_u128(self.serial().into()),
            partitions: Some(if is_internal { 1 } else { self.rng.u32(1..=2) }),
            replicas: Some(replicas),
            settings,
            assignments: Vec::new(),
            validate_only: false,
            is_automatic: false,
        })
    }

    /// A new list of replicas for a partition, which may be moving already.
    fn some_move(&mut self) -> Option<Retarget> {
        let partition = self.any_partition()?;
        let (from, mut brokers) =
            (self.quorum.image.partition(partition)?.1.target().clone(), self.broker_ids());
        self.rng.shuffle(&mut brokers);
        brokers.truncate(self.replica_count() as usize);
        Some(Retarget { partition, from, to: brokers.into(), cause: "a move".into() })
    }

    fn replica_count(&mut self) -> u32 {
        let fewest = if self.plan.losses == Losses::OneDisk { 3 } else { 1 };
        self.rng.u32(fewest..=self.plan.brokers).max(self.rng.u32(fewest..=3))
    }

    fn minimum(&mut self, replicas: u32) -> BTreeMap<String, String> {
        let least = if self.plan.losses == Losses::OneDisk { 2 } else { 1 };
        [(MINIMUM.into(), self.rng.u32(least..=replicas).min(self.rng.u32(2..=3)).to_string())].into()
    }

    fn delete_records(&mut self) {
        let Some(id) = self.any_partition() else { return };
        let leader = self.quorum.image.partition(id).and_then(|(_, partition)| partition.leader);
        let Some(incarnation) = leader.and_then(|leader| self.current_run(leader)) else { return };
        let before =
            Offset(self.ledger.committed_end(id).0.saturating_sub(self.rng.u64(..5) * self.rng.u64(..5)));
        self.in_process(incarnation, move |world, _| {
            if world.core(incarnation, id).delete_records(id, Some(before)).is_ok() {
                let account = world.ledger.account(id);
                account.deleted_until = account.deleted_until.max(before);
            }
        });
    }
}
