//! The consumer's core: it reads the partitions that it is given, from their leaders or the nearest replicas.
//! No I/O and no clock. It does not know how partitions come to be assigned.
//!
//! Any change to a partition cancels the long poll that names it, so an answer that is accepted always
//! continues exactly where its cursors are.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::Batch;
use raftline_proto::units::format_duration;
use raftline_proto::{self as proto, ErrorCode, PartitionId};

use super::cursors::Cursors;
use super::source::{CallId, Source};
use super::{ConsumerConfig, Reset};
use crate::offsets::Query;
use crate::pacing::Refresh;
use crate::routes::{Address, Route, is_passing, no_leader};
use crate::{ConsumerRecord, Error, ErrorKind, Position, Result};

/// A frozen leader looks the same as a quiet partition, so the routes are read this often regardless.
const REFRESH_PERIOD: Duration = Duration::from_millis(500);
/// How long a partition is read from its leader after a follower has failed it.
pub(super) const SHUNNED_FOR: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Fetcher {
    config: ConsumerConfig,
    /// The topics that have a cursor.
    routes: BTreeMap<Arc<str>, Arc<Route>>,
    cursors: Cursors,
    /// By broker. Each cursor is in exactly one.
    sources: BTreeMap<Option<Address>, Source>,
    /// Until when.
    shunned: BTreeMap<PartitionId, Duration>,
    refresh: Refresh,
    next_call: CallId,
    /// The application is told of these once no records are ready.
    deleted: VecDeque<Error>,
    stall: Option<Error>,
    has_end: bool,
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    pub calls: Vec<Call>,
    /// Topics whose routes to read, to be answered with [`Fetcher::on_refreshed`].
    pub refresh: Option<Vec<String>>,
    pub wake_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Call {
    pub id: CallId,
    pub broker: Address,
    pub request: Request,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Request {
    Fetch { partitions: Vec<(PartitionId, u64)>, max_bytes: usize },
    Lookup(Vec<Query>),
}

#[derive(Debug)]
pub(super) enum Answer {
    Fetch(Vec<Fetched>),
    Lookup(Vec<(Query, Result<u64, proto::Error>)>),
}

#[derive(Debug)]
pub(super) struct Fetched {
    pub partition: PartitionId,
    pub batches: Vec<Batch>,
    /// It applies after the batches.
    pub error: Option<proto::Error>,
}

impl Fetcher {
    pub fn new(config: ConsumerConfig) -> Self {
        Self {
            config,
            routes: BTreeMap::new(),
            cursors: Cursors::default(),
            sources: BTreeMap::new(),
            shunned: BTreeMap::new(),
            refresh: Refresh::default(),
            next_call: 0,
            deleted: VecDeque::new(),
            stall: None,
            has_end: false,
        }
    }

    pub fn route(&self, topic: &str) -> Option<&Arc<Route>> {
        self.routes.get(topic)
    }

    /// Each topic, with its assigned partitions.
    pub fn assignment(&self) -> Vec<(Arc<Route>, Vec<u32>)> {
        let partitions = |route: &Route| self.cursors.partitions_of(route.id).map(|id| id.index).collect();
        self.routes.values().map(|route| (route.clone(), partitions(route))).collect()
    }

    pub fn find(&self, topic: &str, partition: u32) -> Option<PartitionId> {
        Some(PartitionId::new(self.route(topic)?.id, partition)).filter(|id| self.cursors.get(*id).is_some())
    }

    pub fn position(&self, id: PartitionId) -> Option<u64> {
        if let Position::Offset(offset) = self.cursors.get(id)?.position { Some(offset) } else { None }
    }

    /// `route` must be the one that [`on_routes`](Self::on_routes) would get now.
    pub fn assign(&mut self, route: &Arc<Route>, partition: u32, position: Position) {
        let id = PartitionId::new(route.id, partition);
        self.routes.entry(route.name.clone()).or_insert_with(|| route.clone());
        self.cursors.insert(id, route.name.clone(), position);
        self.place(id);
    }

    pub fn unassign(&mut self, id: PartitionId) {
        self.cursors.remove(id);
        self.sources.values_mut().for_each(|source| source.remove(id));
        if self.cursors.partitions_of(id.topic).next().is_none() {
            self.routes.retain(|_, route| route.id != id.topic);
        }
    }

    pub fn seek(&mut self, id: PartitionId, position: Position) {
        if let Some(cursor) = self.cursors.rewind(id) {
            (cursor.position, cursor.next) = (position, position);
            self.place(id);
        }
    }

    /// A paused partition holds none of the prefetch, which the others may need.
    pub fn set_paused(&mut self, id: PartitionId, paused: bool) {
        if self.cursors.get(id).is_some_and(|cursor| paused != cursor.paused || !cursor.wants_more())
            && let Some(cursor) = self.cursors.rewind(id)
        {
            cursor.paused = paused;
            self.disturb(id);
        }
    }

    pub fn drop_prefetched(&mut self) {
        for source in self.sources.values_mut() {
            source.disturb();
            source.partitions.iter().for_each(|id| _ = self.cursors.rewind(*id));
        }
    }

    /// Ends each partition at its offset in `ends`, or where it is if it has none there.
    pub fn stop_at(&mut self, ends: &BTreeMap<PartitionId, u64>) {
        self.has_end = true;
        // A partition that is past its end is never fetched again, so no broker would report it.
        for (&id, &end) in ends {
            if self.config.reset == Reset::Fail
                && let Some(offset) = self.position(id).filter(|offset| *offset > end)
            {
                let message = format!("offset {offset} is past the end, which is {end}");
                self.halt(id, &Error::new(ErrorKind::OffsetOutOfRange, message));
            }
        }
        for source in self.sources.values_mut() {
            source.disturb();
            for &id in &source.partitions {
                // What was fetched under an earlier end may have been cut short at it.
                if self.cursors.get(id).is_some_and(|cursor| cursor.end.is_some()) {
                    self.cursors.rewind(id);
                }
                if let Some(cursor) = self.cursors.get_mut(id) {
                    cursor.end = Some(ends.get(&id).copied().unwrap_or(0));
                }
            }
        }
    }

    /// For a partition that has just been assigned.
    pub fn set_end(&mut self, id: PartitionId, end: Option<u64>) {
        if let Some(cursor) = self.cursors.get_mut(id) {
            cursor.end = end;
        }
    }

    /// Reports `error`, and reads no more of the partition until a seek.
    pub fn halt(&mut self, id: PartitionId, error: &Error) {
        self.cursors.halt(id, error);
    }

    /// Hands up to `max` records over, and returns their number.
    pub fn take(&mut self, max: usize, give: impl FnMut(ConsumerRecord)) -> Result<usize> {
        match self.cursors.take(max, give)? {
            0 => self.deleted.pop_front().or_else(|| self.stall.take()).map_or(Ok(0), Err),
            taken => Ok(taken),
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.has_end && self.cursors.are_all_at_end()
    }

    /// Whether a waiting application should look again.
    pub fn has_news(&self) -> bool {
        self.cursors.has_queued() || !self.deleted.is_empty() || self.stall.is_some() || self.is_at_end()
    }

    /// Fetches start below half of the prefetch, and together ask for the other half.
    pub fn has_room(&self) -> bool {
        self.cursors.buffered() <= self.config.prefetch / 2
    }

    pub fn awaits(&self, call: CallId) -> bool {
        self.sources.values().any(|source| source.fetch == Some(call) || source.lookup == Some(call))
    }

    pub fn on_routes(&mut self, route_of: impl Fn(&str) -> Option<Arc<Route>>) {
        for old in self.routes.values().cloned().collect::<Vec<_>>() {
            let new = route_of(&old.name).filter(|new| new.id == old.id);
            if new.as_ref().is_some_and(|new| Arc::ptr_eq(new, &old)) {
                continue;
            }
            let ids = Vec::from_iter(self.cursors.partitions_of(old.id));
            let Some(new) = new else {
                ids.into_iter().for_each(|id| self.unassign(id));
                self.report_deleted(&old.name);
                continue;
            };
            self.routes.insert(old.name.clone(), new.clone());
            let has_moved =
                |index| (new.leader(index), new.nearest(index)) != (old.leader(index), old.nearest(index));
            ids.into_iter().filter(|id| has_moved(id.index)).for_each(|id| self.place(id));
        }
    }

    /// Tells the application, unless it has yet to hear the same.
    pub fn report_deleted(&mut self, topic: &str) {
        let error = Error::topic_deleted(topic);
        if self.deleted.back() != Some(&error) {
            self.deleted.push_back(error);
        }
    }

    pub fn on_refreshed(&mut self, now: Duration) {
        self.refresh.finish(now);
        let forgiven = Vec::from_iter(self.shunned.extract_if(.., |_, until| *until <= now));
        forgiven.into_iter().for_each(|(id, _)| self.place(id));
    }

    pub fn on_answer(&mut self, call: CallId, answer: Answer, now: Duration) {
        let answered = self.sources.iter_mut().find_map(|(leader, source)| {
            let is_it = |id: &mut CallId| *id == call;
            source.fetch.take_if(is_it).or(source.lookup.take_if(is_it)).map(|_| leader.clone())
        });
        let Some(leader) = answered else { return };
        match answer {
            Answer::Fetch(partitions) => {
                let mut last_served = None;
                for Fetched { partition, batches, error } in partitions {
                    last_served = if batches.is_empty() { last_served } else { Some(partition) };
                    batches.into_iter().for_each(|batch| self.cursors.on_batch(partition, batch));
                    error.into_iter().for_each(|error| self.on_error(&leader, partition, error, now));
                }
                self.source(&leader).on_fetched(last_served);
            }
            Answer::Lookup(answers) => {
                for ((id, asked), answer) in answers {
                    let is_current = self.cursors.get(id).is_some_and(|cursor| cursor.next == asked);
                    match answer {
                        _ if !is_current || !self.source(&leader).partitions.contains(&id) => {}
                        Ok(offset) => {
                            self.cursors.on_offset(id, offset);
                            self.place(id);
                        }
                        Err(error) => self.on_error(&leader, id, error, now),
                    }
                }
            }
        }
    }

    pub fn poll(&mut self, now: Duration) -> Effects {
        let mut effects = Effects::default();
        self.sources.retain(|_, source| !source.partitions.is_empty());
        self.sources.values_mut().for_each(|source| source.end_rest(now));
        let leaderless = self.sources.get(&None).into_iter().flat_map(|source| source.wanted(&self.cursors));
        for (id, _) in leaderless.collect::<Vec<_>>() {
            self.on_error(&None, id, no_leader(), now);
        }
        let has_room = self.has_room();
        let max_bytes = (self.config.prefetch / 2 / self.sources.len().max(1)).max(1);
        for (leader, source) in &mut self.sources {
            let Some(broker) = leader else { continue };
            let (lookup, fetch) = (self.next_call, self.next_call + 1);
            self.next_call += 2;
            if let Some(queries) = source.start_lookup(lookup, &self.cursors) {
                effects.calls.push(Call {
                    id: lookup,
                    broker: broker.clone(),
                    request: Request::Lookup(queries),
                });
            }
            if has_room && let Some(partitions) = source.start_fetch(fetch, &self.cursors, now) {
                let request = Request::Fetch { partitions, max_bytes };
                effects.calls.push(Call { id: fetch, broker: broker.clone(), request });
            }
        }
        if self.refresh_due().is_some_and(|due| due <= now) {
            self.refresh.start();
            effects.refresh = Some(self.routes.keys().map(ToString::to_string).collect());
        }
        effects.wake_at =
            self.sources.values().filter_map(|source| source.wake_at(now)).chain(self.refresh_due()).min();
        effects
    }

    fn refresh_due(&self) -> Option<Duration> {
        self.refresh.due(REFRESH_PERIOD).filter(|_| !self.routes.is_empty())
    }

    fn on_error(&mut self, leader: &Option<Address>, id: PartitionId, error: proto::Error, now: Duration) {
        // Only the leader's word counts for anything but records.
        if self.route_of(id).is_some_and(|route| route.leader(id.index) != leader.as_ref()) {
            self.shunned.insert(id, now + SHUNNED_FOR);
            return self.place(id);
        }
        let reset = match self.config.reset {
            _ if error.code != ErrorCode::OffsetOutOfRange => None,
            Reset::Start => Some(Position::Start),
            Reset::End => Some(Position::End),
            Reset::Fail => None,
        };
        let Some(cursor) = self.cursors.get_mut(id) else { return };
        if let Some(position) = reset {
            tracing::warn!("{}; going on from {position:?}", cursor.describe(id, &Error::from_wire(error)));
            cursor.next = position;
        } else if is_passing(&error) {
            self.refresh.hurry();
            let source = self.sources.entry(leader.clone()).or_default();
            if let Some(failing_for) = source.on_failure(id, now, self.config.timeout) {
                let waited = format_duration(failing_for.min(self.config.timeout));
                let error = Error::new(ErrorKind::Unavailable, format!("unavailable for {waited}: {error}"));
                self.stall = Some(cursor.describe(id, &error));
            }
        } else {
            self.cursors.halt(id, &Error::from_wire(error));
        }
    }

    fn route_of(&self, id: PartitionId) -> Option<&Arc<Route>> {
        self.routes.get(&self.cursors.get(id)?.topic)
    }

    /// Gives a partition to the broker that should be asked about it now, and has that one ask anew.
    fn place(&mut self, id: PartitionId) {
        let (Some(route), Some(cursor)) = (self.route_of(id), self.cursors.get(id)) else { return };
        let needs_leader = !matches!(cursor.next, Position::Offset(_)) || self.shunned.contains_key(&id);
        let broker = if needs_leader { route.leader(id.index) } else { route.nearest(id.index) }.cloned();
        self.sources
            .iter_mut()
            .filter(|(other, _)| **other != broker)
            .for_each(|(_, source)| source.remove(id));
        let source = self.source(&broker);
        source.partitions.insert(id);
        source.disturb();
    }

    fn disturb(&mut self, id: PartitionId) {
        self.sources.values_mut().filter(|source| source.partitions.contains(&id)).for_each(Source::disturb);
    }

    fn source(&mut self, leader: &Option<Address>) -> &mut Source {
        self.sources.entry(leader.clone()).or_default()
    }
}
