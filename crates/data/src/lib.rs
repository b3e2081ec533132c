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
//! The documented items are stable. Hidden ones serve the other `mixtrain` crates, and may change in any release.

mod block;
mod dataset;
mod health;
mod misreading;

#[doc(hidden)]
pub mod compressor;
#[doc(hidden)]
pub mod cost;
#[doc(hidden)]
pub mod layout;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod pack;
#[doc(hidden)]
pub mod seen;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod twin;
#[doc(hidden)]
pub mod verify;
#[doc(hidden)]
pub mod writer;

#[doc(hidden)]
pub use block::check_size;
pub use block::{Block, OnlineLogits, Reading};
pub use dataset::DataSet;
pub use manifest::Split;
pub use mixtrain_runtime::spec::{Column, Role};
pub use mixtrain_support::{Error, Result};
