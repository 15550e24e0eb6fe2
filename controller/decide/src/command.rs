//! The requests that a decider answers.

use std::sync::Arc;

use raftline_metadata::{Image, ImportedTopic, Voter};
use raftline_proto::TopicId;
use raftline_proto::internal::MirrorChange;

use super::access::AccessChange;
use super::groups::AlterGroup;
use super::operations::Operation;
use super::round::{
    AlterSettings, AlterTopic, Caller, CreateTopic, DeleteTopic, Proposal, Registration, RestoreTopic,
};
use super::upgrade::Announcements;

#[derive(Clone, Debug)]
pub enum Command {
    /// A command of the named user, who then appears in the causes of its changes.
    By(Arc<str>, Box<Command>),
    Access(AccessChange),
    Register(Registration),
    Operate(Operation),
    /// Records a change of the Raft membership, which has been made.
    SetVoters {
        voters: Vec<Voter>,
        cause: String,
    },
    AlterPartitions {
        caller: Caller,
        proposals: Vec<Proposal>,
    },
    AlterSettings(AlterSettings),
    AlterGroup(AlterGroup),
    Upgrade {
        heard: Announcements,
        dry_run: bool,
    },
    CreateTopic(CreateTopic),
    AlterTopic(AlterTopic),
    DeleteTopic(DeleteTopic),
    RestoreTopic(RestoreTopic),
    Mirror(Box<MirrorChange>),
    ImportTopic {
        topic: Box<ImportedTopic>,
        validate_only: bool,
    },
    /// Takes the rules of another cluster's image.
    ImportRules(Box<Image>),
    /// Notes the object store that the cluster relies on, or gives it up.
    SetStore(Option<raftline_metadata::StoreMark>),
    /// Erases a soft-deleted topic.
    PurgeTopic {
        name: String,
        id: TopicId,
    },
}

impl Command {
    pub fn by(self, user: Option<&Arc<str>>) -> Command {
        match user {
            Some(user) => Command::By(user.clone(), Box::new(self)),
            None => self,
        }
    }
}
