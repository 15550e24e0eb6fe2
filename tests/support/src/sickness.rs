//! Gives a running node a hung disk or a wrong clock, through a preloaded library, or a log that nobody reads.

use std::fs;
use std::io::{PipeReader, Write};

use super::{Cluster, Node, Process};

#[derive(Clone, Copy, Debug)]
pub enum Symptom {
    HungSyncs,
    HungReads,
    YearAhead,
}

impl Cluster {
    /// A cluster whose nodes can be made sick.
    pub fn frail(mut self) -> Cluster {
        self.sandbox.write("sickness.c", include_str!("sickness.c"));
        let mut compiler = self.sandbox.program("cc");
        self.sandbox
            .finish(compiler.args("-shared -fPIC -o sickness.so sickness.c -ldl".split(' ')), "")
            .ok();
        self.preload = Some(self.sandbox.path("sickness.so"));
        self
    }

    pub fn sicken(&self, node: Node, symptom: Symptom) {
        fs::create_dir_all(self.symptoms_of(node)).unwrap();
        fs::write(self.symptoms_of(node).join(format!("{symptom:?}")), "").unwrap();
    }

    /// Starts a node whose stderr is a full pipe, for as long as the result is kept.
    pub fn launch_with_full_pipe(&mut self, node: Node) -> PipeReader {
        let (unread, mut pipe) = std::io::pipe().unwrap();
        let mut command = self.sandbox.command(&self.arguments(node));
        self.adopt(node, Process::spawn_as_is(command.stderr(pipe.try_clone().unwrap())));
        std::thread::spawn(move || while pipe.write_all(b"\n").is_ok() {});
        unread
    }

    pub fn cure(&self, node: Node) {
        fs::remove_dir_all(self.symptoms_of(node)).unwrap();
    }
}
