//! Internal to raftline, with no stable API: the broker that serves partitions.
