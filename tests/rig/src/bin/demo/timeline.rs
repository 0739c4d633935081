//! The picture: a lane for each server, and one for what the users got.

use std::time::{Duration, Instant};

use drainward_rig::{Sample, Tally};

use crate::screen::{Ink, Screen};

pub const TICK: Duration = Duration::from_millis(200);
pub const TICKS: u32 = 56;
const TICKS_A_LABEL: u32 = 10;

#[derive(Clone, Copy)]
pub struct Mark {
    name: &'static str,
    glyph: &'static str,
    ink: Ink,
}

pub const ABSENT: Mark = Mark { name: "", glyph: " ", ink: Ink::Faint };
pub const JOINING: Mark = Mark { name: "joining", glyph: "┄", ink: Ink::Cyan };
pub const SERVING: Mark = Mark { name: "serving", glyph: "▇", ink: Ink::Green };
pub const HELD: Mark = Mark { name: "held", glyph: "▅", ink: Ink::Yellow };
pub const DRAINING: Mark = Mark { name: "draining", glyph: "▂", ink: Ink::Blue };
pub const RETIRED: Mark = Mark { name: "retired", glyph: "·", ink: Ink::Faint };
pub const DOWN: Mark = Mark { name: "down", glyph: "╌", ink: Ink::Red };
const ANSWERED: Mark = Mark { name: "all answered", glyph: "━", ink: Ink::Green };
const FAILED: Mark = Mark { name: "requests failed", glyph: "x", ink: Ink::Red };
const LOGGED_OUT: Mark = Mark { name: "sessions lost", glyph: "!", ink: Ink::Magenta };

const OF_SERVERS: [Mark; 6] = [JOINING, SERVING, HELD, DRAINING, RETIRED, DOWN];

impl Mark {
    pub fn of_phase(phase: &str) -> Self {
        OF_SERVERS.into_iter().find(|mark| mark.name == phase).unwrap_or(ABSENT)
    }

    fn of_traffic(tally: &Tally) -> Self {
        match (tally.failures(), tally.lost_sessions, tally.total()) {
            (1.., _, _) => FAILED,
            (_, 1.., _) => LOGGED_OUT,
            (_, _, 1..) => ANSWERED,
            _ => ABSENT,
        }
    }

    fn drawn(self, screen: &Screen) -> String {
        screen.paint(self.ink, self.glyph)
    }
}

pub struct Timeline {
    start: Instant,
    deploy_tick: u32,
    lanes: Vec<(String, Vec<Mark>)>,
}

impl Timeline {
    pub fn new<'a>(start: Instant, deploy_tick: u32, servers: impl Iterator<Item = &'a str>) -> Self {
        Self { start, deploy_tick, lanes: servers.map(|name| (name.to_owned(), Vec::new())).collect() }
    }

    /// One more tick, with a mark for each server.
    pub fn extend(&mut self, marks: Vec<Mark>) {
        self.lanes.iter_mut().zip(marks).for_each(|((_, lane), mark)| lane.push(mark));
    }

    pub fn lines(&self, samples: &[Sample], screen: &Screen) -> Vec<String> {
        let lane = |name: &str, marks: &[Mark], note: String| {
            let drawn: String = marks.iter().map(|mark| mark.drawn(screen)).collect();
            let room = " ".repeat((TICKS as usize).saturating_sub(marks.len()));
            format!("  {name:7}{drawn}{room}  {note}").trim_end().to_owned()
        };
        let mut lines = vec![screen.paint(Ink::Faint, &format!("{:1$}▼ deploy", "", 9 + self.deploy_tick as usize))];
        for (name, marks) in &self.lanes {
            let last = marks.last().unwrap_or(&ABSENT);
            lines.push(lane(name, marks, screen.paint(last.ink, last.name)));
        }
        let note = match Tally::of(samples).failures() {
            0 => screen.paint(Ink::Green, "0 failed"),
            failures => screen.paint(Ink::Red, &format!("{failures} failed")),
        };
        lines.push(lane("users", &self.traffic(samples), note));
        let label = |tick| format!("{:1$}", format!("{}s", (TICK * tick).as_secs()), TICKS_A_LABEL as usize);
        let axis: String = (0..TICKS).step_by(TICKS_A_LABEL as usize).map(label).collect();
        lines.push(screen.paint(Ink::Faint, &format!("{:9}{}", "", axis.trim_end())));
        lines
    }

    fn traffic(&self, samples: &[Sample]) -> Vec<Mark> {
        let during = |tick: u32| {
            let span = self.start + TICK * tick..self.start + TICK * (tick + 1);
            Mark::of_traffic(&Tally::of(samples.iter().filter(|sample| span.contains(&sample.started))))
        };
        (0..self.lanes[0].1.len() as u32).map(during).collect()
    }
}

pub fn legend(screen: &Screen) -> String {
    let line = |marks: &[Mark]| {
        let entries =
            marks.iter().map(|mark| format!("{} {}", mark.drawn(screen), screen.paint(Ink::Faint, mark.name)));
        format!("  {}", entries.collect::<Vec<_>>().join("   "))
    };
    format!("{}\n{}", line(&OF_SERVERS), line(&[ANSWERED, FAILED, LOGGED_OUT]))
}
