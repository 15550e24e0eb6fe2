//! Gives every flag of a server a `RAFTLINE_*` variable and a key in the `--config` file.
//!
//! The flags are the only definition. A file's values are checked by the flags' own parsers and
//! become their defaults, so a flag overrides a variable, and a variable the file.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command};
use raftline_proto::ids;
use toml::de::{DeTable, DeValue};

use crate::encoding;
use crate::failure::{Failure, Result};

const CONFIG: &str = "config";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Completes `root` for parsing `arguments`. Its servers are the subcommands that have `--config`.
pub fn complete(root: Command, arguments: &[OsString]) -> Result<Command> {
    let root = root.mut_subcommands(|command| {
        if command.get_arguments().any(|flag| flag.get_id() == CONFIG) {
            command.mut_args(|flag| {
                let variable = variable_for(flag.get_id().as_str());
                flag.env(variable)
            })
        } else {
            command
        }
    });
    // Mistakes in the arguments are left for the real parse to report.
    let Ok(first_look) = root.clone().ignore_errors(true).try_get_matches_from(arguments) else {
        return Ok(root);
    };
    let Some((name, flags)) = first_look.subcommand() else { return Ok(root) };
    let (Some(server), Ok(Some(path))) = (root.find_subcommand(name), flags.try_get_one::<PathBuf>(CONFIG))
    else {
        return Ok(root);
    };
    let server = read(path)
        .and_then(|text| with_defaults(server.clone(), &text))
        .map_err(|failure| failure.at(format_args!("config file {path:?}")))?;
    Ok(root.mut_subcommand(name, |_| server))
}

/// Names the variable that holds a refused value, since the error itself names only the flag.
pub fn blame_variable(mut error: clap::Error) -> clap::Error {
    let shown = |kind| error.get(kind).map(ToString::to_string);
    if let (Some(flag), Some(value)) = (shown(ContextKind::InvalidArg), shown(ContextKind::InvalidValue)) {
        let variable = variable_for(flag.trim_start_matches('-').split(' ').next().unwrap_or_default());
        if std::env::var(&variable).is_ok_and(|set| set.split(',').any(|part| part == value)) {
            error.insert(ContextKind::InvalidArg, ContextValue::String(variable));
        }
    }
    error
}

fn variable_for(flag: &str) -> String {
    format!("RAFTLINE_{}", flag.replace('-', "_").to_uppercase())
}

pub(super) fn read(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|error| Failure::new(error.to_string()))?;
    let (mut text, mut bytes) =
        (encoding::decoded(file, encoding::Choice::Auto).take(MAX_FILE_BYTES + 1), Vec::new());
    text.read_to_end(&mut bytes).map_err(|error| Failure::new(format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Failure::new("it is larger than 1MiB"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        Failure::new(format!("line {line}: it is not UTF-8")).help("save the file as UTF-8")
    })
}

fn line_at(text: &[u8], position: usize) -> usize {
    1 + text.iter().take(position).filter(|byte| **byte == b'\n').count()
}

fn with_defaults(mut server: Command, text: &str) -> Result<Command> {
    let line = |position| line_at(text.as_bytes(), position);
    let table = DeTable::parse(text).map_err(|error| {
        let number = line(error.span().map_or(0, |span| span.start));
        let source = text.lines().nth(number - 1).unwrap_or_default().trim();
        Failure::new(format!("line {number}: {}, in `{source:.80}`", error.message()))
            .help("write each line as key = value, with text in quotes, like listen = \"127.0.0.1:9092\"")
    })?;
    let mut seen = Vec::new();
    for (key, value) in table.get_ref() {
        let place = |failure: Failure| failure.at(format_args!("line {}", line(key.span().start)));
        let flag = flag_for(&server, key.get_ref()).map_err(place)?.clone();
        if seen.contains(flag.get_id()) {
            return Err(place(Failure::new(format!("{} is given twice", key.get_ref()))));
        }
        seen.push(flag.get_id().clone());
        let values = checked(&flag, value.get_ref())
            .map_err(|cause| place(Failure::new(format!("bad value for {}: {cause}", key.get_ref()))))?;
        server = server.mut_arg(flag.get_id(), |flag| flag.required(false).default_values(values));
    }
    Ok(server)
}

/// A key is a flag's name, with hyphens or underscores.
fn flag_for<'a>(server: &'a Command, key: &str) -> Result<&'a Arg> {
    let flags = || server.get_arguments().filter(|flag| flag.get_id() != CONFIG);
    flags().find(|flag| flag.get_id() == &key.replace('-', "_")).ok_or_else(|| {
        Failure::new(format!("{key:?} is not a setting of `raftline {}`", server.get_name()))
            .help(format!("the settings are {}", ids::list(flags().filter_map(Arg::get_long))))
    })
}

/// The value as it would be written after the flag, once the flag's parser has accepted it.
fn checked(flag: &Arg, value: &DeValue) -> std::result::Result<Vec<String>, String> {
    let values = match value {
        DeValue::Array(items) if matches!(flag.get_action(), ArgAction::Append) => {
            items.iter().map(|item| scalar(item.get_ref())).collect::<std::result::Result<_, _>>()?
        }
        DeValue::Boolean(on) if flag.get_value_parser().type_id() == std::any::TypeId::of::<bool>() => {
            vec![on.to_string()]
        }
        value => vec![scalar(value)?],
    };
    if values.is_empty() {
        return Err("the list is empty".into());
    }
    for value in &values {
        let alone = Arg::new("value")
            .value_parser(flag.get_value_parser().clone())
            .value_delimiter(flag.get_value_delimiter());
        if let Err(error) = Command::new("").arg(alone).try_get_matches_from(["", "--", value]) {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            let choices = error.get(ContextKind::ValidValue).map(ToString::to_string);
            let choices = choices.filter(|list| !list.is_empty()).map(|list| format!("write one of {list}"));
            return Err(format!("{value:?}: {}", cause.or(choices).unwrap_or("it cannot be empty".into())));
        }
    }
    Ok(values)
}

fn scalar(value: &DeValue) -> std::result::Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        other => Err(format!("expected text in quotes or a whole number, found this {}", other.type_str())),
    }
}

#[cfg(test)]
mod tests {
    use clap::Args as _;

    use super::*;

    fn load(text: &str) -> Result<Command> {
        with_defaults(crate::server::broker::Args::augment_args(Command::new("broker")), text)
    }

    fn error(text: &str) -> String {
        load(text).unwrap_err().message().to_owned()
    }

    #[test]
    fn a_list_is_an_array_or_is_joined_by_commas() {
        for list in [r#"["a:1", "b:2"]"#, r#""a:1, b:2""#] {
            let server = load(&format!("id = 1_000\ndata_dir = 'd'\ncontrollers = {list}")).unwrap();
            let flags = server.try_get_matches_from(["broker"]).unwrap();
            assert_eq!(flags.get_many::<String>("controllers").unwrap().collect::<Vec<_>>(), ["a:1", "b:2"]);
            assert_eq!(flags.get_one::<u32>("id"), Some(&1000));
        }
    }

    #[test]
    fn a_switch_takes_a_boolean() {
        let server = load("id = 1\ndata-dir = 'd'\ncontrollers = 'a:1'\nauto-create-topics = false").unwrap();
        let flags = server.try_get_matches_from(["broker"]).unwrap();
        assert_eq!(flags.get_one::<bool>("auto_create_topics"), Some(&false));
    }

    #[test]
    fn a_mistake_names_its_key_and_line() {
        assert_eq!(
            error("id = 1\n\nlisen = 'a:1'"),
            "line 3: \"lisen\" is not a setting of `raftline broker`"
        );
        assert_eq!(error("[broker]\nid = 1"), "line 1: \"broker\" is not a setting of `raftline broker`");
        assert!(
            error("\nid = 'one'").starts_with("line 2: bad value for id: \"one\": an id is a whole number")
        );
        assert!(error("rack = true").starts_with("line 1: bad value for rack: expected text"));
        assert!(error("id = [1, 2]").ends_with("found this array"));
        assert_eq!(error("controllers = []"), "line 1: bad value for controllers: the list is empty");
        assert_eq!(error("data-dir = ''"), "line 1: bad value for data-dir: \"\": it cannot be empty");
        assert_eq!(error("data-dir = 'a'\ndata_dir = 'b'"), "line 2: data_dir is given twice");
        let unquoted = error("id = 1\r\nrack = east\r\n");
        assert!(unquoted.starts_with("line 2: ") && unquoted.ends_with("`rack = east`"), "{unquoted}");
    }
}
