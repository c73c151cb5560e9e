//! The README's picture: for each method, a bar to the last detach on a bar to power off.

use clap::ValueEnum;

use crate::measure::{Figure, Run};
use crate::plan::{Method, Workload};
use crate::tables::Series;

const LEFT: f64 = 220.0;
const BARS: f64 = 380.0;
const ROW: usize = 26;

fn text(x: f64, y: usize, style: &str, words: &str) -> String {
    format!("<text x=\"{x:.0}\" y=\"{}\" {style}>{}</text>\n", y + 14, words.replace('`', ""))
}

fn bar(x: f64, y: usize, width: f64, colour: &str) -> String {
    format!("<rect x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"19\" fill=\"{colour}\"/>\n")
}

/// Gives nothing if none of its workloads has run.
pub fn draw(runs: &[Run]) -> Option<String> {
    let (mut body, mut y) = (String::new(), 12);
    for workload in [Workload::Large, Workload::Small] {
        let series = Method::value_variants().iter().map(|method| (*method, Series::of(runs, workload, *method)));
        let rows: Vec<_> = series.filter_map(|(method, it)| Some((method, it.median(Figure::PowerOff)?, it))).collect();
        let Some(longest) = rows.iter().map(|(_, off, _)| *off).reduce(f64::max) else { continue };
        body += &text(12.0, y, "font-weight=\"bold\"", workload.title());
        for (method, off, series) in rows {
            y += ROW;
            let (detached, scale) = (series.median(Figure::LastDetach), BARS / longest);
            body += &text(LEFT - 8.0, y, "text-anchor=\"end\"", method.title());
            body += &bar(LEFT, y, off * scale, "#e4e7eb");
            let colour = if method.is_drainhold() { "#1a7f64" } else { "#6b7785" };
            body += &detached.map(|detached| bar(LEFT, y, detached * scale, colour)).unwrap_or_default();
            let fate = match detached {
                Some(detached) => format!("detached {detached:.1} s"),
                None => format!("{} left attached", series.median(Figure::LeftAttached)?),
            };
            let style = if detached.is_some() { "" } else { "fill=\"#b42318\"" };
            body += &text(LEFT + off * scale + 8.0, y, style, &format!("{fate}, off {off:.1} s"));
        }
        y += ROW + 12;
    }
    let legend = "Dark: until the last volume is detached. Light: until the power is off. Medians; each group has its own scale.";
    let height = y + ROW;
    (!body.is_empty()).then(|| {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"800\" height=\"{height}\" viewBox=\"0 0 800 {height}\" \
             font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
             <title>How long a shutdown takes to free the node's volumes</title>\n\
             <rect width=\"800\" height=\"{height}\" rx=\"6\" fill=\"#fff\"/>\n{body}{}</svg>\n",
            text(12.0, y, "font-size=\"12\" fill=\"#59636e\"", legend)
        )
    })
}
