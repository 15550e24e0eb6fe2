//! What the uploader asks of this broker.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use raftline_archive::messages::Led;
use raftline_archive::{Host, Pending, Piece, Round, Standing};
use raftline_proto::internal::GroupBackup;
use raftline_proto::{BrokerEpoch, Error, ErrorCode, LeaderEpoch, MetadataOffset, Offset, PartitionId};
use raftline_replication::Leadership;
use raftline_storage::Read;
use tokio::time::Instant;

use crate::blocking::blocking;
use crate::node::Node;

const METADATA_WAIT: Duration = Duration::from_secs(5);

pub struct NodeHost {
    pub node: Weak<Node>,
    pub started: Instant,
}

impl NodeHost {
    fn with_node<T, F>(&self, work: impl FnOnce(Arc<Node>) -> F + Send + 'static) -> Pending<'static, T>
    where
        F: Future<Output = Result<T, Error>> + Send,
    {
        let node =
            self.node.upgrade().ok_or_else(|| Error::new(ErrorCode::Unavailable, "the broker is stopping"));
        Box::pin(async move { work(node?).await })
    }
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
        self.with_node(move |node| async move {
            node.metadata.image_at(offset, METADATA_WAIT).await?;
            Ok(node.metadata.registration()?.epoch)
        })
    }

    fn standings(&self) -> Pending<'_, Vec<Standing>> {
        self.with_node(|node| {
            blocking(move || {
                let (me, image, mut standings) = (node.config.id, node.metadata.image()?, Vec::new());
                let led = image
                    .hosted_by(me)
                    .filter(|id| image.partition(*id).is_some_and(|(_, it)| it.leader == Some(me)));
                node.replicas.for_each(
                    led,
                    |id| *id,
                    |shard, id, now| standings.extend(shard.replicas.standing(id, now)),
                );
                Ok(standings)
            })
        })
    }

    fn read(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Pending<'_, Piece> {
        self.with_node(move |node| async move {
            loop {
                let led = Leadership { partition: id, epoch };
                let (read, mut piece) =
                    node.replicas.read(id, |it| it.read_for_upload(led, offsets.clone(), max_bytes))?;
                let read = match read {
                    Read::Ready(batches) => return Ok(Piece { batches, ..piece }),
                    Read::Disk(read) => {
                        move || Ok(Piece { batches: read.run_with(Some(&mut piece.aborted))?, ..piece })
                    }
                };
                if let Some(piece) = node.reads.read_disk(id, read).await? {
                    return Ok(piece);
                }
            }
        })
    }

    fn hold_markers(&self, round: Round, time: Duration) -> Pending<'_, (Vec<Led>, bool)> {
        self.with_node(move |node| async move {
            let (quiet, is_all) = node.transactions.hold_markers((round.office, round.number), time);
            Ok((spoken_for(quiet), is_all))
        })
    }

    fn release_markers(&self, round: Round) -> Pending<'_, Vec<Led>> {
        self.with_node(move |node| async move {
            Ok(spoken_for(node.transactions.release_markers((round.office, round.number))))
        })
    }

    fn offsets(&self) -> Pending<'_, (Vec<Led>, Vec<GroupBackup>)> {
        self.with_node(|node| {
            blocking(move || {
                let (coordinators, offsets) = node.groups.back_up_offsets();
                Ok((spoken_for(coordinators), offsets))
            })
        })
    }

    fn restore_offsets(&self, group: GroupBackup) -> Pending<'_, bool> {
        self.with_node(|node| async move { node.groups.restore_offsets(&group).await })
    }
}
