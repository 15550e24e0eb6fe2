//! Gives a running node a hung disk or a wrong clock, through a preloaded library.

use std::fs;

use super::{Cluster, Node};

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

    pub fn cure(&self, node: Node) {
        fs::remove_dir_all(self.symptoms_of(node)).unwrap();
    }
}
