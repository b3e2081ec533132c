//! A real trace, written with each of the mistakes that people make, is named for that mistake.

use mixtrain_data::trace::TraceRecord;

use crate::site::{Site, text};

/// A row's `final_p`, bit and slots.
type Row = (u16, bool, [f32; 26]);

fn rewrite(site: &Site, name: &str, change: fn(&[Row], usize) -> Row) {
    let records: Vec<TraceRecord> = bytemuck::pod_collect_to_vec(&site.read("excerpt.res"));
    let rows: Vec<Row> =
        records.iter().map(|own| (own.final_p, own.label() == 1, own.slots.map(|logit| logit.to_f32()))).collect();
    let changed = (0..rows.len()).map(|row| change(&rows, row)).map(|(p, bit, slots)| TraceRecord::new(p, bit, slots));
    site.write(name, bytemuck::cast_slice(&changed.collect::<Vec<_>>()));
}

fn with_slot(row: Row, slot: usize, value: f32) -> Row {
    (row.0, row.1, std::array::from_fn(|at| if at == slot { value } else { row.2[at] }))
}

#[test]
#[ignore = "needs the real recordings"]
fn a_sound_trace_gets_no_warning() {
    let site = Site::real();
    for line in [
        "pack excerpt.res --out data",
        "verify data",
        "inspect excerpt.res",
        "eval cmix-lex --data excerpt.res",
        "eval cmix-lex --data data",
    ] {
        assert!(!text(&site.run(line).stderr).contains("warning"), "{line}: {}", site.says(line));
    }
}

#[test]
#[ignore = "needs the real recordings"]
fn a_mistake_that_would_give_a_false_saving_is_refused() {
    type Change = fn(&[Row], usize) -> Row;
    let cases: [(Change, &str); _] = [
        (|rows, row| ((rows[row].0 >> 4).max(1), rows[row].1, rows[row].2), "12 bits"),
        (|rows, row| ((rows[row].0 >> 1).max(1), rows[row].1, rows[row].2), "15 bits"),
        (|rows, row| (rows[row].0.wrapping_neg(), rows[row].1, rows[row].2), "probability of a 0"),
        (|rows, row| (rows[row.saturating_sub(1)].0, rows[row].1, rows[row].2), "one row late"),
        (
            |rows, row| with_slot(with_slot(with_slot(rows[row], 23, rows[row].2[24]), 24, rows[row].2[25]), 25, 0.0),
            "LSTM in slot 24",
        ),
    ];
    let site = Site::real();
    for (change, cause) in cases {
        rewrite(&site, "wrong.res", change);
        for line in [
            "pack wrong.res --out data",
            "eval cmix-lex --data wrong.res",
            "compare cmix-lex --data wrong.res",
            "inspect wrong.res",
        ] {
            site.refuses(line, &[cause]);
        }
    }
    assert!(!site.path("data").exists());
}

#[test]
#[ignore = "needs the real recordings"]
fn a_miswritten_column_is_named_by_every_reader() {
    type Change = fn(&[Row], usize) -> Row;
    let cases: [(Change, [&str; 2]); _] = [
        (
            |rows, row| with_slot(rows[row], 24, 1.0 / (1.0 + (-rows[row].2[24]).exp())),
            ["lstm", "a probability in place of a logit"],
        ),
        (|rows, row| with_slot(rows[row], 3, rows[row.saturating_sub(1)].2[3]), ["mixer.3", "one row late"]),
        (|rows, row| with_slot(rows[row], 3, -rows[row].2[3]), ["mixer.3", "sign"]),
        (|rows, row| (rows[row].0, rows[row].1, rows[row.saturating_sub(1)].2), ["mixer.0", "one row late"]),
        (
            |rows, row| (rows[row].0, rows[row].1, rows[row].2.map(|logit| logit / std::f32::consts::LN_2)),
            ["mixer.0", "base-2"],
        ),
    ];
    let site = Site::real();
    for (at, (change, words)) in cases.into_iter().enumerate() {
        rewrite(&site, "wrong.res", change);
        site.warns(&format!("pack wrong.res --out {at} --all --splits tvs"), &words);
        site.warns("eval cmix-lex --data wrong.res", &words);
        site.refuses(&format!("verify {at}"), &words);
        let said = text(&site.run(&format!("eval cmix-lex --data {at}")).stderr);
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
    }
    rewrite(&site, "wrong.res", |rows, row| with_slot(rows[row], 9, rows[row].2[9] / std::f32::consts::LN_2));
    site.warns("pack wrong.res --out one", &["mixer.9", "base-2"]);
}
