//! An agent takes orders from a peer's answer, so it is the answer that has to be proven. The asker sends a random
//! challenge, and the peer signs that and its answer with HMAC-SHA-256. The token itself never crosses the network.

use aws_lc_rs::{constant_time, hmac, rand};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::api::access::token::Token;

pub const CHALLENGE: &str = "drainward-challenge";
pub const PROOF: &str = "drainward-proof";

/// It has one length, so no part of an answer can pass for a part of it.
#[derive(Clone, Copy)]
pub struct Challenge([u8; 32]);

impl Challenge {
    pub fn random() -> Option<Self> {
        let mut bytes = [0; 32];
        rand::fill(&mut bytes).ok().map(|()| Self(bytes))
    }

    pub fn from_header(value: &[u8]) -> Option<Self> {
        BASE64_STANDARD.decode(value).ok()?.try_into().ok().map(Self)
    }

    pub fn header(self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub fn proof(self, token: &Token, answer: &[u8]) -> String {
        let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, token.expose().as_bytes()));
        signer.update(&self.0);
        signer.update(answer);
        BASE64_STANDARD.encode(signer.sign())
    }

    pub fn is_met_by(self, proof: &[u8], token: &Token, answer: &[u8]) -> bool {
        constant_time::verify_slices_are_equal(self.proof(token, answer).as_bytes(), proof).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
