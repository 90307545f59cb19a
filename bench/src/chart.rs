//! Draws the main rows of the manual's table, so that the chart can never say anything else.

use std::fmt::Write;

use anyhow::{Context, Result};

/// The start of a row's name, its peer, and its label in the chart.
#[rustfmt::skip]
const ROWS: [(&str, &str, &str); 10] = [
    ("Plain request, 1 KiB", "Traffic Server", "Plain request"),
    ("New tunnel with", "Traffic Server", "New tunnel"),
    ("Download through a tunnel", "HAProxy", "Bulk through a tunnel"),
    ("New inspected connection", "Squid", "New inspected connection"),
    ("Inspected POST of 4 KiB", "Squid", "Inspected and scanned request"),
    ("Chat request of 400 kB", "HAProxy", "A turn of a long chat, tokenized"),
    ("Memory per idle tunnel", "Squid", "Memory of an idle tunnel"),
    ("Scanning 100 MB of source", "Hyperscan", "Scanning source text"),
    ("Running `true`", "bubblewrap", "Starting a sandbox"),
    ("A script of 400 rounds", "no sandbox", "A script of small commands"),
];

/// Room for a bar of two and a half times a peer's, and its figure.
const WIDTH: f64 = 920.0;
const LEFT: f64 = 240.0;
/// The length of a peer's bar.
const UNIT: f64 = 210.0;
const ROW: f64 = 46.0;
const TOP: f64 = 44.0;

/// egressd's median and the peer's, in the first row that starts with `work`, and their unit.
fn figures<'t>(table: &'t str, work: &str, peer: &str) -> Option<([&'t str; 2], &'t str)> {
    let mut rows = table
        .lines()
        .map(|line| line.split('|').map(str::trim).collect::<Vec<_>>())
        .filter(|cells| cells.len() == 8);
    let first = rows.find(|cells| cells[1].starts_with(work))?;
    let (unit, ours) = (first[2], first[3]);
    let theirs = std::iter::once(first)
        .chain(rows)
        .find(|cells| cells[4] == peer)?[5];
    Some(([ours.split(' ').next()?, theirs.split(' ').next()?], unit))
}

/// One pair of bars for each row, as SVG that reads on a light or a dark page.
pub(crate) fn draw(table: &str) -> Result<String> {
    let height = TOP + ROW * ROWS.len() as f64;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" role=\"img\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <title>egressd's cost beside its peers</title>\n\
         <rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#fff\"/>\n\
         <text x=\"{LEFT}\" y=\"24\" fill=\"#555\">Cost as a share of the peer's. Shorter is better.</text>\n"
    );
    for (number, (work, peer, label)) in ROWS.into_iter().enumerate() {
        let ([ours, theirs], unit) =
            figures(table, work, peer).with_context(|| format!("no row {work:?} beside {peer}"))?;
        let (top, ratio) = (
            TOP + ROW * number as f64,
            ours.parse::<f64>()? / theirs.parse::<f64>()?,
        );
        writeln!(
            svg,
            "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{label}</text>",
            LEFT - 10.0,
            top + 21.0
        )?;
        for (name, figure, share, colour, y) in [
            ("egressd", ours, ratio, "#1f6feb", top),
            (peer, theirs, 1.0, "#b8c0c8", top + 17.0),
        ] {
            writeln!(
                svg,
                "<rect x=\"{LEFT}\" y=\"{y}\" width=\"{:.1}\" height=\"15\" fill=\"{colour}\"/>",
                share * UNIT
            )?;
            writeln!(
                svg,
                "<text x=\"{:.1}\" y=\"{}\">{name} {figure} {unit}</text>",
                LEFT + share * UNIT + 8.0,
                y + 12.0
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manuals_chart_shows_the_manuals_figures() {
        let read = |name| {
            std::fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR")))
                .unwrap()
        };
        let is_current = super::draw(&read("benchmarks.md")).unwrap() == read("benchmarks.svg");
        assert!(
            is_current,
            "run: cargo run -p egressd-bench -- --chart docs/benchmarks.md > docs/benchmarks.svg"
        );
    }
}
