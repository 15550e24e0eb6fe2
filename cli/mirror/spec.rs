//! The flags that say what a mirror copies.

use raftline_proto::units::parse_size;
use raftline_proto::v1::MirrorSpec;

use crate::flags::address;

/// What `alter` can change too.
#[derive(Debug, clap::Args)]
pub struct Changes {
    /// Brokers of the source
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = address)]
    from: Vec<String>,
    /// A topic, or a regular expression for whole names. May be repeated. A new mirror takes all but the internal topics
    /// by default
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    /// Leave these topics out, or none if it is empty. May be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// A Kafka client's properties file, for TLS and logins, or an empty name for none. The brokers read it, from their
    /// --mirror-config-dir
    #[arg(long, value_name = "FILE")]
    client_config: Option<String>,
    /// The most that each broker copies in a second, like 50MiB, or none
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    throttle: Option<Rate>,
}

#[derive(Debug, clap::Args)]
#[command(mut_arg("from", |from| from.required(true)))]
pub struct SpecFlags {
    #[command(flatten)]
    changes: Changes,
    /// Do not copy the groups' offsets
    #[arg(long)]
    no_groups: bool,
    /// Copy the ACLs too
    #[arg(long)]
    acls: bool,
    /// Copy the users' quotas too
    #[arg(long)]
    quotas: bool,
    /// Follow a raftline that has promoted its copies of this cluster's topics
    #[arg(long)]
    reverse: bool,
    /// With --reverse: take the records that this cluster has beyond the promotion out of its logs
    #[arg(long, requires = "reverse")]
    set_aside: bool,
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug)]
struct Rate(Option<u64>);

fn rate(text: &str) -> Result<Rate, String> {
    (text != "none").then(|| parse_size(text.trim_end_matches("/s"))).transpose().map(Rate)
}

impl From<SpecFlags> for MirrorSpec {
    fn from(flags: SpecFlags) -> MirrorSpec {
        let SpecFlags { changes, no_groups, acls, quotas, reverse, set_aside } = flags;
        changes.applied_to(MirrorSpec { no_groups, acls, quotas, reverse, set_aside, ..Default::default() })
    }
}

impl Changes {
    pub fn applied_to(self, old: MirrorSpec) -> MirrorSpec {
        let or_old = |new: Vec<String>, old| if new.is_empty() { old } else { new };
        let mut exclude = or_old(self.exclude, old.exclude);
        exclude.retain(|pattern| !pattern.is_empty());
        MirrorSpec {
            from: or_old(self.from, old.from),
            topics: or_old(self.topic, old.topics),
            exclude,
            client_config: self.client_config.unwrap_or(old.client_config),
            throttle: self.throttle.map_or(old.throttle, |rate| rate.0),
            ..old
        }
    }
}
