//! Members come, go, stall and repeat themselves, while the log lags and the coordinator fails over.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::rig::*;

const NAMES: [&str; 5] = ["a", "b", "c", "static 1", "static 2"];

#[derive(Default)]
struct Client {
    member: MemberRef,
    joined: Option<Joined>,
    /// The generation whose assignment it holds.
    owns: Option<i32>,
    waits_for: Option<Ticket>,
}

struct World {
    rig: Rig,
    random: fastrand::Rng,
    clients: Vec<Client>,
    /// Numbers assignments and offsets, so that a later one is always higher.
    counter: i64,
    /// The assignment that each generation was given, and the client that got each share of it.
    plans: BTreeMap<i32, (Bytes, BTreeMap<Bytes, usize>)>,
    commits: BTreeMap<Ticket, i64>,
    /// The highest offset that was acknowledged or visible.
    floor: Option<i64>,
}

impl World {
    fn act(&mut self, index: usize) {
        self.counter += 1;
        let (rig, client) = (&mut self.rig, &mut self.clients[index]);
        let generation = client.joined.as_ref().map(|joined| joined.generation);
        let result = match (self.random.u8(..40), generation) {
            (0, _) => rig.leave(&client.member).and(Err(UnknownMember)),
            (1, _) => Err(UnknownMember),
            (3.., _) if client.waits_for.is_some() => Ok(()),
            (2, _) | (_, None) => {
                let offers = [&["range", "sticky"][..], &["sticky", "range"], &["range"]][index % 3];
                let join = Join {
                    member: client.member.clone(),
                    protocols: protocols(offers),
                    can_join_again: true,
                    ..request(NAMES[index])
                };
                rig.join(join).map(|ticket| client.waits_for = Some(ticket))
            }
            (_, Some(generation)) if client.owns != Some(generation) => {
                let members = client.joined.iter().flat_map(|joined| &joined.members).enumerate();
                let share = |(share, (who, _)): (usize, &(MemberRef, _))| {
                    (who.id.clone(), [&self.counter.to_be_bytes()[..], &[share as u8]].concat().into())
                };
                let sync = SyncRequest {
                    group: "g".into(),
                    member: client.member.clone(),
                    generation,
                    assignments: members.map(share).collect(),
                    ..Default::default()
                };
                let sent = rig.call(|core, ticket, _, now| core.sync(sync, ticket, now));
                sent.map(|(ticket, ())| client.waits_for = Some(ticket)).map_err(|error| error.code)
            }
            (..20, Some(generation)) => rig.beat_in(&client.member, generation).map(drop),
            (_, Some(generation)) => rig.commit_as(&client.member, generation, self.counter).map(|ticket| {
                assert_eq!(self.plans.keys().last(), Some(&generation), "a former owner committed");
                self.commits.insert(ticket, self.counter);
            }),
        };
        match result {
            Ok(()) | Err(CoordinatorNotAvailable) => {}
            Err(RebalanceInProgress | IllegalGeneration) => client.joined = None,
            Err(UnknownMember) => {
                *client = Client { member: request(NAMES[index]).member, ..Client::default() }
            }
            Err(other) => panic!("{other:?}"),
        }
    }

    fn disturb(&mut self) {
        let rig = &mut self.rig;
        match self.random.u8(..20) {
            0 => {
                rig.committed = self.random.usize(rig.committed..=rig.log.len());
                rig.fail_over();
                self.clients.iter_mut().for_each(|client| client.waits_for = None);
            }
            1..=2 => rig.stalled = true,
            3 => rig.refusing = true,
            4..=6 => rig.committed = rig.log.len().min(rig.committed + 1),
            7 => rig.wait(SESSION),
            _ => rig.heal(),
        }
        rig.run();
    }

    fn deliver(&mut self) {
        for (ticket, effect) in std::mem::take(&mut self.rig.answers) {
            if let (Some(offset), Effect::Done(_, Ok(()))) = (self.commits.remove(&ticket), &effect) {
                self.floor = self.floor.max(Some(offset));
            }
            let Some(index) = self.clients.iter().position(|client| client.waits_for == Some(ticket)) else {
                continue;
            };
            let client = &mut self.clients[index];
            client.waits_for = None;
            match effect {
                Effect::Joined(_, Ok(JoinOutcome::MemberIdRequired(id))) => client.member.id = id,
                Effect::Joined(_, Ok(JoinOutcome::Joined(joined))) => {
                    (client.member.id, client.owns) = (joined.member_id.clone(), None);
                    client.joined = Some(joined);
                }
                Effect::Synced(_, Ok(Synced { mut assignment, .. })) => {
                    let generation = client.joined.as_ref().unwrap().generation;
                    client.owns = Some(generation);
                    let plan = assignment.split_to(8);
                    let (first, owners) =
                        self.plans.entry(generation).or_insert((plan.clone(), BTreeMap::new()));
                    assert_eq!(*first, plan, "generation {generation} has two assignments");
                    assert_eq!(*owners.entry(assignment).or_insert(index), index, "a share has two owners");
                }
                _ => client.joined = None,
            }
        }
        assert!(self.rig.offset() >= self.floor, "a committed offset went backwards");
        self.floor = self.rig.offset();
    }

    fn check_replay(&self) {
        let (rig, replayed) = (&self.rig, self.rig.replay());
        assert_eq!(replayed.offsets("g", None, &rig.image), rig.core.offsets("g", None, &rig.image));
        assert_eq!(replayed.offset_bytes, rig.core.offset_bytes);
        if let Ok(group) = rig.core.describe("g")
            && matches!(group.summary.state, GroupState::Stable | GroupState::Empty)
            && group.generation > 0
            && rig.core.groups["g"].unwritten == 0
        {
            assert_eq!(replayed.describe("g"), Ok(group));
        }
    }
}

#[test]
fn no_share_has_two_owners_no_offset_goes_backwards_and_the_log_replays_to_memory() {
    let (mut generations, mut runs_with_commits) = (0, 0);
    for seed in 0..100 {
        println!("seed {seed}");
        let clients = NAMES.map(|name| Client { member: request(name).member, ..Client::default() });
        let mut world = World {
            rig: Rig::new(),
            random: fastrand::Rng::with_seed(seed),
            clients: clients.into(),
            counter: 0,
            plans: BTreeMap::new(),
            commits: BTreeMap::new(),
            floor: None,
        };
        for step in 0..600 {
            match world.random.usize(..=NAMES.len()) {
                index if index < NAMES.len() => world.act(index),
                _ => world.disturb(),
            }
            world.deliver();
            if step % 25 == 0 {
                world.check_replay();
            }
        }
        generations += world.plans.len();
        runs_with_commits += usize::from(world.floor.is_some());
    }
    assert!(
        generations > 500 && runs_with_commits > 90,
        "too little happened: {generations}, {runs_with_commits}"
    );
}
