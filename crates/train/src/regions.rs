//! The regions that a column chooses, which are found in the training rows.

use std::collections::BTreeSet;

use mixtrain_runtime::spec::{Column, Selector, Spec};
use mixtrain_support::{Error, Result, bail};

use crate::plan::FeaturePlan;

/// The values that the column of `regions.by` takes on the network's rows, ascending.
pub fn region_values(plans: &[FeaturePlan], spec: &Spec) -> Result<Vec<u64>> {
    let mut values = BTreeSet::new();
    for plan in plans {
        let runs = plan.runs(spec, spec.key_column().as_ref(), 0..plan.block.rows())?;
        values.extend(runs.into_iter().map(|(_, value)| value));
        if values.len() > Selector::MAX_REGIONS {
            let limit = Selector::MAX_REGIONS;
            bail!("the column of regions.by has more values than the limit of {limit} regions");
        }
    }
    let unsigned = |value: i64| {
        u64::try_from(value).map_err(|_| Error::Invalid(format!("the column of regions.by is {value}, below 0")))
    };
    values.into_iter().map(unsigned).collect()
}

/// Refuses a side column for `regions.by` unless each of its int8 values stands for one whole number, so that no two
/// values of the compressor's share a set of weights.
pub fn check_regions_are_distinct(plans: &[FeaturePlan], spec: &Spec) -> Result<()> {
    let Some(own) = &spec.key_column().and_then(|column| column.side) else { return Ok(()) };
    let name = &own.name;
    for FeaturePlan { block, .. } in plans {
        let at = block.columns().find(name).expect("the block was bound when it was planned");
        let coded = (0..block.rows()).filter(|&row| !block.is_skipped(row));
        let stored = &block.columns()[at];
        for quantised in coded.map(|row| block.stored(row..row + 1)[at]).collect::<BTreeSet<i8>>() {
            let value = stored.dequantise(quantised);
            let whole = value.round();
            let is_alone = |column: &Column| {
                [-1.0, 1.0].iter().all(|step| column.quantise(whole + step) != column.quantise(whole))
            };
            if stored.quantise(whole) != quantised || !is_alone(stored) || !is_alone(own) {
                bail!(
                    "regions.by is the side column {name:?}, which is stored too coarsely to tell its values near {value} \
                     apart, or has fractions; record whole numbers with role = \"context\", and pack again"
                );
            }
        }
    }
    Ok(())
}
