//! An agent takes orders from a peer's answer, so it is the answer that has to be proven. The asker sends a random
//! challenge, and the peer signs that and its answer with HMAC-SHA-256. The token itself never crosses the network.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac_sha256::HMAC;

use crate::api::access::token::Token;

pub const CHALLENGE: &str = "drainward-challenge";
pub const PROOF: &str = "drainward-proof";

/// It has one length, so no part of an answer can pass for a part of it.
#[derive(Clone, Copy)]
pub struct Challenge([u8; 32]);

impl Challenge {
    pub fn random() -> Option<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).ok().map(|()| Self(bytes))
    }

    pub fn from_header(value: &[u8]) -> Option<Self> {
        decode(value).map(Self)
    }

    pub fn header(self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub fn proof(self, token: &Token, answer: &[u8]) -> String {
        BASE64_STANDARD.encode(self.signer(token, answer).finalize())
    }

    pub fn is_met_by(self, proof: &[u8], token: &Token, answer: &[u8]) -> bool {
        decode(proof).is_some_and(|proof| self.signer(token, answer).finalize_verify(&proof))
    }

    fn signer(self, token: &Token, answer: &[u8]) -> HMAC {
        let mut signer = HMAC::new(token.expose());
        signer.update(self.0);
        signer.update(answer);
        signer
    }
}

fn decode(header: &[u8]) -> Option<[u8; 32]> {
    BASE64_STANDARD.decode(header).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected value comes from Python's `hmac`.
    #[test]
    fn a_proof_is_the_hmac_of_the_challenge_and_the_answer() {
        let token = Token::parse(&[b'a'; 16], "here").unwrap();
        assert_eq!(Challenge([7; 32]).proof(&token, b"answer"), "JPfcD4mQzA5+xt42oB+pEc6t22iul9hB15gTXvvTRps=");
    }

    #[test]
    fn a_proof_is_for_one_token_one_challenge_and_one_answer() {
        let [token, other] = ["a", "b"].map(|letter| Token::parse(letter.repeat(16).as_bytes(), "here").unwrap());
        let challenge = Challenge::random().unwrap();
        let proof = Challenge::from_header(challenge.header().as_bytes()).unwrap().proof(&token, b"answer");

        assert!(challenge.is_met_by(proof.as_bytes(), &token, b"answer"));
        assert!(!challenge.is_met_by(proof.as_bytes(), &other, b"answer"));
        assert!(!challenge.is_met_by(proof.as_bytes(), &token, b"another"));
        assert!(!Challenge::random().unwrap().is_met_by(proof.as_bytes(), &token, b"answer"));
    }
}
