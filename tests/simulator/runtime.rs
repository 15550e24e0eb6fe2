//! What a broker's shell does for either coordinator: it loads it when it leads, and carries its writes to the log.

use raftline_coordinator::runtime::{Load, LogState, StateMachine, leadership};
use raftline_proto::Now;
use raftline_replication::{Isolation, Leadership};

use crate::broker::{Incarnation, Process};
use crate::world::World;

/// Small, so that one request's records are split over batches.
const BATCH_BYTES: usize = 300;

pub trait Simulated: StateMachine {
    /// It stands in for the internal topic, with one partition and segments small enough to be compacted.
    const TOPIC: &str;
    /// The callers that wait for its effects.
    type Waiting: Default;

    fn term(process: &mut Process) -> &mut Option<Term<Self>>;
    fn carry_out(world: &mut World, incarnation: Incarnation, effect: Self::Effect);
}

pub struct Term<C: Simulated> {
    pub led: Leadership,
    /// `None` while it loads.
    core: Option<Box<C>>,
    waiting: C::Waiting,
}

impl World {
    pub fn serving<C: Simulated>(&mut self, incarnation: Incarnation) -> Option<(&mut C, &mut C::Waiting)> {
        let Term { core, waiting, .. } = C::term(self.process(incarnation)?).as_mut()?;
        Some((core.as_mut()?, waiting))
    }

    /// Runs after each step of a process.
    pub fn coordinate<C: Simulated>(&mut self, incarnation: Incarnation, now: Now) {
        let Some(image) = self.image_of(incarnation) else { return };
        let process = self.process(incarnation).unwrap();
        let led = leadership(&image, C::TOPIC, 0, incarnation.id);
        let log = led.and_then(|led| LogState::of(process.shard(led.partition), led).ok());
        let term = C::term(process).take().filter(|term| Some(term.led) == led);
        let Some((led, log)) = led.zip(log) else { return };
        let Some(mut term) = term else {
            let Some(load) = Load::<C>::begin(log) else { return };
            *C::term(process) = Some(Term { led, core: None, waiting: Default::default() });
            return self.load(incarnation, led, load, now);
        };
        let Some(core) = &mut term.core else { return *C::term(process) = Some(term) };
        while let Some((batch, guard)) = core.advance(&log, &image, BATCH_BYTES, now) {
            core.on_append(process.shard_mut(led.partition).append_under(led, batch, guard, now), now);
        }
        let effects: Vec<_> = core.take_effects().collect();
        *C::term(process) = Some(term);
        self.ledger.on_end_reported(led.partition, log.bounds.high_watermark, false);
        effects.into_iter().for_each(|effect| C::carry_out(self, incarnation, effect));
    }

    fn load<C: Simulated>(&mut self, incarnation: Incarnation, led: Leadership, mut load: Load<C>, now: Now) {
        let Some(term) = C::term(self.process(incarnation).unwrap()).as_mut().filter(|term| term.led == led)
        else {
            return;
        };
        let Some(from) = load.wanted() else {
            term.core = Some(Box::new(load.finish(led, now)));
            return self.trace(format_args!("broker {} coordinates the {}", incarnation.id, C::TOPIC));
        };
        let Ok(fetched) = self.core(incarnation, led.partition).fetch(
            led.partition,
            from,
            Some(1000),
            Isolation::Uncommitted,
        ) else {
            return *C::term(self.process(incarnation).unwrap()) = None;
        };
        self.read(incarnation, led.partition, fetched.read, move |world, batches, now| match batches {
            Some(batches) => {
                load.read_piece(&batches).unwrap();
                world.load(incarnation, led, load, now);
            }
            None => _ = C::term(world.process(incarnation).unwrap()).take_if(|term| term.led == led),
        });
    }
}
