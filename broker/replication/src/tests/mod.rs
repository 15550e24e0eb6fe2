//! Races between three brokers, told step by step. The test plays the controller and the network.

mod cleanup;
mod coordinated;
mod damage;
mod failover;
mod isr;
mod lifecycle;
mod mirror;
mod nearby;
mod probes;
mod producers;
mod refusals;
mod rig;
mod throttle;
mod transactions;
