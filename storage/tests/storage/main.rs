//! Storage through its public interface, mostly on a simulated disk that loses power.

mod data_dir;
mod entry_log;
