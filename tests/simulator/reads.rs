//! A broker's reads of its disk.

use raftline_proto::batch::Batch;
use raftline_proto::{Now, PartitionId};
use raftline_storage::{Aborted, Read, ReadError};

use crate::broker::Incarnation;
use crate::world::{World, ms};

impl World {
    /// Passes on the batches, now or when the disk has answered, or `None` if it could not.
    pub fn read(
        &mut self,
        incarnation: Incarnation,
        partition: PartitionId,
        read: Read,
        then: impl FnOnce(&mut World, Option<Vec<Batch>>, Now) + 'static,
    ) {
        self.read_with(incarnation, partition, read, Aborted::default(), |world, read, now| {
            then(world, read.map(|(batches, _)| batches), now)
        });
    }

    /// The same, and with `aborted` made complete for them.
    pub fn read_with(
        &mut self,
        incarnation: Incarnation,
        partition: PartitionId,
        read: Read,
        mut aborted: Aborted,
        then: impl FnOnce(&mut World, Option<(Vec<Batch>, Aborted)>, Now) + 'static,
    ) {
        let delay = if matches!(read, Read::Disk(_)) { self.delay(self.plan.disk_delay) } else { ms(0) };
        self.later_in(incarnation, delay, move |world, now| {
            let result = match read {
                Read::Ready(batches) => Ok(batches),
                Read::Disk(read) => read.run_with(Some(&mut aborted)),
            };
            if let Err(ReadError::Damaged(what)) = &result {
                assert!(
                    world.has_rotted(incarnation.id),
                    "{partition} on broker {} is damaged: {what}",
                    incarnation.id
                );
                world.core(incarnation, partition).on_damage(partition, what.clone(), now);
            }
            then(world, result.ok().map(|batches| (batches, aborted)), now);
        });
    }
}
