//! How much callers may take: the memory for requests and responses, and quotas.

pub mod pool;
pub mod quota;
pub mod usage;
