//! Helpers that act as members of group `g` while its coordinator assigns. Partitions are those of `t`.

use bytes::Bytes;
use raftline_metadata::access::Rights;
use raftline_proto::consumer_protocol::{Assignment, Subscription, TopicPartitions};
use raftline_proto::{ErrorCode, PartitionId, TopicId};

use super::rig::*;

pub fn of_t(indexes: &[u32]) -> Partitions {
    indexes.iter().map(|&index| PartitionId::new(TopicId::from_u128(1), index)).collect()
}

/// An id that starts with `static` has the instance id before its `#`.
pub fn who(id: &str) -> MemberRef {
    let instance = id.starts_with("static").then(|| id.split('#').next().unwrap().into());
    MemberRef { id: id.into(), instance }
}

/// A heartbeat that says nothing new.
pub fn brief(id: &str, epoch: i32) -> ConsumerBeat {
    ConsumerBeat { group: "g".into(), member: who(id), epoch, session_timeout: SESSION, ..Default::default() }
}

pub fn owning(id: &str, epoch: i32, indexes: &[u32]) -> ConsumerBeat {
    ConsumerBeat { owned: Some(of_t(indexes)), ..brief(id, epoch) }
}

pub fn joining(id: &str) -> ConsumerBeat {
    ConsumerBeat { rebalance_timeout: Some(REBALANCE), topics: Some(vec!["t".into()]), ..owning(id, 0, &[]) }
}

fn named(indexes: &[u32]) -> Vec<TopicPartitions> {
    vec![TopicPartitions { topic: "t".into(), partitions: indexes.into() }]
}

pub fn share(indexes: &[u32]) -> Bytes {
    Assignment { partitions: named(indexes), user_data: None }.encode()
}

/// The join of a classic member that keeps `owned` meanwhile.
pub fn claiming(member: &MemberRef, owned: &[u32]) -> Join {
    let metadata =
        Subscription { topics: vec!["t".into()], owned: named(owned), ..Default::default() }.encode();
    Join { protocols: vec![Protocol { name: "range".into(), metadata }], ..again(member) }
}

/// An epoch, and the partitions if the member was told them.
pub type Told = (i32, Option<Vec<u32>>);

pub fn told(epoch: i32, indexes: &[u32]) -> Result<Told, ErrorCode> {
    Ok((epoch, Some(indexes.into())))
}

impl Rig {
    pub fn send(&mut self, mut beat: ConsumerBeat) -> Result<Ticket, ErrorCode> {
        let sent = self.call(|core, ticket, image, now| {
            if let Some(pattern) = core.pattern_to_match(&beat, image) {
                beat.matches = Some(Matches::find(pattern, image, &Rights::ALL)?);
            }
            core.consumer_heartbeat(&beat, ticket, image, now)
        });
        sent.map(|ok| ok.0).map_err(|error| error.code)
    }

    #[track_caller]
    pub fn heard(&self, ticket: Ticket) -> ConsumerAnswer {
        match self.answers.get(&ticket) {
            Some(Effect::Beat(_, Ok(answer))) => answer.clone(),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn ask(&mut self, beat: ConsumerBeat) -> Result<Told, ErrorCode> {
        let ticket = self.send(beat)?;
        let answer = self.heard(ticket);
        Ok((answer.epoch, answer.assignment.map(|all| all.iter().map(|id| id.index).collect())))
    }

    /// The two end in epoch 2, with partitions 0 and 1, and 2 and 3.
    pub fn pair(&mut self, first: &str, second: &str) {
        assert_eq!(self.ask(joining(first)), told(1, &[0, 1, 2, 3]));
        assert_eq!(self.ask(joining(second)), told(2, &[]));
        assert_eq!(self.ask(brief(first, 1)), told(1, &[0, 1]));
        assert_eq!(self.ask(owning(first, 1, &[0, 1])), told(2, &[0, 1]));
        assert_eq!(self.ask(brief(second, 2)), told(2, &[2, 3]));
    }

    pub fn sync_in(
        &mut self,
        member: &MemberRef,
        generation: i32,
        shares: &[(&MemberRef, Bytes)],
    ) -> Result<Ticket, ErrorCode> {
        let assignments = shares.iter().map(|(who, share)| (who.id.clone(), share.clone())).collect();
        let sync = SyncRequest {
            group: "g".into(),
            member: member.clone(),
            generation,
            assignments,
            ..Default::default()
        };
        self.call(|core, ticket, _, now| core.sync(sync, ticket, now))
            .map(|ok| ok.0)
            .map_err(|error| error.code)
    }

    /// A classic member's join and sync, in a group whose coordinator assigns.
    #[track_caller]
    pub fn round(&mut self, member: &mut MemberRef, owned: &[u32]) -> Result<Told, ErrorCode> {
        let ticket = self.join(claiming(member, owned))?;
        let joined = self.joined(ticket);
        member.id = joined.member_id;
        let ticket = self.sync_in(member, joined.generation, &[])?;
        let topics = Assignment::decode(&self.assignment(ticket)).unwrap().partitions;
        Ok((joined.generation, Some(topics.into_iter().flat_map(|topic| topic.partitions).collect())))
    }

    /// A stable classic group in generation 3, whose members have partitions 0 and 1, and 2 and 3.
    pub fn classic_pair(&mut self, names: [&str; 2]) -> [MemberRef; 2] {
        let [a, b] = self.form(names);
        [&a, &b].into_iter().for_each(|member| _ = self.join(claiming(member, &[])).unwrap());
        self.sync_in(&a, 3, &[(&a, share(&[0, 1])), (&b, share(&[2, 3]))]).unwrap();
        self.sync_in(&b, 3, &[]).unwrap();
        [a, b]
    }

    pub fn kind(&self) -> GroupType {
        self.group().summary.kind
    }
}
