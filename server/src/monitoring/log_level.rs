//! How much the process logs, which can be changed while it runs.
//!
//! A caller chooses only a level for raftline's own messages. The libraries under it can log what passes
//! through them, credentials included, so only a node's own flags turn those on.

use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode, ids};

pub const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];
const OWN_CRATES: &str = "raftline";

static FILTER: Mutex<Option<Filter>> = Mutex::new(None);

struct Filter {
    initial: String,
    /// In place of what `initial` says of raftline's own crates.
    level: Option<&'static str>,
    apply: Box<dyn Fn(&str) + Send>,
}

impl Filter {
    fn current(&self) -> String {
        let Some(level) = self.level else { return self.initial.clone() };
        let own = filter_for(level);
        let libraries = self.initial.split(',').filter(|part| !part.trim_start().starts_with(OWN_CRATES));
        libraries.chain([own.as_str()]).collect::<Vec<_>>().join(",")
    }
}

/// The filter that logs raftline's own messages at `level`, and no library's.
pub fn filter_for(level: impl std::fmt::Display) -> String {
    format!("{OWN_CRATES}={level}")
}

/// Says with which filter the process logs, and how to give it another.
pub fn install(initial: &str, apply: impl Fn(&str) + Send + 'static) {
    *FILTER.lock() = Some(Filter { initial: initial.into(), level: None, apply: Box::new(apply) });
}

/// Empty if the process keeps no log.
pub fn filter() -> String {
    FILTER.lock().as_ref().map(Filter::current).unwrap_or_default()
}

/// The level of raftline's own messages, if the filter gives one for all of them.
pub fn level() -> Option<&'static str> {
    let filter = filter().to_ascii_lowercase();
    LEVELS.into_iter().find(|level| filter.split(',').any(|part| part.trim() == filter_for(level)))
}

pub fn parse(text: &str) -> Result<&'static str, Error> {
    LEVELS.into_iter().find(|level| level.eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
        Error::new(
            ErrorCode::InvalidSetting,
            format!("{text:?} is not a log level: those are {}", ids::list(LEVELS)),
        )
    })
}

/// `None` goes back to the filter that the process started with. `user` is who asks.
pub fn set(level: Option<&'static str>, user: Option<&str>) -> Result<(), Error> {
    let by = user.map(|user| format!(", by user {user:?}")).unwrap_or_default();
    // Before the change, which may silence warnings.
    tracing::warn!("the log level is set to {}{by}", level.unwrap_or("what it was at the start"));
    let mut filter = FILTER.lock();
    let filter =
        filter.as_mut().ok_or_else(|| Error::new(ErrorCode::Refused, "this process keeps no log"))?;
    filter.level = level;
    (filter.apply)(&filter.current());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_level_replaces_what_the_filter_says_of_raftline_and_keeps_the_rest() {
        let initial = "raftline_broker=warn,openraft=debug".to_owned();
        let filter = Filter { initial, level: Some("trace"), apply: Box::new(|_| ()) };
        assert_eq!(filter.current(), "openraft=debug,raftline=trace");
    }
}
