//! A node's log, as text for people or as JSON for collectors.

use std::fmt;

use raftline_server::log_level;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, reload};

use super::log_queue;
use crate::failure::{Failure, Result};
use crate::terminal;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(filter: &str, format: Format) -> Result {
    log_queue::start().map_err(|error| Failure::new(format!("cannot start the log's thread: {error}")))?;
    let (reloadable, handle) = reload::Layer::new(EnvFilter::new(filter));
    // It fails only once the subscriber is gone.
    log_level::install(filter, move |filter| _ = handle.reload(EnvFilter::new(filter)));
    let logs = tracing_subscriber::registry().with(reloadable);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| log_queue::Writer).log_internal_errors(false);
    match format {
        Format::Text => logs.with(lines.with_ansi(terminal::wants_colour()).with_target(false)).init(),
        Format::Json => logs.with(lines.event_format(Json)).init(),
    }
    Ok(())
}

/// One flat object for each event.
struct Json;

impl<S, F> FormatEvent<S, F> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, F>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Line::default();
        line.set("time", format!("{:.6}", jiff::Timestamp::now()));
        line.set("level", event.metadata().level().as_str().to_ascii_lowercase());
        line.set("target", event.metadata().target());
        event.record(&mut line);
        writeln!(out, "{}", Value::Object(line.0))
    }
}

#[derive(Default)]
struct Line(Map<String, Value>);

impl Line {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }
}
