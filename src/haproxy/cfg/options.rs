//! The options of a server, each with the line that it comes from.

use super::Line;

#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub keyword: &'a str,
    pub value: Option<&'a str>,
    /// Absent for drainward's own `server_options`.
    pub line: Option<&'a Line>,
}

impl std::fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.keyword)?;
        self.value.map_or(Ok(()), |value| write!(f, " {value}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options<'a>(Vec<Setting<'a>>);

impl<'a> Options<'a> {
    /// A later word replaces an earlier one, or cancels it.
    pub fn add(&mut self, words: impl IntoIterator<Item = &'a str>, line: Option<&'a Line>) {
        let mut words = words.into_iter();
        while let Some(keyword) = words.next() {
            let cancelled = if keyword == "enabled" { Some("disabled") } else { keyword.strip_prefix("no-") };
            self.0.retain(|setting| setting.keyword != keyword && Some(setting.keyword) != cancelled);
            let value = if stands_alone(keyword) { None } else { words.next() };
            self.0.push(Setting { keyword, value, line });
        }
    }

    pub fn get(&self, keyword: &str) -> Option<Setting<'a>> {
        self.iter().find(|setting| setting.keyword == keyword)
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.get(keyword).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = Setting<'a>> {
        self.0.iter().copied()
    }
}

fn stands_alone(keyword: &str) -> bool {
    const FLAGS: &str = "agent-check allow-0rtt backup check check-reuse-pool check-send-proxy check-sni-auto \
        check-ssl check-via-socks4 disabled enabled non-stick renegotiate sni-auto ssl ssl-reuse stick strict-maxconn \
        tfo tls-tickets";
    FLAGS.split(' ').any(|flag| flag == keyword)
        || ["no-", "force-", "send-proxy"].iter().any(|prefix| keyword.starts_with(prefix))
}
