//! Recordings of a compressor's experts: block data sets, and the traces that they are cut from.
//!
//! ```no_run
//! use mixtrain_data::{DataSet, Split};
//!
//! let data = DataSet::open("blocks".as_ref())?;
//! for block in data.open_blocks(&data.indices(Split::Train))? {
//!     for (row, bit) in block.labels().iter().enumerate() {
//!         let logits: Vec<f32> = block.expert_logits(row).unwrap().collect();
//!         println!("{bit} {logits:?}");
//!     }
//! }
//! # Ok::<(), mixtrain_data::Error>(())
//! ```
//!
//! The items at the crate's root are stable. The modules serve the other `mixtrain` crates, and may change in any
//! release.

mod block;
mod dataset;
mod misreading;

pub mod cost;
pub mod health;
pub mod layout;
pub mod manifest;
pub mod pack;
pub mod seen;
pub mod trace;
pub mod twin;
pub mod verify;
pub mod writer;

pub use block::Block;
pub use block::{Reading, check_size};
pub use dataset::DataSet;
pub use manifest::Split;
pub use mixtrain_runtime::spec::{Column, Role};
pub use mixtrain_support::{Error, Result};
