//! Logging in, and Kafka's admin requests for ACLs, users and quotas.

pub mod acls;
pub mod quotas;
pub mod sasl;
pub mod users;
