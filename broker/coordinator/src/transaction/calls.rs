//! What producers and partitions ask of the coordinator. A call that is refused changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::batch::Writer;
use raftline_proto::{Error, ErrorCode, Now, PartitionId, ProducerId};

use super::limits::{self, MAX_PARTITIONS, MAX_TRANSACTIONAL_IDS};
use super::{Coordinator, Effect, Phase, Ticket, TransactionMetadata};

/// A caller that gives up and asks again leaves its ticket behind.
const MAX_WAITING: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Init {
    pub timeout: Duration,
    /// The producer id and epoch that the caller had, if it is the same instance recovering from an error (KIP-360).
    pub continues: Option<Writer>,
    /// Identifies a retry of the same call. Zero identifies none.
    pub instance: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub writer: Writer,
    pub commits: bool,
    /// The producer takes a new epoch for each transaction (KIP-890).
    pub advances: bool,
}

/// The next epoch, or a fresh id when only the last is left: that one is kept for fencing.
fn successor(writer: Writer, fresh: impl FnOnce() -> Result<ProducerId, Error>) -> Result<Writer, Error> {
    Ok(if writer.epoch < i16::MAX - 1 {
        Writer { epoch: writer.epoch + 1, ..writer }
    } else {
        Writer { id: fresh()?, epoch: 0 }
    })
}

pub fn busy(name: &str) -> Error {
    Error::new(ErrorCode::TransactionBusy, format!("the last transaction of {name:?} is still ending"))
}

impl Coordinator {
    /// Starts an instance of a producer, and aborts what the last has left open. `fresh` gives an
    /// unused producer id that names this coordinator.
    pub fn init(
        &mut self,
        name: &str,
        Init { timeout, continues, instance }: Init,
        fresh: impl FnOnce() -> Result<ProducerId, Error>,
        ticket: Ticket,
        image: &Image,
        now: Now,
    ) -> Result<Writer, Error> {
        limits::check_name(name)
            .and(limits::check_timeout(timeout, image.settings()))
            .and(self.writes.check_open())?;
        let name = Arc::<str>::from(name);
        let writer = match self.by_id.get(&name) {
            None => {
                limits::check_count(
                    self.by_id.len() + 1,
                    MAX_TRANSACTIONAL_IDS,
                    "transactional ids at one coordinator",
                )?;
                let (writer, phase) = (Writer { id: fresh()?, epoch: 0 }, Phase::Idle { committed: None });
                let new = TransactionMetadata {
                    writer,
                    former: None,
                    instance,
                    timeout,
                    serial: 0,
                    phase,
                    changed_ms: 0,
                    written: 0,
                };
                self.admit(name.clone(), new);
                writer
            }
            Some(&TransactionMetadata { writer, instance: known, .. })
                if instance != 0 && instance == known =>
            {
                self.answer(&name, ticket);
                return Ok(writer);
            }
            Some(known) if continues.is_some_and(|own| own != known.writer && Some(own) != known.former) => {
                return Err(known.fenced(&name));
            }
            Some(TransactionMetadata { phase: Phase::Ending { .. }, .. }) => return Err(busy(&name)),
            // Nobody has used the current epoch, and this may be a late copy of the call that made it.
            Some(known)
                if continues.is_some() && continues == known.former && known.writer.epoch < i16::MAX =>
            {
                known.writer
            }
            Some(known) => successor(known.writer, fresh)?,
        };
        self.change(&name, now, |metadata| {
            match metadata.phase {
                Phase::Open { .. } => metadata.decide(false, true),
                _ => metadata.phase = Phase::Idle { committed: None },
            }
            (metadata.writer, metadata.former, metadata.timeout) = (writer, continues, timeout);
            metadata.instance = instance;
        });
        self.answer(&name, ticket);
        Ok(writer)
    }

    /// Verifies that partitions belong to the open transaction. With `join` they are added to it, which may begin the
    /// transaction (KIP-890).
    #[expect(clippy::too_many_arguments, reason = "each is a part of the request")]
    pub fn enlist(
        &mut self,
        name: &str,
        writer: Writer,
        wanted: &BTreeSet<PartitionId>,
        join: bool,
        ticket: Ticket,
        image: &Image,
        now: Now,
    ) -> Result<(), Error> {
        self.writes.check_open()?;
        let (name, metadata) = self.find(name, writer)?;
        let held = match &metadata.phase {
            _ if writer != metadata.writer || writer.epoch == i16::MAX => {
                return Err(metadata.fenced(&name));
            }
            Phase::Ending { .. } if join => return Err(busy(&name)),
            Phase::Open { partitions, .. } => partitions,
            _ => &BTreeSet::new(),
        };
        let new: Vec<_> = wanted.difference(held).copied().collect();
        if let Some(stray) = new.first().filter(|_| !join) {
            let message =
                format!("{} is not in an open transaction of {name:?}", image.partition_name(*stray));
            return Err(Error::new(ErrorCode::InvalidTransactionState, message));
        }
        // So a partition that the image of this or a later coordinator lacks has been purged.
        if let Some(unknown) =
            new.iter().find(|id| image.partition(**id).is_none() && !image.was_purged(id.topic))
        {
            return Err(Error::new(
                ErrorCode::Unavailable,
                format!("the coordinator has not heard of partition {unknown}"),
            ));
        }
        limits::check_count(held.len() + new.len(), MAX_PARTITIONS, "partitions in a transaction")?;
        if new.is_empty() && join {
            self.answer_if_leading(ticket);
            return Ok(());
        }
        if !new.is_empty() {
            self.change(&name, now, |metadata| match &mut metadata.phase {
                Phase::Open { partitions, .. } => partitions.extend(new),
                _ => {
                    let (partitions, deadline) = (new.into_iter().collect(), now.uptime + metadata.timeout);
                    metadata.phase = Phase::Open { partitions, since_ms: now.unix_ms, deadline };
                    (metadata.serial, metadata.former) = (metadata.serial.wrapping_add(1), None);
                }
            });
        }
        self.answer(&name, ticket);
        Ok(())
    }

    /// Decides the open transaction, and returns what the producer goes on with. A repeat gets the same answer.
    pub fn end(
        &mut self,
        name: &str,
        End { writer, commits, advances }: End,
        fresh: impl FnOnce() -> Result<ProducerId, Error>,
        ticket: Ticket,
        now: Now,
    ) -> Result<Writer, Error> {
        self.writes.check_open()?;
        let (name, metadata) = self.find(name, writer)?;
        let (current, is_open) = (metadata.writer, metadata.is_open());
        let last = match metadata.phase {
            Phase::Idle { committed } => committed,
            Phase::Open { .. } => None,
            Phase::Ending { verdict, .. } => Some(verdict.marker.commits),
        };
        let is_repeat = if advances { Some(writer) == metadata.former } else { writer == current };
        let invalid =
            |why: &str| Err(Error::new(ErrorCode::InvalidTransactionState, format!("{name:?} {why}")));
        let next = match (&metadata.phase, last) {
            _ if is_repeat && last == Some(commits) && current.epoch < i16::MAX => {
                self.answer_if_leading(ticket);
                return Ok(current);
            }
            (_, Some(true)) if is_repeat => {
                return invalid("has committed its transaction, and cannot abort it");
            }
            _ if writer != current && (commits || !is_repeat) => return Err(metadata.fenced(&name)),
            (Phase::Ending { .. }, _) if !commits && advances => return Err(busy(&name)),
            // An abort may overtake the first write of its transaction, which the new epoch then shuts out.
            _ if !is_open && (commits || !advances) => return invalid("has no open transaction"),
            _ if advances => successor(current, fresh)?,
            _ => current,
        };
        self.change(&name, now, |metadata| {
            match is_open {
                true => metadata.decide(commits, advances),
                false => metadata.phase = Phase::Idle { committed: Some(false) },
            }
            (metadata.former, metadata.writer) = (advances.then_some(writer), next);
        });
        self.answer(&name, ticket);
        Ok(next)
    }

    /// Is answered once no transaction of this id is ending.
    pub fn settled(&mut self, name: &str, ticket: Ticket) {
        match self.by_id.get_mut(name) {
            Some(TransactionMetadata { phase: Phase::Ending { waiting, .. }, .. }) => {
                let oldest = (waiting.len() == MAX_WAITING).then(|| waiting.remove(0));
                self.effects.extend(oldest.map(|ticket| Effect::Done(ticket, Err(busy(name)))));
                waiting.push(ticket);
            }
            _ => self.effects.push(Effect::Done(ticket, Ok(()))),
        }
    }

    /// Whether a partition can expect a marker for records of `writer`. A deposed coordinator never says "no".
    pub fn owns(&mut self, writer: Writer, partition: PartitionId, ticket: Ticket) -> Result<bool, Error> {
        self.writes.check_open()?;
        let metadata = self.names.get(&writer.id).map(|name| &self.by_id[name]);
        let owns = metadata.is_some_and(|metadata| match &metadata.phase {
            Phase::Idle { .. } => false,
            Phase::Open { partitions, .. } => metadata.writer == writer && partitions.contains(&partition),
            Phase::Ending { partitions, verdict, .. } => {
                verdict.marker.writer.id == writer.id && partitions.contains(&partition)
            }
        });
        match owns {
            true => self.answer_after(0, ticket),
            false => self.answer_if_leading(ticket),
        }
        Ok(owns)
    }

    fn find(&self, name: &str, writer: Writer) -> Result<(Arc<str>, &TransactionMetadata), Error> {
        limits::check_name(name)?;
        let found = self.by_id.get_key_value(name).map(|(name, metadata)| (name.clone(), metadata));
        let has_id = |one: &TransactionMetadata| one.writer.id == writer.id || one.former == Some(writer);
        found.filter(|(_, metadata)| has_id(metadata)).ok_or_else(|| {
            let message = format!("transactional id {name:?} does not have producer id {}", writer.id.0);
            Error::new(ErrorCode::UnknownProducer, message).with_help("start the producer again")
        })
    }

    fn answer(&mut self, name: &str, ticket: Ticket) {
        self.answer_after(self.by_id[name].written, ticket);
    }

    /// Answers after a write that changes nothing, which a deposed coordinator cannot commit. Such a coordinator
    /// could mistake a call of a later transaction for a retry, since a client from before KIP-890 keeps one epoch
    /// for all transactions.
    fn answer_if_leading(&mut self, ticket: Ticket) {
        let written = self.writes.write("", None);
        self.answer_after(written, ticket);
    }
}

impl TransactionMetadata {
    fn fenced(&self, name: &str) -> Error {
        let why = match self.former {
            Some(_) => "its transaction has timed out or ended",
            None => "another instance has started, or a later transaction",
        };
        Error::new(ErrorCode::ProducerFenced, format!("this producer of {name:?} is fenced: {why}"))
    }
}
