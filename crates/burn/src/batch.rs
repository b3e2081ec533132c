//! Tiles as burn's tensors.

use burn::tensor::{Device, Tensor, TensorData};
use mixtrain_cpu::Inputs;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::lanes::padded;
use mixtrain_train::Dropout;
use mixtrain_train::prepared::Source;
use mixtrain_train::tile::{TILE_ROWS, TileShape};
use rayon::prelude::*;

/// Some sequences. Every tensor is `[sequences, sequence_rows, values]`, with zeros after a short sequence's end.
pub struct Batch {
    pub inputs: Tensor<3>,
    /// What each gate multiplies.
    pub leads: Tensor<3>,
    /// The reference's logit times its sign.
    pub margin: Tensor<3>,
    /// The bit that the reference favours, as +1 or -1.
    pub sign: Tensor<3>,
    /// The bit, as +1 or -1.
    pub bit: Tensor<3>,
    /// The quantised columns that the front reads, if any. `inputs` and `leads` leave room for its outputs.
    pub front_columns: Option<Tensor<3>>,
    /// What dropout multiplies the first layer's outputs by.
    pub mask: Option<Tensor<3>>,
}

impl Batch {
    /// From each sequence's tiles. `slot` is the first one's place in its batch, for dropout.
    pub fn new(shape: &Shape, sequences: &[Source], slot: usize, dropout: Dropout, device: &Device) -> Self {
        let tiles = TileShape::new(shape);
        let rows = shape.sequence_rows;
        let widths = [shape.inputs(), shape.gates(), 1, 1, 1, shape.front.inputs];
        let unpack = |made: &mut Inputs, source: &Source| {
            let mut parts = widths.map(|width| Vec::with_capacity(rows * width));
            let mut quantised = vec![0; shape.front.inputs];
            for tile in tiles.read(source.words) {
                made.fill(shape, &tile);
                let [inputs, leads, margin, sign, bit, front_columns] = &mut parts;
                for row in 0..tile.rows {
                    inputs.extend_from_slice(&made.inputs[row * made.input_stride..][..shape.inputs()]);
                    leads.extend_from_slice(&made.leads[row * made.lead_stride..][..shape.gates()]);
                    if let Some(&number) = tile.numbers.get(row) {
                        source.front_columns.read(number, &mut quantised);
                        front_columns.extend(quantised.iter().copied().map(f32::from));
                    }
                    margin.push(made.margin[row]);
                    sign.push(made.sign[row]);
                    bit.push(if tile.labels[row] == 0 { -1.0 } else { 1.0 });
                }
            }
            parts.iter_mut().zip(widths).for_each(|(part, width)| part.resize(rows * width, 0.0));
            parts
        };
        let unpacked: Vec<[Vec<f32>; 6]> = sequences.par_iter().map_init(|| Inputs::new(shape), unpack).collect();
        let tensor = |values: Vec<f32>, width| {
            Tensor::from_data(TensorData::new(values, [sequences.len(), rows, width]), device)
        };
        let joined = |part: usize| {
            tensor(unpacked.iter().map(|parts| &parts[part][..]).collect::<Vec<_>>().concat(), widths[part])
        };
        let front_columns = (shape.front.inputs > 0).then(|| joined(5));
        let [inputs, leads, margin, sign, bit] = std::array::from_fn(joined);
        let mask = shape.layers.first().filter(|_| dropout.rate > 0.0).map(|layer| {
            let threshold = dropout.threshold();
            let gain = dropout.gain();
            let starts = (slot..slot + sequences.len()).map(|sequence| sequence * tiles.tiles * TILE_ROWS);
            let rows = starts.flat_map(|start| start..start + rows).map(|row| row * padded(layer.width));
            let units = rows.flat_map(|start| start..start + layer.width);
            let factors =
                units.map(|unit| if Dropout::keeps(dropout.key, threshold, unit as u32) { gain } else { 0.0 });
            tensor(factors.collect(), layer.width)
        });
        Self { inputs, leads, margin, sign, bit, front_columns, mask }
    }
}
