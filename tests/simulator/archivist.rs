//! What a controller's shell does with the object store, and an operator who restores deleted topics from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use raftline_archive::messages::{Reply, Request, Step};
use raftline_archive::{Archivist, Cluster, Pending, Restore};
use raftline_decide::{AlterSettings, Command};
use raftline_metadata::{Image, ImportedTopic, StoreMark};
use raftline_proto::batch::Batch;
use raftline_proto::{BrokerId, ControllerEpoch, Error, Now, TopicId, v1};
use raftline_storage::Aborted;

use crate::backups::Backups;
use crate::coordinator::OFFSETS;
use crate::store::{Bucket, Remote, URL};
use crate::tasks::{Owner, PATIENCE, Port};
use crate::transactions::TRANSACTIONS;
use crate::uploads::LIMITS;
use crate::world::{Host, World, ms};

/// The mirror has no use for these.
const RESTORED: [&str; 2] = ["b", "c"];

type Reader = Box<dyn FnOnce(&mut World, Option<(Vec<Batch>, Aborted)>, Now)>;

#[derive(Default)]
pub struct Archive {
    pub bucket: Bucket,
    pub down_until: Duration,
    /// What follows from each read of evicted records that is under way.
    pub readers: BTreeMap<u64, Reader>,
    /// The name that is kept free for a restore, and until when.
    pub awaited: Option<(&'static str, Duration)>,
    pub backups: Backups,
}

struct Office {
    port: Port,
    epoch: ControllerEpoch,
    topics: AtomicU64,
}

impl World {
    pub fn start_archive(&mut self) {
        self.every(ms(4000), |world| world.archive.down_until = world.time + world.span(0..1500));
        self.every(ms(300), World::audit_store);
        self.every(ms(3000), |world| {
            let name = RESTORED[world.rng.usize(..RESTORED.len())];
            if world.storm && world.archive.awaited.is_none_or(|(_, until)| until < world.time) {
                world.archive.awaited = Some((name, world.time + ms(2000)));
                let deletion = world.deletion(name.into());
                world.ask_controller(Host::Client, deletion, |_, _| {});
            }
        });
        self.every(ms(1000), |world| {
            let periods = if world.storm { vec!["0", "500", "3s"] } else { vec!["0"] };
            let set = [("backup.retention.ms".into(), world.pick(periods).unwrap().into())].into();
            world.ask_controller(
                Host::Client,
                Command::AlterSettings(AlterSettings { set, ..Default::default() }),
                |_, _| {},
            );
        });
    }

    pub fn start_archivist(&mut self, epoch: ControllerEpoch) {
        let office = Office { port: self.tasks.port.clone(), epoch, topics: AtomicU64::new(epoch.0 << 40) };
        self.spawn(Owner::Controller(epoch), Arc::new(office).run());
    }
}

impl Office {
    async fn run(self: Arc<Self>) {
        let (port, mut attempt) = (&self.port, 0);
        let mut archivist = loop {
            port.sleep(ms(50)).await;
            attempt += 1;
            if let Ok(archivist) =
                Archivist::take_office(Arc::new(Remote(port.clone())), self.clone(), LIMITS, attempt).await
            {
                break archivist;
            }
        };
        let mut copy = None;
        loop {
            let draw = |world: &mut World| {
                let awaited = world.archive.awaited.filter(|(_, until)| world.storm && world.time < *until);
                let at_ms = world.rng.bool().then(|| world.now().unix_ms - 1000);
                (
                    world.storm,
                    world.rng.u8(..),
                    awaited.map(|(name, _)| (name, at_ms)),
                    (world.committed_ends(), world.queues.jobs.last_answer()),
                )
            };
            let (storm, dice, restore, ends) =
                port.call(PATIENCE, move |world, answer| answer.give(Ok(draw(world)))).await.unwrap();
            if let Some((name, at_unix_ms)) = restore {
                let request = v1::RestoreClusterRequest {
                    url: URL.into(),
                    at_unix_ms,
                    topics: vec![name.into()],
                    ..Default::default()
                };
                _ = archivist.restore(Restore { request, user: None }).await;
            }
            _ = archivist.apply_imports().await;
            let outcome = archivist.run_round(!storm || dice % 2 == 0, ms(u64::from(dice % 3) * 20)).await;
            let (catalog, has_point) =
                (archivist.catalog().clone(), outcome.as_ref().is_ok_and(|it| it.has_point));
            let epoch = self.epoch;
            port.tell(move |world| {
                world.check_counts(epoch, &catalog);
                world.trace(format_args!("catalog {} counts after {outcome:?}", catalog.head.round));
                world.on_catalog(&catalog, has_point.then_some(ends));
            });
            if !storm {
                let (is_swept, catalog) = (archivist.sweep().await.is_ok(), archivist.catalog().clone());
                port.tell(move |world| world.audit_garbage((has_point && is_swept).then_some(&catalog)));
            } else if dice % 3 == 0 {
                drop(self.beside(archivist.sweep()));
            }
            if let Some((copied, catalog)) =
                copy.take_if(|(copied, _): &mut (futures::future::Shared<_>, _)| {
                    copied.clone().now_or_never().is_some()
                })
                && let Ok(Ok(round)) = copied.await
            {
                let catalog: Arc<_> = catalog;
                _ = archivist.on_copied(round, &catalog).await;
            }
            if copy.is_none() {
                copy = archivist
                    .copy_import()
                    .map(|work| (self.beside(work).shared(), archivist.catalog().clone()));
            }
            port.sleep(ms(if storm { 150 } else { 400 })).await;
        }
    }

    fn beside<T: Send + 'static>(&self, work: Pending<'static, T>) -> oneshot::Receiver<Result<T, Error>> {
        let ((sender, receiver), owner) = (oneshot::channel(), Owner::Controller(self.epoch));
        self.port.tell(move |world| world.spawn(owner, async { _ = sender.send(work.await) }));
        receiver
    }

    fn import(&self, topic: ImportedTopic, validate_only: bool) -> Pending<'_, ()> {
        let epoch = self.epoch;
        self.port.call(ms(500), move |world, answer| {
            if !validate_only && world.quorum.is_active(epoch) {
                world.on_import(&topic);
            }
            let command = Command::ImportTopic { topic: Box::new(topic), validate_only };
            world.submit(epoch, command, move |_, reply| answer.give(reply.map(drop)));
        })
    }
}

impl Cluster for Office {
    fn now(&self) -> Now {
        self.port.now()
    }

    fn current_image(&self) -> Pending<'_, Image> {
        let epoch = self.epoch;
        self.port.call(ms(100), move |world, answer| {
            let image = &world.quorum.image;
            if world.quorum.is_active(epoch) && image.controller().is_some_and(|(_, last)| last == epoch) {
                answer.give(Ok(image.clone()));
            }
        })
    }

    fn ask(&self, broker: BrokerId, request: Request) -> Pending<'_, Reply> {
        let patience = if matches!(request.step, Some(Step::Upload(_))) { ms(1500) } else { ms(250) };
        self.port.call(patience, move |world, answer| {
            world.send(Host::Controller, Host::Broker(broker), move |world| {
                let Some(me) = world.current_run(broker) else {
                    return answer.give(Err(crate::tasks::unanswered()));
                };
                let (uploader, port) =
                    (world.process(me).unwrap().uploads.clone().unwrap().uploader, world.tasks.port.clone());
                world.spawn(Owner::Broker(me), async move {
                    let reply = uploader.answer(request).await;
                    port.tell(move |world| {
                        world.send_once(me.host(), Host::Controller, move |_| answer.give(reply))
                    });
                });
            })
        })
    }

    fn coordinator_topics(&self) -> [&'static str; 2] {
        [TRANSACTIONS, OFFSETS]
    }

    fn note_store(&self, mark: StoreMark) -> Pending<'_, ()> {
        let epoch = self.epoch;
        self.port.call(ms(500), move |world, answer| {
            world.submit(epoch, Command::SetStore(Some(mark)), move |_, reply| answer.give(reply.map(drop)));
        })
    }

    fn new_topic_id(&self) -> TopicId {
        TopicId::from_u128(self.topics.fetch_add(1, Ordering::Relaxed).into())
    }

    fn check_topic(&self, topic: ImportedTopic) -> Pending<'_, ()> {
        self.import(topic, true)
    }

    fn import_topic(&self, topic: ImportedTopic, _: Option<String>) -> Pending<'_, ()> {
        self.import(topic, false)
    }

    fn import_rules(&self, _: Image, _: Option<String>) -> Pending<'_, ()> {
        unreachable!("only chosen topics are restored")
    }
}
