//! Internal to raftline, with no stable API: metadata records and the cluster image.
