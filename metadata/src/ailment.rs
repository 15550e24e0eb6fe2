//! What can be wrong with a broker that is running.

use std::fmt;

use raftline_proto::v1;

/// A broker that has one gives way: it leads, and stays in sync, only where a partition cannot do without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ailment {
    DiskSlow,
    DiskHung,
    DiskFull,
    WrongClock,
}

const FORMS: [(Ailment, v1::Ailment, &str); 4] = [
    (Ailment::DiskSlow, v1::Ailment::DiskSlow, "disk-slow"),
    (Ailment::DiskHung, v1::Ailment::DiskHung, "disk-hung"),
    (Ailment::DiskFull, v1::Ailment::DiskFull, "disk-full"),
    (Ailment::WrongClock, v1::Ailment::WrongClock, "wrong-clock"),
];

impl Ailment {
    pub fn all() -> [Ailment; 4] {
        FORMS.map(|form| form.0)
    }

    /// For JSON and metrics.
    pub fn name(self) -> &'static str {
        FORMS[self as usize].2
    }

    pub fn stops_writes(self) -> bool {
        matches!(self, Ailment::DiskHung | Ailment::DiskFull)
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Ailment::DiskSlow | Ailment::DiskHung => {
                "look at its disk; it comes back by itself once that keeps up"
            }
            Ailment::DiskFull => "grow its disk, shorten the retention, or move partitions off it",
            Ailment::WrongClock => "set its clock; it comes back by itself after that",
        }
    }

    pub fn to_wire(ailment: Option<Ailment>) -> v1::Ailment {
        ailment.map_or(v1::Ailment::Unspecified, |ailment| FORMS[ailment as usize].1)
    }

    pub fn from_wire(form: v1::Ailment) -> Option<Ailment> {
        FORMS.into_iter().find(|known| known.1 == form).map(|known| known.0)
    }
}

impl fmt::Display for Ailment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Ailment::DiskSlow => "its disk is far slower than the other brokers'",
            Ailment::DiskHung => "its disk is hung",
            Ailment::DiskFull => "its disk is full",
            Ailment::WrongClock => "its clock disagrees with the other nodes'",
        })
    }
}
