//! What burn's stock autodiff and AdamW make of a fixture, from the bit-exact runtime's inputs.

use burn::module::{Module, Param};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::{Device, Tensor, TensorData};
use mixtrain_runtime::layout::{SEQUENCE_ROWS, padded};
use mixtrain_runtime::precision::Precision;
use mixtrain_runtime::{Model, Predictor, Provenance};
use mixtrain_simd::Dropout;

use super::fixture::Fixture;
use crate::reference::{Batch, Mixer};
use crate::schedule::Schedule;

pub const DROPOUT: Dropout = Dropout { key: 0xffff_ff00, rate: 0.25 };

/// A row's inputs, leads, margin and side.
type Row = [Vec<f32>; 4];

pub fn model(fixture: &Fixture) -> Model {
    Model::new(&fixture.spec, &fixture.weights, Precision::F32, &Provenance::default()).unwrap()
}

/// The rows of every sequence; a short one is filled up with zeros.
fn rows(fixture: &Fixture) -> Vec<Row> {
    let (mut predictor, mut rows) = (Predictor::new(&model(fixture)), Vec::<Row>::new());
    for block in fixture.blocks.iter().map(|prepared| &prepared.block) {
        predictor.prime(block.context());
        for (row, &label) in block.labels().iter().enumerate() {
            predictor.predict(&block.logits(row).collect::<Vec<_>>(), block.final_p()[row]);
            let (inputs, history) = predictor.inputs();
            let side = history.reference().sign * (2.0 * f32::from(label) - 1.0);
            rows.push([
                inputs.to_vec(),
                history.leads()[..fixture.layout.experts.len()].to_vec(),
                vec![history.reference().margin],
                vec![side],
            ]);
            predictor.update(label == 1);
        }
        rows.resize(rows.len().next_multiple_of(SEQUENCE_ROWS), rows[0].each_ref().map(|part| vec![0.0; part.len()]));
    }
    rows
}

/// A batch's summed loss, and its gradient.
pub fn gradient(fixture: &Fixture, weights: &[f32], ids: &[u32], dropout: Dropout) -> (f64, Vec<f32>) {
    let (device, rows, width) = (Device::flex().autodiff(), rows(fixture), fixture.layout.width.max(1));
    let tensor = |values: Vec<f32>| {
        let shape = [ids.len(), SEQUENCE_ROWS, values.len() / (ids.len() * SEQUENCE_ROWS)];
        Tensor::<3>::from_data(TensorData::new(values, shape), &device)
    };
    let picked = || ids.iter().flat_map(|&id| &rows[id as usize * SEQUENCE_ROWS..][..SEQUENCE_ROWS]);
    let [inputs, leads, margin, side] =
        [0, 1, 2, 3].map(|part| tensor(picked().flat_map(|row| row[part].clone()).collect()));
    let units =
        (0..ids.len() * SEQUENCE_ROWS).flat_map(|row| (0..width).map(move |unit| (row * padded(width) + unit) as u32));
    let mask = tensor(
        units.map(|unit| f32::from(Dropout::keeps(dropout.key, dropout.threshold(), unit)) * dropout.gain()).collect(),
    );
    let mixer = Mixer::new(&fixture.layout, weights, &device);
    let loss = mixer.loss(&Batch { inputs, leads, margin, side, mask });
    let gradient = mixer.flat(&fixture.layout, Some(&loss.backward()));
    (loss.into_data().try_into_vec::<f32>().unwrap()[0].into(), gradient)
}

#[derive(Module, Debug)]
struct Flat {
    weights: Param<Tensor<1>>,
}

/// The weights after a schedule's steps within one epoch, under burn's clipping and AdamW.
pub fn adamw(fixture: &Fixture, schedule: &Schedule) -> Vec<f32> {
    let (plain, first) = (Device::flex(), schedule.update(0, 1));
    let tensor = |values: &[f32], device: &Device| {
        Tensor::<1>::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
    };
    let values = |flat: &Flat| flat.weights.val().into_data().try_into_vec::<f32>().unwrap();
    let mut flat = Flat { weights: Param::from_tensor(tensor(&fixture.weights, &plain.clone().autodiff())) };
    let config = AdamWConfig::new().with_epsilon(1e-8).with_beta_1(first.betas[0]).with_beta_2(first.betas[1]);
    let clipping = burn::optim::grad_clipping::GradientClippingConfig::Norm(first.clip);
    let mut optimizer = config.with_weight_decay(first.weight_decay).with_grad_clipping(Some(clipping)).init();
    for (step, ids) in schedule.order(0).chunks(schedule.batch).enumerate() {
        let update = schedule.update(step, fixture.corpus().rows(ids));
        let (mut gradients, summed) =
            (GradientsParams::new(), gradient(fixture, &values(&flat), ids, schedule.dropout(step)).1);
        gradients.register(flat.weights.id, tensor(&summed, &plain) * update.gradient_scale);
        flat = optimizer.step(f64::from(update.rate), flat, gradients);
    }
    values(&flat)
}

/// How far each weight has moved from the fixture's.
pub fn movement(fixture: &Fixture, weights: &[f32]) -> Vec<f32> {
    weights.iter().zip(&fixture.weights).map(|(now, start)| now - start).collect()
}

/// Holds probabilities to the runtime's, which adds in another order, to within a count.
#[track_caller]
pub fn assert_probabilities(fixture: &Fixture, found: &[u16]) {
    let expected = mixtrain_score::replay::probabilities(&model(fixture), &fixture.blocks[1].block);
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(found, expected)| found.abs_diff(expected) <= 1), "{}", fixture.name);
}
