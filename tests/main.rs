//! Drives the real program, as one test target so that burn is linked once.
//!
//! Ignored tests need Vulkan, C compilers, Python's `safetensors`, Slurm, or the real recordings, unpacked
//! in the folder that `MIXTRAIN_TRACES` names.

mod bad_input;
mod bench;
mod captures;
mod coded_rows;
mod columns;
#[cfg(unix)]
mod compressors;
mod devices;
mod export;
mod exported_files;
mod falling_back;
mod false_gains;
mod features;
mod first_run;
mod formats;
mod header;
mod hints;
mod honesty;
mod hosts;
mod layouts;
mod leaks;
mod learning;
mod library;
mod long_runs;
mod made_up;
mod miswritten;
mod modules;
mod mutations;
#[cfg(unix)]
mod online;
mod outputs;
mod packing;
mod pipes;
mod prices;
mod pruning;
mod recordings;
mod resuming;
mod rivals;
mod rounded_weights;
mod runtime;
mod scoring;
mod shapes;
#[cfg(unix)]
mod shared_folders;
mod site;
mod slurm;
mod streams;
mod sure_rows;
mod sweeps;
mod training;
#[cfg(feature = "gpu")]
mod validation;
mod wide;
