//! Which release each member of the quorum runs.

use futures::future::join_all;
use raftline_decide::quorum::membership::Member;
use raftline_metadata::Release;
use raftline_proto::ControllerId;

use super::Node;
use super::network::IDENTIFY_TIMEOUT;

/// Which members to ask again. For the others, what they last announced stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    All,
    /// Those that answer the leader, so that a frozen one costs no wait.
    Responsive,
}

impl Node {
    /// Of every voter and learner. `None` for one that has never answered this process.
    pub async fn releases(&self, ask: Ask) -> Vec<(ControllerId, Option<Release>)> {
        let find = async |member: Member| {
            if member.node == self.id.into() {
                return (member.node.id, Some(Release::own()));
            } else if ask == Ask::All || member.is_heard() {
                // The network notes what an answer announces.
                _ = self.network.identify(&member.address, IDENTIFY_TIMEOUT).await;
            }
            (member.node.id, self.network.release_of(member.node.into()))
        };
        join_all(self.membership().members.into_iter().map(find)).await
    }
}
