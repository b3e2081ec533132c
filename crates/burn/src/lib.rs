//! The engines that run on burn.
