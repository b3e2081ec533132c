//! The data sets of a config, and the blocks that it trains and validates on.

use std::collections::BTreeMap;

use mixtrain_data::manifest::Manifest;
use mixtrain_data::{DataSet, Split};
use mixtrain_runtime::file::Provenance;
use mixtrain_support::{Error, Result, bail_at, ensure_at};

use crate::config::{Config, Data};

/// In `data.train`, `data.val` or `data.test`, this id stands for every block that those lists do not name.
const EVERY_BLOCK: &str = "all";

/// One data set, with blocks by their index in its manifest.
#[derive(Clone)]
pub struct Set {
    /// The data set.
    pub data: DataSet,
    /// The blocks to fit on.
    pub train: Vec<usize>,
    /// The blocks to validate on. A fit on every block has none, and an in-sample fit has its training blocks.
    pub val: Vec<usize>,
    /// The split of each block that the config moved, by id.
    pub moved: BTreeMap<String, String>,
}

/// The split of each block id in `data.train`, `data.val` and `data.test`. The ids must be those of `data`.
fn targets<'a>(data: &DataSet, config: &'a Data) -> Result<BTreeMap<&'a str, Split>> {
    let lists = Split::ALL.into_iter().zip([&config.train, &config.val, &config.test]);
    let mut targets = BTreeMap::new();
    for (split, id) in lists.flat_map(|(split, ids)| ids.iter().map(move |id| (split, id.as_str()))) {
        let is_known = id == EVERY_BLOCK || data.manifest().blocks.iter().any(|entry| entry.id == id);
        ensure_at!(is_known, data.path(), "has no block {id:?}, which data.{split} names; correct the config");
        if let Some(other) = targets.insert(id, split).filter(|&other| other != split) {
            bail_at!(data.path(), "data.{other} and data.{split} both name {id:?}; keep it in one");
        }
    }
    Ok(targets)
}

impl Set {
    fn new(data: DataSet, config: &Data, targets: &BTreeMap<&str, Split>) -> Self {
        let mut own = data.clone();
        let mut moved = BTreeMap::new();
        let blocks = &data.manifest().blocks;
        for (index, entry) in blocks.iter().enumerate() {
            let target = targets.get(entry.id.as_str()).or(targets.get(EVERY_BLOCK));
            if let Some(&split) = target.filter(|&&split| split != entry.split) {
                own.move_block(index, split);
                moved.insert(entry.id.clone(), split.to_string());
            }
        }
        let [start, end] = config.within.unwrap_or([0, u64::MAX]);
        let within = |split: Split| -> Vec<usize> {
            own.indices(split).into_iter().filter(|&index| (start..end).contains(&blocks[index].byte_start)).collect()
        };
        let all = within(Split::Train);
        let val = within(Split::Val);
        let kept = ((all.len() as f64 * config.train_fraction).round() as usize).max(1).min(all.len());
        Self { train: (0..kept).map(|at| all[at * all.len() / kept]).collect(), val, moved, data }
    }

    /// The data set, with each block in the split that the config gives it.
    pub fn moved_data(&self) -> DataSet {
        with_moves(&self.data, &self.moved)
    }

    /// Opens the sets of a config, in its order.
    pub fn open_all(config: &Config) -> Result<Vec<Self>> {
        let data = &config.data;
        if !config.train.in_sample {
            return Self::open_splits(data);
        }
        let problem = "train.in_sample scores the blocks that it trains on; leave out data.val and `val_data`";
        ensure_at!(data.val.is_empty() && data.val_only.is_empty(), "the config".as_ref(), "{problem}");
        let sets = Self::open_splits(&Data { train: vec![EVERY_BLOCK.into()], ..data.clone() })?;
        Ok(sets.into_iter().map(|set| Self { val: set.train.clone(), ..set }).collect())
    }

    /// Opens the sets of a `[data]` table. Block ids there are those of the first.
    fn open_splits(config: &Data) -> Result<Vec<Self>> {
        let unnamed = || Error::file("the config".as_ref(), "names no data set; give `data`, or set data.path");
        let first = DataSet::open(config.path.as_ref().ok_or_else(unnamed)?)?;
        let mut targets = targets(&first, config)?;
        let mut sets = vec![Self::new(first, config, &targets)];
        targets.retain(|&id, _| id == EVERY_BLOCK);
        for path in &config.more {
            sets.push(Self::new(DataSet::open(path)?, config, &targets));
        }
        for path in &config.val_only {
            sets.push(Self { train: Vec::new(), ..Self::new(DataSet::open(path)?, config, &BTreeMap::new()) });
        }
        for (at, Self { data, .. }) in sets.iter().enumerate() {
            let is_new = sets[..at].iter().all(|earlier| earlier.data.digest() != data.digest());
            ensure_at!(is_new, data.path(), "is the same data set as an earlier one; name each once");
        }
        // A pipe cannot be packed again, and may have ended before it had a block to spare for `val`.
        let first = sets[0].data.manifest();
        let has_none_to_spare = first.cut_short || first.blocks.len() == 1;
        let may_lack_val = !config.train.is_empty() || config.within.is_some() || has_none_to_spare;
        let lacks = |blocks: fn(&Self) -> &[usize]| sets.iter().all(|set| blocks(set).is_empty());
        let place = config.within.map_or(String::new(), |[start, _]| format!(" in the region from byte {start}"));
        for (split, is_empty) in [("train", lacks(|set| &set.train)), ("val", lacks(|set| &set.val) && !may_lack_val)] {
            let cure = "give it a block, or use another split";
            ensure_at!(!is_empty, sets[0].data.path(), "the {split} split is empty{place}; {cure}");
        }
        Ok(sets)
    }
}

/// The manifests of some sets, in order.
pub fn manifests(sets: &[Set]) -> Vec<&Manifest> {
    sets.iter().map(|set| set.data.manifest()).collect()
}

/// `data` with some blocks in other splits, by their ids.
fn with_moves(data: &DataSet, moved: &BTreeMap<String, String>) -> DataSet {
    let mut own = data.clone();
    for (index, entry) in data.manifest().blocks.iter().enumerate() {
        let is_target = |split: &Split| moved.get(&entry.id) == Some(&split.to_string());
        own.move_block(index, Split::ALL.into_iter().find(is_target).unwrap_or(entry.split));
    }
    own
}

/// `data` with the splits that a model's config gave it, if it is that model's data set.
pub fn apply_moves(data: &DataSet, provenance: &Provenance) -> DataSet {
    if provenance.dataset_digest == data.digest() { with_moves(data, &provenance.moved) } else { data.clone() }
}
