//! What the uploader asks of this broker.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use raftline_archive::messages::Led;
use raftline_archive::{Host, Pending, Piece, Round, Standing};
use raftline_proto::internal::GroupBackup;
use raftline_proto::{BrokerEpoch, LeaderEpoch, MetadataOffset, Offset, PartitionId};
use raftline_replication::Leadership;
use raftline_storage::Read;
use tokio::time::Instant;

use crate::blocking::blocking;
use crate::coordinator::{Groups, Transactions};
use crate::fetch::Reads;
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

const METADATA_WAIT: Duration = Duration::from_secs(5);

pub struct NodeHost {
    pub metadata: Arc<Metadata>,
    pub replicas: Arc<SharedReplicas>,
    pub reads: Arc<Reads>,
    pub transactions: Arc<Transactions>,
    pub groups: Arc<Groups>,
    pub started: Instant,
}

fn spoken_for(leaderships: Vec<Leadership>) -> Vec<Led> {
    leaderships.into_iter().map(|led| Led::new(led.partition, led.epoch)).collect()
}

impl Host for NodeHost {
    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(time))
    }

    fn catch_up(&self, offset: MetadataOffset) -> Pending<'_, BrokerEpoch> {
        Box::pin(async move {
            self.metadata.image_at(offset, METADATA_WAIT).await?;
            Ok(self.metadata.registration()?.epoch)
        })
    }

    fn standings(&self) -> Pending<'_, Vec<Standing>> {
        let (metadata, replicas) = (self.metadata.clone(), self.replicas.clone());
        Box::pin(blocking(move || {
            let (me, image, mut standings) = (metadata.own_id(), metadata.image()?, Vec::new());
            let led = image
                .hosted_by(me)
                .filter(|id| image.partition(*id).is_some_and(|(_, it)| it.leader == Some(me)));
            replicas.for_each(
                led,
                |id| *id,
                |shard, id, now| standings.extend(shard.replicas.standing(id, now)),
            );
            Ok(standings)
        }))
    }

    fn read(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Pending<'_, Piece> {
        Box::pin(async move {
            loop {
                let led = Leadership { partition: id, epoch };
                let (read, mut piece) =
                    self.replicas.read(id, |it| it.read_for_upload(led, offsets.clone(), max_bytes))?;
                let read = match read {
                    Read::Ready(batches) => return Ok(Piece { batches, ..piece }),
                    Read::Disk(read) => {
                        move || Ok(Piece { batches: read.run_with(Some(&mut piece.aborted))?, ..piece })
                    }
                };
                if let Some(piece) = self.reads.read_disk(id, read).await? {
                    return Ok(piece);
                }
            }
        })
    }

    fn hold_markers(&self, round: Round, time: Duration) -> Pending<'_, (Vec<Led>, bool)> {
        Box::pin(async move {
            let (quiet, is_all) = self.transactions.hold_markers((round.office, round.number), time);
            Ok((spoken_for(quiet), is_all))
        })
    }

    fn release_markers(&self, round: Round) -> Pending<'_, Vec<Led>> {
        Box::pin(
            async move { Ok(spoken_for(self.transactions.release_markers((round.office, round.number)))) },
        )
    }

    fn offsets(&self) -> Pending<'_, (Vec<Led>, Vec<GroupBackup>)> {
        let groups = self.groups.clone();
        Box::pin(blocking(move || {
            let (coordinators, offsets) = groups.back_up_offsets();
            Ok((spoken_for(coordinators), offsets))
        }))
    }

    fn restore_offsets(&self, group: GroupBackup) -> Pending<'_, bool> {
        Box::pin(async move { self.groups.restore_offsets(&group).await })
    }
}
