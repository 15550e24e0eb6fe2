//! The checks on a JSON Web Token. No I/O, and no error quotes anything that is not signed.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use raftline_metadata::access::{MAX_GROUPS, check_login_name, group};
use raftline_rpc::provider::MAX_TOKEN_BYTES;
use serde_json::Value;

use super::key::Key;

/// The provider's clock may be this far ahead.
const EARLY_MS: i64 = 60_000;

pub struct Jwt<'a> {
    signed: &'a str,
    signature: Vec<u8>,
    header: Value,
    claims: Value,
}

pub struct Expected<'a> {
    pub issuer: &'a str,
    pub audiences: &'a [String],
    pub user_claim: &'a str,
    pub groups_claim: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bearer {
    pub name: Arc<str>,
    pub groups: Vec<Arc<str>>,
    pub expires_unix_ms: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A newer key set may have its key.
    UnknownKey,
    /// With the milliseconds since.
    Expired(i64),
    /// To follow the words "the token".
    Other(String),
}

impl From<&str> for Flaw {
    fn from(why: &str) -> Flaw {
        Flaw::Other(why.into())
    }
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Result<Jwt<'a>, Flaw> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err("is larger than 32KiB".into());
        }
        let bytes = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let object = |part: &str| serde_json::from_slice(&bytes(part)?).ok().filter(Value::is_object);
        let parts = || {
            let (signed, signature) = token.rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some(Jwt {
                signed,
                signature: bytes(signature)?,
                header: object(header)?,
                claims: object(claims)?,
            })
        };
        match parts().ok_or("is not a JSON Web Token")? {
            jwt if jwt.signature.is_empty() || jwt.header["alg"] == "none" => Err("is not signed".into()),
            jwt if jwt.header.get("crit").is_some() => Err("has critical extensions".into()),
            jwt => Ok(jwt),
        }
    }

    pub fn check(&self, keys: &[Key], expected: &Expected, unix_ms: i64) -> Result<Bearer, Flaw> {
        self.check_signature(keys)?;
        let time =
            |name: &str| self.claims.get(name).map(|seconds| Some((seconds.as_f64()? * 1000.0) as i64));
        let expires_unix_ms = time("exp").flatten().ok_or("has no expiry")?;
        let audience = &self.claims["aud"];
        if self.claims["iss"] != expected.issuer {
            return Err(Flaw::Other(format!(
                "is from another issuer: {:.200}",
                self.claims["iss"].to_string()
            )));
        } else if !texts(audience).any(|one| expected.audiences.iter().any(|ours| ours == one)) {
            return Err(Flaw::Other(format!("is for another audience: {:.200}", audience.to_string())));
        } else if expires_unix_ms <= unix_ms {
            return Err(Flaw::Expired(unix_ms.saturating_sub(expires_unix_ms)));
        } else if time("nbf").is_some_and(|start| start.is_none_or(|start| start > unix_ms + EARLY_MS)) {
            return Err("is not valid yet".into());
        }
        let name = self.claim(expected.user_claim).as_str().filter(|name| check_login_name(name).is_ok());
        let name = name.ok_or_else(|| {
            Flaw::Other(format!("has no user's name in its claim {:?}", expected.user_claim))
        })?;
        // A rule that denies a group would be missed. Microsoft Entra leaves them out beyond 200.
        if self.claims["_claim_names"].get(expected.groups_claim).is_some() {
            return Err("leaves its groups out, because there are too many".into());
        }
        // No rule can name one whose name is not valid here.
        let groups =
            Vec::from_iter(texts(self.claim(expected.groups_claim)).filter_map(|name| group(name).ok()));
        if groups.len() > MAX_GROUPS {
            return Err(Flaw::Other(format!("names more than {MAX_GROUPS} groups")));
        }
        Ok(Bearer { name: name.into(), groups, expires_unix_ms })
    }

    fn check_signature(&self, keys: &[Key]) -> Result<(), Flaw> {
        let id = self.header["kid"].as_str();
        let mut named = keys.iter().filter(|key| id.is_none() || key.id.as_deref() == id).peekable();
        named.peek().ok_or(Flaw::UnknownKey)?;
        let mut fitting = named.filter(|key| self.header["alg"] == *key.algorithm).peekable();
        fitting.peek().ok_or("names another algorithm than its key has")?;
        match fitting.any(|key| key.has_signed(self.signed.as_bytes(), &self.signature)) {
            true => Ok(()),
            false if id.is_none() => Err(Flaw::UnknownKey),
            false => Err("has a wrong signature".into()),
        }
    }

    /// The claim of this name, or else at this path, such as `realm_access.roles`.
    fn claim(&self, name: &str) -> &Value {
        self.claims
            .get(name)
            .unwrap_or_else(|| name.split('.').fold(&self.claims, |within, step| &within[step]))
    }
}

/// One text, or those in a list.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use ring::hmac;
    use ring::signature::{Ed25519KeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    fn encode(bytes: impl AsRef<[u8]>) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    fn pair(seed: u8) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
    }

    fn unsigned(header: Value, changes: Value) -> String {
        let mut claims = json!({ "iss": "https://id", "aud": ["other", "us"], "exp": 2000, "sub": "ann", "in": { "roles": ["a", ""] } });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        format!("{}.{}", encode(header.to_string()), encode(claims.to_string()))
    }

    fn token(seed: u8, id: Value, changes: Value) -> String {
        let signed = unsigned(json!({ "alg": "EdDSA", "kid": id }), changes);
        format!("{signed}.{}", encode(pair(seed).sign(signed.as_bytes())))
    }

    fn check(token: &str) -> Result<Bearer, Flaw> {
        let public = encode(pair(1).public_key());
        let keys = json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "kid": "k", "x": public }, { "kty": "oct", "kid": "s", "k": public }] });
        let expected = Expected {
            issuer: "https://id",
            audiences: &["us".into()],
            user_claim: "sub",
            groups_claim: "in.roles",
        };
        Jwt::parse(token)?.check(&Key::all_in(&keys), &expected, 1_000_000)
    }

    #[test]
    fn a_good_token_gives_its_user_groups_and_expiry() {
        let expected =
            Ok(Bearer { name: "ann".into(), groups: vec!["Group:a".into()], expires_unix_ms: 2_000_000 });
        assert_eq!(check(&token(1, "k".into(), json!({ "nbf": 1030 }))), expected);
        assert_eq!(check(&token(1, Value::Null, json!({ "aud": "us" }))), expected);
    }

    #[test]
    fn each_flaw_in_the_claims_is_named() {
        for (changes, words) in [
            (json!({ "iss": "https://id/" }), "another issuer"),
            (json!({ "iss": null }), "another issuer"),
            (json!({ "aud": "other" }), "another audience"),
            (json!({ "aud": null }), "another audience"),
            (json!({ "exp": null }), "no expiry"),
            (json!({ "exp": "2000" }), "no expiry"),
            (json!({ "exp": 1000 }), "Expired(0)"),
            (json!({ "nbf": 1100 }), "not valid yet"),
            (json!({ "nbf": "never" }), "not valid yet"),
            (json!({ "sub": "*" }), "no user's name"),
            (json!({ "sub": "Group:a" }), "no user's name"),
            (json!({ "sub": "a\nb" }), "no user's name"),
            (json!({ "_claim_names": { "in.roles": "src1" } }), "leaves its groups out"),
            (json!({ "padding": "x".repeat(MAX_TOKEN_BYTES) }), "larger than"),
        ] {
            let flaw = format!("{:?}", check(&token(1, "k".into(), changes)).unwrap_err());
            assert!(flaw.contains(words), "{flaw} lacks {words}");
        }
    }

    #[test]
    fn only_the_keys_own_algorithm_and_signature_pass() {
        let with_secret = |id: &str| {
            let signed = unsigned(json!({ "alg": "HS256", "kid": id }), json!({}));
            let secret = hmac::Key::new(hmac::HMAC_SHA256, pair(1).public_key().as_ref());
            format!("{signed}.{}", encode(hmac::sign(&secret, signed.as_bytes())))
        };
        assert_eq!(check(&with_secret("k")), Err("names another algorithm than its key has".into()));
        assert_eq!(check(&with_secret("s")), Err(Flaw::UnknownKey));
        assert_eq!(
            check(&(unsigned(json!({ "alg": "none" }), json!({})) + ".")),
            Err("is not signed".into())
        );
        assert_eq!(check(&token(2, "k".into(), json!({}))), Err("has a wrong signature".into()));
        assert_eq!(check(&token(2, "new".into(), json!({}))), Err(Flaw::UnknownKey));
        assert_eq!(check("a.b"), Err("is not a JSON Web Token".into()));
    }
}
