//! Share sessions: the broker remembers the partitions from which each member takes records, and orders its requests.
//!
//! A session is found by its group and member, over any connection of the user who opened it. It ends with the epoch -1,
//! or with the connection that opened it, and the member's records are then released. A member that opens a session
//! while it has one keeps its records.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use raftline_broker::Node;
use raftline_proto::PartitionId;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use tokio::sync::watch;

use crate::errors::Refusal;

pub const OPENING_EPOCH: i32 = 0;
pub const CLOSING_EPOCH: i32 = -1;

const MAX_SESSIONS: usize = 20_000;
const MAX_SESSIONS_PER_CONNECTION: usize = 64;
const MAX_SESSION_PARTITIONS: usize = MAX_PARTITIONS_PER_REQUEST;
/// For the names and the partitions of all of a broker's sessions.
const MAX_BYTES: usize = 128 << 20;
const BYTES_PER_PARTITION: usize = 64;

#[derive(PartialEq, Eq, Hash)]
pub struct Member {
    pub group: String,
    pub id: String,
}

/// One broker's.
#[derive(Default)]
pub struct Registry(Mutex<Table>);

#[derive(Default)]
struct Table {
    sessions: HashMap<Arc<Member>, Session>,
    bytes: usize,
}

struct Session {
    user: Option<Arc<str>>,
    /// That of the next request.
    epoch: i32,
    partitions: IndexSet<PartitionId>,
    /// Counts the fetches, so that each partition is served first in its turn.
    fetches: usize,
    /// Set as the session closes. It is dropped unset if a new session takes its place.
    is_closed: watch::Sender<bool>,
}

/// Tells what becomes of one session.
#[derive(Clone)]
pub struct Fate(watch::Receiver<bool>);

impl Fate {
    /// Waits until the session has been closed or replaced.
    pub async fn ended(&mut self) {
        _ = self.0.changed().await;
    }

    pub fn is_closed(&self) -> bool {
        *self.0.borrow()
    }

    fn has_ended(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }
}

/// What a request asks of its session.
pub struct Step<'a> {
    pub user: Option<&'a Arc<str>>,
    pub epoch: i32,
    pub added: &'a [PartitionId],
    pub forgotten: &'a [PartitionId],
    pub fetches: bool,
}

/// A request's place in its session.
pub enum Turn {
    /// With the partitions to fetch from, in order.
    Open(Vec<PartitionId>, Fate),
    Closing(Dismissal),
}

/// Releases the member's records when it is dropped, which is after its last acknowledgements.
pub struct Dismissal {
    node: Arc<Node>,
    member: Arc<Member>,
    partitions: Vec<PartitionId>,
}

impl Drop for Dismissal {
    fn drop(&mut self) {
        self.node.queues.dismiss(&self.member.group, &self.member.id, &self.partitions);
    }
}

/// One connection's way to the sessions. Dropping it closes those that it opened.
pub struct Sessions {
    node: Arc<Node>,
    registry: Arc<Registry>,
    opened: Vec<(Arc<Member>, Fate)>,
}

impl Sessions {
    pub fn new(node: Arc<Node>, registry: Arc<Registry>) -> Self {
        Self { node, registry, opened: Vec::new() }
    }

    pub fn advance(&mut self, member: &Arc<Member>, step: Step) -> Result<Turn, Refusal> {
        let registry = self.registry.clone();
        let mut table = registry.lock();
        let found = table.sessions.get(member);
        if found.is_some_and(|session| session.user.as_ref() != step.user) {
            let why = "another user has a share session under this member's id";
            return Err(Refusal::new(ResponseError::ShareSessionNotFound, why));
        }
        match (step.epoch, found.map(|session| session.epoch)) {
            (OPENING_EPOCH, _) => self.open(&mut table, member, step.user)?,
            (_, None) => return Err(not_found()),
            (CLOSING_EPOCH, _) => return Ok(Turn::Closing(self.close(&mut table, member))),
            (epoch, Some(expected)) if epoch != expected => {
                let why = format!("the share session expects epoch {expected}, not {epoch}");
                return Err(Refusal::new(ResponseError::InvalidShareSessionEpoch, why));
            }
            _ => {}
        }
        table.update(member, &step).inspect_err(|_| {
            let dismissal = self.close(&mut table, member);
            drop((table, dismissal));
        })
    }

    fn open(
        &mut self,
        table: &mut Table,
        member: &Arc<Member>,
        user: Option<&Arc<str>>,
    ) -> Result<(), Refusal> {
        self.opened.retain(|(_, fate)| !fate.has_ended());
        if self.opened.iter().filter(|(other, _)| other != member).count() >= MAX_SESSIONS_PER_CONNECTION {
            return Err(limit(format!("a connection may open {MAX_SESSIONS_PER_CONNECTION} share sessions")));
        }
        if table.remove(member).is_none() && table.sessions.len() >= MAX_SESSIONS {
            return Err(limit(format!("a broker may have {MAX_SESSIONS} share sessions")));
        }
        let (is_closed, fate) = watch::channel(false);
        let session = Session {
            user: user.cloned(),
            epoch: OPENING_EPOCH,
            partitions: IndexSet::new(),
            fetches: fastrand::usize(..MAX_SESSION_PARTITIONS),
            is_closed,
        };
        table.bytes += session.bytes(member);
        table.sessions.insert(member.clone(), session);
        self.opened.push((member.clone(), Fate(fate)));
        Ok(())
    }

    /// The caller drops the result once it has unlocked the table.
    fn close(&self, table: &mut Table, member: &Arc<Member>) -> Dismissal {
        let session = table.remove(member).expect("only a session that was found is closed");
        session.is_closed.send_replace(true);
        let partitions = session.partitions.into_iter().collect();
        Dismissal { node: self.node.clone(), member: member.clone(), partitions }
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        for (member, fate) in &self.opened {
            let mut table = self.registry.lock();
            let dismissal = (!fate.has_ended()).then(|| self.close(&mut table, member));
            drop((table, dismissal));
        }
    }
}

impl Registry {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().expect("a panic stops the node")
    }
}

impl Table {
    fn remove(&mut self, member: &Member) -> Option<Session> {
        self.sessions.remove(member).inspect(|session| self.bytes -= session.bytes(member))
    }

    /// After an error the session is over its limit, and must be closed.
    fn update(&mut self, member: &Member, step: &Step) -> Result<Turn, Refusal> {
        let session = self.sessions.get_mut(member).expect("only a session that was found is updated");
        self.bytes -= session.bytes(member);
        session.partitions.extend(step.added);
        step.forgotten.iter().for_each(|id| _ = session.partitions.swap_remove(id));
        if !step.forgotten.is_empty() {
            session.partitions.shrink_to(2 * session.partitions.len());
        }
        self.bytes += session.bytes(member);
        if session.partitions.len() > MAX_SESSION_PARTITIONS {
            return Err(limit(format!("a share session may have {MAX_SESSION_PARTITIONS} partitions")));
        }
        if self.bytes > MAX_BYTES {
            return Err(limit(format!("a broker's share sessions may take {} MiB", MAX_BYTES >> 20)));
        }
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        let mut order = Vec::new();
        if step.fetches && !session.partitions.is_empty() {
            session.fetches += 1;
            order.extend(&session.partitions);
            order.rotate_left(session.fetches % session.partitions.len());
        }
        Ok(Turn::Open(order, Fate(session.is_closed.subscribe())))
    }
}

impl Session {
    fn bytes(&self, member: &Member) -> usize {
        member.group.len() + member.id.len() + self.partitions.len() * BYTES_PER_PARTITION
    }
}

pub fn not_found() -> Refusal {
    Refusal::new(ResponseError::ShareSessionNotFound, "the member has no share session on this broker")
}

fn limit(why: String) -> Refusal {
    Refusal::new(ResponseError::ShareSessionLimitReached, why)
}
