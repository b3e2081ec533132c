//! The blocks that a config trains and validates on.

use std::collections::BTreeMap;

use mixtrain_data::{DataSet, Error, Result, Split};
use mixtrain_runtime::Provenance;

use crate::config::Data;

/// Stands for every block that no list names.
const EVERY_BLOCK: &str = "all";

/// Blocks by their index in the manifest.
pub struct Splits {
    /// Those to fit on.
    pub train: Vec<usize>,
    /// Empty in a final fit.
    pub val: Vec<usize>,
    /// The split of each block that the config moved, by id.
    pub moved: BTreeMap<String, String>,
}

impl Splits {
    /// Applies the `[data]` table to a data set.
    pub fn new(data: &DataSet, config: &Data) -> Result<Self> {
        let (blocks, lists) =
            (&data.manifest().blocks, Split::ALL.into_iter().zip([&config.train, &config.val, &config.test]));
        let mut targets = BTreeMap::new();
        for (split, id) in lists.flat_map(|(split, ids)| ids.iter().map(move |id| (split, id.as_str()))) {
            if id != EVERY_BLOCK && !blocks.iter().any(|entry| entry.id == id) {
                return Err(Error::new(
                    data.path(),
                    format!("has no block {id:?}, which data.{split} names; correct the config"),
                ));
            }
            if let Some(other) = targets.insert(id, split).filter(|&other| other != split) {
                return Err(Error::new(
                    data.path(),
                    format!("data.{other} and data.{split} both name {id:?}; keep it in one"),
                ));
            }
        }
        let (mut own, mut moved) = (data.clone(), BTreeMap::new());
        for (index, entry) in blocks.iter().enumerate() {
            if let Some(&split) =
                targets.get(entry.id.as_str()).or(targets.get(EVERY_BLOCK)).filter(|&&split| split != entry.split)
            {
                own.move_block(index, split);
                moved.insert(entry.id.clone(), split.to_string());
            }
        }
        let all = own.require(Some(Split::Train))?;
        let kept = ((all.len() as f64 * config.train_fraction).round() as usize).max(1);
        let is_final_fit = !config.train.is_empty();
        Ok(Self {
            train: (0..kept).map(|at| all[at * all.len() / kept]).collect(),
            val: if is_final_fit { own.indices(Split::Val) } else { own.require(Some(Split::Val))? },
            moved,
        })
    }
}

/// `data` with the splits that a model's config gave it, if it is that model's data set.
pub fn apply_moves(data: &DataSet, provenance: &Provenance) -> DataSet {
    let mut own = data.clone();
    if provenance.dataset_digest == data.digest() {
        for (index, entry) in data.manifest().blocks.iter().enumerate() {
            let is_target = |split: &Split| provenance.moved.get(&entry.id) == Some(&split.to_string());
            own.move_block(index, Split::ALL.into_iter().find(is_target).unwrap_or(entry.split));
        }
    }
    own
}
