//! `raftline completions`: a script that makes a shell complete commands and flags.

use clap_complete::Shell;

use crate::failure::Result;
use crate::output::Output;

#[derive(Debug, clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc:  source <(raftline completions bash)")]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: &Args, mut command: clap::Command, out: &mut Output) -> Result {
    // Into memory, as the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "raftline", &mut script);
    String::from_utf8_lossy(&script).lines().try_for_each(|line| out.line(line))
}
