//! TLS, logins, rights and limits. `tests/clients` has real Kafka clients on a secured cluster.

pub mod calls;
mod defaults;
mod every_call;
mod limits;
mod logins;
mod rights;
mod table;
mod tls;
