//! Renders successes and load over time as SVG.

use std::fmt::Write;

use crate::scenario::Scenario;
use crate::simulation::Score;

/// The time range of the x axis, in seconds.
const START_SECOND: usize = 20;
const END_SECOND: usize = 120;
/// The maximum of the y axis, as a multiple of the arrival rate.
const Y_MAX: f64 = 3.2;
const WIDTH: f64 = 240.0;
const HEIGHT: f64 = 72.0;
const LEFT_MARGIN: f64 = 150.0;
const TOP_MARGIN: f64 = 62.0;
const GAP: f64 = 16.0;
const SERVED_COLOR: &str = "#2b8a6e";
const LOAD_COLOR: &str = "#c2410c";

fn scale_x(second: f64) -> f64 {
    (second.min(END_SECOND as f64) - START_SECOND as f64) / (END_SECOND - START_SECOND) as f64
        * WIDTH
}

fn scale_y(multiple: f64) -> f64 {
    HEIGHT * (1.0 - multiple.min(Y_MAX) / Y_MAX)
}

fn render_text(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" {attributes}>{text}</text>"#)
}

fn render_panel(scenario: &Scenario, score: &Score) -> String {
    let mut svg =
        format!(r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#d4d4d8"/>"##);
    for &(start_time, end_time) in &scenario.windows {
        let (left, width) = (scale_x(start_time), scale_x(end_time) - scale_x(start_time));
        write!(
            svg,
            r##"<rect x="{left:.1}" width="{width:.1}" height="{HEIGHT}" fill="#e9e9ec"/>"##
        )
        .unwrap();
    }
    let [served, load] = [0, 1].map(|series_index| {
        let seconds = score.timeline().enumerate().take(END_SECOND).skip(START_SECOND);
        seconds
            .map(|(at, counts)| {
                format!("{:.0},{:.0} ", scale_x(at as f64 + 0.5), scale_y(counts[series_index]))
            })
            .collect::<String>()
    });
    let (start, end) = (scale_x(START_SECOND as f64 + 0.5), scale_x(END_SECOND as f64 - 0.5));
    write!(svg, r#"<polygon points="{start:.0},{HEIGHT} {served}{end:.0},{HEIGHT}" fill="{SERVED_COLOR}" opacity=".65"/>"#).unwrap();
    write!(
        svg,
        r#"<polyline points="{load}" fill="none" stroke="{LOAD_COLOR}" stroke-width="1.2"/>"#
    )
    .unwrap();
    svg + &render_text(
        WIDTH - 4.0,
        13.0,
        r##"text-anchor="end" stroke="#fff" stroke-width="3" paint-order="stroke""##,
        &format!("lost {:.1} s", score.lost_seconds()),
    )
}

/// Returns an SVG document with one row per candidate and one column per scenario.
pub fn render_chart(scenarios: &[&Scenario], rows: &[(&str, Vec<&Score>)]) -> String {
    let left = |column: usize| LEFT_MARGIN + column as f64 * (WIDTH + GAP);
    let top = |row: usize| TOP_MARGIN + row as f64 * (HEIGHT + GAP / 2.0);
    let (width, bottom) = (left(scenarios.len()), top(rows.len()));
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {}" font-family="sans-serif" font-size="12" fill="#27272a">"##,
            bottom + 20.0
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
        render_text(LEFT_MARGIN, 22.0, &format!(r#"fill="{SERVED_COLOR}""#), "■ requests served"),
        render_text(
            LEFT_MARGIN + 140.0,
            22.0,
            &format!(r#"fill="{LOAD_COLOR}""#),
            "— attempts on the dependency",
        ),
        render_text(
            LEFT_MARGIN + 360.0,
            22.0,
            r##"fill="#71717a""##,
            "as multiples of the traffic; faults are shaded",
        ),
    ];
    for (column, scenario) in scenarios.iter().enumerate() {
        parts.push(render_text(
            left(column),
            TOP_MARGIN - 8.0,
            r#"font-weight="bold""#,
            scenario.name,
        ));
        let label = |second: f64| {
            render_text(
                left(column) + scale_x(second),
                bottom + 8.0,
                r#"text-anchor="middle""#,
                &format!("{second} s"),
            )
        };
        parts.extend([30.0, 60.0, 90.0].map(label));
    }
    for (row, (name, scores)) in rows.iter().enumerate() {
        let line = |(index, line): (usize, &str)| {
            render_text(10.0, top(row) + 34.0 + 15.0 * index as f64, "", line)
        };
        parts.extend(name.split(", ").enumerate().map(line));
        let tick = |multiple: f64| {
            render_text(
                LEFT_MARGIN - 4.0,
                top(row) + scale_y(multiple) + 4.0,
                r#"text-anchor="end" font-size="10""#,
                &format!("{multiple}×"),
            )
        };
        parts.extend([1.0, 3.0].map(tick));
        for (column, (scenario, score)) in scenarios.iter().zip(scores).enumerate() {
            parts.push(format!(
                r#"<g transform="translate({} {})">{}</g>"#,
                left(column),
                top(row),
                render_panel(scenario, score)
            ));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
