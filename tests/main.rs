//! Drives the real program, as one test target so that burn is linked once.
//!
//! Ignored tests need Vulkan, C compilers, Python's `safetensors`, Slurm, or the real recordings, unpacked
//! in the folder that `MIXTRAIN_TRACES` names.

mod bad_input;
mod columns;
mod hosts;
mod layouts;
mod learning;
mod library;
mod miswritten;
mod outputs;
mod shapes;
mod slurm;
mod sweeps;
mod captures;
mod devices;
mod export;
mod first_run;
mod formats;
mod header;
mod honesty;
mod long_runs;
mod mutations;
mod packing;
mod recordings;
mod runtime;
mod scoring;
mod site;
mod training;
