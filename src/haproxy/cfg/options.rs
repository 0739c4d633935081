//! The options of a server, each with the line that it comes from.

use super::Line;

#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub keyword: &'a str,
    pub value: Option<&'a str>,
    /// The value with its quotes and variables.
    written: Option<&'a str>,
    /// Absent for drainward's own `server_options`.
    pub line: Option<&'a Line>,
}

impl std::fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.keyword)?;
        self.written.map_or(Ok(()), |value| write!(f, " {value}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options<'a>(Vec<Setting<'a>>);

impl<'a> Options<'a> {
    /// From words that stand in no line of haproxy.cfg.
    pub fn of(words: impl IntoIterator<Item = &'a str>) -> Self {
        let mut options = Self::default();
        options.add(words.into_iter().map(|word| (word, word)), None);
        options
    }

    pub(super) fn add_line(&mut self, line: &'a Line, first_word: usize) {
        self.add(line.words_from(first_word).zip(line.written_from(first_word)), Some(line));
    }

    /// Takes each word as it is meant and as it is written. A later word replaces an earlier one, or cancels it.
    fn add(&mut self, mut words: impl Iterator<Item = (&'a str, &'a str)>, line: Option<&'a Line>) {
        while let Some((keyword, _)) = words.next() {
            let cancelled = if keyword == "enabled" { Some("disabled") } else { keyword.strip_prefix("no-") };
            self.0.retain(|setting| setting.keyword != keyword && Some(setting.keyword) != cancelled);
            let (value, written) = if stands_alone(keyword) { None } else { words.next() }.unzip();
            self.0.push(Setting { keyword, value, written, line });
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
