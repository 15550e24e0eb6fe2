//! Finds the commit that `--version` names: in `RAFTLINE_COMMIT`, in a packaged crate, or in git.
//!
//! It runs again only when the commit changes. Edits that are not committed go unnoticed, since
//! watching for them would rebuild the binary after a change to any file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const DIGITS: usize = 12;

fn main() {
    println!("cargo::rerun-if-env-changed=RAFTLINE_COMMIT");
    let given = env::var("RAFTLINE_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(packaged).or_else(checked_out).unwrap_or("unknown commit".into());
    println!("cargo::rustc-env=VERSION={} ({commit})", env!("CARGO_PKG_VERSION"));
}

/// What `cargo package` recorded.
fn packaged() -> Option<String> {
    let record: String = fs::read_to_string(".cargo_vcs_info.json").ok()?.split_whitespace().collect();
    let commit = record.split_once(r#""sha1":""#)?.1.get(..DIGITS)?;
    Some(if record.contains(r#""dirty":true"#) { format!("{commit}-modified") } else { commit.into() })
}

fn checked_out() -> Option<String> {
    // Git would otherwise name the commit of whatever repository holds a copy of these sources.
    if !Path::new(".git").exists() {
        return None;
    }
    let commit = git(&["rev-parse", "HEAD"])?.get(..DIGITS)?.to_owned();
    let branch = git(&["symbolic-ref", "--quiet", "HEAD"]);
    // Cargo takes a missing path for a changed one. A packed branch has no file until it next moves,
    // so its folder is watched.
    let branch =
        branch.and_then(|branch| Some(git_path(&branch)?.ancestors().find(|path| path.exists())?.into()));
    for path in [git_path("HEAD"), git_path("reftable"), branch].into_iter().flatten() {
        if path.exists() {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    Some(commit)
}

fn git_path(name: &str) -> Option<PathBuf> {
    git(&["rev-parse", "--git-path", name]).map(PathBuf::from)
}

fn git(arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
