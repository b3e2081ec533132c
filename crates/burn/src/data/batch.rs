//! Sequences as tensors.

use burn::data::dataloader::batcher::Batcher;
use burn::tensor::activation::log_sigmoid;
use burn::tensor::{Device, Int, Tensor, TensorData};

use super::sequence::{Part, Sequence};

/// The inputs that mixtrain's own models read: leads, running means and the columns of its contexts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PreparedInputs {
    /// The inputs times `sign`, so that a positive value favours the reference's likelier bit.
    pub inputs: Tensor<3>,
    /// That bit, as +1 or -1. Multiply a correction by it to get a logit of a 1.
    pub sign: Tensor<2>,
    /// The reference, which is the logit that a model corrects: `final_p`'s if it was asked for, else the experts'
    /// mean.
    pub reference: Tensor<2>,
}

/// Some sequences. A tensor is `[sequences, rows]` or `[sequences, rows, values]`, with zeros after a short
/// sequence's end. All of a row but its label is known to a decoder before it decodes that row's bit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Each expert's natural-log logit.
    pub experts: Tensor<3>,
    /// Each side column on a logarithmic scale around its median, from -4 to 4.
    pub sides: Option<Tensor<3>>,
    /// Each context column, as the compressor wrote it.
    pub contexts: Option<Tensor<3, Int>>,
    /// The bytes before the row's own, the latest first.
    pub bytes: Option<Tensor<3, Int>>,
    /// The finished bits of the row's own byte under a leading 1, from 1 to 255.
    pub partial_byte: Option<Tensor<2, Int>>,
    /// The bit's place in its byte, from 0 for the highest.
    pub place: Option<Tensor<2, Int>>,
    /// The logit of `final_p`. It is the compressor's answer, and is there only if asked for.
    pub final_logit: Option<Tensor<2>>,
    /// The columns with the role `final`, which are also there only if the answer was asked for.
    pub final_columns: Option<Tensor<3>>,
    /// mixtrain's own inputs, if asked for.
    pub prepared: Option<PreparedInputs>,
    /// The coded bits, 0 or 1.
    pub labels: Tensor<2>,
    /// 1 for a row that counts, and 0 for padding and a block's warm-up.
    pub mask: Tensor<2>,
}

impl Batch {
    /// The mean cost in nats of the rows that count, given each row's logit of a 1.
    pub fn loss(&self, logits: Tensor<2>) -> Tensor<1> {
        let costs = -log_sigmoid(logits * (self.labels.clone() * 2.0 - 1.0));
        (costs * self.mask.clone()).sum() / self.mask.clone().sum().clamp_min(1.0)
    }
}

/// Makes a [`Batch`] of the items of one data set.
#[derive(Clone, Copy, Debug, Default)]
pub struct SequenceBatcher;

impl Batcher<Sequence, Batch> for SequenceBatcher {
    fn batch(&self, items: Vec<Sequence>, device: &Device) -> Batch {
        let widths = items[0].widths;
        let rows = items[0].padded_rows();
        let gather = |part: Part| {
            let span = widths.span(part);
            let mut values = Vec::with_capacity(items.len() * rows * span.len());
            for row in items.iter().flat_map(|item| item.values.chunks_exact(widths.total())) {
                values.extend_from_slice(&row[span.clone()]);
            }
            (!span.is_empty()).then_some((values, [items.len(), rows, span.len()]))
        };
        let floats = |part: Part| {
            gather(part).map(|(values, shape)| Tensor::<3>::from_data(TensorData::new(values, shape), device))
        };
        let indices = |part: Part| {
            let (values, shape) = gather(part)?;
            let values: Vec<i32> = values.into_iter().map(|value| value as i32).collect();
            Some(Tensor::<3, Int>::from_data(TensorData::new(values, shape), device))
        };
        let float = |part: Part| floats(part).map(|tensor| tensor.squeeze_dim::<2>(2));
        let index = |part: Part| indices(part).map(|tensor| tensor.squeeze_dim::<2>(2));
        let prepared = floats(Part::Prepared).zip(float(Part::Sign)).zip(float(Part::Reference));
        Batch {
            experts: floats(Part::Experts).expect("a data set has an expert"),
            sides: floats(Part::Sides),
            contexts: indices(Part::Contexts),
            bytes: indices(Part::Bytes),
            partial_byte: index(Part::Partial),
            place: index(Part::Place),
            final_logit: float(Part::FinalLogit),
            final_columns: floats(Part::FinalColumns),
            prepared: prepared.map(|((inputs, sign), reference)| PreparedInputs { inputs, sign, reference }),
            labels: float(Part::Label).expect("every row has a label"),
            mask: float(Part::Mask).expect("every row has a mask"),
        }
    }
}
