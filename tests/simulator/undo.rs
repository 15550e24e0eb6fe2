//! The operator's deletions, restores and purges, and the brokers' requests for room.
//!
//! After the storm every topic that is still kept is restored, so the audit finds it whole or fails: with all
//! its committed records, each transaction ended as everyone was told, and its groups' offsets.

use raftline_decide::{AlterSettings, Command, DeleteTopic, Event, RestoreTopic};
use raftline_metadata::Topic;
use raftline_proto::{BrokerEpoch, Now, PartitionId};

use crate::broker::Incarnation;
use crate::world::{Host, World, ms};

impl World {
    pub fn start_undoing(&mut self) {
        self.every(ms(500), |world| {
            let Some(topic) = world.pick(world.quorum.image.restorable().cloned().collect()) else { return };
            let command = match world.rng.u8(..10) {
                _ if !world.storm => return,
                0 => Command::PurgeTopic { name: topic.name.to_string(), id: topic.id },
                1 => {
                    let period = world.pick(vec!["0", "1s", "1h"]).unwrap();
                    let set = [("deleted.topic.retention.ms".into(), period.into())].into();
                    Command::AlterSettings(AlterSettings { set, ..Default::default() })
                }
                2..6 => world.restoration(&topic),
                _ => return,
            };
            world.ask_controller(Host::Client, command, |_, _| {});
        });
    }

    pub fn deletion(&mut self, name: String) -> Command {
        let id = self.quorum.image.topic_named(&name).map(|topic| topic.id);
        Command::DeleteTopic(DeleteTopic { name, id, purge: self.chance(0.2) })
    }

    /// Whether a name is left free for a restore, for now.
    pub fn is_awaited_back(&mut self, name: &str) -> bool {
        self.archive.awaited.is_some_and(|(awaited, until)| awaited == name && self.time < until)
            || (self.quorum.image.last_deleted(name).is_some() && self.chance(0.8))
    }

    /// Under its own name if that is free.
    fn restoration(&mut self, topic: &Topic) -> Command {
        let (name, is_taken) = (topic.name.to_string(), self.quorum.image.topic_named(&topic.name).is_some());
        let new_name = if is_taken { format!("restored-{}", self.serial()) } else { name.clone() };
        Command::RestoreTopic(RestoreTopic { name, id: Some(topic.id), new_name })
    }

    /// Says what is still to come back.
    pub fn restore_all(&mut self) -> Result<(), String> {
        let kept: Vec<_> = self.quorum.image.restorable().cloned().collect();
        for topic in &kept {
            let command = self.restoration(topic);
            self.ask_controller(Host::Client, command, |_, _| {});
        }
        kept.first().map_or(Ok(()), |topic| Err(format!("topic {} is not restored", topic.name)))
    }

    /// The part of a heartbeat that names the deleted topics which the disk has no room for.
    pub fn report_evictions(&mut self, incarnation: Incarnation, epoch: BrokerEpoch, now: Now) {
        let Some(image) = self.image_of(incarnation) else { return };
        let process = self.process(incarnation).unwrap();
        let size = |id: PartitionId| process.shard(id).logs().get(id).size();
        let sizes = image
            .restorable()
            .map(|topic| (topic.id, topic.partitions_with_ids().map(|(id, _)| size(id)).sum()));
        let (sizes, disk) = (sizes.collect(), process.store.disk_usage());
        let evictions = process.deleted_logs.review(&image, sizes, disk, now.uptime);
        if !evictions.is_empty() {
            self.send(incarnation.host(), Host::Controller, move |world| {
                world.tell_controller(incarnation.id, epoch, Event::Evictions(evictions));
            });
        }
    }

    /// After a broker has let a client read: it must not know of a deletion.
    pub fn check_not_deleted(&mut self, incarnation: Incarnation, id: PartitionId) {
        let is_settled = !self.process(incarnation).unwrap().is_applying;
        let is_deleted = self.image_of(incarnation).is_some_and(|image| image.was_deleted(id.topic));
        assert!(!(is_settled && is_deleted), "broker {} serves {id}, which is deleted", incarnation.id);
    }
}
