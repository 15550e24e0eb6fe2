//! The operator of a mirror, and what its coordinator's shell does: it follows topics and a group, and runs audits.

use std::cell::RefCell;
use std::rc::Rc;

use raftline_coordinator::group::Ticket;
use raftline_decide::Command;
use raftline_metadata::Image;
use raftline_metadata::mirror::{Audit, Mirror, Phase};
use raftline_mirror::groups::Sent;
use raftline_mirror::topics::{self, Standing};
use raftline_mirror::{Comparison, Need, Reading, Side, Survey};
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::internal::{
    ComparedCopy, CopyState, GroupCopy, MirrorChange, MirrorEdit, TopicMarks, TopicShapes,
};
use raftline_proto::v1::MirrorSpec;
use raftline_proto::{LeaderEpoch, MirrorId, Now, Offset, PartitionId, TopicId};
use raftline_replication::Isolation;

use crate::broker::Incarnation;
use crate::promotion::Run;
use crate::world::{Host, World, ms};

pub const MIRROR: MirrorId = MirrorId([1; 16]);

/// What one process keeps while it coordinates the mirror.
#[derive(Default)]
pub struct Coordinating {
    pub sent: Sent,
    pub run: Option<Run>,
    /// No audit begins while this has another owner.
    audit: Rc<()>,
}

/// The comparison of a topic, as it is in `image`, one partition after another.
struct Auditing {
    coordinator: Incarnation,
    image: Rc<Image>,
    id: PartitionId,
    _turn: Rc<()>,
}

impl World {
    pub fn start_mirror(&mut self) {
        self.start_source();
        self.every(ms(30), |world| world.in_each_process(World::drive_cursors));
        self.every(ms(80), |world| world.in_each_process(World::coordinate_mirror));
        self.every(ms(300), |world| {
            let (image, has_all_brokers) =
                (&world.quorum.image, world.quorum.image.brokers().count() == world.machines.len());
            let change = match image.mirror(MIRROR).map(|mirror| mirror.is_paused) {
                None if has_all_brokers => Kind::Create(mirror().to_wire()),
                Some(is_paused) if world.storm && world.chance(if is_paused { 0.15 } else { 0.04 }) => {
                    Kind::Edit(MirrorEdit { spec: None, paused: Some(!is_paused) })
                }
                _ => return,
            };
            world.change_mirror(Host::Client, change);
        });
    }

    pub fn change_mirror(&mut self, from: Host, kind: Kind) {
        let change = MirrorChange { mirror_id: MIRROR.to_bytes(), user: None, kind: Some(kind) };
        self.ask_controller(from, Command::Mirror(Box::new(change)), |_, _| {});
    }

    fn in_each_process(&mut self, step: fn(&mut World, Incarnation, Now)) {
        let time = self.time;
        let running = self.machines.values().filter_map(|machine| machine.process.as_ref());
        for incarnation in
            Vec::from_iter(running.filter(|it| it.paused_until <= time).map(|it| it.incarnation))
        {
            self.in_process(incarnation, move |world, now| step(world, incarnation, now));
        }
    }

    fn coordinate_mirror(&mut self, incarnation: Incarnation, _: Now) {
        let Some(image) = self.image_of(incarnation).filter(|it| it.mirror(MIRROR).is_some()) else { return };
        if image.mirror_coordinator(MIRROR) != Some(incarnation.id) {
            return self.process(incarnation).unwrap().mirror = Coordinating::default();
        }
        let (survey, is_promoting) =
            (Rc::new(RefCell::default()), self.process(incarnation).unwrap().mirror.run.is_some());
        self.broker_ids()
            .into_iter()
            .filter_map(|id| self.current_run(id))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|leader| {
                self.ask_for_survey(incarnation, leader, image.clone(), survey.clone());
            });
        let patience = ms(5) + self.delay(self.plan.network_delay);
        self.later_in(incarnation, patience, move |world, _| {
            let survey: Survey = survey.take();
            let copies = image.stored_mirrored_by(MIRROR);
            let marks = Vec::from_iter(
                copies.filter_map(|(topic, state)| topics::next_step(topic, state, &survey, is_promoting)),
            );
            if !marks.is_empty() {
                world.change_mirror(incarnation.host(), Kind::Marks(TopicMarks { marks, closes: false }));
            }
            if !image.mirror(MIRROR).unwrap().is_paused {
                world.follow_topics(incarnation, &image, &survey);
                world.follow_group(incarnation, &image, &survey);
            }
            world.begin_audit(incarnation, &image);
            world.promote(incarnation, &image, &survey);
        });
    }

    fn ask_for_survey(
        &mut self,
        asker: Incarnation,
        leader: Incarnation,
        image: Rc<Image>,
        survey: Rc<RefCell<Survey>>,
    ) {
        let answer = move |world: &mut World, now: Now| {
            let is_current = world.image_of(leader).is_some_and(|own| own.offset() >= image.offset());
            let process = world.process(leader).unwrap();
            let state = |id: PartitionId| {
                let progress = process.cursors.get(&id).map(|(cursor, _)| cursor.progress(now.uptime));
                Some(CopyState { progress, ..process.shard(id).copy_state(id)? })
            };
            let ids = image.stored_topics().flat_map(|topic| topic.partitions_with_ids()).map(|(id, _)| id);
            let states = ids.filter(|_| is_current).filter_map(state).collect();
            world.send_once(leader.host(), asker.host(), move |_| {
                survey.borrow_mut().add(&image, leader.id, states)
            });
        };
        self.send_once(asker.host(), leader.host(), move |world| world.in_process(leader, answer));
    }

    fn follow_topics(&mut self, incarnation: Incarnation, image: &Image, survey: &Survey) {
        let mirror = image.mirror(MIRROR).unwrap();
        for (name, source) in self.source_layout().map(|layout| layout.topics).unwrap_or_default() {
            let topic = match topics::standing(image, mirror, &name) {
                Standing::New => None,
                Standing::Copied(topic, state) if state.copies() && !source.replaces(state.source_topic) => {
                    Some(topic)
                }
                Standing::Taken(topic) => {
                    if let Ok(Some(mark)) = topics::take_over(image, mirror, topic, &source, None, survey) {
                        self.change_mirror(
                            incarnation.host(),
                            Kind::Marks(TopicMarks { marks: vec![mark], closes: false }),
                        );
                    }
                    continue;
                }
                _ => continue,
            };
            let (settings, id) = (self.source_settings(&name), TopicId::from_u128(self.serial().into()));
            if let Some(shape) = topics::shape(image, &name, topic, (&source, &settings), id) {
                self.change_mirror(incarnation.host(), Kind::Shapes(TopicShapes { topics: vec![shape] }));
            }
        }
    }

    fn follow_group(&mut self, incarnation: Incarnation, image: &Image, survey: &Survey) {
        let (group, sent) = (self.source_group(), &self.process(incarnation).unwrap().mirror.sent);
        let wanted = |topic: &raftline_metadata::Topic| topic.as_copy().is_some_and(|state| state.copies());
        if let Some(copy) = sent.to_copy(&group, image, wanted, survey) {
            self.copy_offsets(incarnation, copy, |_| {});
        }
    }

    /// Takes a group's offsets to its coordinator. `then` is a step of `from`, once they are stored.
    pub fn copy_offsets(
        &mut self,
        from: Incarnation,
        copy: GroupCopy,
        then: impl FnOnce(&mut World) + 'static,
    ) {
        let Some(to) =
            self.offsets_partition().and_then(|id| self.route(id)).and_then(|id| self.current_run(id))
        else {
            return;
        };
        let store = move |world: &mut World, now| {
            let (ticket, image) = (Ticket(world.serial()), world.image_of(to)?);
            world.group_core(to)?.copy_offsets(&copy, ticket, &image, now).ok()?;
            let answer = move |world: &mut World, _| {
                world.process(from).unwrap().mirror.sent.on_copied(copy);
                then(world);
            };
            world.process(to)?.expected.insert(
                ticket,
                Box::new(move |world, result| {
                    if result.is_ok() {
                        world.send_once(to.host(), from.host(), move |world| world.in_process(from, answer));
                    }
                }),
            )
        };
        self.send_once(from.host(), to.host(), move |world| {
            world.in_process(to, move |world, now| _ = store(world, now))
        });
    }

    fn begin_audit(&mut self, coordinator: Incarnation, image: &Rc<Image>) {
        let turn = self.process(coordinator).unwrap().mirror.audit.clone();
        let due =
            image.mirrored_by(MIRROR).filter(|(_, state)| state.audit == Audit::Running && state.copies());
        if let Some(topic) =
            self.pick(due.map(|(topic, _)| topic.id).collect()).filter(|_| Rc::strong_count(&turn) == 2)
        {
            self.audit_partition(Auditing {
                coordinator,
                image: image.clone(),
                id: PartitionId::new(topic, 0),
                _turn: turn,
            });
        }
    }

    fn audit_partition(&mut self, audit: Auditing) -> Option<()> {
        let (id, (topic, partition)) = (audit.id, audit.image.partition(audit.id)?);
        let (leader, allows_compaction) =
            (self.current_run(partition.leader?)?, topic.as_copy()?.has_compacted);
        self.image_of(leader).filter(|own| own.offset() >= audit.image.offset())?;
        let end = self.core(leader, id).copy_state(id).filter(|state| state.high_watermark == state.end)?.end;
        let comparison = Comparison::new(id.index, Offset(end), allows_compaction, true);
        self.in_process(leader, move |world, _| _ = world.compare(audit, leader, comparison));
        Some(())
    }

    /// Takes one step, within one of the leader's. Whatever fails ends the audit, which then begins again.
    fn compare(&mut self, audit: Auditing, leader: Incarnation, mut comparison: Comparison) -> Option<()> {
        let (id, image) = (audit.id, audit.image.clone());
        let topic = image.topic(id.topic)?;
        match comparison.advance().unwrap() {
            Need::Done(found) if found.difference.is_none() && topic.partition(id.index + 1).is_some() => {
                self.audit_partition(Auditing { id: PartitionId::new(id.topic, id.index + 1), ..audit });
            }
            Need::Done(found) => self.conclude_audit(&audit, &found),
            Need::Read(Side::Copy, from) => {
                let log = self.core(leader, id).logs().get(id);
                let from = from.clamp(log.start(), log.high_watermark());
                let fetched =
                    self.core(leader, id).fetch(id, from, Some(2000), Isolation::Uncommitted).ok()?;
                let (start, end) = (fetched.log_start, fetched.high_watermark);
                self.read_fetched(leader, (id, from), fetched, move |world, read, _| {
                    let Some((batches, _)) = read else { return };
                    comparison.feed(Side::Copy, Reading { start, end, batches, ..Default::default() });
                    world.compare(audit, leader, comparison);
                });
            }
            Need::Read(Side::Source, from) => {
                let source = self.source_layout()?.topics.remove(&*topic.name)?;
                let route = source
                    .leader(id.index)
                    .filter(|_| !source.replaces(topic.as_copy().unwrap().source_topic))?;
                let log = self.settled_source(&topic.name, id.index, route).ok()?;
                let from = from.clamp(log.start, log.end);
                let (reading, bytes) = self.fetch_source(&topic.name, id.index, route, from).ok()?;
                comparison.feed(Side::Source, reading.with_batches(&bytes, from, LeaderEpoch(0)).ok()?);
                let delay = self.delay(self.plan.network_delay);
                self.later_in(leader, delay, move |world, _| _ = world.compare(audit, leader, comparison));
            }
        }
        Some(())
    }

    fn conclude_audit(&mut self, audit: &Auditing, found: &ComparedCopy) {
        let topic = audit.image.topic(audit.id.topic).unwrap();
        self.trace(format_args!("the audit of {} finds {:?}", topic.name, found.difference));
        let change = topics::after_audit(
            topic,
            topic.as_copy().unwrap(),
            found,
            TopicId::from_u128(self.serial().into()),
        );
        self.change_mirror(audit.coordinator.host(), change.unwrap());
    }

    /// In the calm: lets what can be copied go on, and says what is still to be promoted.
    pub fn promote_all(&mut self) -> Result<(), String> {
        let image = self.quorum.image.clone();
        let Some(mirror) = image.mirror(MIRROR) else {
            return if self.plan.has_mirror { Err("the mirror is not created".into()) } else { Ok(()) };
        };
        let has_stopped = |(topic, state): (_, &raftline_metadata::mirror::Mirrored)| {
            matches!(state.phase, Phase::Failed(_)) && self.can_be_drained(topic)
        };
        if mirror.is_paused || image.mirrored_by(MIRROR).any(has_stopped) {
            self.change_mirror(Host::Client, Kind::Edit(MirrorEdit { spec: None, paused: Some(false) }));
        }
        let is_new = |name: &&&str| matches!(topics::standing(&image, mirror, name), Standing::New);
        if let Some(name) = self.source.topics.keys().find(is_new) {
            return Err(format!("topic {name} is not mirrored"));
        }
        let left = image.mirrored_by(MIRROR).find(|(_, state)| !state.is_promoted());
        left.map_or(Ok(()), |(topic, state)| Err(format!("topic {} is not promoted: {state:?}", topic.name)))
    }
}

fn mirror() -> Mirror {
    let (source_cluster_id, is_paused, is_closed, released) = Default::default();
    let spec = MirrorSpec { from: vec!["source:9092".into()], ..Default::default() };
    Mirror { id: MIRROR, name: "in".into(), spec, source_cluster_id, is_paused, is_closed, released }
}
