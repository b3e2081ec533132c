//! SVG charts. Each has a black line at zero, which is the baseline.

use std::ops::Range;

use anyhow::Result;
use mixtrain::Interval;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

/// A colour as a style sheet spells it.
pub fn css(index: usize) -> String {
    let RGBColor(red, green, blue) = colour(index);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// One line of a chart.
pub struct Series {
    pub colour: usize,
    pub dashed: bool,
    pub points: Vec<(f64, f64)>,
}

/// A range that holds zero and `values`, with a margin.
fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values.fold((0.0, 0.0), |(low, high), value| (value.min(low), value.max(high)));
    let margin = 0.05 * (high - low).max(1e-3);
    low - margin..high + margin
}

/// What lies along the horizontal axis.
enum Across<'a> {
    Numbers(Range<f64>),
    /// A label at each whole number from 0.
    Labels(&'a [String]),
}

fn draw(
    across: Across,
    up: Range<f64>,
    [x_name, y_name]: [&str; 2],
    marks: impl FnOnce(&mut Chart) -> Result<()>,
) -> Result<String> {
    let (x, ticks) = match &across {
        Across::Numbers(range) => (range.clone(), 8),
        Across::Labels(labels) => (-0.6..labels.len() as f64 - 0.4, (labels.len() + 1).min(14)),
    };
    let number = |value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
    let tick = |value: &f64| match &across {
        Across::Numbers(_) => number(value),
        Across::Labels(_) if value.fract() != 0.0 => String::new(),
        Across::Labels(labels) => labels.get(*value as usize).cloned().unwrap_or_default(),
    };
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (520, 300)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .x_label_area_size(46)
            .y_label_area_size(66)
            .build_cartesian_2d(x.clone(), up)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.1)).axis_style(BLACK.mix(0.3));
        mesh.x_labels(ticks).y_labels(7).x_label_formatter(&tick).y_label_formatter(&number);
        mesh.label_style(("sans-serif", 18)).x_desc(x_name).y_desc(y_name).draw()?;
        marks(&mut chart)?;
        chart.draw_series(LineSeries::new([(x.start, 0.0), (x.end, 0.0)], BLACK))?;
        area.present()?;
    }
    Ok(svg)
}

pub fn lines(series: &[Series], x_name: &str, y_name: &str) -> Result<String> {
    let points = || series.iter().flat_map(|line| &line.points);
    let across = Across::Numbers(span(points().map(|point| point.0)));
    draw(across, span(points().map(|point| point.1)), [x_name, y_name], |chart| {
        for line in series {
            let points = line.points.iter().copied();
            let style = colour(line.colour).stroke_width(2);
            if line.dashed {
                chart.draw_series(DashedLineSeries::new(points, 6, 4, style))?;
            } else {
                chart.draw_series(LineSeries::new(points, style.filled()).point_size(3))?;
            }
        }
        Ok(())
    })
}

/// A group of bars at each label. Each of `values` is a colour and its bar in every group.
pub fn bars(labels: &[String], values: &[(usize, Vec<f64>)], x_name: &str, y_name: &str) -> Result<String> {
    let up = span(values.iter().flat_map(|own| own.1.iter().copied()));
    let width = 0.8 / values.len() as f64;
    draw(Across::Labels(labels), up, [x_name, y_name], |chart| {
        for (place, (own, heights)) in values.iter().enumerate() {
            chart.draw_series(heights.iter().enumerate().map(|(group, &height)| {
                let left = group as f64 - 0.4 + place as f64 * width;
                Rectangle::new([(left, 0.0), (left + width, height)], colour(*own).filled())
            }))?;
        }
        Ok(())
    })
}

/// A dot and its interval for each colour in turn.
pub fn intervals(values: &[(f64, Interval)], y_name: &str) -> Result<String> {
    let ends = |&(value, ends): &(f64, Interval)| ends.unwrap_or([value; 2]);
    let labels = vec![String::new(); values.len()];
    let bar = |(at, own): (usize, &(f64, Interval))| {
        let [low, high] = ends(own);
        ErrorBar::new_vertical(at as f64, low, own.0, high, colour(at).filled().stroke_width(2), 12)
    };
    draw(Across::Labels(&labels), span(values.iter().flat_map(ends)), ["", y_name], |chart| {
        Ok(chart.draw_series(values.iter().enumerate().map(bar)).map(drop)?)
    })
}
