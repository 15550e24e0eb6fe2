//! The server's side of SASL: PLAIN (RFC 4616), OAUTHBEARER (RFC 7628), and SCRAM (RFC 5802) without channel binding.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use raftline_metadata::access::{Access, Identity, MECHANISMS, Mechanism, Verifier, mechanism_name};
use raftline_proto::Error;

use crate::authentication::login::unauthenticated;
use crate::{Gate, Link, password};

const BEARER: &str = "OAUTHBEARER";

/// An exchange, as it waits for the client's next message.
pub struct Sasl(Awaits);

enum Awaits {
    Plain,
    Token,
    First(Mechanism),
    Proof(Box<Challenge>),
}

impl Sasl {
    pub fn mechanisms(gate: &Gate) -> impl Iterator<Item = &'static str> + use<> {
        ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"].into_iter().chain(gate.tokens.is_some().then_some(BEARER))
    }

    pub fn new(gate: &Gate, mechanism: &str) -> Option<Sasl> {
        Some(Sasl(match mechanism {
            "PLAIN" => Awaits::Plain,
            BEARER if gate.tokens.is_some() => Awaits::Token,
            _ => Awaits::First(MECHANISMS.into_iter().find(|one| mechanism_name(*one) == mechanism)?),
        }))
    }

    /// Returns the answer to `message`, and who it is once it has logged in. An error ends the exchange.
    pub async fn step(
        &mut self,
        link: &Arc<Link>,
        message: &[u8],
    ) -> Result<(String, Option<Identity>), Error> {
        let malformed = || unauthenticated("the SASL message is malformed");
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let (answer, identity) = match &self.0 {
            Awaits::Plain => {
                let (user, password) = parse_plain(message).ok_or_else(malformed)?;
                (String::new(), link.check_password(user, password).await?)
            }
            Awaits::Token => {
                let (acting_as, token) = parse_bearer(message).ok_or_else(malformed)?;
                let identity = link.check_token(token, None).await?;
                if acting_as.is_some_and(|name| identity.user().is_none_or(|user| **user != *name)) {
                    return Err(unauthenticated("the client asks to act as another user than its token's"));
                }
                (String::new(), identity)
            }
            Awaits::First(mechanism) => {
                let challenge =
                    Challenge::new(*mechanism, message, &*link.access().await?, &password::random_text());
                let challenge = challenge.ok_or_else(malformed)?;
                let answer = challenge.text.clone();
                self.0 = Awaits::Proof(Box::new(challenge));
                return Ok((answer, None));
            }
            Awaits::Proof(challenge) => {
                let answer = challenge.judge(message);
                let identity =
                    link.conclude(&challenge.user, answer.as_ref().map(|_| challenge.verifier.clone()));
                (answer.unwrap_or_default(), identity.await?)
            }
        };
        Ok((answer, Some(identity)))
    }
}

/// Nobody may ask to act as somebody else.
fn parse_plain(message: &str) -> Option<(&str, &str)> {
    let (acting_as, rest) = message.split_once('\0')?;
    rest.split_once('\0').filter(|(user, _)| ["", user].contains(&acting_as))
}

/// The name that it asks to act as, and the token. Extensions are ignored.
fn parse_bearer(message: &str) -> Option<(Option<String>, &str)> {
    let (acting_as, fields) = message.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(",\x01")?;
    let acting_as = if acting_as.is_empty() { None } else { Some(acting_as.strip_prefix("a=")?) };
    let (scheme, token) =
        fields.split('\x01').find_map(|field| field.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| (acting_as.map(unescape), token.trim()))
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

struct Challenge {
    user: String,
    verifier: Verifier,
    /// The two parts of the client's first message.
    header: String,
    first: String,
    client_nonce: String,
    nonce: String,
    /// What the client is sent.
    text: String,
}

impl Challenge {
    fn new(mechanism: Mechanism, message: &str, access: &Access, server_nonce: &str) -> Option<Challenge> {
        let (acting_as, first) = message.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
        let mut fields = first.split(',');
        let (name, client_nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        if client_nonce.is_empty() || !(acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name)) {
            return None;
        }
        let user = unescape(name);
        let decoy = password::decoy(access.decoy(), &user, mechanism);
        let verifier = access.user(&user).and_then(|user| user.verifier(mechanism)).cloned().unwrap_or(decoy);
        let nonce = format!("{client_nonce}{server_nonce}");
        Some(Challenge {
            text: format!(
                "r={nonce},s={},i={}",
                BASE64_STANDARD.encode(&verifier.salt.0),
                verifier.iterations
            ),
            user,
            verifier,
            header: message[..message.len() - first.len()].into(),
            first: first.into(),
            client_nonce: client_nonce.into(),
            nonce,
        })
    }

    /// The server's last message, if the client's proves that it has the password.
    fn judge(&self, message: &str) -> Option<String> {
        let (last, proof) = message.rsplit_once(",p=")?;
        let mut fields = last.split(',');
        let (header, nonce) = (fields.next()?.strip_prefix("c=")?, fields.next()?.strip_prefix("r=")?);
        // Before 2.6.1, librdkafka puts its own nonce in front once more.
        let is_ours =
            nonce.strip_suffix(&self.nonce).is_some_and(|rest| ["", &self.client_nonce].contains(&rest));
        let Verifier { mechanism, stored_key, server_key, .. } = &self.verifier;
        let whole = format!("{},{},{last}", self.first, self.text);
        let (proof, mask) = (
            BASE64_STANDARD.decode(proof).ok()?,
            password::sign(*mechanism, &stored_key.0, whole.as_bytes()),
        );
        let key: Vec<_> = proof.iter().zip(&mask).map(|(a, b)| a ^ b).collect();
        let passes = is_ours
            && header == BASE64_STANDARD.encode(&self.header)
            && proof.len() == mask.len()
            && password::is_client_key(&self.verifier, &key);
        let signature = password::sign(*mechanism, &server_key.0, whole.as_bytes());
        passes.then(|| format!("v={}", BASE64_STANDARD.encode(signature)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    /// The example in RFC 7677.
    fn example() -> Challenge {
        let (mechanism, salt) = (Mechanism::ScramSha256, "W22ZaJ0SNY7soEsUEjb6gQ==");
        let first = format!("n,,n=user,r={}", &NONCE[..20]);
        let unknown = Challenge::new(mechanism, &first, &Access::default(), &NONCE[20..]).unwrap();
        let bytes = BASE64_STANDARD.decode(salt).unwrap();
        let verifier =
            password::verifier(mechanism, 4096, &bytes, &password::salted(mechanism, 4096, &bytes, "pencil"));
        Challenge { verifier, text: format!("r={NONCE},s={salt},i=4096"), ..unknown }
    }

    fn last_message(challenge: &Challenge, header: &str, nonce: &str) -> String {
        let Verifier { mechanism, salt, stored_key, .. } = &challenge.verifier;
        let key =
            password::sign(*mechanism, &password::salted(*mechanism, 4096, &salt.0, "pencil"), b"Client Key");
        let whole = format!("{},{},c={header},r={nonce}", challenge.first, challenge.text);
        let mask = password::sign(*mechanism, &stored_key.0, whole.as_bytes());
        let proof: Vec<_> = key.iter().zip(mask).map(|(a, b)| a ^ b).collect();
        format!("c={header},r={nonce},p={}", BASE64_STANDARD.encode(proof))
    }

    #[test]
    fn the_published_exchange_passes_and_a_wrong_proof_does_not() {
        let last = format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(example().judge(&last).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(example().judge(&last.replace("dHzb", "eHzb")), None);
        assert_eq!(example().judge(&format!("c=biws,r={NONCE},p=")), None);
    }

    #[test]
    fn a_repeated_client_nonce_passes_and_no_other_change_of_nonce_or_header_does() {
        let challenge = example();
        let passes =
            |header, nonce: &str| challenge.judge(&last_message(&challenge, header, nonce)).is_some();
        assert!(passes("biws", &format!("{}{NONCE}", &NONCE[..20])));
        assert!(
            !passes("biws", &format!("x{NONCE}")) && !passes("biws", &NONCE[..20]) && !passes("eSws", NONCE)
        );
    }

    #[test]
    fn names_are_unescaped_and_nobody_acts_as_another() {
        let user =
            |message| Challenge::new(MECHANISMS[0], message, &Access::default(), "s").map(|it| it.user);
        assert_eq!(user("n,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=c,tokenauth=false").unwrap(), "a,b=2C");
        for bad in ["", "n,,", "n,a=admin,n=a,r=c", "p=tls-unique,,n=a,r=c", "n,,n=a,r=", "n,,m=x,n=a,r=c"] {
            assert_eq!(user(bad), None, "{bad}");
        }
        assert_eq!([parse_plain("\0a\0p"), parse_plain("a\0a\0p")], [Some(("a", "p")); 2]);
        assert_eq!([parse_plain("admin\0a\0p"), parse_plain("a\0p")], [None; 2]);
        assert_eq!(
            parse_bearer("n,a=a=2Cb,\x01auth=Bearer t\x01x=y\x01\x01"),
            Some((Some("a,b".into()), "t"))
        );
        assert_eq!([parse_bearer("n,,\x01auth=Basic t\x01\x01"), parse_bearer("\x01")], [None, None]);
    }
}
