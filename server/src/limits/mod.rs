//! How much callers may take: the memory for requests and responses, and quotas.

mod changes;
pub mod pool;
pub mod quota;
pub mod usage;
