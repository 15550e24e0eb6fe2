//! Keeps the configuration reference, and the example config files, in step with the flags.

use std::fs;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};

use super::config_file;

const REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARK: &str =
    "<!-- The rest is made from the flags, by `UPDATE_DOCS=1 cargo test --bin raftline reference`. -->\n";

fn server(name: &str, arguments: &[&str]) -> Command {
    let arguments: Vec<_> = ["raftline", name].iter().chain(arguments).map(Into::into).collect();
    let root = config_file::complete(crate::Command::command(), &arguments).unwrap();
    root.find_subcommand(name).unwrap().clone()
}

fn default_of(flag: &Arg) -> String {
    let values: Vec<_> = flag.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    values.join(",")
}

fn row(flag: &Arg) -> String {
    let help = flag.get_help().unwrap().to_string();
    let (meaning, described) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let default = match default_of(flag) {
        _ if flag.is_required_set() => "required".into(),
        value if value.is_empty() => described.trim_end_matches(']').into(),
        value => format!("`{value}`"),
    };
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
    let value = match flag.get_value_names() {
        Some([name, ..]) if choices.is_empty() => format!("`{name}`"),
        _ => choices.join(", "),
    };
    let cells = [format!("`{}`", flag.get_long().unwrap()), value, default, meaning.into()];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn tables() -> String {
    let [controller, broker, combined, dev] = ["controller", "broker", "combined", "dev"]
        .map(|name| server(name, &[]).get_arguments().map(row).collect::<Vec<_>>());
    let section = |title: &str, rows: &[String], wanted: &dyn Fn(&String) -> bool| {
        let rows: String = rows.iter().filter(|row| wanted(row)).cloned().collect();
        format!("\n## {title}\n\n| Setting | Value | Default | Meaning |\n|---|---|---|---|\n{rows}")
    };
    [
        section("Controllers and brokers", &controller, &|row| broker.contains(row)),
        section("Controllers", &controller, &|row| !broker.contains(row)),
        section("Brokers", &broker, &|row| !controller.contains(row)),
        section("Only for combined", &combined, &|row| !controller.contains(row) && !broker.contains(row)),
        section("Only for dev", &dev, &|row| !controller.contains(row) && !broker.contains(row)),
    ]
    .concat()
}

#[test]
fn the_reference_has_every_setting_as_the_flags_do() {
    let page = fs::read_to_string(REFERENCE).unwrap();
    let (introduction, written) = page.split_once(MARK).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(REFERENCE, [introduction, MARK, &tables()].concat()).unwrap();
    } else {
        assert!(written == tables(), "run `UPDATE_DOCS=1 cargo test --bin raftline reference`");
    }
}

#[test]
fn the_example_files_load_and_their_comments_show_the_real_defaults() {
    let folder = tempfile::tempdir().unwrap();
    for role in ["controller", "broker"] {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("deploy/systemd/{role}.toml"));
        let text = fs::read_to_string(&example).unwrap();
        let lines = text
            .lines()
            .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
        let uncommented = folder.path().join(role);
        fs::write(&uncommented, lines.collect::<Vec<_>>().join("\n")).unwrap();
        let [as_shipped, uncommented] = [example, uncommented].map(|file| {
            let server = server(role, &["--config", file.to_str().unwrap()]);
            assert!(!server.get_arguments().any(Arg::is_required_set), "{file:?} lacks a setting");
            let defaults = server.get_arguments().map(|flag| (flag.get_id().to_string(), default_of(flag)));
            defaults.collect::<std::collections::BTreeMap<_, _>>()
        });
        assert_eq!(as_shipped, uncommented);
    }
}
