//! The manifest of a packed trace.

use mixtrain_runtime::spec::{Column, Role, Type};
use serde_json::{Map, Value, json};

use super::Contents;
use super::files::Receipt;
use super::plan::PackPlan;
use crate::layout::{Coverage, DEAD_SLOT, RES_V3};
use crate::manifest::{Anchors, BIT_ORDER, Half, Split, StreamEntry};
use crate::trace::Trace;

fn round(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}

/// Where each block starts when the streams are laid end to end.
fn corpus_offsets(plan: &PackPlan, streams: &[StreamEntry]) -> Vec<u64> {
    let starts = streams.iter().scan(0, |start, stream| Some(std::mem::replace(start, *start + stream.identity.bytes)));
    let starts: Vec<u64> = starts.collect();
    (0..plan.splits.len()).map(|index| starts[plan.stream(index)] + plan.bytes(index).start).collect()
}

/// The oldest version that can describe the set. Other programs read version 1 too.
fn format_version(trace: &Trace, streams: usize, plan: &PackPlan) -> u32 {
    let layout = &trace.layout;
    let is_new = |column: &Column| column.role == Role::Context || column.field.kind == Type::U32;
    let has_new_values = !layout.final_p.bits.is_narrow() || layout.columns.iter().any(is_new);
    match layout.rival {
        Some(_) => 4,
        None if streams > 1 || !trace.kind.is_text() || has_new_values => 3,
        None if !layout.is_res_v3() || !plan.ranges.is_empty() || plan.first_byte < plan.ctx_bytes => 2,
        None => 1,
    }
}

fn costs_agree(receipt: &Receipt) -> bool {
    (receipt.stored_bpb - receipt.trace_bpb).abs() < 1e-6
}

fn entry(plan: &PackPlan, index: usize, offset: u64, receipt: &Receipt) -> Value {
    let std::ops::Range { start, end } = plan.bytes(index);
    let context = plan.context(index);
    let mut entry = json!({
        "id": PackPlan::id(index),
        "index": index,
        "split": plan.splits[index],
        "byte_start": start,
        "byte_end": end,
        "bit_start": 8 * start,
        "bit_end": 8 * start + receipt.rows(),
        "ctx_byte_start": context.start,
        "frac": round(offset as f64 / plan.corpus_bytes as f64, 6),
        "half": Half::of(offset, plan.corpus_bytes),
        "cmix_bits_per_byte": round(receipt.stored_bpb, 6),
        "cmix_bits_per_byte_trace": round(receipt.trace_bpb, 6),
        "shard_vs_trace_ok": costs_agree(receipt),
        "bytes_shard_ok": receipt.text_ok,
        "labels_msb_first_ok": receipt.labels_ok,
        "lstm_override_rate": round(receipt.overrides as f64 / receipt.rows() as f64, 5),
        "files": receipt.files,
    });
    for (key, own, usual) in [
        ("stream", plan.stream(index) as u64, 0),
        ("own_bytes", end - start, plan.block_bytes),
        ("own_ctx_bytes", start - context.start, plan.ctx_bytes),
        ("own_rows", receipt.rows(), 8 * (end - start)),
    ] {
        if own != usual {
            entry[key] = json!(own);
        }
    }
    entry
}

pub fn manifest(&Contents { trace, streams, ref plan, receipts, online, bits, is_cut_short }: &Contents) -> Value {
    let offsets = corpus_offsets(plan, streams);
    let halves: Vec<Half> = offsets.iter().map(|&offset| Half::of(offset, plan.corpus_bytes)).collect();
    let columns = trace.columns();
    let blocks = receipts.len();
    let each = |value: fn(&Column) -> f32| -> Vec<f64> { columns.iter().map(|column| value(column).into()).collect() };
    let layout = &trace.layout;
    let is_res_v3 = layout.is_res_v3();
    let slots = columns.slots();
    let gap = (1..blocks)
        .filter(|&at| plan.stream(at) == plan.stream(at - 1))
        .map(|at| (plan.bytes(at).start - plan.bytes(at - 1).end) as i64)
        .min();
    let clips = |column: usize| receipts.iter().map(|receipt| receipt.clip_counts[column]).sum::<u64>();
    let count = |split: Split, wanted: &[Half]| {
        (0..blocks).filter(|&at| plan.splits[at] == split && wanted.contains(&halves[at])).count()
    };
    let by_split = |value: &dyn Fn(Split) -> Value| -> Map<String, Value> {
        Split::ALL.iter().map(|&split| (split.to_string(), value(split))).collect()
    };
    let costs: Vec<_> =
        (0..blocks).map(|at| (plan.splits[at], halves[at], round(receipts[at].stored_bpb, 6))).collect();
    let anchors = Anchors::new(bits.map(|bits| bits / plan.corpus_bytes as f64), &costs).entries().into_iter();
    let mut manifest = json!({
        "dataset": trace.path().file_stem().unwrap_or_default().to_string_lossy(),
        "corpus_bytes": plan.corpus_bytes,
        "stream_start_hashes": if let [only] = streams { &only.identity.hashes[..] } else { &[] },
        "trace_format": if is_res_v3 { RES_V3 } else { "layout" },
        "trace_record_bytes": layout.record_bytes,
        "bit_order": BIT_ORDER,
        "warmup_bytes": plan.warmup_bytes,
        "n_blocks": blocks,
        "block_bytes": plan.block_bytes,
        "block_bits": 8 * plan.block_bytes,
        "ctx_bytes": plan.ctx_bytes,
        "n_expert_cols": columns.len(),
        "expert_col_to_trace_slot": slots,
        "int8_bounds": each(|column| Column::bound(column.role)),
        "int8_scales": each(|column| column.scale),
        "dropped_slot": (is_res_v3 && !slots.contains(&DEAD_SLOT)).then_some(DEAD_SLOT),
        "blocks": receipts.iter().enumerate().map(|(index, receipt)| entry(plan, index, offsets[index], receipt)).collect::<Value>(),
        "min_gap_bytes": gap,
        "min_gap_excluding_shipped_ctx_bytes": gap.map(|gap| gap - plan.ctx_bytes as i64),
        "int8_clip_counts_per_col": (0..columns.len()).map(clips).collect::<Value>(),
        "total_rows": receipts.iter().map(Receipt::rows).sum::<u64>(),
        "split_block_counts": by_split(&|split| json!(count(split, &Half::ALL))),
        "split_early_late": by_split(&|split| json!({"early": count(split, &[Half::Early]), "late": count(split, &[Half::Late])})),
        "anchors": Map::from_iter(anchors.map(|(key, value)| (key, json!(value.map(|value| round(value, 6)))))),
        "validation": {
            "all_shard_vs_trace_ok": receipts.iter().all(costs_agree),
            "all_bytes_shard_ok": receipts.iter().all(|receipt| receipt.text_ok),
            "all_labels_msb_first_ok": receipts.iter().all(|receipt| receipt.labels_ok),
        },
    });
    let version = if online.is_some() { 4 } else { format_version(trace, streams.len(), plan) };
    let optional = [
        ("format_version", (version > 1).then(|| json!(version))),
        ("streams", (version > 2).then(|| json!(streams))),
        ("lacks_text", (version > 2).then(|| json!(!trace.kind.is_text()))),
        ("probability_bits", (version > 2).then(|| json!(layout.final_p.bits))),
        ("named_columns", (!is_res_v3).then(|| json!(columns))),
        ("specialist_column", (!is_res_v3).then(|| json!(trace.specialist))),
        ("has_skips", (!is_res_v3).then(|| json!(layout.has_skips(trace.kind)))),
        ("coded_rows_only", (layout.rows == Coverage::Coded).then_some(json!(true))),
        ("cut_short", is_cut_short.then_some(json!(true))),
        ("source", layout.source.as_ref().map(|source| json!(source))),
        ("rival", layout.rival.as_ref().map(|(rival, _)| json!(rival))),
        ("online_before", online.map(|mixers| json!(mixers))),
        ("prize", layout.prize.map(Value::from)),
        ("vouched_columns", (!layout.vouched.is_empty()).then(|| json!(layout.vouched))),
        ("proved", layout.proved.then_some(json!(true))),
        ("slots", trace.meta.slots.as_ref().map(|slots| json!(slots))),
    ];
    for (key, value) in optional.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        manifest[key] = value;
    }
    manifest
}
