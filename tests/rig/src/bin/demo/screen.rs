//! Colour and redrawing on a terminal; plain lines anywhere else.

use std::env;
use std::io::{self, IsTerminal, Write};

#[derive(Clone, Copy)]
pub enum Ink {
    Bold,
    Faint,
    Red,
    Green,
    Yellow,
    Blue,
    Magenta,
    Cyan,
}

pub struct Screen {
    animated: bool,
    coloured: bool,
    lines_to_erase: usize,
}

impl Screen {
    pub fn new() -> Self {
        let animated = io::stdout().is_terminal() && env::var("TERM").is_ok_and(|term| term != "dumb");
        Self { animated, coloured: animated && env::var_os("NO_COLOR").is_none(), lines_to_erase: 0 }
    }

    pub fn paint(&self, ink: Ink, text: &str) -> String {
        let code = match ink {
            Ink::Bold => 1,
            Ink::Faint => 2,
            Ink::Red => 31,
            Ink::Green => 32,
            Ink::Yellow => 33,
            Ink::Blue => 34,
            Ink::Magenta => 35,
            Ink::Cyan => 36,
        };
        if self.coloured { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn print(&self, text: &str) {
        // A closed pipe, as after `| head`, is no reason to panic.
        let _ = writeln!(io::stdout(), "{text}");
    }

    pub fn heading(&mut self, title: &str, detail: &str) {
        self.lines_to_erase = 0;
        self.print(&format!("\n{}  {}", self.paint(Ink::Bold, title), self.paint(Ink::Faint, detail)));
    }

    /// Shows a picture that the next one replaces, if the screen can do that.
    pub fn draft(&mut self, lines: &[String]) {
        if self.animated {
            self.draw(lines);
        }
    }

    pub fn draw(&mut self, lines: &[String]) {
        if self.animated {
            let (no_wrap, wrap) = ("\x1b[?7l", "\x1b[?7h");
            let up = "\x1b[A".repeat(std::mem::replace(&mut self.lines_to_erase, lines.len()));
            self.print(&format!("{no_wrap}{up}{}\x1b[K{wrap}", lines.join("\x1b[K\n")));
        } else {
            self.print(&lines.join("\n"));
        }
    }
}
