//! The HTML report: one page that needs no network or script.

mod chart;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use mixtrain::support::{Kind, mentions};
use mixtrain::{BlockScore, CONFIDENCE, Comparison, Entry, EntryKind, LogEntry, Pruned, saved_percent};

use self::chart::Series;
use crate::notes::{
    comparison_cells, comparison_header, entry_notes, headline, labelled, net_bytes, pair_note, unproved_note,
};

/// What an earlier report looks like.
pub const PAGE: Kind = Kind {
    name: "a report",
    matches: &|start| start.starts_with(b"<!DOCTYPE html>") && mentions(start, &format!("<title>{TITLE} ")),
};
/// What an earlier plot of `prune` looks like.
pub const PLOT: Kind =
    Kind { name: "a plot of `prune`", matches: &|start| start.starts_with(b"<svg") && mentions(start, KEPT) };

const TITLE: &str = "Mixers against";
const KEPT: &str = "experts kept";
const SAVED: &str = "bits saved, %";

/// A contender, with the colour that it has in every chart.
type Coloured<'a> = (usize, &'a Entry);

fn figure(title: &str, caption: &str, svg: String, shown: &[Coloured]) -> Markup {
    html! {
        figure {
            h2 { (title) }
            // Charts hold numbers and fixed labels alone; every name goes through the template.
            div role="img" aria-label=(title) { (PreEscaped(svg)) }
            ul.legend {
                @for (colour, entry) in shown {
                    li { span style={ "background:" (chart::css(*colour)) } {} (labelled(&entry.name, entry.in_sample)) }
                }
            }
            figcaption { (caption) }
        }
    }
}

fn intervals(all: &[Coloured], baseline: &str) -> Result<Markup> {
    let savings: Vec<_> =
        all.iter().map(|(_, entry)| (entry.summary.saved_percent, entry.summary.saved_percent_ci95)).collect();
    let caption = format!("Each saving with its 95% interval over blocks. The black line is {baseline}.");
    Ok(figure("The saving", &caption, chart::intervals(&savings, SAVED)?, all))
}

/// What each model gains against its time: net bytes in the prize, and otherwise its saving.
fn against_time(all: &[Coloured], prize: bool) -> Result<Option<Markup>> {
    let is_net = prize && all.iter().any(|(_, entry)| net_bytes(entry).is_some());
    let point = |entry: &Entry| {
        let gain = if is_net { net_bytes(entry)? / 1e3 } else { entry.summary.saved_percent };
        Some((entry.price.as_ref()?.ns_per_bit / 1e3, gain))
    };
    let models: Vec<Coloured> = all.iter().copied().filter(|(_, entry)| point(entry).is_some()).collect();
    let dot = |&(colour, entry): &Coloured| Series { colour, dashed: false, points: Vec::from_iter(point(entry)) };
    let net = "The saving on the whole stream, less twice the packed weights and code.";
    let [title, axis, caption] = match is_net {
        true => ["Net bytes against time", "net, KB", net],
        false => ["The saving against time", SAVED, "The time is that of the model alone."],
    };
    let dots: Vec<Series> = models.iter().map(dot).collect();
    let svg = (!models.is_empty()).then(|| chart::lines(&dots, "microseconds a bit", axis)).transpose()?;
    Ok(svg.map(|svg| figure(title, &format!("{caption} Up and to the left is better."), svg, &models)))
}

fn curves(all: &[Coloured], baseline: &str) -> Result<Option<Markup>> {
    let runs: Vec<Coloured> = all.iter().copied().filter(|(_, entry)| !entry.log.is_empty()).collect();
    let curve = |&(colour, entry): &Coloured, dashed: bool| {
        let saved = |line: &LogEntry| match dashed {
            true => line.train_bpb.map(|cost| saved_percent(cost, line.train_cmix_bpb)),
            false => line.val_saved_percent(),
        };
        let points = entry.log.iter().filter_map(|line| Some((line.epoch, saved(line)?))).collect();
        Series { colour, dashed, points }
    };
    let series: Vec<Series> = runs.iter().flat_map(|run| [curve(run, false), curve(run, true)]).collect();
    let caption = format!(
        "Solid: val, or the training blocks of an in-sample fit. Dashed: the epoch's training rows, under dropout. The black line is {baseline}."
    );
    let svg = (!runs.is_empty()).then(|| chart::lines(&series, "epoch", SAVED)).transpose()?;
    Ok(svg.map(|svg| figure("Training", &caption, svg, &runs)))
}

fn along_corpus(all: &[Coloured], has_text: bool) -> Result<Markup> {
    let has_offsets = has_text && all[0].1.blocks.iter().all(|block| block.stream.is_none());
    let curve = |&(colour, entry): &Coloured, dashed: bool| {
        let point = |(at, block): (usize, &BlockScore)| {
            let cost = if dashed { block.frozen_bpb? } else { block.bpb };
            let place = if has_offsets { block.byte_start as f64 / 1e6 } else { (at + 1) as f64 };
            Some((place, saved_percent(cost, block.cmix_bpb)))
        };
        let mut points: Vec<_> = entry.blocks.iter().enumerate().filter_map(point).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series { colour, dashed, points }
    };
    let series: Vec<Series> = all.iter().flat_map(|own| [curve(own, false), curve(own, true)]).collect();
    let learns = all.iter().any(|(_, entry)| entry.summary.frozen_bpb.is_some());
    let caption = if learns { "Solid: as the compressor would run it. Dashed: the same weights, frozen." } else { "" };
    let axis = if has_offsets { "offset in the stream, MB" } else { "block or stretch, in order" };
    let svg = chart::lines(&series, axis, SAVED)?;
    Ok(figure("Along the stream", &format!("The saving of each scored block or stretch. {caption}"), svg, all))
}

fn sources(all: &[Coloured], baseline: &str) -> Result<[Markup; 2]> {
    let bars = |labels: Vec<String>, axis: &str, bits: fn(&Entry) -> &[f64]| {
        let points =
            |entry: &Entry| bits(entry).iter().map(|bits| 100.0 * bits / entry.breakdown.baseline_bits).collect();
        let values: Vec<_> = all.iter().map(|&(colour, entry)| (colour, points(entry))).collect();
        chart::bars(&labels, &values, axis, "points of the saving")
    };
    let places = bars((1..=8).map(|place| place.to_string()).collect(), "bit of the byte, highest first", |entry| {
        &entry.breakdown.by_place
    })?;
    let classes = CONFIDENCE.iter().map(|class| class.0.to_owned()).collect();
    let confidence = bars(classes, "probability given to the likelier bit", |entry| &entry.breakdown.by_confidence)?;
    let caption = "A model's bars add up to its whole saving.";
    Ok([
        figure("By bit position", caption, places, all),
        figure(&format!("By the confidence of {baseline}"), caption, confidence, all),
    ])
}

fn experts(all: &[Coloured]) -> Result<Option<Markup>> {
    let models: Vec<Coloured> = all.iter().copied().filter(|(_, entry)| !entry.weights.is_empty()).collect();
    let mut names: Vec<&String> = Vec::new();
    for (name, _) in models.iter().flat_map(|(_, entry)| &entry.weights) {
        names.extend((!names.contains(&name)).then_some(name));
    }
    let weight =
        |entry: &Entry, name: &String| entry.weights.iter().find(|own| own.0 == *name).map_or(0.0, |own| own.1);
    let weights = |entry: &Entry| names.iter().map(|name| weight(entry, name)).collect();
    let values: Vec<_> = models.iter().map(|&(colour, entry)| (colour, weights(entry))).collect();
    let labels: Vec<String> = (0..names.len()).map(|at| at.to_string()).collect();
    let key: Vec<String> = names.iter().enumerate().map(|(at, name)| format!("{at} {name}")).collect();
    let caption = format!(
        "The mean weight on each expert's logit, over the start of the first block. A residual model leaves the rest \
         of the weight on final_p. Columns: {}.",
        key.join(", ")
    );
    let svg = (!models.is_empty()).then(|| chart::bars(&labels, &values, "column", "weight")).transpose()?;
    Ok(svg.map(|svg| figure("The weight of each expert", &caption, svg, &models)))
}

fn figures(comparison: &Comparison) -> Result<Vec<Markup>> {
    let all: Vec<Coloured> = comparison.contenders().enumerate().collect();
    let baseline = &comparison.baseline;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let mut figures = vec![intervals(&all, baseline)?];
    figures.extend(against_time(&all, comparison.prize)?);
    figures.extend(curves(&all, baseline)?);
    figures.push(along_corpus(&all, comparison.has_text)?);
    figures.extend(sources(&all, baseline)?);
    figures.extend(experts(&all)?);
    Ok(figures)
}

/// The saving on `val` against the experts kept, as SVG.
pub fn pruning(pruned: &Pruned) -> Result<String> {
    let points = pruned.steps.iter().map(|step| (step.experts as f64, step.val_saved_percent)).collect();
    chart::lines(&[Series { colour: 0, dashed: false, points }], KEPT, "bits saved on val, %")
}

pub fn page(comparison: &Comparison) -> Result<String> {
    let title = format!("{TITLE} {} on {}", comparison.baseline, comparison.dataset);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("report/style.css"))) }
            }
            body {
                h1 { (title) }
                p { (headline(comparison)) }
                @if let Some(note) = unproved_note(comparison.proof) { p { (note) } }
                div.scroll {
                    table {
                        tr { @for name in comparison_header(comparison) { th { (name) } } }
                        @for entry in &comparison.entries {
                            tr.contender[entry.kind != EntryKind::Baseline] { @for cell in comparison_cells(comparison, entry) { td { (cell) } } }
                        }
                    }
                }
                @for warning in &comparison.warnings { p { b { "Warning. " } (warning) } }
                @for pair in &comparison.differences { p { (pair_note(pair)) } }
                @for entry in comparison.contenders() { p { b { (entry.name) } ". " (entry_notes(comparison, entry).join(" ")) } }
                main { @for figure in figures(comparison)? { (figure) } }
            }
        }
    };
    Ok(page.into_string())
}
