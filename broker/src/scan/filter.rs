//! Which records a search wants.

use bytes::Bytes;
use memchr::memmem::Finder;
use raftline_proto::batch::{Batch, Record};
use raftline_proto::v1::{self, position};
use raftline_proto::{Error, ErrorCode};

use super::pattern::Pattern;

/// The conditions travel with every step of a search.
const MAX_CONDITION_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 16;

pub struct Filter {
    key: Option<Bytes>,
    text: Option<Finder<'static>>,
    pattern: Option<Pattern>,
    headers: Vec<v1::HeaderFilter>,
    from_unix_ms: Option<i64>,
    until_unix_ms: Option<i64>,
    /// The longest bytes that a match must hold. A batch without them is not parsed.
    needle: Finder<'static>,
}

impl Filter {
    pub fn new(query: &v1::SearchRequest) -> Result<Filter, Error> {
        let headers =
            query.headers.iter().flat_map(|it| [it.name.as_bytes(), it.value.as_deref().unwrap_or_default()]);
        let literals = headers.chain(query.key.as_deref()).chain([query.text.as_bytes()]);
        let size = literals.clone().map(<[u8]>::len).sum::<usize>() + query.pattern.len();
        if size > MAX_CONDITION_BYTES || query.headers.len() > MAX_HEADERS {
            let message = format!(
                "a search may have {MAX_HEADERS} headers and {MAX_CONDITION_BYTES} bytes of conditions, and this has {} \
                 and {size}",
                query.headers.len()
            );
            return Err(Error::new(ErrorCode::InvalidRequest, message));
        }
        let time = |position: Option<v1::Position>| match position?.at? {
            position::At::UnixMs(unix_ms) => Some(unix_ms),
            _ => None,
        };
        Ok(Filter {
            key: query.key.clone(),
            text: (!query.text.is_empty()).then(|| Finder::new(&query.text).into_owned()),
            pattern: (!query.pattern.is_empty()).then(|| Pattern::new(&query.pattern)).transpose()?,
            headers: query.headers.clone(),
            from_unix_ms: time(query.from),
            until_unix_ms: time(query.until),
            needle: Finder::new(literals.max_by_key(|it| it.len()).unwrap_or_default()).into_owned(),
        })
    }

    /// The records of the batch that match, in order.
    pub fn matches_in(
        &mut self,
        batch: &Batch,
    ) -> Result<impl Iterator<Item = Result<Record, Error>>, Error> {
        let records = Some(batch.records()?).filter(|records| self.needle.find(records.encoded()).is_some());
        Ok(records.into_iter().flatten().filter_map(|record| match record {
            Ok(record) => self.matches(&record).map(|matches| matches.then_some(record)).transpose(),
            Err(error) => Some(Err(error.into())),
        }))
    }

    fn matches(&mut self, record: &Record) -> Result<bool, Error> {
        let parts = || record.key.iter().chain(&record.value);
        let has = |wanted: &v1::HeaderFilter| {
            let mut named = record.headers.iter().filter(|header| header.key == wanted.name);
            named.any(|header| wanted.value.is_none() || header.value == wanted.value)
        };
        let passes = (self.key.is_none() || record.key == self.key)
            && self.from_unix_ms.is_none_or(|from| record.timestamp >= from)
            && self.until_unix_ms.is_none_or(|until| record.timestamp < until)
            && self.headers.iter().all(has)
            && self.text.as_ref().is_none_or(|text| parts().any(|part| text.find(part).is_some()));
        let Some(pattern) = self.pattern.as_mut().filter(|_| passes) else { return Ok(passes) };
        parts().try_fold(false, |found, part| Ok(found || pattern.is_in(part)?))
    }
}
