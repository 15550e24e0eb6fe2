//! Tests of the built binary. Every node and every client is a process of its own, on loopback.

mod admin;
mod bench;
mod combined;
mod consume;
mod coordinator;
mod cut_off;
mod damage;
mod dev;
mod failover;
mod formats;
mod groups;
mod http;
mod inspect;
mod kafka;
mod manual;
mod membership;
mod mirror;
mod moves;
mod object_store;
mod produce;
mod proxy;
mod quorum;
mod recover;
mod security;
mod self_repair;
mod servers;
mod settings;
#[cfg(target_os = "linux")]
mod sick;
mod storage;
mod topics;
mod transactions;
mod tutorial;
mod undo;
mod zones;
