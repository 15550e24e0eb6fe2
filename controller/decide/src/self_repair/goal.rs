//! The reasons for which self-repair moves a replica.

/// From the most urgent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Rebuild,
    Relief,
    Racks,
    Bytes,
    Traffic,
    Replicas,
    Leaders,
}

impl Goal {
    pub const ALL: [Goal; 7] =
        [Goal::Rebuild, Goal::Relief, Goal::Racks, Goal::Bytes, Goal::Traffic, Goal::Replicas, Goal::Leaders];

    pub fn name(self) -> &'static str {
        ["rebuild", "relief", "racks", "bytes", "traffic", "replicas", "leaders"][self as usize]
    }
}
