//! The smallest mixer: one weight for each expert, trained by burn's own loader and optimiser.
//!
//! ```sh
//! cargo run --release --example linear -p mixtrain -- DATA
//! ```

use mixtrain::burn::data::dataloader::DataLoaderBuilder;
use mixtrain::burn::nn::{Initializer, Linear, LinearConfig};
use mixtrain::burn::optim::{AdamConfig, GradientsParams};
use mixtrain::burn::tensor::Tensor;
use mixtrain::{Batch, BatchOptions, Context, EvalOptions, SequenceBatcher, Split};

/// Each row's logit of a 1.
fn forward(mixer: &Linear, batch: &Batch) -> Tensor<2> {
    mixer.forward(batch.experts.clone()).squeeze_dim(2)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data = std::env::args_os().nth(1).ok_or("give a data set's folder")?;
    let context = Context::default();
    let options = BatchOptions::default();
    let train = mixtrain::sequences(&data, Split::Train, &options, &context)?;
    let device = mixtrain::burn_device(&context)?.autodiff();

    let experts = train.widths().experts;
    let mean = Initializer::Constant { value: 1.0 / experts as f64 };
    let mut mixer = LinearConfig::new(experts, 1).with_bias(false).with_initializer(mean).init(&device);
    let mut optimizer = AdamConfig::new().init();
    let loader = DataLoaderBuilder::new(SequenceBatcher).batch_size(128).shuffle(0).set_device(device).build(train);
    for batch in loader.iter() {
        let batch = batch?;
        let gradients = GradientsParams::from_grads(batch.loss(forward(&mixer, &batch)).backward(), &mixer);
        mixer = optimizer.step(1e-3, mixer, gradients);
    }

    let mut scoring = EvalOptions::default();
    scoring.scope.data = Some(data.into());
    println!("{}", serde_json::to_string(&mixtrain::evaluate_module(&mixer, forward, &options, &scoring, &context)?)?);
    Ok(())
}
