//! Regular expressions that cost the same for each byte, whatever they are.
//!
//! They run on a lazy DFA alone. Where a general engine would fall back to a slower one, this gives an error.

use raftline_proto::{Error, ErrorCode};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{Input, MatchKind};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};

/// Parsing takes time and memory before any other limit applies: a Unicode class may expand to hundreds of ranges.
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const CACHE_BYTES: usize = 2 << 20;
/// The search gives up if it has filled its cache with states that served fewer bytes than this each.
const MIN_BYTES_PER_STATE: usize = 1000;

pub struct Pattern {
    dfa: DFA,
    cache: Cache,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Pattern, Error> {
        if pattern.len() > MAX_PATTERN_BYTES {
            let message =
                format!("the pattern has {} bytes, and the limit is {MAX_PATTERN_BYTES}", pattern.len());
            return Err(Error::new(ErrorCode::InvalidRequest, message));
        }
        let parsed =
            ParserBuilder::new().utf8(false).nest_limit(50).build().parse(pattern).map_err(|error| {
                let cause = match error {
                    regex_syntax::Error::Parse(error) => error.kind().to_string(),
                    regex_syntax::Error::Translate(error) => error.kind().to_string(),
                    other => other.to_string(),
                };
                Error::new(
                    ErrorCode::InvalidRequest,
                    format!("{pattern:?} is not a regular expression: {cause}"),
                )
            })?;
        let parsed = with_ascii_words(parsed);
        let limits = thompson::Config::new()
            .utf8(false)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES));
        let nfa =
            thompson::Compiler::new().configure(limits).build_from_hir(&parsed).map_err(|_| too_slow())?;
        let config = DFA::config()
            .prefilter(
                Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &parsed).filter(Prefilter::is_fast),
            )
            .cache_capacity(CACHE_BYTES)
            .minimum_cache_clear_count(Some(0))
            .minimum_bytes_per_state(Some(MIN_BYTES_PER_STATE));
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).map_err(|_| too_slow())?;
        Ok(Pattern { cache: dfa.create_cache(), dfa })
    }

    pub fn is_in(&mut self, bytes: &[u8]) -> Result<bool, Error> {
        let found = self.dfa.try_search_fwd(&mut self.cache, &Input::new(bytes).earliest(true));
        found.map(|found| found.is_some()).map_err(|_| too_slow())
    }
}

fn too_slow() -> Error {
    Error::new(ErrorCode::InvalidRequest, "the pattern is too complex to search for quickly")
        .with_help(r"use * or + for a count like {100}, and [A-Za-z0-9_] for \w, which covers all of Unicode")
}

/// A DFA cannot look for the boundary of a Unicode word.
fn with_ascii_words(parsed: Hir) -> Hir {
    let each = |parts: Vec<Hir>| parts.into_iter().map(with_ascii_words).collect();
    match parsed.into_kind() {
        HirKind::Look(look) => Hir::look(match look {
            Look::WordUnicode => Look::WordAscii,
            Look::WordUnicodeNegate => Look::WordAsciiNegate,
            Look::WordStartUnicode => Look::WordStartAscii,
            Look::WordEndUnicode => Look::WordEndAscii,
            Look::WordStartHalfUnicode => Look::WordStartHalfAscii,
            Look::WordEndHalfUnicode => Look::WordEndHalfAscii,
            other => other,
        }),
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(class) => Hir::class(class),
        HirKind::Capture(group) => with_ascii_words(*group.sub),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(Repetition { min, max, greedy, sub }) => {
            Hir::repetition(Repetition { min, max, greedy, sub: Box::new(with_ascii_words(*sub)) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_in(pattern: &str, bytes: impl AsRef<[u8]>) -> Result<bool, Error> {
        Pattern::new(pattern)?.is_in(bytes.as_ref())
    }

    #[test]
    fn everyday_patterns_match_text_among_any_bytes() {
        for (pattern, yes, no) in [
            (r"\w+@\w+\.com", "to zo\u{eb}@example.com", "to @example.com"),
            ("(?i)m\u{fc}ller", "Frau M\u{dc}LLER", "Muller"),
            (r"\border\b", "caf\u{e9} order 7", "caf\u{e9} orders"),
            (r"^\d{4}-(a|b)$", "2026-b", "x2026-b"),
            ("error.{0,200}timeout", "error: a timeout", "timeout error"),
        ] {
            assert_eq!((is_in(pattern, yes), is_in(pattern, no)), (Ok(true), Ok(false)), "{pattern}");
        }
        assert_eq!(is_in("b+c", b"\xff\0abbc\x80"), Ok(true));
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_cause() {
        for (pattern, cause) in [
            ("(a", "unclosed group"),
            (r"(a)\1", "backreferences are not supported"),
            ("(a{1000}){1000}", "too complex"),
            (&"a".repeat(5000), "the limit is 4096"),
        ] {
            assert!(is_in(pattern, "").unwrap_err().message.contains(cause), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_whose_states_explode_gives_up_and_one_that_would_backtrack_does_not() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bits: Vec<u8> = (0..200_000).map(|_| rng.u8(b'0'..=b'1')).collect();
        assert!(is_in("[01]*1[01]{30}x", bits).unwrap_err().message.contains("too complex"));
        assert_eq!(is_in("(a+)+b", "a".repeat(200_000)), Ok(false));
    }
}
