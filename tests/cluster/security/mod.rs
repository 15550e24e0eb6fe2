//! TLS, logins, rights and limits. `tests/clients` has real Kafka clients on a secured cluster.

mod audit;
mod authorities;
pub mod calls;
mod defaults;
mod every_call;
mod limits;
mod logins;
mod quotas;
mod rights;
mod securing;
mod table;
mod tls;
mod tokens;
