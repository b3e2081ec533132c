//! The kinds of front: how the experts enter the network. A front says which experts get a gate, the mixing weight that
//! the network predicts, and which logit the network corrects if it has no other. It may also have a matrix of its own,
//! whose outputs are further inputs of the first layer, and get a gate each.

mod pools;

use mixtrain_support::Result;
use serde::{Deserialize, Serialize};

pub use self::pools::Pools;
use super::Columns;

/// How a model reads its experts. A file has it under the key `pools`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged, from = "Option<Pools>")]
pub enum Front {
    /// A gate for each expert.
    #[default]
    Gates,
    /// A gate for a few experts, and for each of a few learnt sums of all of them.
    Pools(Pools),
}

impl From<Option<Pools>> for Front {
    fn from(pools: Option<Pools>) -> Self {
        pools.map_or(Self::Gates, Self::Pools)
    }
}

/// The logit that a model corrects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReferenceKind<'a> {
    FinalP,
    /// The last gated column, which is the total of the online mixers before the network.
    Online,
    /// The mean of the gated columns.
    Mean,
    /// The dot product of the front's quantised columns with these integer weights, times this dequantisation scale.
    Weighted(&'a [i16], f32),
}

impl Front {
    /// Whether the expert in this column gets a gate.
    pub(super) fn gates(&self, column: usize) -> bool {
        match self {
            Self::Gates => true,
            Self::Pools(pools) => pools.gated.contains(&column),
        }
    }

    /// The columns that its matrix reads.
    pub fn columns(&self, columns: &Columns) -> Vec<usize> {
        match self {
            Self::Gates => Vec::new(),
            Self::Pools(_) => columns.experts(),
        }
    }

    /// The reference of a model that has neither `final_p` nor online mixers to start from.
    pub fn reference(&self) -> ReferenceKind<'_> {
        match self {
            Self::Gates => ReferenceKind::Mean,
            Self::Pools(pools) => ReferenceKind::Weighted(&pools.reference, pools.unit),
        }
    }

    pub(super) fn shape(&self, columns: &Columns) -> FrontShape {
        let inputs = self.columns(columns).len();
        match self {
            Self::Gates => FrontShape { kind: FrontKind::Gates, inputs, outputs: 0 },
            Self::Pools(pools) => FrontShape { kind: FrontKind::Pools, inputs, outputs: pools.count },
        }
    }

    /// The part of the front on which prepared features depend, for the cache's key. That includes the reference's weights.
    pub(super) fn inputs_alone(&self) -> Self {
        match self {
            Self::Gates => Self::Gates,
            Self::Pools(pools) => Self::Pools(Pools { count: 1, ..pools.clone() }),
        }
    }

    pub(super) fn check(&self, columns: &Columns, gives_reference: bool, hidden_layers: usize) -> Result<()> {
        match self {
            Self::Gates => Ok(()),
            Self::Pools(pools) => pools.check(columns, gives_reference, hidden_layers),
        }
    }
}

/// Which variant of [`Front`] an engine is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrontKind {
    Gates,
    Pools,
}

impl FrontKind {
    /// The name of its matrix in a model file, if it has one.
    pub fn matrix_name(self) -> Option<&'static str> {
        match self {
            Self::Gates => None,
            Self::Pools => Some("pools"),
        }
    }
}

/// What an engine knows of a front.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrontShape {
    pub kind: FrontKind,
    /// The columns that its matrix reads.
    pub inputs: usize,
    /// The values that it adds to the first layer's inputs, and to what the gates multiply.
    pub outputs: usize,
}
