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
    if layout.rival.is_some() {
        4
    } else if streams > 1
        || !trace.kind.is_text()
        || !layout.final_p.bits.is_narrow()
        || layout.columns.iter().any(is_new)
    {
        3
    } else if !layout.is_res_v3() || !plan.ranges.is_empty() || plan.first_byte < plan.ctx_bytes {
        2
    } else {
        1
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

fn anchors(plan: &PackPlan, halves: &[Half], receipts: &[Receipt], corpus_bpb: Option<f64>) -> Map<String, Value> {
    let costs: Vec<_> =
        (0..receipts.len()).map(|at| (plan.splits[at], halves[at], round(receipts[at].stored_bpb, 6))).collect();
    let entries = Anchors::new(corpus_bpb, &costs).entries().into_iter();
    entries.map(|(key, value)| (key, json!(value.map(|value| round(value, 6))))).collect()
}

pub fn manifest(&Contents { trace, streams, ref plan, receipts, bits, is_cut_short }: &Contents) -> Value {
    let offsets = corpus_offsets(plan, streams);
    let halves: Vec<Half> = offsets.iter().map(|&offset| Half::of(offset, plan.corpus_bytes)).collect();
    let columns = trace.columns();
    let blocks = receipts.len();
    let each = |value: fn(&Column) -> f32| -> Vec<f64> { columns.iter().map(|column| value(column).into()).collect() };
    let is_res_v3 = trace.layout.is_res_v3();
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
    let mut manifest = json!({
        "dataset": trace.path().file_stem().unwrap_or_default().to_string_lossy(),
        "corpus_bytes": plan.corpus_bytes,
        "stream_start_hashes": if let [only] = streams { &only.identity.hashes[..] } else { &[] },
        "trace_format": if is_res_v3 { RES_V3 } else { "layout" },
        "trace_record_bytes": trace.layout.record_bytes,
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
        "anchors": anchors(plan, &halves, receipts, bits.map(|bits| bits / plan.corpus_bytes as f64)),
        "validation": {
            "all_shard_vs_trace_ok": receipts.iter().all(costs_agree),
            "all_bytes_shard_ok": receipts.iter().all(|receipt| receipt.text_ok),
            "all_labels_msb_first_ok": receipts.iter().all(|receipt| receipt.labels_ok),
        },
    });
    let version = format_version(trace, streams.len(), plan);
    if version > 1 {
        manifest["format_version"] = json!(version);
    }
    if version > 2 {
        manifest["streams"] = json!(streams);
        manifest["lacks_text"] = json!(!trace.kind.is_text());
        manifest["probability_bits"] = json!(trace.layout.final_p.bits);
    }
    if !is_res_v3 {
        manifest["named_columns"] = json!(columns);
        manifest["specialist_column"] = json!(trace.specialist);
        manifest["has_skips"] = json!(trace.layout.has_skips(trace.kind));
    }
    if trace.layout.rows == Coverage::Coded {
        manifest["coded_rows_only"] = json!(true);
    }
    if is_cut_short {
        manifest["cut_short"] = json!(true);
    }
    if let Some(source) = &trace.layout.source {
        manifest["source"] = json!(source);
    }
    if let Some((rival, _)) = &trace.layout.rival {
        manifest["rival"] = json!(rival);
    }
    if let Some(prize) = trace.layout.prize {
        manifest["prize"] = json!(prize);
    }
    if !trace.layout.vouched.is_empty() {
        manifest["vouched_columns"] = json!(trace.layout.vouched);
    }
    if let Some(slots) = &trace.meta.slots {
        manifest["slots"] = json!(slots);
    }
    manifest
}
