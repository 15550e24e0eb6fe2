//! What a broker's shell does with the object store: it uploads, reads evicted records, and refills logs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use raftline_archive::messages::Led;
use raftline_archive::{
    Catalog, Catalogs, Host, Limits, Objects, Pending, Piece, Round, Standing, Uploader, read,
};
use raftline_coordinator::runtime::{LogState, StateMachine};
use raftline_coordinator::{group, transaction};
use raftline_proto::batch::Batch;
use raftline_proto::internal::GroupBackup;
use raftline_proto::{BrokerEpoch, Error, LeaderEpoch, MetadataOffset, Now, Offset, PartitionId};
use raftline_replication::{Archive, Fetched, Leadership};
use raftline_storage::Aborted;

use crate::broker::Incarnation;
use crate::runtime::Simulated;
use crate::store::Remote;
use crate::tasks::{Answer, Owner, PATIENCE, Port, unanswered};
use crate::world::{World, ms};

/// Small, so that a run has many blocks, objects and pages.
pub const LIMITS: Limits = Limits {
    block_bytes: 400,
    object_bytes: 1000,
    shared_for: Duration::from_secs(2),
    page_entries: 2,
    uploads_at_once: 2,
    upload_time: Duration::from_millis(300),
    marker_wait: Duration::from_millis(50),
    hold: Duration::from_millis(400),
};

#[derive(Clone)]
pub struct Uploads {
    pub uploader: Arc<Uploader>,
    catalogs: Arc<Catalogs>,
}

#[derive(Clone)]
struct Shell(Port, Incarnation);

impl Uploads {
    fn objects(&self) -> Objects {
        let mounts = self.catalogs.newest().map(|catalog| catalog.head.mounts.clone()).unwrap_or_default();
        Objects { store: self.catalogs.store.clone(), mounts }
    }
}

impl Shell {
    fn enter<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut World, Incarnation, Now, Answer<T>) + Send + 'static,
    ) -> Pending<'static, T> {
        let me = self.1;
        self.0.call(PATIENCE, move |world, answer| {
            world.in_process(me, move |world, now| step(world, me, now, answer))
        })
    }

    fn ask<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut World, Incarnation, Now) -> Result<T, Error> + Send + 'static,
    ) -> Pending<'static, T> {
        self.enter(|world, me, now, answer| answer.give(step(world, me, now)))
    }

    async fn refill(self, uploads: Uploads) {
        let all = |world: &mut World, me, _| {
            Ok(Vec::from_iter(world.process(me).unwrap().shards.iter_mut().flat_map(|it| it.refilling())))
        };
        loop {
            self.0.sleep(ms(100)).await;
            if uploads.catalogs.newest().is_none() {
                _ = uploads.catalogs.refresh(None).await;
            }
            for led in self.ask(all).await.unwrap_or_default() {
                let next =
                    move |world: &mut World, me, now| world.core(me, led.partition).next_refill(led, now);
                while let Ok(Some(refill)) = self.ask(next).await {
                    let (objects, offsets) = (uploads.objects(), refill.from..refill.manifest.end());
                    let Ok(found) = read::read(&objects, &refill.manifest, offsets, usize::MAX, true).await
                    else {
                        break;
                    };
                    let append = move |world: &mut World, me, now| {
                        world.core(me, led.partition).refill(led, &refill, found.batches, now)
                    };
                    if self.ask(append).await.is_err() {
                        break;
                    }
                }
            }
        }
    }
}

impl World {
    pub fn start_uploads(&mut self, me: Incarnation) {
        let (port, shell) = (self.tasks.port.clone(), Shell(self.tasks.port.clone(), me));
        let listener = move |catalog: &Arc<Catalog>, counts| {
            let archive = Archive { catalog: catalog.clone(), counts, least_bytes: LIMITS.object_bytes };
            port.tell(move |world| {
                world.process(me).unwrap().shards.iter_mut().for_each(|it| it.on_catalog(archive.clone()))
            });
        };
        let catalogs = Arc::new(Catalogs::new(Arc::new(Remote(self.tasks.port.clone())), Box::new(listener)));
        let uploads = Uploads {
            uploader: Arc::new(Uploader::new(Arc::new(shell.clone()), catalogs.clone(), LIMITS)),
            catalogs,
        };
        self.process(me).unwrap().uploads = Some(uploads.clone());
        self.spawn(Owner::Broker(me), shell.refill(uploads));
    }

    /// As [`read`](Self::read), for what a fetch from `from` has planned. It also passes on the aborted transactions.
    pub fn read_fetched(
        &mut self,
        me: Incarnation,
        (id, from): (PartitionId, Offset),
        fetched: Fetched,
        then: impl FnOnce(&mut World, Option<(Vec<Batch>, Aborted)>, Now) + 'static,
    ) {
        let Some(until) = fetched.evicted_until else {
            return self.read_with(me, id, fetched.read, fetched.aborted, then);
        };
        let (uploads, port, number) =
            (self.process(me).unwrap().uploads.clone().unwrap(), self.tasks.port.clone(), self.serial());
        self.archive.readers.insert(number, Box::new(then));
        self.spawn(Owner::Broker(me), async move {
            let manifest =
                uploads.catalogs.newest().and_then(|it| it.manifest(id).cloned()).unwrap_or_default();
            let found = read::fetch(&uploads.objects(), &manifest, from..until, 2000).await;
            if found.is_err() {
                _ = uploads.catalogs.refresh(None).await;
            }
            port.tell(move |world| {
                let then = world.archive.readers.remove(&number).unwrap();
                world.in_process(me, |world, now| {
                    then(world, found.ok().map(|it| (it.batches, it.aborted)), now)
                });
            });
        });
    }

    /// What `step` says of the coordinator, if this process has one.
    fn with_coordinator<C: Simulated, T>(
        &mut self,
        me: Incarnation,
        step: impl FnOnce(&mut C) -> Option<T>,
    ) -> Option<(Led, T)> {
        let led = C::term(self.process(me)?).as_ref()?.led;
        Some((Led::new(led.partition, led.epoch), step(self.serving::<C>(me)?.0)?))
    }

    fn await_metadata(
        &mut self,
        me: Incarnation,
        offset: MetadataOffset,
        answer: Answer<BrokerEpoch>,
        tries: u32,
    ) {
        let process = self.process(me).unwrap();
        match process.registration.filter(|_| process.applied as u64 >= offset.0) {
            Some((caller, _)) => answer.give(Ok(caller.epoch)),
            None if tries == 0 => answer.give(Err(unanswered())),
            None => {
                self.later_in(me, ms(10), move |world, _| world.await_metadata(me, offset, answer, tries - 1))
            }
        }
    }
}

impl Host for Shell {
    fn uptime(&self) -> Duration {
        self.0.now().uptime
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'_, ()> {
        self.0.sleep(time)
    }

    fn catch_up(&self, offset: MetadataOffset) -> Pending<'_, BrokerEpoch> {
        self.enter(move |world, me, _, answer| world.await_metadata(me, offset, answer, 10))
    }

    fn standings(&self) -> Pending<'_, Vec<Standing>> {
        self.ask(|world, me, now| {
            let ids = Vec::from_iter(world.image_of(me).ok_or_else(unanswered)?.hosted_by(me.id));
            Ok(ids.into_iter().filter_map(|id| world.core(me, id).standing(id, now)).collect())
        })
    }

    fn read(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Pending<'_, Piece> {
        self.enter(move |world, me, _, answer| {
            match world.core(me, id).read_for_upload(Leadership { partition: id, epoch }, offsets, max_bytes)
            {
                Ok((read, piece)) => {
                    world.read_with(me, id, read, piece.aborted.clone(), move |_, read, _| {
                        answer.give(
                            read.map(|(batches, aborted)| Piece { batches, aborted, ..piece })
                                .ok_or_else(unanswered),
                        )
                    })
                }
                Err(error) => answer.give(Err(error)),
            }
        })
    }

    fn hold_markers(&self, round: Round, time: Duration) -> Pending<'_, (Vec<Led>, bool)> {
        self.ask(move |world, me, now| {
            let hold = |core: &mut transaction::Coordinator| {
                core.hold_markers((round.office, round.number), time, now).then_some(())
            };
            let quiet = Vec::from_iter(world.with_coordinator(me, hold).map(|(led, ())| led));
            let is_all = !quiet.is_empty() || world.process(me).unwrap().transactions.is_none();
            Ok((quiet, is_all))
        })
    }

    fn release_markers(&self, round: Round) -> Pending<'_, Vec<Led>> {
        let release = move |core: &mut transaction::Coordinator| {
            core.release_markers((round.office, round.number)).then_some(())
        };
        self.ask(move |world, me, _| {
            Ok(Vec::from_iter(world.with_coordinator(me, release).map(|(led, ())| led)))
        })
    }

    fn offsets(&self) -> Pending<'_, (Vec<Led>, Vec<GroupBackup>)> {
        self.ask(|world, me, now| {
            let process = world.process(me).unwrap();
            let log = process
                .groups
                .as_ref()
                .and_then(|term| LogState::of(process.shard(term.led.partition), term.led).ok());
            let back_up = |core: &mut group::Coordinator| {
                core.catch_up(&log?, now);
                Some(core.back_up_offsets())
            };
            Ok(world
                .with_coordinator(me, back_up)
                .map(|(led, offsets)| (vec![led], offsets))
                .unwrap_or_default())
        })
    }

    fn restore_offsets(&self, group: GroupBackup) -> Pending<'_, bool> {
        self.enter(move |world, me, now, answer| {
            let stored = answer.clone();
            if group.shares {
                let moment = world.serial();
                world.queues.jobs.on_restore(&group, moment);
            }
            let ticket = world.expect(me, move |_, result| stored.give(result.map(|_| true)));
            if world.group_core(me).is_none_or(|core| core.restore_offsets(&group, ticket, now).is_err()) {
                world.process(me).unwrap().expected.remove(&ticket);
                answer.give(Ok(false));
            }
        })
    }
}
