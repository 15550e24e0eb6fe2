//! The open connections of clients: how many there may be, and when one is closed.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Arguments;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::access::{Rate, Tenant};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::config::STRANGER_TIME;
use crate::{Gate, Limits, Link, OpenFiles};

/// How many connections past a limit are kept, and for how long.
const MAX_ON_PROBATION: usize = 256;
const PROBATION: Duration = Duration::from_secs(1);
/// While memory is short, a peer for which some is held must move this much, and this part of it, in this time.
const STALL_BYTES: u64 = 32 << 10;
const STALL_PART: u64 = 32;
const STALL_TIME: Duration = Duration::from_secs(1);
const WARNINGS_PER_SECOND: u32 = 10;

pub(crate) struct Register {
    limits: Limits,
    state: Mutex<State>,
    /// The start of the current second, and the warnings in it.
    warnings: Mutex<(Instant, u32)>,
}

#[derive(Default)]
struct State {
    watched: HashMap<u64, Watched>,
    by_address: HashMap<IpAddr, usize>,
    on_probation: usize,
    last_id: u64,
    dropped: u64,
}

struct Watched {
    link: Arc<Link>,
    opened: Instant,
    /// When it was last busy, and how many requests had begun by then.
    busy: (Instant, u64),
    /// For each flow, when it last was not stalled, and the bytes that had passed by then.
    progress: [(Instant, u64); 2],
}

/// A connection's place in the register.
pub(crate) struct Seat {
    pub link: Arc<Link>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.link.gate.register.leave(&self.link);
        self.link.close();
    }
}

impl Gate {
    pub(crate) fn seat(self: &Arc<Self>, connection: &TcpStream) -> Option<Seat> {
        let ends = [connection.peer_addr().ok()?, connection.local_addr().ok()?];
        let (register, address, now) = (&self.register, ends[0].ip().to_canonical(), Instant::now());
        let too_fast = self.charge_connection(address);
        let (Limits { connections, connections_per_address, .. }, mut state) =
            (register.limits, register.state.lock());
        let past_limit = if state.watched.len() - state.on_probation >= connections {
            Some(format!("this node has {connections} connections, which is its limit (--max-connections)"))
        } else if state.by_address.get(&address) >= Some(&connections_per_address) {
            Some(format!(
                "this node has {connections_per_address} connections from {address}, which is its limit \
                 (--max-connections-per-address)"
            ))
        } else {
            too_fast
        };
        match &past_limit {
            None => *state.by_address.entry(address).or_default() += 1,
            Some(_) if state.on_probation < MAX_ON_PROBATION => state.on_probation += 1,
            Some(limit) => {
                state.dropped += 1;
                register.complain(format_args!("refused {}: {limit}", ends[0]));
                return None;
            }
        }
        state.last_id += 1;
        let link = Arc::new(Link::new(self.clone(), state.last_id, ends, past_limit));
        let watched = Watched { link: link.clone(), opened: now, busy: (now, 0), progress: [(now, 0); 2] };
        state.watched.insert(link.id, watched);
        Some(Seat { link })
    }

    /// Says so if the address is past its quota.
    fn charge_connection(&self, address: IpAddr) -> Option<String> {
        let access = self.access.borrow().clone().filter(|access| access.has_quotas())?;
        let (limit, sharers) = access.quota(&Tenant::address(address), Rate::Connections)?;
        self.quotas.take(sharers, Rate::Connections, limit, 1).err()?;
        Some(format!("{address} opens more than {limit} connections a second, which is its quota"))
    }
}

impl Register {
    pub fn new(limits: Limits) -> Register {
        let OpenFiles { limit: files, for_clients: room, .. } = OpenFiles::of_this_process();
        if room < limits.connections {
            tracing::info!("this process may open {files} files, so it takes {room} connections at most");
        }
        Register {
            limits: Limits { connections: limits.connections.min(room), ..limits },
            state: Mutex::default(),
            warnings: Mutex::new((Instant::now(), 0)),
        }
    }

    /// For a connection that has ended, or has turned out to be a node's.
    pub fn leave(&self, link: &Link) {
        let mut state = self.state.lock();
        if state.watched.remove(&link.id).is_none() {
            return;
        }
        if link.past_limit.is_some() {
            state.on_probation -= 1;
            state.dropped += u64::from(!link.is_node());
        } else if let Entry::Occupied(mut count) = state.by_address.entry(link.peer.ip().to_canonical()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// `short` says for each flow whether anybody waits for its memory.
    pub fn sweep(&self, short: [bool; 2]) {
        let (now, state) = (Instant::now(), &mut *self.state.lock());
        for watched in state.watched.values_mut().filter(|watched| !watched.link.is_closed()) {
            let peer = watched.link.peer;
            if let Some(why) = watched.offence(now, short) {
                self.complain(format_args!("closed the connection from {peer}: {why}"));
                state.dropped += u64::from(watched.link.past_limit.is_none());
                watched.link.close();
            } else if watched.idle_for(now) >= self.limits.idle {
                tracing::debug!("closed the idle connection from {peer}");
                watched.link.close();
            }
        }
    }

    /// The connections that are open, and those that were refused or closed at a limit.
    pub fn counts(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.watched.len() as u64, state.dropped)
    }

    pub fn complain(&self, line: Arguments) {
        let (since, count) = &mut *self.warnings.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        if *count <= WARNINGS_PER_SECOND { tracing::warn!("{line}") } else { tracing::debug!("{line}") }
    }
}

impl Watched {
    fn offence(&mut self, now: Instant, short: [bool; 2]) -> Option<&str> {
        let (link, age) = (&self.link, now - self.opened);
        if link.past_limit.is_some() && age >= PROBATION {
            return link.past_limit.as_deref();
        } else if !link.is_known() && age >= STRANGER_TIME {
            return Some("it did not log in within 10s");
        } else if link.was_refused.load(Relaxed) && link.has_sent_too_much() && age >= PROBATION {
            return Some("it sent 64KiB without logging in");
        }
        for (flow, (since, then)) in self.progress.iter_mut().enumerate() {
            let (moved, owed) = (link.moved[flow].load(Relaxed), link.owed[flow].load(Relaxed) as u64);
            if owed == 0 || moved - *then >= STALL_BYTES.max(owed / STALL_PART) {
                (*since, *then) = (now, moved);
            } else if short[flow] && now - *since >= STALL_TIME {
                return Some("it has stalled, and others need the memory that it holds (--max-in-flight)");
            }
        }
        None
    }

    fn idle_for(&mut self, now: Instant) -> Duration {
        let begun = self.link.requests_begun.load(Relaxed);
        if begun != self.busy.1 || self.link.requests_open.load(Relaxed) > 0 {
            self.busy = (now, begun);
        }
        now - self.busy.0
    }
}
