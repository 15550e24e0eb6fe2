//! How a node divides its limit on open files.

use rustix::process::{Resource, getrlimit};

/// For other nodes, the journal, and the second descriptors that direct I/O needs.
const SPARE_FILES: usize = 1792;

pub struct OpenFiles {
    pub limit: usize,
    /// Segments and their indexes.
    pub for_logs: usize,
    pub for_clients: usize,
}

impl OpenFiles {
    pub fn of_this_process() -> OpenFiles {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        let limit = limit.unwrap_or(usize::MAX);
        let for_logs = (limit / 4).clamp(256, 4096);
        OpenFiles { limit, for_logs, for_clients: limit - (SPARE_FILES + for_logs).min(limit / 2) }
    }
}
