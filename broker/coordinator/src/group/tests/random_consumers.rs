//! Members of the consumer protocol come, go, dawdle and miss answers, while the log ends after any record.

use super::consumer_rig::*;
use super::rig::*;

#[derive(Default)]
struct Client {
    id: String,
    epoch: i32,
    topics: Vec<String>,
    has: Partitions,
    may_have: Partitions,
    waits_for: Option<Ticket>,
}

impl Client {
    fn beat(&mut self, rig: &mut Rig, assignor: ServerAssignor) {
        let beat = ConsumerBeat {
            epoch: self.epoch,
            topics: Some(self.topics.clone()),
            assignor: Some(assignor),
            owned: Some(self.has.clone()),
            ..joining(&self.id)
        };
        self.waits_for = None;
        match rig.send(beat) {
            Ok(ticket) => self.waits_for = Some(ticket),
            Err(UnknownMember | FencedInstance) => (self.epoch, self.has) = Default::default(),
            Err(error) => assert!(matches!(error, UnreleasedInstance | CoordinatorNotAvailable), "{error:?}"),
        }
    }

    fn listen(&mut self, rig: &Rig) {
        if let Some(Effect::Beat(_, Ok(answer))) = self.waits_for.and_then(|ticket| rig.answers.get(&ticket))
        {
            (self.epoch, self.may_have, self.waits_for) =
                (answer.epoch, answer.assignment.clone().unwrap(), None);
            self.has.extend(&self.may_have);
        }
    }

    fn let_go(&mut self) {
        self.has = &self.has & &self.may_have;
    }
}

/// Among those whom the log has as members. Any other has lost its right to commit.
fn assert_exclusive(rig: &Rig, clients: &[Client]) {
    let Ok(group) = rig.replay().describe("g") else { return };
    let members = clients.iter().filter(|client| group.members.iter().any(|one| one.member.id == client.id));
    let held: Vec<_> = members.flat_map(|client| &client.has).collect();
    assert_eq!(
        held.len(),
        Partitions::from_iter(held.iter().copied().copied()).len(),
        "two members share a partition"
    );
}

#[test]
fn no_partition_has_two_readers_and_in_the_end_each_has_one() {
    let mut handovers = 0;
    for seed in 0..100 {
        println!("seed {seed}");
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let assignor = [ServerAssignor::Uniform, ServerAssignor::Range][seed as usize % 2];
        rig.create_topic("u", 2, 7);
        rig.batch_limit = 1;
        let names = ["a", "b", "c", "static"];
        let fresh =
            |index: usize, step| Client { id: format!("{}#{step}", names[index]), ..Client::default() };
        let mut clients: Vec<_> = (0..names.len()).map(|index| fresh(index, 0)).collect();
        for step in 1..400 {
            let index = random.usize(..names.len());
            let client = &mut clients[index];
            let had = client.has.len();
            match random.u8(..50) {
                0 => {
                    let epoch = if index == 3 { ConsumerBeat::STEP_AWAY } else { ConsumerBeat::LEAVE };
                    _ = rig.send(brief(&client.id, epoch));
                    *client = fresh(index, step);
                }
                1..5 => {
                    client.topics =
                        ["t", "u"].into_iter().filter(|_| random.u8(..4) > 0).map(Into::into).collect()
                }
                5 => {
                    rig.committed = random.usize(rig.committed..=rig.log.len());
                    rig.fail_over();
                }
                6 => rig.stalled = true,
                7 => rig.refusing = true,
                8 => rig.wait(SESSION / 2),
                9..13 => rig.heal(),
                13..20 => client.let_go(),
                20..24 => client.beat(&mut rig, assignor),
                _ => {
                    client.listen(&rig);
                    client.beat(&mut rig, assignor);
                    client.listen(&rig);
                }
            }
            if clients[index].has.len() > had {
                handovers += 1;
                assert_exclusive(&rig, &clients);
            }
        }
        for _ in 0..SESSION.as_secs() + 5 {
            rig.heal();
            for client in &mut clients {
                client.topics = vec!["t".into(), "u".into()];
                client.let_go();
                client.beat(&mut rig, assignor);
                client.listen(&rig);
            }
        }
        assert_exclusive(&rig, &clients);
        assert_eq!(
            (rig.shape(), clients.iter().map(|one| one.has.len()).sum()),
            ((GroupState::Stable, 4), 11)
        );
        let before = rig.group();
        rig.fail_over();
        rig.wait(SECOND);
        assert_eq!(rig.group(), before);
    }
    assert!(handovers > 1000, "too little happened: {handovers}");
}
