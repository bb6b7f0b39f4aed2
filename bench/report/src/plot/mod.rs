// SPDX-License-Identifier: MIT OR Apache-2.0
//! Plots as SVG.
//!
//! A panel has one origin and its own axes, so an emulated time cannot share a scale with a real
//! one. Text and rules take their colours from CSS, and follow the reader's light or dark scheme.

mod axis;
mod bars;
mod lines;

pub use bars::{Bar, Bars};
pub use lines::{Line, Lines};

use crate::escape::{plain, xml};

pub const STYLE: &str = include_str!("plot.css");

const WIDTH: f64 = 480.0;
const MARGIN: f64 = 16.0;
/// Where the plot begins, below the title.
const TOP: f64 = 58.0;
/// A generous mean width of a character, since no font is at hand to measure.
const CHARACTER_WIDTH: f64 = 6.7;

/// Hues after Okabe and Ito, which stay apart for colour-blind readers, on white and on black.
pub mod colour {
    pub const GREY: &str = "#8b939c";
    pub const SKY: &str = "#56b4e9";
    pub const BLUE: &str = "#1f7fd0";
    pub const ORANGE: &str = "#e69f00";
    pub const RED: &str = "#d55e00";
    pub const PINK: &str = "#cc79a7";
    pub const GREEN: &str = "#009e73";
    pub const VIOLET: &str = "#aa4499";
    pub const OLIVE: &str = "#999933";
}

/// One colour for a mechanism, wherever it appears.
pub fn colour_of(mechanism: &str) -> &'static str {
    match mechanism {
        "fastcall" | "fclab" => colour::BLUE,
        "syscall" => colour::ORANGE,
        "ioctl" | "process" | "mmsg" => colour::RED,
        "io_uring" | "thread" => colour::PINK,
        "vdso" | "virtine-pooled" | "bypass" | "af_xdp" => colour::GREEN,
        "virtine-cold" => colour::SKY,
        "container-reused" | "sqpoll" => colour::VIOLET,
        "container-cold" => colour::OLIVE,
        _ => colour::GREY,
    }
}

/// Where a panel's numbers come from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Counted,
    Measured,
    Emulated,
    Published,
    Modelled,
}

pub enum Chart {
    Bars(Bars),
    Lines(Lines),
}

pub struct Panel {
    /// The start of its file's name.
    pub name: &'static str,
    pub title: String,
    /// The unit and the engine, or the paper.
    pub source: String,
    pub origin: Origin,
    pub chart: Chart,
}

impl Panel {
    /// A file of its own carries the style, which a page has once for all panels.
    pub fn svg(&self, standalone: bool) -> String {
        let mut canvas = Canvas(String::new());
        let word = self.origin.to_string();
        canvas.text([MARGIN, 26.0], Anchor::Start, "title", &fit(&self.title, 46));
        canvas.text([MARGIN, 43.0], Anchor::Start, "faint", &fit(&self.source, 72));
        let class = format!("origin {word}");
        canvas.text([WIDTH - MARGIN, 25.0], Anchor::End, &class, &word.to_uppercase());
        let height = match &self.chart {
            Chart::Bars(bars) => bars.draw(&mut canvas, self.origin),
            Chart::Lines(lines) => lines.draw(&mut canvas, self.origin),
        };
        let label = xml(&format!("{} ({word}): {}", self.title, self.source));
        let (mut namespace, mut style) = ("", String::new());
        if standalone {
            namespace = " xmlns=\"http://www.w3.org/2000/svg\"";
            style = format!(
                r#"<style>{STYLE}</style><rect class="paper" width="100%" height="100%"/>"#
            );
        }
        format!(
            "<svg{namespace} class=\"plot\" width=\"{WIDTH}\" height=\"{height:.0}\" \
             viewBox=\"0 0 {WIDTH} {height:.0}\" role=\"img\"><title>{label}</title>{style}\n{}</svg>\n",
            canvas.0
        )
    }
}

/// Cuts text to a number of characters.
fn fit(text: &str, most: usize) -> String {
    let text = plain(text);
    match text.chars().count() > most {
        true => text.chars().take(most - 1).chain(['…']).collect(),
        false => text,
    }
}

fn text_width(text: &str) -> f64 {
    text.chars().count() as f64 * CHARACTER_WIDTH
}

#[derive(Clone, Copy)]
enum Anchor {
    Start,
    Middle,
    End,
}

struct Canvas(String);

impl Canvas {
    fn add(&mut self, element: String) {
        self.0.extend([&element, "\n"]);
    }

    fn text(&mut self, [x, y]: [f64; 2], anchor: Anchor, class: &str, text: &str) {
        let anchor = match anchor {
            Anchor::Start => "",
            Anchor::Middle => " text-anchor=\"middle\"",
            Anchor::End => " text-anchor=\"end\"",
        };
        let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
        self.add(format!("<text x=\"{x:.1}\" y=\"{y:.1}\"{anchor}{class}>{}</text>", xml(text)));
    }

    fn rule(&mut self, class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) {
        self.add(format!("<path class=\"{class}\" d=\"M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}\"/>"));
    }

    /// `tip` shows when the pointer rests on the dot.
    fn dot(&mut self, [x, y]: [f64; 2], radius: f64, paint: &str, tip: &str) {
        let tip = xml(tip);
        self.add(format!(
            "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\" {paint}><title>{tip}</title></circle>"
        ));
    }
}

/// Our own figures are solid, published ones pale, and emulated ones hollow and dashed.
fn paint(colour: &str, origin: Origin) -> String {
    match origin {
        Origin::Emulated => format!("fill=\"none\" stroke=\"{colour}\" stroke-dasharray=\"3 1.5\""),
        Origin::Published => format!("fill=\"{colour}\" fill-opacity=\".4\" stroke=\"{colour}\""),
        _ => format!("fill=\"{colour}\""),
    }
}
