//! From a certificate's subject to a user's name, by rules in the form of Kafka's `ssl.principal.mapping.rules`.

use std::str::FromStr;

use regex_lite::Regex;

const RULE: &str = r"^(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)(?:/([LU]?))?)\s*(?:,\s*|$)";

/// The first rule that matches the whole subject gives the name.
#[derive(Clone, Debug)]
pub struct NameRules(Vec<Rule>);

#[derive(Clone, Debug)]
enum Rule {
    Subject,
    Replace { pattern: Regex, replacement: String, case: Option<fn(&str) -> String> },
}

impl Default for NameRules {
    fn default() -> NameRules {
        NameRules(vec![Rule::Subject])
    }
}

impl FromStr for NameRules {
    type Err = String;

    fn from_str(text: &str) -> Result<NameRules, String> {
        let compile = |pattern: &str| Regex::new(pattern).map_err(|error| format!("{pattern:?}: {error}"));
        let (form, reference, mut rest, mut rules) =
            (compile(RULE)?, compile(r"\$(\d+)")?, text.trim(), Vec::new());
        while !rest.is_empty() || rules.is_empty() {
            let found = form
                .captures(rest)
                .ok_or_else(|| format!("{rest:?} is neither RULE:PATTERN/REPLACEMENT/ nor DEFAULT"))?;
            let part = |at| found.get(at).map(|part| part.as_str().replace(r"\/", "/"));
            rules.push(match (part(1), part(2), part(3).as_deref()) {
                (Some(pattern), Some(replacement), case) => Rule::Replace {
                    pattern: compile(&pattern).and_then(|_| compile(&format!("^(?:{pattern})$")))?,
                    // In Java `$1_x` is the first group and then `_x`.
                    replacement: reference.replace_all(&replacement, "$${$1}").into(),
                    case: match case {
                        Some("L") => Some(str::to_lowercase),
                        Some("U") => Some(str::to_uppercase),
                        _ => None,
                    },
                },
                _ => Rule::Subject,
            });
            rest = &rest[found[0].len()..];
        }
        Ok(NameRules(rules))
    }
}

impl NameRules {
    pub(crate) fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Subject => Some(subject.into()),
            Rule::Replace { pattern, replacement, case } => {
                let mut name = String::new();
                pattern.captures(subject)?.expand(replacement, &mut name);
                Some(case.map(|case| case(&name)).unwrap_or(name))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
        let text = r"RULE:^CN=(.*?),OU=Services$/$1_svc/L, RULE:CN=(\w+),O=(a\/b)/$1@$2/U,RULE:CN=x/y/";
        let rules: NameRules = text.parse().unwrap();
        assert_eq!(rules.apply("CN=Billing,OU=Services").unwrap(), "billing_svc");
        assert_eq!(rules.apply("CN=ann,O=a/b").unwrap(), "ANN@A/B");
        assert_eq!(rules.apply("CN=x,O=other"), None);
        assert_eq!(format!("{text},DEFAULT").parse::<NameRules>().unwrap().apply("CN=z").unwrap(), "CN=z");
        assert!(
            ["", "RULE:a", "RULE:(/x/", "RULE:a)|(b/x/", "DEFAULT,other"]
                .iter()
                .all(|bad| bad.parse::<NameRules>().is_err())
        );
    }
}
