//! One request for records: the long poll, and the reads of the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use raftline_coordinator::queue::{Acquisition, Appetite, Arrival, Offer, Window};
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, Offset, PartitionId};
use raftline_server::{Caller, Flow, Hold};
use tokio::time::{Instant, sleep_until, timeout};

use super::slot::Slot;
use super::{Delivered, Queues, Wish};
use crate::blocking::blocking;
use crate::fetch::{CONFIRMATION_WAIT, MAX_FETCH_BYTES, MAX_FETCH_WAIT, Wanted};
use crate::metadata::permit;

/// A request waits this long for its partitions to open, even if it asked not to wait.
const OPENING_WAIT: Duration = Duration::from_secs(1);
/// How long one read may hold the other partitions up: in an empty response, and in one whose locks are running.
const READ_PATIENCE: Duration = Duration::from_secs(5);
const LATER_READ_PATIENCE: Duration = Duration::from_millis(100);
/// Of one partition, for one response.
const MAX_READS: usize = 32;

type Answers = Vec<(PartitionId, Result<Delivered, Error>)>;

/// The request at one of its partitions.
struct Visit {
    slot: Arc<Slot>,
    /// Absent until the slot has opened.
    arrival: Option<Arrival>,
    is_confirmed: bool,
    /// As last seen.
    offer: Offer,
}

impl Drop for Visit {
    fn drop(&mut self) {
        // This request may have been the one that was woken for records which it has left.
        if self.offer != Offer::Nothing
            || self.slot.look(|core| core.next_offset(0).is_some()) == Ok(Some(true))
        {
            self.slot.offered.notify_one();
        }
    }
}

pub(super) struct Receipt<'a> {
    queues: &'a Queues,
    caller: &'a Caller,
    group: &'a str,
    worker: Arc<str>,
    began: Instant,
    max_wait: Duration,
    appetite: Appetite,
    /// The bytes that the response may have, and has.
    room: usize,
    size: usize,
    is_full: bool,
    visits: Vec<Visit>,
    answers: Answers,
}

impl<'a> Receipt<'a> {
    pub fn begin(queues: &'a Queues, caller: &'a Caller, group: &'a str, worker: &str, wish: Wish) -> Self {
        let mut receipt = Receipt {
            queues,
            caller,
            group,
            worker: worker.into(),
            began: Instant::now(),
            max_wait: wish.max_wait.min(MAX_FETCH_WAIT),
            appetite: Appetite { max_records: wish.max_records as u64, is_strict: wish.is_strict, taken: 0 },
            room: wish.max_bytes.clamp(1, MAX_FETCH_BYTES),
            size: 0,
            is_full: false,
            visits: Vec::new(),
            answers: Vec::new(),
        };
        let (image, rights) = (queues.slots.keeper.metadata.latest(), caller.rights());
        for id in wish.partitions {
            match permit(&image, &rights, Operation::Read, id.topic).and_then(|()| receipt.visit(id)) {
                Ok(visit) => receipt.visits.push(visit),
                Err(error) => receipt.answers.push((id, Err(error))),
            }
        }
        receipt.survey();
        receipt
    }

    /// Returns once there are records or an error, or the wait is over.
    pub async fn finish(mut self) -> Result<(Answers, Hold), Error> {
        let (caller, closing) = (self.caller, &self.queues.slots.keeper.closing);
        match caller.allowance(self.room, self.max_wait).await {
            Some(room) => self.room = room,
            None => return Ok((self.answers, Hold::default())),
        }
        loop {
            // Made before the survey, so that no opening, closing or stored change slips in between.
            let slots = Vec::from_iter(self.visits.iter().map(|visit| visit.slot.clone()));
            let signs =
                Vec::from_iter(slots.iter().map(|slot| (slot.settled.notified(), slot.offered.notified())));
            let is_unchanged = self.survey();
            let has_tried =
                self.visits.iter().any(|visit| matches!(visit.offer, Offer::Records | Offer::Unconfirmed));
            if has_tried {
                self.serve().await?;
            }
            let is_opening = self.visits.iter().any(|visit| visit.offer == Offer::Pending);
            let deadline =
                self.began + if is_opening { self.max_wait.max(OPENING_WAIT) } else { self.max_wait };
            if !self.answers.is_empty() || Instant::now() >= deadline || closing.is_cancelled() {
                caller.charge(Flow::Out, self.size);
                return Ok((self.answers, caller.link.send(self.size)));
            }
            if has_tried || !is_unchanged {
                tokio::task::consume_budget().await;
                continue;
            }
            let awaited = signs.into_iter().zip(&self.visits);
            let awaited = awaited.map(
                |((settled, offered), visit)| if visit.offer == Offer::Pending { settled } else { offered },
            );
            let mut awaited = FuturesUnordered::from_iter(awaited);
            tokio::select! {
                biased;
                Some(()) = awaited.next() => {}
                () = sleep_until(deadline) => {}
                () = closing.cancelled() => {}
            }
        }
    }

    fn visit(&self, id: PartitionId) -> Result<Visit, Error> {
        let slot = self.queues.slots.open(self.group, id)?;
        Ok(Visit { slot, arrival: None, is_confirmed: false, offer: Offer::Pending })
    }

    /// Brings each visit's offer up to date, and returns whether all still have their slots.
    fn survey(&mut self) -> bool {
        let (keeper, mut is_unchanged) = (&self.queues.slots.keeper, true);
        for mut visit in std::mem::take(&mut self.visits) {
            let (id, is_confirmed) = (visit.slot.led.partition, visit.is_confirmed);
            let offer = match visit.arrival {
                Some(arrival) => visit.slot.look(|core| core.offer(&arrival, is_confirmed)),
                None => keeper.enter(&visit.slot, |core, now| {
                    let arrival = *visit.arrival.insert(core.arrive(&self.worker, now));
                    core.offer(&arrival, is_confirmed)
                }),
            };
            is_unchanged &= offer.is_ok();
            let visit = match offer {
                Ok(offer) => {
                    visit.offer = offer.unwrap_or(Offer::Pending);
                    Ok(visit)
                }
                Err(error) if error.code == ErrorCode::QueueFenced => self.visit(id),
                Err(error) => Err(error),
            };
            match visit {
                Ok(visit) => self.visits.push(visit),
                Err(error) => self.answers.push((id, Err(error))),
            }
        }
        is_unchanged
    }

    /// Takes what is on offer.
    async fn serve(&mut self) -> Result<(), Error> {
        // The wait may have been long.
        let (image, rights) = (self.queues.slots.keeper.metadata.latest(), self.caller.rights());
        rights.require(Operation::Read, Resource::Group(self.group))?;
        if self.appetite.max_records == 0 {
            let offering =
                self.visits.iter().find(|visit| matches!(visit.offer, Offer::Records | Offer::Unconfirmed));
            self.answers.extend(offering.map(|visit| (visit.slot.led.partition, Ok(Delivered::default()))));
            return Ok(());
        }
        let _reserved;
        (self.room, _reserved) = self.caller.link.prepare(self.room).await;
        let mut failures = std::collections::HashMap::new();
        for at in 0..self.visits.len() {
            if self.is_full {
                break;
            }
            let id = self.visits[at].slot.led.partition;
            if self.visits[at].offer == Offer::Unconfirmed && !failures.contains_key(&id) {
                let open = || self.visits.iter().filter(|visit| visit.offer == Offer::Unconfirmed);
                let ids = open().map(|visit| visit.slot.led.partition).collect();
                failures = Box::pin(self.queues.confirmer.confirm_leading(ids, CONFIRMATION_WAIT)).await;
                for visit in self.visits.iter_mut().filter(|visit| visit.offer == Offer::Unconfirmed) {
                    if !failures.contains_key(&visit.slot.led.partition) {
                        (visit.is_confirmed, visit.offer) = (true, Offer::Records);
                    }
                }
            }
            let taken = match self.visits[at].offer {
                Offer::Unconfirmed => Err(failures[&id].clone()),
                Offer::Records => match permit(&image, &rights, Operation::Read, id.topic) {
                    Ok(()) => self.take(&self.visits[at].slot.clone()).await,
                    Err(error) => Err(error),
                },
                Offer::Pending | Offer::Nothing => continue,
            };
            match taken {
                Ok(delivered) if delivered.acquired.is_empty() => {}
                // The next survey opens it again.
                Err(error) if error.code == ErrorCode::QueueFenced => {}
                taken => self.answers.push((id, taken)),
            }
        }
        Ok(())
    }

    async fn take(&mut self, slot: &Slot) -> Result<Delivered, Error> {
        let (mut delivered, mut floor) = (Delivered::default(), 0);
        for _ in 0..MAX_READS {
            let patience = if self.appetite.taken == 0 { READ_PATIENCE } else { LATER_READ_PATIENCE };
            match timeout(patience, self.read(slot, floor, &mut delivered)).await {
                Ok(Ok(Some(reached))) if !self.is_full => floor = reached,
                // Records that have been acquired must reach the worker.
                Ok(Err(error)) if delivered.acquired.is_empty() => return Err(error),
                _ => break,
            }
        }
        Ok(delivered)
    }

    /// Returns where the read has ended, unless there was nothing to read. Nothing is acquired if it is cancelled.
    async fn read(
        &mut self,
        slot: &Slot,
        floor: u64,
        delivered: &mut Delivered,
    ) -> Result<Option<u64>, Error> {
        let (keeper, id) = (&self.queues.slots.keeper, slot.led.partition);
        let _turn = slot.reading.lock().await;
        let next = slot.look(|core| Some((core.next_offset(floor)?, core.rules().isolation)))?;
        let Some((offset, isolation)) = next.flatten() else { return Ok(None) };
        let (records, room) = (self.appetite.max_records - self.appetite.taken, self.room - self.size);
        let max_bytes = room.min(slot.record_bytes.load(Relaxed).saturating_mul(records as usize + 1)).max(1);
        let wanted = Wanted { id, offset: Offset(offset), max_bytes };
        let found = match keeper.reads.read_one(&wanted, Some(max_bytes), isolation).await {
            // Retention has just passed the offset.
            Err(error) if error.code == ErrorCode::OffsetOutOfRange => {
                return keeper.enter(slot, |_, _| None).map(Option::flatten);
            }
            found => found?,
        };
        let (asked, batches, aborted) = (offset..found.end(isolation).0, found.batches, found.aborted);
        let (bytes, count) =
            (size_of(&batches), batches.iter().map(|it| it.header().span() as usize).sum::<usize>());
        slot.record_bytes.store(bytes.div_ceil(count.max(1)), Relaxed);
        if self.size > 0 && bytes > room {
            self.is_full = true;
            return Ok(None);
        }
        let window = if Window::is_slow_to_make(&batches) {
            let batches = batches.clone();
            blocking(move || Window::of(asked, &batches, &aborted)).await?
        } else {
            Window::of(asked, &batches, &aborted)?
        };
        let acquisition =
            keeper.enter(slot, |core, now| core.acquire(&self.worker, &window, &mut self.appetite, now))?;
        drop(_turn);
        let Acquisition { acquired, is_final } = acquisition.unwrap_or_default();
        let batches = Window::batches_for(&acquired, batches);
        keeper.metrics.on_fetched(id.topic, size_of(&batches), None);
        self.size += size_of(&batches);
        self.is_full = self.appetite.taken >= self.appetite.max_records
            || self.size >= self.room
            || (is_final && self.appetite.taken > 0);
        delivered.batches.extend(batches);
        delivered.acquired.extend(acquired);
        Ok(Some(window.offsets.end))
    }
}

fn size_of(batches: &[Batch]) -> usize {
    batches.iter().map(|batch| batch.header().len).sum()
}
