//! Scenarios for one share partition, and a seeded run that holds it to a model.

mod hazards;
mod model;
mod random;
mod rig;
mod workers;
