//! The manifest of a packed trace.

use mixtrain_runtime::spec::Columns;
use serde_json::{Map, Value, json};

use super::Plan;
use super::cut::Receipt;
use crate::manifest::{BIT_ORDER, Half, Split};
use crate::trace::{DEAD_SLOT, RECORD_BYTES, Trace};
use crate::verify::mean_anchors;

fn round(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}

fn half(plan: &Plan, index: usize) -> Half {
    if 2 * plan.start(index) < plan.corpus_bytes { Half::Early } else { Half::Late }
}

fn costs_agree(receipt: &Receipt) -> bool {
    (receipt.stored_bpb - receipt.trace_bpb).abs() < 1e-6
}

fn entry(plan: &Plan, index: usize, receipt: &Receipt) -> Value {
    let (start, end) = (plan.start(index), plan.start(index) + plan.block_bytes);
    json!({
        "id": Plan::id(index),
        "index": index,
        "split": plan.splits[index],
        "byte_start": start,
        "byte_end": end,
        "bit_start": 8 * start,
        "bit_end": 8 * end,
        "ctx_byte_start": start - plan.ctx_bytes,
        "frac": round(start as f64 / plan.corpus_bytes as f64, 6),
        "half": half(plan, index),
        "cmix_bits_per_byte": round(receipt.stored_bpb, 6),
        "cmix_bits_per_byte_trace": round(receipt.trace_bpb, 6),
        "shard_vs_trace_ok": costs_agree(receipt),
        "bytes_shard_ok": receipt.text_ok,
        "labels_msb_first_ok": receipt.labels_ok,
        "lstm_override_rate": round(receipt.overrides as f64 / (8 * plan.block_bytes) as f64, 5),
        "files": receipt.files,
    })
}

fn anchors(plan: &Plan, receipts: &[Receipt], corpus_bpb: Option<f64>) -> Map<String, Value> {
    let costs: Vec<_> =
        (0..receipts.len()).map(|at| (plan.splits[at], half(plan, at), round(receipts[at].stored_bpb, 6))).collect();
    let corpus = [("byte", 1.0), ("bit", 8.0)]
        .map(|(unit, share)| (format!("cmix_full_corpus_bits_per_{unit}"), corpus_bpb.map(|bpb| bpb / share)));
    corpus
        .into_iter()
        .chain(mean_anchors(&costs))
        .map(|(key, value)| (key, json!(value.map(|value| round(value, 6)))))
        .collect()
}

pub fn manifest(trace: &Trace, plan: &Plan, receipts: &[Receipt], corpus_bpb: Option<f64>) -> Value {
    let (columns, blocks) = (trace.columns(), receipts.len());
    let widen = |values: &[f32]| -> Vec<f64> { values.iter().map(|&value| f64::from(value)).collect() };
    let bounds: Vec<f32> = columns.slots.iter().map(|&slot| Columns::bound(slot)).collect();
    let gap = (1..blocks).map(|at| (plan.start(at) - plan.start(at - 1) - plan.block_bytes) as i64).min();
    let clips = |column: usize| receipts.iter().map(|receipt| receipt.clip_counts[column]).sum::<u64>();
    let count = |split: Split, halves: &[Half]| {
        (0..blocks).filter(|&at| plan.splits[at] == split && halves.contains(&half(plan, at))).count()
    };
    let by_split = |value: &dyn Fn(Split) -> Value| -> Map<String, Value> {
        Split::ALL.iter().map(|&split| (split.to_string(), value(split))).collect()
    };
    let mut manifest = json!({
        "dataset": trace.path().file_stem().unwrap_or_default().to_string_lossy(),
        "corpus_bytes": plan.corpus_bytes,
        "trace_format": "res_v3",
        "trace_record_bytes": RECORD_BYTES,
        "bit_order": BIT_ORDER,
        "warmup_bytes": plan.warmup_bytes,
        "n_blocks": blocks,
        "block_bytes": plan.block_bytes,
        "block_bits": 8 * plan.block_bytes,
        "ctx_bytes": plan.ctx_bytes,
        "n_expert_cols": columns.slots.len(),
        "expert_col_to_trace_slot": columns.slots,
        "int8_bounds": widen(&bounds),
        "int8_scales": widen(&columns.scales),
        "dropped_slot": (!columns.slots.contains(&(DEAD_SLOT as u8))).then_some(DEAD_SLOT),
        "blocks": receipts.iter().enumerate().map(|(index, receipt)| entry(plan, index, receipt)).collect::<Value>(),
        "min_gap_bytes": gap,
        "min_gap_excluding_shipped_ctx_bytes": gap.map(|gap| gap - plan.ctx_bytes as i64),
        "int8_clip_counts_per_col": (0..columns.slots.len()).map(clips).collect::<Value>(),
        "total_rows": blocks as u64 * 8 * plan.block_bytes,
        "split_block_counts": by_split(&|split| json!(count(split, &Half::ALL))),
        "split_early_late": by_split(&|split| json!({"early": count(split, &[Half::Early]), "late": count(split, &[Half::Late])})),
        "anchors": anchors(plan, receipts, corpus_bpb),
        "validation": {
            "all_shard_vs_trace_ok": receipts.iter().all(costs_agree),
            "all_bytes_shard_ok": receipts.iter().all(|receipt| receipt.text_ok),
            "all_labels_msb_first_ok": receipts.iter().all(|receipt| receipt.labels_ok),
        },
    });
    if let Some(source) = &trace.meta.source {
        manifest["source"] = json!(source);
    }
    if let Some(slots) = &trace.meta.slots {
        manifest["slots"] = json!(slots);
    }
    manifest
}
