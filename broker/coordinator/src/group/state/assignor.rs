//! The assignors that the coordinator has.

use raftline_proto::assignor::{Assignor, RangeAssignor, StickyAssignor};
use raftline_proto::{Error, ErrorCode};

/// These are the assignors of the Rust client, so a group is shared out alike whether a member or the coordinator
/// assigns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServerAssignor {
    #[default]
    Uniform,
    Range,
}

impl ServerAssignor {
    pub(in crate::group) const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|one| one.name() == name).ok_or_else(|| {
            let message = format!("the assignors are \"uniform\" and \"range\", and not {name:?}");
            Error::new(ErrorCode::UnsupportedAssignor, message)
        })
    }

    pub(in crate::group) fn rule(self) -> &'static dyn Assignor {
        match self {
            Self::Uniform => &StickyAssignor,
            Self::Range => &RangeAssignor,
        }
    }
}
