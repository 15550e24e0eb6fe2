//! Time, the queue of what happens next, and the network.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use raftline_proto::{BrokerId, Now};

use crate::archivist::Archive;
use crate::broker::Machine;
use crate::clients::Clients;
use crate::commits::Commits;
use crate::consumers::Consumer;
use crate::copies::Copies;
use crate::faults::Victim;
use crate::ledger::Ledger;
use crate::members::Member;
use crate::ownership::Names;
use crate::plan::Plan;
use crate::quorum::Quorum;
use crate::source::Source;
use crate::streams::Streams;
use crate::tasks::Tasks;
use crate::transactors::TransactionalIds;
use crate::workers::Queues;

const START_UNIX_MS: i64 = 1_700_000_000_000;
const RECOVERY_LIMIT: Duration = Duration::from_secs(120);

type Step = Box<dyn FnOnce(&mut World)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Controller,
    Broker(BrokerId),
    Client,
    Source,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub plan: Plan,
    pub time: Duration,
    /// Faults strike only during the storm.
    pub storm: bool,
    /// Messages from the first to the second are lost.
    pub blocked: BTreeSet<(Host, Host)>,
    pub victim: Option<Victim>,
    /// Some replica may be eligible without all that is committed, until logs are compared.
    pub has_hidden_losses: bool,
    pub quorum: Quorum,
    pub machines: BTreeMap<BrokerId, Machine>,
    pub streams: Streams,
    pub clients: Clients,
    pub ledger: Ledger,
    pub members: Vec<Member>,
    pub consumers: Vec<Consumer>,
    pub names: Names,
    pub commits: Commits,
    pub transactors: TransactionalIds,
    pub queues: Queues,
    pub source: Source,
    pub copies: Copies,
    pub archive: Archive,
    pub tasks: Tasks,
    steps: BTreeMap<(Duration, u64), Step>,
    last_serial: u64,
    traced: bool,
    digest: DefaultHasher,
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl World {
    pub fn new(seed: u64, traced: bool) -> World {
        let mut rng = fastrand::Rng::with_seed(seed);
        let plan = Plan::draw(&mut rng, seed.is_multiple_of(3), seed % 4 == 1, seed / 4 % 4 == 1);
        World {
            machines: (1..=plan.brokers).map(|id| (BrokerId(id), Machine::blank(rng.u64(..)))).collect(),
            rng,
            plan,
            time: Duration::ZERO,
            storm: true,
            blocked: BTreeSet::new(),
            victim: None,
            has_hidden_losses: false,
            quorum: Quorum::default(),
            streams: Streams::default(),
            clients: Clients::default(),
            ledger: Ledger::default(),
            members: Vec::new(),
            consumers: Vec::new(),
            names: Names::default(),
            commits: Commits::default(),
            transactors: TransactionalIds::default(),
            queues: Queues::default(),
            source: Source::default(),
            copies: Copies::default(),
            archive: Archive::default(),
            tasks: Tasks::default(),
            steps: BTreeMap::new(),
            last_serial: 0,
            traced,
            digest: DefaultHasher::new(),
        }
    }

    /// Panics if a promise is broken. Returns a digest of all that happened.
    pub fn run(mut self) -> u64 {
        let plan = self.plan.clone();
        self.trace(format_args!("{plan:?}"));
        self.elect_controller();
        self.broker_ids().into_iter().for_each(|id| self.start_broker(id));
        self.start_operator();
        self.start_undoing();
        self.start_clients();
        self.start_members();
        self.start_consumers();
        self.start_transactors();
        if plan.has_mirror {
            self.start_mirror();
        }
        if plan.has_store {
            self.start_archive();
        }
        if plan.has_racks {
            self.start_pinning();
        }
        if plan.has_queues {
            self.start_queues();
        }
        self.start_faults();
        self.every(ms(50), World::audit_electable_replicas);
        self.run_until(self.plan.storm);

        self.trace(format_args!("the storm is over"));
        self.end_faults();
        let deadline = self.time + RECOVERY_LIMIT;
        while let Err(waiting_for) = self.audit_recovery() {
            assert!(self.time < deadline, "the cluster is stuck: {waiting_for}");
            self.run_until(self.time + ms(500));
        }
        if plan.has_racks {
            self.audit_lost_broker()
        } else {
            self.audit_sickness()
        }
        (self.last_serial, self.rng.u64(..)).hash(&mut self.digest);
        self.digest.finish()
    }

    pub fn run_until(&mut self, end: Duration) {
        while let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= end) {
            self.time = next.key().0;
            next.remove()(self);
            if self.plan.has_store {
                self.run_tasks();
            }
        }
        self.time = end;
    }

    /// A number that is never given out twice.
    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn now(&self) -> Now {
        Now::new(self.time, START_UNIX_MS + self.time.as_millis() as i64)
    }

    pub fn after(&mut self, delay: Duration, step: impl FnOnce(&mut World) + 'static) {
        let key = (self.time + delay, self.serial());
        self.steps.insert(key, Box::new(step));
    }

    /// Repeats a step at random intervals around `mean`.
    pub fn every(&mut self, mean: Duration, step: fn(&mut World)) {
        let delay = mean.mul_f64(2.0 * self.rng.f64());
        self.after(delay, move |world| {
            step(world);
            world.every(mean, step);
        });
    }

    /// Mostly short, and now and then as long as the plan allows.
    pub fn delay(&mut self, longest: Duration) -> Duration {
        let longest = if self.storm && self.chance(0.03) { longest } else { ms(2) };
        longest.mul_f64(self.rng.f64())
    }

    pub fn span(&mut self, millis: Range<u64>) -> Duration {
        ms(self.rng.u64(millis))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    pub fn pick<T>(&mut self, mut items: Vec<T>) -> Option<T> {
        (!items.is_empty()).then(|| items.swap_remove(self.rng.usize(..items.len())))
    }

    pub fn broker_ids(&self) -> Vec<BrokerId> {
        self.machines.keys().copied().collect()
    }

    /// Sends one request or reply, which may be lost, late, overtaken or repeated.
    pub fn send(&mut self, from: Host, to: Host, arrive: impl FnOnce(&mut World) + Clone + 'static) {
        if self.storm && self.chance(self.plan.repeats) && !self.blocked.contains(&(from, to)) {
            let delay = self.span(0..3000);
            self.after(delay, arrive.clone());
        }
        self.send_once(from, to, arrive);
    }

    /// As [`send`](Self::send), but it is not repeated.
    pub fn send_once(&mut self, from: Host, to: Host, arrive: impl FnOnce(&mut World) + 'static) {
        if self.blocked.contains(&(from, to)) || (self.storm && self.chance(self.plan.loss)) {
            return;
        }
        let delay = self.delay(self.plan.network_delay);
        self.after(delay, arrive);
    }

    pub fn trace(&mut self, what: fmt::Arguments<'_>) {
        self.time.hash(&mut self.digest);
        if self.traced {
            println!("{:9.4} {what}", self.time.as_secs_f64());
        }
    }
}
