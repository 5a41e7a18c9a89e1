//! Renders successes and attempts over time as SVG.

use crate::scenario::Scenario;
use crate::score::{Counts, INTERVAL_LENGTH, Score};

const WIDTH: f64 = 240.0;
const HEIGHT: f64 = 80.0;
const LEFT_MARGIN: f64 = 170.0;
const TOP_MARGIN: f64 = 58.0;
const COLUMN_GAP: f64 = 38.0;
const ROW_GAP: f64 = 12.0;
const SUCCESS_COLOR: &str = "#2b8a6e";
const ATTEMPT_COLOR: &str = "#c2410c";

/// A candidate's two label lines and its score in each scenario.
type Row<'a> = ([&'a str; 2], [&'a Score; 3]);

fn render_text(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" {attributes}>{text}</text>"#)
}

/// Returns the sum of `get_count` for each second.
fn compute_rates(score: &Score, get_count: fn(&Counts) -> u32) -> impl Iterator<Item = u32> {
    let seconds = score.timeline.chunks((1.0 / INTERVAL_LENGTH) as usize);
    seconds.map(move |intervals| intervals.iter().map(get_count).sum())
}

fn render_panel(scenario: &Scenario, score: &Score, max_rate: u32) -> String {
    let scale_x = |time: f64| time / scenario.duration * WIDTH;
    let scale_y = |rate: u32| HEIGHT * (1.0 - f64::from(rate) / f64::from(max_rate));
    let format_points = |get_count| -> String {
        let format_point =
            |(second, rate)| format!("{:.0},{:.0} ", scale_x(second as f64 + 0.5), scale_y(rate));
        compute_rates(score, get_count).enumerate().map(format_point).collect()
    };
    let (successes, attempts) =
        (format_points(|counts| counts.successes), format_points(|counts| counts.attempts));
    let fault_x = scale_x(scenario.fault_interval.start);
    let fault_width = scale_x(scenario.fault_interval.end) - fault_x;
    let (left, right) = (scale_x(0.5), scale_x(scenario.duration - 0.5));
    let tick_attributes = r#"text-anchor="end" font-size="10""#;
    [
        format!(r##"<rect x="{fault_x:.0}" width="{fault_width:.0}" height="{HEIGHT}" fill="#e9e9ec"/>"##),
        format!(r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#d4d4d8"/>"##),
        format!(r#"<polygon points="{left:.0},{HEIGHT} {successes}{right:.0},{HEIGHT}" fill="{SUCCESS_COLOR}" opacity=".65"/>"#),
        format!(r#"<polyline points="{attempts}" fill="none" stroke="{ATTEMPT_COLOR}" stroke-width="1.2"/>"#),
        render_text(-4.0, 8.0, tick_attributes, &max_rate.to_string()),
        render_text(-4.0, HEIGHT, tick_attributes, "0"),
        render_text(
            WIDTH - 4.0,
            13.0,
            r##"text-anchor="end" stroke="#fff" stroke-width="3" paint-order="stroke""##,
            &format!("lost {:.1} s", score.lost_seconds),
        ),
    ]
    .concat()
}

/// Returns an SVG document with one row per candidate and one column per scenario.
pub fn render_chart(scenarios: &[&Scenario], rows: &[Row<'_>]) -> String {
    let get_x = |column: usize| LEFT_MARGIN + column as f64 * (WIDTH + COLUMN_GAP);
    let get_y = |row: usize| TOP_MARGIN + row as f64 * (HEIGHT + ROW_GAP);
    let (width, bottom) = (get_x(scenarios.len()) - COLUMN_GAP / 2.0, get_y(rows.len()));
    let mut elements = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {}" font-family="sans-serif" font-size="12" fill="#27272a">"##,
            bottom + 14.0
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
        render_text(LEFT_MARGIN, 22.0, &format!(r#"fill="{SUCCESS_COLOR}""#), "■ successful calls"),
        render_text(
            LEFT_MARGIN + 140.0,
            22.0,
            &format!(r#"fill="{ATTEMPT_COLOR}""#),
            "— attempts on the dependency",
        ),
        render_text(
            LEFT_MARGIN + 360.0,
            22.0,
            r##"fill="#71717a""##,
            "per second; changed conditions are shaded",
        ),
    ];
    for (row, ([name, configuration], _)) in rows.iter().enumerate() {
        elements.push(render_text(10.0, get_y(row) + 38.0, "", name));
        elements.push(render_text(10.0, get_y(row) + 53.0, r#"font-size="10""#, configuration));
    }
    for (column, scenario) in scenarios.iter().enumerate() {
        let x = get_x(column);
        elements.push(render_text(x, TOP_MARGIN - 8.0, r#"font-weight="bold""#, &scenario.name));
        for fraction in [0.0, 0.5, 1.0] {
            let label = format!("{} s", fraction * scenario.duration);
            elements.push(render_text(
                x + fraction * WIDTH,
                bottom + 4.0,
                r#"text-anchor="middle""#,
                &label,
            ));
        }
        let rates = rows
            .iter()
            .flat_map(|(_, scores)| compute_rates(scores[column], |counts| counts.attempts));
        let max_rate = (rates.max().unwrap_or(0) + 1).next_multiple_of(50);
        for (row, (_, scores)) in rows.iter().enumerate() {
            let panel = render_panel(scenario, scores[column], max_rate);
            elements.push(format!(r#"<g transform="translate({x} {})">{panel}</g>"#, get_y(row)));
        }
    }
    elements.join("\n") + "\n</svg>\n"
}
