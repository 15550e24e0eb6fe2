//! A provider's public keys (RFC 7517). Each has one algorithm, which no token can choose.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{
    self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use serde_json::Value;

const MAX_KEYS: usize = 100;
/// Starts a point of a curve that has both coordinates.
const UNCOMPRESSED: u8 = 4;

pub struct Key {
    pub id: Option<String>,
    pub algorithm: String,
    material: Material,
}

enum Material {
    Rsa(&'static RsaParameters, RsaPublicKeyComponents<Vec<u8>>),
    Curve(UnparsedPublicKey<Vec<u8>>),
}

impl Key {
    /// Those of a key set that can check a signature. A shared secret is none.
    pub fn all_in(set: &Value) -> Vec<Key> {
        set["keys"].as_array().into_iter().flatten().filter_map(Key::read).take(MAX_KEYS).collect()
    }

    fn read(key: &Value) -> Option<Key> {
        let text = |name: &str| key[name].as_str();
        let bytes = |name: &str| BASE64_URL_SAFE_NO_PAD.decode(text(name)?.trim_end_matches('=')).ok();
        let number =
            |name: &str| Some(Vec::from_iter(bytes(name)?.into_iter().skip_while(|byte| *byte == 0)));
        let rsa = |parameters| {
            Some(Material::Rsa(parameters, RsaPublicKeyComponents { n: number("n")?, e: number("e")? }))
        };
        let curve = |algorithm: &'static dyn VerificationAlgorithm, point| {
            Some(Material::Curve(UnparsedPublicKey::new(algorithm, point)))
        };
        let point = || Some([vec![UNCOMPRESSED], bytes("x")?, bytes("y")?].concat());
        let usual = match (text("kty")?, text("crv")) {
            _ if text("use").is_some_and(|purpose| purpose != "sig") => return None,
            ("RSA", _) => "RS256",
            ("EC", Some("P-256")) => "ES256",
            ("EC", Some("P-384")) => "ES384",
            ("OKP", Some("Ed25519")) => "EdDSA",
            _ => return None,
        };
        let algorithm = text("alg").unwrap_or(usual);
        let material = match (usual, algorithm) {
            ("RS256", "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RS256", "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RS256", "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RS256", "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("RS256", "PS384") => rsa(&signature::RSA_PSS_2048_8192_SHA384),
            ("RS256", "PS512") => rsa(&signature::RSA_PSS_2048_8192_SHA512),
            ("ES256", "ES256") => curve(&signature::ECDSA_P256_SHA256_FIXED, point()?),
            ("ES384", "ES384") => curve(&signature::ECDSA_P384_SHA384_FIXED, point()?),
            ("EdDSA", "EdDSA" | "Ed25519") => curve(&signature::ED25519, bytes("x")?),
            _ => None,
        }?;
        Some(Key { id: text("kid").map(Into::into), algorithm: algorithm.into(), material })
    }

    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Rsa(parameters, key) => key.verify(parameters, message, signature).is_ok(),
            Material::Curve(key) => key.verify(message, signature).is_ok(),
        }
    }
}
