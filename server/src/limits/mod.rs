//! How much callers may take: the memory for requests and responses, the size of a request, and quotas.

pub mod bodies;
pub mod budget;
pub mod framing;
pub mod gzip;
pub mod quota;
