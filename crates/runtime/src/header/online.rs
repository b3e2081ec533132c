//! What a model's online mixers put into `online.h`.

use super::constants::{array, literal};
use crate::online::Schedule;
use crate::spec::{Atom, Columns, Mixers, Part, Spec};

/// The macros of the interface. `BEFORE` counts the plain mixer too.
pub fn sizes(spec: &Spec) -> [(&'static str, usize); 8] {
    let [last_width, _, after_experts] = spec.online_after_runs(spec.online.after.as_ref());
    let [before_weights, after_weights] = spec.online_weights();
    [
        ("BACKUP_INPUTS", spec.backup_mixer.map_or(0, |_| spec.columns.experts().len())),
        ("BEFORE", spec.online.before.as_ref().map_or(0, Mixers::outputs)),
        ("BEFORE_WEIGHTS", before_weights),
        ("AFTER", spec.online.after.as_ref().map_or(0, |mixers| mixers.selectors.len())),
        ("AFTER_WEIGHTS", after_weights),
        ("AFTER_INPUTS", spec.online_after_inputs()),
        ("LAST_WIDTH", last_width),
        ("AFTER_EXPERTS", after_experts),
    ]
}

fn rates(name: &str, Schedule { last, excess, decay_rows }: Schedule) -> String {
    array(&format!("float mixtrain_{name}_rates"), [last, excess, decay_rows].map(literal), "0")
}

/// A group's selectors, as `mixtrain_selected_predict` reads them, and its rates.
fn group(name: &str, mixers: &Mixers, columns: &Columns, inputs: usize) -> String {
    let source = |part: Part| match part {
        Part::Text(atom) => atom as usize,
        Part::Partial => Atom::COUNT,
        Part::Place => Atom::COUNT + 1,
        Part::Confidence => Atom::COUNT + 2,
        Part::Column(at) => Atom::COUNT + 3 + at,
    };
    let digits = mixers.each(columns).into_iter().flat_map(|mixer| {
        let parts = mixer.parts.into_iter().map(|part| format!("{}u,{}", part.radix(columns), source(part)));
        parts.chain([format!("0,{}", mixer.vectors)])
    });
    array(&format!("unsigned mixtrain_{name}_digits"), digits, "0,0")
        + &rates(name, Schedule::of_selected(mixers, inputs))
}

/// The constants of the code.
pub fn tables(spec: &Spec) -> String {
    let columns = &spec.columns;
    let experts = columns.experts().len();
    let backup = spec.backup_mixer.map(|mixer| format!("#define MIXTRAIN_BACKUP_RATE {}\n", literal(mixer.rate)));
    let before =
        spec.online.before.as_ref().map(|mixers| {
            group("before", mixers, columns, experts) + &rates("plain", Schedule::of_plain(mixers, experts))
        });
    let after = spec.online.after.as_ref().map(|mixers| group("after", mixers, columns, spec.online_after_inputs()));
    [backup, before, after].into_iter().flatten().collect()
}
