//! A head of the published shape, from burn's stock layers: a projection to 32, an LSTM of 32 cells that starts afresh
//! every 64 bits, and a correction to the compressor's own logit.
//!
//! ```sh
//! cargo run --release --example lstm -p mixtrain -- DATA [DEVICE]
//! ```
//!
//! `DEVICE` is as for `mixtrain train`. The last line is the JSON of `mixtrain eval`, on the test blocks.

use std::time::Instant;

use mixtrain::burn::data::dataloader::DataLoaderBuilder;
use mixtrain::burn::grad_clipping::GradientClippingConfig;
use mixtrain::burn::nn::{Embedding, EmbeddingConfig, Initializer, Linear, LinearConfig, Lstm, LstmConfig};
use mixtrain::burn::optim::{AdamWConfig, GradientsParams};
use mixtrain::burn::prelude::*;
use mixtrain::burn::tensor::activation::silu;
use mixtrain::{Batch, BatchOptions, Context, EvalOptions, SequenceBatcher, Split, Widths, burn};

const CELLS: usize = 32;
const EMBEDDING_WIDTH: usize = 4;
const EPOCHS: usize = 2;
const BATCH_SEQUENCES: usize = 64;
const LEARNING_RATE: f64 = 5e-3;

#[derive(Module, Debug)]
struct Head {
    last_byte: Embedding,
    projection: Linear,
    lstm: Lstm,
    output: Linear,
}

impl Head {
    fn new(widths: Widths, device: &Device) -> Self {
        let small = Initializer::Normal { mean: 0.0, std: 0.1 };
        Self {
            last_byte: EmbeddingConfig::new(256, EMBEDDING_WIDTH).with_initializer(small).init(device),
            projection: LinearConfig::new(widths.prepared + EMBEDDING_WIDTH, CELLS).init(device),
            lstm: LstmConfig::new(CELLS, CELLS, true).init(device),
            // An untrained head then gives the compressor's own answer.
            output: LinearConfig::new(CELLS, 1).with_initializer(Initializer::Zeros).init(device),
        }
    }

    /// Each row's logit of a 1.
    fn forward(&self, batch: &Batch) -> Tensor<2> {
        let prepared = batch.prepared.clone().expect("main asks for the prepared inputs");
        let bytes = batch.bytes.clone().expect("main has seen that there is text");
        let last_byte = self.last_byte.forward(bytes.narrow(2, 0, 1).squeeze_dim(2));
        let projected = silu(self.projection.forward(Tensor::cat(vec![prepared.inputs, last_byte], 2)));
        let (hidden, _) = self.lstm.forward(projected, None);
        prepared.reference + prepared.sign * self.output.forward(hidden).squeeze_dim(2)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut words = std::env::args().skip(1);
    let data = words.next().ok_or("give DATA [DEVICE]")?;
    let mut context = Context::default();
    context.device = words.next().as_deref().unwrap_or("auto").parse()?;
    let mut options = BatchOptions::default();
    options.answer = true;
    options.prepared = true;
    let train = mixtrain::sequences(&data, Split::Train, &options, &context)?;
    if train.widths().bytes == 0 {
        return Err("this head reads the text, and these rows spell none".into());
    }

    let device = mixtrain::burn_device(&context)?.autodiff();
    device.seed(0);
    let mut head = Head::new(train.widths(), &device);
    let mut optimizer = AdamWConfig::new().with_grad_clipping(Some(GradientClippingConfig::Norm(1.0))).init();
    let loader =
        DataLoaderBuilder::new(SequenceBatcher).batch_size(BATCH_SEQUENCES).shuffle(0).set_device(device).build(train);
    let steps = EPOCHS * loader.num_items().div_ceil(BATCH_SEQUENCES);
    let mut steps_left = steps;
    for epoch in 1..=EPOCHS {
        let start = Instant::now();
        for batch in loader.iter() {
            let batch = batch?;
            let gradients = GradientsParams::from_grads(batch.loss(head.forward(&batch)).backward(), &head);
            head = optimizer.step(LEARNING_RATE * steps_left as f64 / steps as f64, head, gradients);
            steps_left -= 1;
        }
        let rows = loader.num_items() * options.sequence_rows;
        eprintln!("epoch {epoch}: {:.0} rows a second", rows as f64 / start.elapsed().as_secs_f64());
    }

    let mut scoring = EvalOptions::default();
    scoring.scope.data = Some(data.into());
    let score = mixtrain::evaluate_module(&head, Head::forward, &options, &scoring, &context)?;
    eprintln!("{:+.3}% saved with {} weights", score.summary.saved_percent, score.parameters);
    println!("{}", serde_json::to_string(&score)?);
    Ok(())
}
