//! A new kind of layer in one file: a gated linear unit, `silu(A x) * (B x)`, trained through burn.
//!
//! ```sh
//! cargo run --release --example gated -p mixtrain -- DATA RUN [KEY=VALUE]...
//! ```

use mixtrain::burn::nn::Linear;
use mixtrain::burn::tensor::Tensor;
use mixtrain::burn::tensor::activation::silu;
use mixtrain::{Config, Context, EvalOptions, ExportOptions, LayerKind, Split, TrainOptions};

struct Gated;

impl LayerKind for Gated {
    fn name(&self) -> &str {
        "gated"
    }

    /// mixtrain makes these maps, and fits and stores them with the rest of the model.
    fn maps(&self, inputs: usize, width: usize) -> Vec<[usize; 2]> {
        vec![[inputs, width]; 2]
    }

    /// From `[sequences, rows, inputs]` to `[sequences, rows, width]`. A row may depend on earlier rows
    /// of its sequence, and never on later ones, whose inputs hold its bit.
    fn forward(&self, maps: &[Linear], input: Tensor<3>) -> Tensor<3> {
        silu(maps[0].forward(input.clone())) * maps[1].forward(input)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [data, run, settings @ ..] = &words[..] else { return Err("give DATA RUN [KEY=VALUE]...".into()) };
    let mut config = Config::parse("[model]\nlayers = [\"gated:32\", \"recurrent:32\"]")?.data([data]);
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("write a setting as KEY=VALUE")?;
        config = config.set(key, value)?;
    }
    let context = Context::default().with_layer(Gated);
    mixtrain::train(&config, &TrainOptions::new(run), &context)?;

    let mut options = EvalOptions::default();
    options.scope.split = Some(Split::Val);
    println!("{:+.3}% saved on val", mixtrain::evaluate(run, &options, &context)?.summary.saved_percent);

    let mut options = ExportOptions::default();
    options.c_header = Some(format!("{run}/mixer.h").into());
    let refusal = mixtrain::export(run, &options, &context).err().ok_or("the runtime took a layer that it lacks")?;
    println!("It cannot be exported yet: {refusal}");
    Ok(())
}
