//! Share groups (KIP-932): the coordinator's part in [queues](crate::queue).
//!
//! Every member, or **worker**, is assigned every partition of its topics, so nothing is ever revoked and no partition
//! depends on one worker. Membership serves to tell workers of new partitions, and to keep a group that is in use from
//! being reset or deleted. The coordinator also keeps the group's progress in each partition, for that partition's leader.
//!
//! What holds:
//! - A name serves a share group or a consumer group, until the group is deleted.
//! - Only the last opening of a partition can change its progress, and a reset or a deletion ends that too.
//! - An opening is answered only once it is committed, and with it every change that it reports.

mod admin;
mod progress;
mod stored;
mod workers;

use raftline_proto::{Error, ErrorCode, Now};

use super::record::Record;
use super::state::{Group, Phase};
use super::{Coordinator, GroupType, Outbox, live};

pub use admin::QueueSurvey;
pub use workers::ShareBeat;

const PROTOCOL_TYPE: &str = "share";

impl Coordinator {
    /// Creates the share group, unless it exists.
    fn create_share_group(&mut self, name: &str, now: Now) -> Result<(), Error> {
        if name.is_empty() {
            return Err(Error::new(ErrorCode::InvalidGroupName, "a group's name cannot be empty"));
        }
        self.create(name)?;
        let group = live(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        if group.kind != GroupType::Share && group.is_unused(&self.out) {
            (group.kind, group.protocol_type) = (GroupType::Share, PROTOCOL_TYPE.into());
            group.empty_since_ms = now.unix_ms;
            group.raise_share_epoch(&mut self.out);
        }
        group.require_sharing()
    }
}

/// The share group for a request that changes it, or `missing`.
fn sharing<'a>(
    groups: &'a mut std::collections::BTreeMap<std::sync::Arc<str>, Group>,
    name: &str,
    missing: ErrorCode,
) -> Result<&'a mut Group, Error> {
    let group = live(groups, name, missing)?;
    group.require_sharing().map(|()| group)
}

impl Group {
    /// Whether no consumer has joined or committed under its name, or is about to.
    fn is_unused(&self, out: &Outbox) -> bool {
        let has_offsets = || self.partitions_ever_written(&out.writes).iter().any(|id| id.index != u32::MAX);
        self.phase == Phase::Empty && self.generation == 0 && self.invited.is_empty() && !has_offsets()
    }

    fn require_sharing(&self) -> Result<(), Error> {
        if self.kind == GroupType::Share { Ok(()) } else { Err(self.wrong_type("consumer", "share")) }
    }

    pub(super) fn require_consuming(&self) -> Result<(), Error> {
        if self.kind == GroupType::Share { Err(self.wrong_type("share", "consumer")) } else { Ok(()) }
    }

    fn wrong_type(&self, is: &str, wanted: &str) -> Error {
        let message = format!("group {:?} is a {is} group, and not a {wanted} group", self.name);
        Error::new(ErrorCode::WrongGroupType, message)
            .with_help("use another name; `raftline group list` shows the type of each group")
    }

    fn raise_share_epoch(&mut self, out: &mut Outbox) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.write(Record::Group(Some(self.stored())), out);
    }
}
