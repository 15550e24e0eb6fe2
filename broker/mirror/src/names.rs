//! Lists of names in notes, which stay short however many there are.

use raftline_proto::ids;

const NAMES_IN_A_NOTE: usize = 10;

/// A note that ends with the first few names, if there are any.
pub fn naming<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let names = Vec::from_iter(names);
    (!names.is_empty()).then(|| format!("{what}: {}", ids::list_some(&names, NAMES_IN_A_NOTE, names.len())))
}
