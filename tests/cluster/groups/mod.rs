//! Consumer groups: the commands, the Rust client, and both under faults.

mod client;
mod commands;
mod faults;
mod lag;

use serde::Deserialize;

use raftline_testing::{Cluster, Process, wait_for};

#[derive(Clone, Debug, Deserialize)]
struct Group {
    state: String,
    coordinator: u32,
    generation: i32,
    lag: Option<u64>,
    members: Vec<Member>,
    partitions: Vec<Progress>,
}

#[derive(Clone, Debug, Deserialize)]
struct Member {
    id: String,
    partitions: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Deserialize)]
struct Progress {
    committed: Option<u64>,
}

impl Group {
    fn committed(&self) -> u64 {
        self.partitions.iter().filter_map(|partition| partition.committed).sum()
    }

    /// Whether so many members hold so many partitions, and each has some.
    fn is_shared(&self, members: usize, partitions: usize) -> bool {
        let shares = || self.members.iter().map(|member| member.partitions.len());
        self.state == "stable"
            && shares().filter(|&share| share > 0).count() == members
            && self.members.len() == members
            && shares().sum::<usize>() == partitions
    }
}

#[track_caller]
fn group_when(cluster: &Cluster, name: &str, what: &str, holds: impl Fn(&Group) -> bool) -> Group {
    wait_for(what, || {
        let run = cluster.run(&format!("group describe {name} --json"));
        run.status.success().then(|| run.json()).filter(&holds)
    })
}

#[track_caller]
fn describe(cluster: &Cluster, name: &str) -> Group {
    cluster.run(&format!("group describe {name} --json")).json()
}

fn spawn(cluster: &Cluster, name: &str, arguments: &str) -> Process {
    cluster.sandbox.spawn(name, &mut cluster.command(arguments))
}
