//! What a mirror may be called, what it may be told to copy, and which topics that selects.

use raftline_proto::address::split_address;
use raftline_proto::v1::MirrorSpec;
use raftline_proto::{Error, ErrorCode, TopicPattern};

const MAX_NAME_BYTES: usize = 64;
const MAX_ADDRESSES: usize = 256;
const MAX_PATTERNS: usize = 1000;
const MAX_TEXT_BYTES: usize = 4096;

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

pub fn check_mirror_name(name: &str) -> Result<(), Error> {
    let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(invalid(format!("{name:?} is not a name for a mirror"))
        .with_help(format!("use 1 to {MAX_NAME_BYTES} of the characters a-z, A-Z, 0-9, '.', '_' and '-'")))
}

pub fn check_spec(spec: &MirrorSpec) -> Result<(), Error> {
    let (addresses, patterns) = (spec.from.len(), spec.topics.len() + spec.exclude.len());
    let mut texts = spec.topics.iter().chain(&spec.exclude).chain([&spec.client_config]);
    if !(1..=MAX_ADDRESSES).contains(&addresses) {
        Err(invalid(format!("a mirror has 1 to {MAX_ADDRESSES} addresses to copy from, not {addresses}")))
    } else if patterns > MAX_PATTERNS {
        Err(invalid(format!("a mirror has at most {MAX_PATTERNS} patterns, not {patterns}")))
    } else if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
        Err(invalid(format!("a mirror's pattern or path has at most {MAX_TEXT_BYTES} bytes")))
    } else if spec.throttle == Some(0) {
        Err(invalid("a mirror's throttle cannot be 0".into())
            .with_help("stop it with `raftline mirror pause`"))
    } else {
        spec.from.iter().try_for_each(|address| split_address(address).map(drop))?;
        Selector::new(spec).map(drop)
    }
}

/// Which of the source's topics a mirror takes.
pub struct Selector {
    wanted: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

/// Most patterns are the names of topics. Those are compared as text, which is far quicker, and a dot in one
/// stands for itself.
enum Pattern {
    Name(String),
    Expression(TopicPattern),
}

impl Selector {
    pub fn new(spec: &MirrorSpec) -> Result<Selector, Error> {
        let compile = |text: &String| match crate::check_topic_name(text) {
            Ok(()) => Ok(Pattern::Name(text.clone())),
            Err(_) => TopicPattern::new(text).map(Pattern::Expression).map_err(|error| {
                error.with_help("give a topic's name, or a regular expression like orders.* or .*")
            }),
        };
        Ok(Selector {
            wanted: spec.topics.iter().map(compile).collect::<Result<_, _>>()?,
            excluded: spec.exclude.iter().map(compile).collect::<Result<_, _>>()?,
        })
    }

    pub fn selects(&self, topic: &str) -> bool {
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Name(name) => name == topic,
            Pattern::Expression(expression) => expression.matches(topic),
        };
        !topic.starts_with("__")
            && (self.wanted.is_empty() || self.wanted.iter().any(matches))
            && !self.excluded.iter().any(matches)
    }

    /// The topics that are wanted by their names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.wanted.iter().filter_map(|pattern| match pattern {
            Pattern::Name(name) => Some(name.as_str()),
            Pattern::Expression(_) => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_selects_itself_alone_and_an_expression_whole_names() {
        let [topics, exclude] = [&["a.b", "orders-.*", "__x"][..], &[".*-test"]]
            .map(|texts| texts.iter().map(|text| text.to_string()).collect());
        let selector = Selector::new(&MirrorSpec { topics, exclude, ..Default::default() }).unwrap();
        let names = ["a.b", "a-b", "orders-1", "my-orders-1", "orders-test", "__x"];
        assert_eq!(
            Vec::from_iter(names.into_iter().filter(|name| selector.selects(name))),
            ["a.b", "orders-1"]
        );
        let all = Selector::new(&MirrorSpec::default()).unwrap();
        assert!(all.selects("_schemas") && !all.selects("__consumer_offsets"));
    }

    #[test]
    fn a_glob_is_refused_with_the_expression_that_it_may_mean() {
        let error =
            Selector::new(&MirrorSpec { topics: vec!["*".into()], ..Default::default() }).err().unwrap();
        assert!(error.help.unwrap().ends_with(" .*"));
    }
}
