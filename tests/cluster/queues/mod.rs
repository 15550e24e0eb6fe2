//! Queues, which are share groups.

mod client;
mod commands;
mod dead_letters;
mod stub;
mod workers;
