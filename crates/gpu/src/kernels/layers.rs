//! The activations of the native layers, a file to each kind.
//!
//! ```text
//! activations   sums              [parts, width]   what the layer's matrix gave; their gradient overwrites them
//!               outputs           [width]          and then a strip with the constant 1
//!               output_gradient   [width]          all layers share these strips
//! ```

pub mod dense;
pub mod recurrent;
