//! The native kinds of layer in burn's stock operations, a file to each.

mod dense;
mod recurrent;

use std::sync::Arc;

use crate::kind::LayerKind;

/// One for each of `Kind::NATIVE`.
pub fn native() -> Vec<Arc<dyn LayerKind>> {
    vec![Arc::new(dense::Dense), Arc::new(recurrent::Recurrent)]
}
