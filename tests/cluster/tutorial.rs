//! `docs/tutorial.md`, run as it stands.

use std::path::Path;

use raftline_testing::Sandbox;

fn blocks<'a>(page: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(kind)?.strip_prefix('\n'))
}

/// `...` in the sample stands for any text.
fn is_like(line: &str, sample: &str) -> bool {
    let mut parts = sample.split("...");
    let rest = line.strip_prefix(parts.next().unwrap());
    let rest = parts.fold(rest, |rest, part| Some(rest?.split_once(part)?.1));
    rest.is_some_and(|rest| rest.is_empty() || sample.ends_with("..."))
}

#[test]
fn the_tutorial_prints_what_it_says() {
    let sandbox = Sandbox::new();
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tutorial.md")).unwrap();
    let ports = (0..).zip([9092, 9093, 9094, 9192]);
    let script = ports.fold(blocks(&page, "sh").collect::<String>(), |script, (nth, port)| {
        script.replace(&format!("127.0.0.1:{port}"), &sandbox.address(nth))
    });
    let folder = Path::new(env!("CARGO_BIN_EXE_raftline")).parent().unwrap().display();
    let set_up = format!("set -eo pipefail; PATH=\"{folder}:$PATH\"; trap 'kill $(jobs -p) || true' EXIT\n");
    // `timeout` ends the nodes too.
    let output =
        sandbox.finish(sandbox.program("timeout").args(["80", "bash", "-c", &(set_up + &script)]), "").text();
    let mut lines = output.lines();
    for sample in blocks(&page, "text").flat_map(str::lines) {
        assert!(
            lines.any(|line| is_like(line, sample)),
            "{sample:?} is missing or out of order in:\n{output}"
        );
    }
}
