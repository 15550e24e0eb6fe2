//! Lists of names in notes, which stay short however many there are.

use raftline_proto::ids;

const NAMES_IN_A_NOTE: usize = 10;

/// A note that ends with the first few names, if there are any.
pub fn naming<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let names = Vec::from_iter(names);
    let (shown, rest) = names.split_at(names.len().min(NAMES_IN_A_NOTE));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!names.is_empty()).then(|| format!("{what}: {}{more}", ids::list(shown)))
}
