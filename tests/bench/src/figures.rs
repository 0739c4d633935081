//! Samples, their quantiles, and the tables that show them.

use std::time::Duration;

use comfy_table::{Table, presets};

#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.push(value);
    }

    /// Kept in milliseconds.
    pub fn add_time(&mut self, time: Duration) {
        self.add(time.as_secs_f64() * 1e3);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank, so the p99 of under a hundred samples is the largest.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((share * sorted.len() as f64).ceil() as usize).max(1) - 1]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The count, the median and the p99.
    pub fn cells(&self) -> [String; 3] {
        [self.count().to_string(), figure(self.median()), figure(self.quantile(0.99))]
    }
}

/// To about three digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}

/// As Markdown.
pub fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    println!("{}\n", Table::new().load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows));
}
