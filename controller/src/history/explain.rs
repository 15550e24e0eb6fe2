//! `why`: the newest steps of one subject, and a verdict. It blocks.
//!
//! It goes through the eras from the newest back. Each comes from the index, or from a replay if the
//! index cannot vouch for it, so the state of the index decides only how long the answer takes.

use std::collections::VecDeque;

use raftline_metadata::{Image, check_topic_name, verdict};
use raftline_proto::v1::{ExplainMetadataRequest, ExplainMetadataResponse, Step, Verdict};
use raftline_proto::{BrokerId, Error, ErrorCode, MetadataOffset, ids};

use super::archive::{Archive, check_limit, invalid};
use super::index::Question;
use super::replay::{self, At};
use super::story::{self, Subject};

const DEFAULT_STEPS: u32 = 50;
const BROKERS_LISTED: usize = 20;

impl Archive {
    pub fn explain(&self, request: &ExplainMetadataRequest) -> Result<ExplainMetadataResponse, Error> {
        let (subject, limit) = (subject(request)?, check_limit(request.limit.unwrap_or(DEFAULT_STEPS))?);
        match &subject {
            Subject::Partition(name, _) | Subject::Topic(name) => self.rights.require_history(name)?,
            Subject::Broker(_) => self.rights.require_every_topic()?,
        }
        let image = self.image_at(At::from_wire(request.at))?;
        let (mut steps, mut notes, mut from_index) = (Vec::new(), Vec::new(), true);
        let (eras, mut reached) = (self.eras(), image.offset());
        for era in eras.iter().rev().filter(|era| era.base.offset < image.offset()) {
            if era.last.offset < reached {
                notes.push(replay::gap(era.last.offset, reached));
            }
            // One more than the limit shows whether any are left out.
            let (until, wanted) = (era.last.offset.min(reached), limit + 1 - steps.len());
            let question = Question { subject: subject.clone(), base: era.base.offset, until, wanted };
            match self.index.as_ref().and_then(|index| index.ask(question.clone())) {
                Some(found) => steps.extend(found),
                None => {
                    from_index = false;
                    steps.extend(self.replayed(&question)?);
                }
            }
            reached = era.base.offset;
            if steps.len() > limit {
                break;
            }
        }
        if steps.len() > limit {
            notes.push(format!("only the newest {limit} steps are shown"));
        } else if let Some(oldest) = eras.front().filter(|_| reached > MetadataOffset(0)) {
            notes.push(format!("the history {}", replay::starts(oldest.base)));
        }
        let verdict = match judge(&image, &subject) {
            Some(verdict) => verdict,
            None if steps.is_empty() => return Err(unknown(&image, &subject)),
            None => match &subject {
                Subject::Topic(name) | Subject::Partition(name, _)
                    if image.topic_named(name).is_none() && image.last_deleted(name).is_some() =>
                {
                    verdict::restorable(name)
                }
                _ => verdict::gone(format!("There is no {subject} any more.")),
            },
        };
        steps.truncate(limit);
        steps.reverse();
        Ok(ExplainMetadataResponse {
            steps,
            notes,
            verdict: Some(verdict),
            metadata_offset: image.offset().0,
            metadata_unix_ms: image.unix_ms(),
            from_index,
        })
    }

    /// What the index would answer.
    fn replayed(&self, question: &Question) -> Result<VecDeque<Step>, Error> {
        let (mut replay, mut steps) = (self.replay(Some(At::Offset(question.base)))?, VecDeque::new());
        while replay.offset() < question.until {
            for (_, step) in story::advance(&mut replay, Some(&question.subject))? {
                steps.push_front(step);
                steps.truncate(question.wanted);
            }
        }
        Ok(steps)
    }
}

fn subject(
    ExplainMetadataRequest { topic, partition, broker, .. }: &ExplainMetadataRequest,
) -> Result<Subject, Error> {
    match (topic.is_empty(), *partition, *broker) {
        (true, None, Some(id)) => Ok(Subject::Broker(BrokerId(id))),
        (false, _, None) => {
            let name = check_topic_name(topic).map(|()| topic.as_str())?;
            Ok(partition.map_or(Subject::Topic(name.into()), |index| Subject::Partition(name.into(), index)))
        }
        _ => Err(invalid("name either a topic, or a topic and a partition, or a broker")),
    }
}

fn judge(image: &Image, subject: &Subject) -> Option<Verdict> {
    Some(match subject {
        Subject::Partition(name, index) => {
            let topic = image.topic_named(name)?;
            verdict::partition(image, topic, *index, topic.partition(*index)?)
        }
        Subject::Topic(name) => verdict::topic(image, image.topic_named(name)?),
        Subject::Broker(id) => verdict::broker(image, image.broker(*id)?),
    })
}

fn unknown(image: &Image, subject: &Subject) -> Error {
    let message = format!("there is no {subject}, now or in the history");
    let name = match subject {
        Subject::Partition(name, _) | Subject::Topic(name) => name,
        Subject::Broker(_) => {
            let some = ids::list(image.brokers().take(BROKERS_LISTED).map(|broker| broker.id));
            let help = if some.is_empty() {
                "no broker is registered".into()
            } else {
                format!("brokers include {some}")
            };
            return invalid(message).with_help(help);
        }
    };
    let help = match (image.topic_named(name), name.parse().ok().and_then(|id| image.broker(BrokerId(id)))) {
        (Some(topic), _) => {
            format!("topic {name} has {}, numbered from 0", verdict::partitions(topic.partitions.len()))
        }
        (None, Some(broker)) => {
            format!("for the broker, write `raftline metadata why --broker {}`", broker.id)
        }
        (None, None) => "`raftline metadata show` lists the topics".into(),
    };
    Error::new(ErrorCode::UnknownTopic, message).with_help(help)
}
