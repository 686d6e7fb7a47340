//! The charts of `docs/performance.md`, drawn from the tables of its pages so that the two agree.

use std::fs;

use anyhow::{Context, Result, ensure};
use svg::Document;
use svg::node::element::{Circle, Line, Rectangle, Text};

use super::statistics::geometric_mean;
use crate::shell;

/// A row of a chart: its label, its page, and the headings of the columns that hold its ratios.
type Series = (&'static str, &'static str, &'static [&'static str]);

const CPU: &[Series] = &[
    ("Dense f32, 1 thread", "dense", &["`f32`, 1"]),
    ("Dense f32, 16 threads", "dense", &["`f32`, 16"]),
    ("Dense f64, 1 thread", "dense", &["`f64`, 1"]),
    ("Dense f64, 16 threads", "dense", &["`f64`, 16"]),
    ("Dense bf16, 1 thread", "dense", &["`bf16`, 1"]),
    ("Dense bf16, 16 threads", "dense", &["`bf16`, 16"]),
    ("Dense i8, 1 thread", "dense", &["`i8`, 1"]),
    ("Dense i8, 16 threads", "dense", &["`i8`, 16"]),
    ("SpMV", "sparse", &["SpMV"]),
    ("SpMM", "sparse", &["SpMM 16", "SpMM 64", "SpMM 256"]),
    ("SpGEMM", "sparse", &["SpGEMM"]),
];

const GPU: &[Series] = &[
    ("Dense f32", "vulkan", &["`f32`"]),
    ("Dense f32, split", "vulkan", &["`f32` split"]),
    ("Dense f16", "vulkan", &["`f16`"]),
    ("Dense i8", "vulkan", &["`i8`"]),
    ("Dense f64", "vulkan", &["`f64`"]),
    ("Dense c32", "vulkan", &["`c32`"]),
    ("SpMV", "vulkan-sparse", &["SpMV"]),
    ("SpMM", "vulkan-sparse", &["SpMM 16", "SpMM 64", "SpMM 256"]),
    ("SDDMM", "vulkan-sparse", &["SDDMM"]),
    ("SpGEMM", "vulkan-sparse", &["SpGEMM"]),
];

const WIDTH: f64 = 760.0;
const ROW_HEIGHT: f64 = 28.0;
const TICKS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

pub(super) fn run() -> Result<()> {
    let folder = shell::root().join("docs/performance");
    for (name, title, all) in [
        ("cpu", "Speed over the fastest CPU peer's", CPU),
        ("gpu", "Speed over cuBLAS's or cuSPARSE's", GPU),
    ] {
        let mut rows = Vec::new();
        for &(label, page, headings) in all {
            let text = fs::read_to_string(folder.join(format!("{page}.md")))?;
            let columns = headings.iter().map(|heading| {
                ratios(&text, heading).with_context(|| format!("{heading} in {page}.md"))
            });
            rows.push((label, columns.collect::<Result<Vec<_>>>()?.concat()));
        }
        let path = folder.join(format!("{name}.svg"));
        svg::save(&path, &draw(title, &rows))?;
        println!("{}", path.display());
    }
    Ok(())
}

/// The ratios in the first column with this heading, down to any row of means. A cell starts with
/// one, with several between slashes, or with a dash if it has none.
fn ratios(page: &str, heading: &str) -> Result<Vec<f64>> {
    let cells = |line| str::split(line, '|').map(str::trim);
    let mut lines = page.lines();
    let column = lines.find_map(|line| cells(line).skip(2).position(|cell| cell == heading));
    let column = 2 + column.context("there is no such column")?;
    let mut ratios = Vec::new();
    for line in lines
        .skip(1)
        .take_while(|line| line.starts_with('|') && !line.contains("mean"))
    {
        let parts = cells(line).nth(column).unwrap_or_default().split(" / ");
        for part in parts.filter(|part| !part.starts_with('–')) {
            ratios.push(part.split(' ').next().unwrap_or_default().parse()?);
        }
    }
    ensure!(!ratios.is_empty(), "the column is empty");
    Ok(ratios)
}

/// A dot for each ratio and a bar for each row's geometric mean, on a logarithmic axis.
fn draw(title: &str, rows: &[(&str, Vec<f64>)]) -> Document {
    let x = |ratio: f64| (180.0 + 85.0 * (ratio / TICKS[0]).log2()).round();
    let y = |row: usize| 56.0 + ROW_HEIGHT * row as f64;
    let text = |words: &str, x: f64, y: f64| Text::new(words).set("x", x).set("y", y + 4.0);
    let upright = |x: f64, [top, bottom]: [f64; 2], colour: &str| {
        let line = Line::new().set("x1", x).set("x2", x);
        line.set("y1", top).set("y2", bottom).set("stroke", colour)
    };
    let (bottom, height) = (y(rows.len()), y(rows.len() + 1) + 20.0);
    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, height))
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .add(
            Rectangle::new()
                .set("width", WIDTH)
                .set("height", height)
                .set("fill", "white"),
        )
        .add(text(title, 12.0, 18.0).set("font-weight", "bold"))
        .add(text(
            "A dot is one case. A bar, and the figure on the right, is the geometric mean.",
            12.0,
            y(rows.len() + 1),
        ));
    for tick in TICKS {
        let colour = if tick == 1.0 { "#555" } else { "#ddd" };
        chart = chart
            .add(upright(x(tick), [y(0) - 14.0, bottom - 12.0], colour))
            .add(text(&format!("{tick}×"), x(tick), bottom).set("text-anchor", "middle"));
    }
    for (row, (label, ratios)) in rows.iter().enumerate() {
        for &ratio in ratios {
            let colour = if ratio < 1.0 { "#d55e00" } else { "#0072b2" };
            let dot = Circle::new()
                .set("cx", x(ratio))
                .set("cy", y(row))
                .set("r", 4);
            chart = chart.add(dot.set("fill", colour).set("fill-opacity", 0.45));
        }
        let mean = geometric_mean(ratios);
        chart = chart
            .add(text(label, 12.0, y(row)))
            .add(upright(x(mean), [y(row) - 10.0, y(row) + 10.0], "black").set("stroke-width", 2))
            .add(text(&format!("{mean:.2}×"), WIDTH - 52.0, y(row)));
    }
    chart
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "\
| Matrix | SpMV | Note |
|---|---|---|
| a | 1.5 / 2.5 `ell` | words |
| b | 0.5 (1,200)* | words |
| c | – (7) | words |
| Geometric mean | 1.2 | |
";

    #[test]
    fn a_column_gives_its_ratios_without_their_mean() {
        assert_eq!(ratios(PAGE, "SpMV").unwrap(), [1.5, 2.5, 0.5]);
    }

    #[test]
    fn a_missing_column_or_one_of_words_is_an_error() {
        assert!(ratios(PAGE, "SpMM").is_err() && ratios(PAGE, "Note").is_err());
    }
}
