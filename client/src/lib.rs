//! Producer, consumer and admin client for raftline, a replicated log broker.
