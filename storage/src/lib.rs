//! Internal to raftline, with no stable API: checksummed logs behind a file-system trait.
