//! The uploads of one round on one broker.
//!
//! Partitions take turns, with an object each. For a recovery point, what is left of all of them then goes into shared
//! objects, with the groups' offsets.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use raftline_proto::internal::GroupBackup;
use raftline_proto::{BrokerEpoch, Error, ErrorCode, Offset};

use super::plan::Plan;
use super::{Host, Standing};
use crate::catalog::{Catalog, Listed};
use crate::limits::Limits;
use crate::manifest::{Entry, EpochStart};
use crate::messages::{Changed, Led, Offsets, Reply, Upload};
use crate::objects::NewObject;
use crate::round::Round;
use crate::store::Store;

const OFFSETS_PER_MESSAGE: usize = 20_000;

pub(super) struct Run<'a> {
    host: &'a dyn Host,
    store: &'a dyn Store,
    limits: Limits,
    round: Round,
    epoch: BrokerEpoch,
    asked: Upload,
    began: Duration,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    waiting: VecDeque<Plan>,
    finished: Vec<Plan>,
    names: u64,
    objects_due: u64,
    objects_begun: u64,
    problem: Option<Error>,
    /// Nothing more is tried in this round.
    store_has_failed: bool,
}

/// A tail in an object that has not been stored yet, with the position of its plan.
type NewTail = (usize, Entry, Vec<EpochStart>);

impl<'a> Run<'a> {
    pub fn new(
        host: &'a dyn Host,
        store: &'a dyn Store,
        limits: Limits,
        round: Round,
        epoch: BrokerEpoch,
        asked: Upload,
    ) -> Self {
        Run { host, store, limits, round, epoch, asked, began: host.uptime(), progress: Mutex::default() }
    }

    pub async fn upload(
        self,
        catalog: &Catalog,
        standings: Vec<Standing>,
        (coordinators, offsets): (Vec<Led>, Vec<GroupBackup>),
    ) -> Reply {
        let (limits, point_ms) = (&self.limits, self.asked.makes_point.then_some(self.asked.unix_ms));
        let old = |id| catalog.manifest(id).map(|manifest| &**manifest);
        for standing in standings {
            let (id, mut progress) = (standing.id, self.progress.lock());
            let plan = Plan::new(standing, old(id), limits, point_ms);
            progress.objects_due += plan.objects_due(limits);
            progress.file(plan, limits);
        }
        join_all((0..limits.uploads_at_once).map(|_| self.take_turns())).await;
        let (mut plans, mut reply) = (Vec::new(), Reply::default());
        let makes_point = {
            let Progress { waiting, finished, store_has_failed, .. } = &mut *self.progress.lock();
            reply.is_behind = !waiting.is_empty() && !*store_has_failed;
            plans.extend(waiting.drain(..).chain(finished.drain(..)));
            self.asked.makes_point && !*store_has_failed && !plans.iter().any(|plan| plan.is_behind(limits))
        };
        if makes_point {
            match self.share(&mut plans, offsets, &mut reply).await {
                Ok(()) => {
                    let whole = plans.iter_mut().filter_map(|it| it.finish_point().then_some(&it.standing));
                    reply.done = whole.map(|it| Led::new(it.id, it.epoch)).chain(coordinators).collect();
                }
                Err(error) => {
                    reply.offsets.clear();
                    self.progress.lock().problem = Some(error);
                }
            }
        }
        for Plan { standing, manifest, .. } in plans {
            if manifest != *old(standing.id).unwrap_or(&Default::default()) {
                reply
                    .changed
                    .push(Changed { epoch: standing.epoch.0, listed: Listed::new(standing.id, manifest) });
            }
        }
        let problem = self.progress.into_inner().problem;
        let bad_object =
            problem.iter().find(|it| it.code == ErrorCode::BadObject).map(|it| it.message.clone());
        Reply { problem: problem.map(|error| error.message), bad_object, ..reply }
    }

    async fn take_turns(&self) {
        while self.host.uptime() < self.began + self.limits.upload_time {
            let Some((mut plan, share)) = self.progress.lock().next() else { return };
            let due = self.began + Duration::from_millis(self.asked.spread_ms).mul_f64(share);
            self.host.sleep(due.saturating_sub(self.host.uptime())).await;
            let outcome = self.upload_object(&mut plan).await;
            let mut progress = self.progress.lock();
            match outcome {
                Ok(()) => progress.file(plan, &self.limits),
                Err(error) => {
                    progress.note(error);
                    progress.finished.push(plan);
                }
            }
        }
    }

    async fn upload_object(&self, plan: &mut Plan) -> Result<(), Error> {
        let Some(mut rest) = plan.next_object(&self.limits) else { return Ok(()) };
        let (mut object, mut blocks, mut epochs) = (self.new_object(), Vec::new(), Vec::new());
        while !rest.is_empty() && object.size() < self.limits.object_bytes {
            blocks.push(self.add_block(plan, &mut rest, &mut object, &mut epochs).await?);
        }
        let entry = if blocks.len() == 1 { blocks.remove(0) } else { object.add_list(blocks, 1) };
        object.put(self.store).await?;
        plan.on_object(entry, &epochs, self.asked.unix_ms);
        Ok(())
    }

    /// Uploads the tails and the offsets.
    async fn share(
        &self,
        plans: &mut [Plan],
        groups: Vec<GroupBackup>,
        reply: &mut Reply,
    ) -> Result<(), Error> {
        let (mut object, mut tails) = (self.new_object(), Vec::<NewTail>::new());
        for at in 0..plans.len() {
            let Some((mut rest, points)) = plans[at].next_tail(&self.limits) else { continue };
            while !rest.is_empty() {
                let mut epochs = Vec::new();
                match self.add_block(&mut plans[at], &mut rest, &mut object, &mut epochs).await {
                    Ok(entry) => tails.push((at, Entry { points, ..entry }, epochs)),
                    Err(error) => {
                        self.progress.lock().note(error);
                        break;
                    }
                }
                if object.size() >= self.limits.object_bytes {
                    let full = std::mem::replace(&mut object, self.new_object());
                    self.put_shared(full, &mut tails, plans).await?;
                }
            }
        }
        let (mut message, mut count) = (Offsets::default(), 0);
        for group in groups {
            count += group.offsets.len();
            message.groups.push(group);
            if count >= OFFSETS_PER_MESSAGE {
                reply.offsets.push(object.add(&std::mem::take(&mut message)));
                count = 0;
            }
        }
        reply.offsets.extend((count > 0).then(|| object.add(&message)));
        self.put_shared(object, &mut tails, plans).await
    }

    async fn put_shared(
        &self,
        object: NewObject,
        tails: &mut Vec<NewTail>,
        plans: &mut [Plan],
    ) -> Result<(), Error> {
        object.put(self.store).await?;
        tails.drain(..).for_each(|(at, entry, epochs)| plans[at].on_tail(entry, &epochs, self.asked.unix_ms));
        Ok(())
    }

    /// Reads a block from the start of `rest`, which it leaves at the block's end.
    async fn add_block(
        &self,
        plan: &mut Plan,
        rest: &mut Range<Offset>,
        object: &mut NewObject,
        epochs: &mut Vec<EpochStart>,
    ) -> Result<Entry, Error> {
        let (from, mut batches, mut room) = (rest.start, Vec::new(), self.limits.block_bytes as usize);
        // A read that stops short of its limit has met a batch that does not fit, or the end of a segment.
        while rest.start < rest.end && room > self.limits.block_bytes as usize / 2 {
            let piece = self.host.read(plan.standing.id, plan.standing.epoch, rest.clone(), room).await?;
            if !plan.admits(rest.start, &piece) {
                return Err(Error::new(ErrorCode::Unavailable, "a log was compacted during its upload"));
            }
            rest.start = piece.batches.last().map_or(rest.end, |last| last.header().end_offset());
            for batch in piece.batches {
                let header = *batch.header();
                if epochs.last().is_none_or(|last| last.epoch < header.leader_epoch.0) {
                    epochs.push(EpochStart { epoch: header.leader_epoch.0, start: header.base_offset.0 });
                }
                room = room.saturating_sub(header.len);
                batches.push((batch, piece.aborted.of(&header)));
            }
        }
        Ok(object.add_block(from..rest.start, batches, self.asked.unix_ms))
    }

    fn new_object(&self) -> NewObject {
        let mut progress = self.progress.lock();
        progress.names += 1;
        NewObject::new(self.round.object_name(self.epoch.0, progress.names))
    }
}

impl Progress {
    fn file(&mut self, plan: Plan, limits: &Limits) {
        if plan.next_object(limits).is_some() {
            self.waiting.push_back(plan)
        } else {
            self.finished.push(plan)
        }
    }

    /// The plan whose turn it is, and the share of the due objects that have been begun.
    fn next(&mut self) -> Option<(Plan, f64)> {
        let plan = self.waiting.pop_front_if(|_| !self.store_has_failed)?;
        let share = self.objects_begun as f64 / self.objects_due.max(self.objects_begun + 1) as f64;
        self.objects_begun += 1;
        Some((plan, share))
    }

    /// The store's failure says more than that a log has changed.
    fn note(&mut self, error: Error) {
        if !self.store_has_failed {
            self.store_has_failed = error.code == ErrorCode::StoreFailed;
            self.problem = Some(error);
        }
    }
}
