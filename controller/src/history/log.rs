//! The changes in the history that pass a filter, a page at a time. Everything here blocks.

use std::collections::VecDeque;

use raftline_metadata::access::Rights;
use raftline_metadata::{Image, check_topic_name, describe};
use raftline_proto::v1::{MetadataChange, MetadataEvent, ReadMetadataLogRequest, ReadMetadataLogResponse};
use raftline_proto::{BrokerId, Error, MetadataOffset};

use super::archive::{Archive, check_limit, invalid};
use super::replay::{self, At, Passed, Replay};
use super::store::Moment;
use crate::fault::fatal;

/// What an event can be about.
pub const KINDS: [&str; 9] =
    ["cluster", "controller", "quorum", "broker", "topic", "partition", "access", "mirror", "group"];
/// A page ends with the entry that takes it past this many events, or is this many entries long.
const PAGE: usize = 5000;

/// Ends at the archive's present, unless it is extended.
pub struct Pages {
    filter: Filter,
    replay: Replay,
    end: MetadataOffset,
    /// The newest changes of the past, if the request had a limit.
    tail: VecDeque<MetadataChange>,
    notes: Vec<String>,
}

struct Filter {
    request: ReadMetadataLogRequest,
    until: Option<At>,
    rights: Rights,
}

impl Archive {
    pub fn log(&self, request: ReadMetadataLogRequest) -> Result<Pages, Error> {
        let filter = Filter::new(request, self.rights.clone())?;
        let ReadMetadataLogRequest { from_offset, from_unix_ms, limit, .. } = filter.request;
        let (eras, mut notes) = (self.eras(), Vec::new());
        let start = match (from_offset, from_unix_ms, eras.front()) {
            (Some(offset), ..) => Some(At::Offset(MetadataOffset(offset.saturating_sub(1)))),
            (_, Some(unix_ms), Some(oldest)) if unix_ms > oldest.base.unix_ms => {
                Some(At::UnixMs(unix_ms - 1))
            }
            (.., Some(oldest)) if oldest.base.offset.0 > 0 => {
                notes.push(format!("the history {}", replay::starts(oldest.base)));
                None
            }
            _ => None,
        };
        let (mut replay, end) = (self.replay(start)?, self.now.offset());
        let mut tail = VecDeque::new();
        if let Some(limit) = limit.map(check_limit).transpose()? {
            // From the newest era back, and only as far as it takes.
            let (first, mut room, mut stop) = (replay.offset(), limit, end);
            let bases = eras.iter().rev().map(|era| era.base).filter(|base| filter.reaches(*base));
            for base in bases.filter(|base| (first..end).contains(&base.offset)) {
                let mut part = self.replay(Some(At::Offset(base.offset)))?;
                let (kept, dropped) = filter.newest(&mut part, stop, room)?;
                room -= kept.iter().map(|change| change.events.len()).sum::<usize>();
                kept.into_iter().rev().for_each(|change| tail.push_front(change));
                if stop == end {
                    replay = part;
                }
                stop = base.offset;
                if dropped {
                    // Where the history starts is of no interest then.
                    notes.clear();
                    break;
                }
            }
        }
        Ok(Pages { filter, replay, end, tail, notes })
    }
}

impl Pages {
    /// Once the pages have run out: the offset after which a request that follows wants more.
    pub fn waits_after(&self) -> Option<MetadataOffset> {
        let goes_on = self.filter.request.follow && self.filter.reaches(Moment::of(self.replay.image()));
        goes_on.then(|| self.replay.offset())
    }

    /// The history must hold the entry at `end`. The caller's rights may have changed by then.
    pub fn extend_to(&mut self, end: MetadataOffset, rights: Rights) {
        (self.end, self.filter.rights) = (end, rights);
    }

    fn has_unread(&self) -> bool {
        self.replay.offset() < self.end && self.filter.reaches(Moment::of(self.replay.image()))
    }

    fn page(&mut self) -> Result<ReadMetadataLogResponse, Error> {
        let (mut changes, mut events) = (Vec::<MetadataChange>::new(), 0);
        while let Some(change) = self.tail.pop_front_if(|next| {
            events < PAGE || changes.last().is_some_and(|last| last.offset == next.offset)
        }) {
            events += change.events.len();
            changes.push(change);
        }
        for _ in 0..PAGE {
            if events >= PAGE || !self.has_unread() {
                break;
            }
            let found = self.filter.advance(&mut self.replay)?;
            events += found.iter().map(|change| change.events.len()).sum::<usize>();
            changes.extend(found);
        }
        let unread = self.replay.offset().next().0.max(self.filter.request.from_offset.unwrap_or(0));
        let next_offset = self.tail.front().map_or(unread, |change| change.offset);
        Ok(ReadMetadataLogResponse { changes, next_offset, notes: std::mem::take(&mut self.notes) })
    }
}

impl Iterator for Pages {
    type Item = Result<ReadMetadataLogResponse, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.tail.is_empty() || !self.notes.is_empty() || self.has_unread()).then(|| self.page())
    }
}

impl Filter {
    fn new(request: ReadMetadataLogRequest, rights: Rights) -> Result<Filter, Error> {
        if let Some(kind) = request.kinds.iter().find(|kind| !KINDS.contains(&kind.as_str())) {
            return Err(invalid(format!("{kind:?} is not a kind of event"))
                .with_help(format!("use {}", KINDS.join(", "))));
        }
        if !request.topic.is_empty() || request.partition.is_some() {
            check_topic_name(&request.topic)?;
            rights.require_history(&request.topic)?;
        }
        let until = At::from_wire(request.until);
        let is_backwards = match until {
            Some(At::Offset(offset)) => request.from_offset.is_some_and(|from| from > offset.0),
            Some(At::UnixMs(unix_ms)) => request.from_unix_ms.is_some_and(|from| from > unix_ms),
            None => false,
        };
        if is_backwards {
            return Err(invalid("the range ends before it starts"));
        }
        Ok(Filter { request, until, rights })
    }

    fn reaches(&self, moment: Moment) -> bool {
        self.until.is_none_or(|until| until.includes(moment))
    }

    /// Replays up to `stop`, and keeps the last `room` events. Also says whether there were more.
    fn newest(
        &self,
        replay: &mut Replay,
        stop: MetadataOffset,
        room: usize,
    ) -> Result<(VecDeque<MetadataChange>, bool), Error> {
        let (mut kept, mut events, mut dropped) = (VecDeque::new(), 0, false);
        while replay.offset() < stop && self.reaches(Moment::of(replay.image())) {
            for change in self.advance(replay)? {
                events += change.events.len();
                kept.push_back(change);
            }
            while events > room
                && let Some(oldest) = kept.front_mut()
            {
                events -= oldest.events.drain(..oldest.events.len().min(events - room)).count();
                kept.pop_front_if(|oldest| oldest.events.is_empty());
                dropped = true;
            }
        }
        Ok((kept, dropped))
    }

    /// What is wanted of the next entry. A gap passes every filter but that of time.
    fn advance(&self, replay: &mut Replay) -> Result<Vec<MetadataChange>, Error> {
        let Passed { before, entry } = replay.advance()?;
        let (after, request) = (replay.image(), &self.request);
        let now = Moment::of(after);
        let is_early = request.from_offset.is_some_and(|from| now.offset.0 < from)
            || request.from_unix_ms.is_some_and(|from| now.unix_ms < from);
        if is_early || (entry.is_some() && !self.reaches(now)) {
            return Ok(Vec::new());
        }
        let Some(entry) = entry else {
            let text = "changes are missing here".into();
            return Ok(vec![MetadataChange {
                offset: now.offset.0,
                unix_ms: now.unix_ms,
                cause: replay::gap(before.offset(), now.offset),
                events: vec![MetadataEvent { kind: "cluster".into(), text, ..Default::default() }],
            }]);
        };
        let mut changes = describe::entry(&before, now.offset, &entry, &self.rights).map_err(fatal)?;
        changes.retain_mut(|change| {
            change.events.retain(|event| self.wants(event, [&before, after]));
            !change.events.is_empty()
        });
        Ok(changes)
    }

    fn wants(&self, event: &MetadataEvent, images: [&Image; 2]) -> bool {
        let ReadMetadataLogRequest { topic, partition, broker, kinds, .. } = &self.request;
        let is_on = |broker: u32| {
            let named = images.iter().filter_map(|image| image.topic_named(event.topic.as_deref()?));
            let mut partitions = named.filter_map(|topic| topic.partition(event.partition?));
            event.broker == Some(broker) || partitions.any(|p| p.replicas.contains(&BrokerId(broker)))
        };
        (kinds.is_empty() || kinds.contains(&event.kind))
            && (topic.is_empty() || event.topic.as_ref() == Some(topic))
            && partition.zip(event.partition).is_none_or(|(wanted, own)| wanted == own)
            && broker.is_none_or(is_on)
            && super::archive::shows(&self.rights, event)
    }
}
