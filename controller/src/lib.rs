//! Internal to raftline, with no stable API: the Raft controller and its decisions.
