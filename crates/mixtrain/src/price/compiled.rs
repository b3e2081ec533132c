//! A model's header, built with the user's compiler, packed by xz, and timed.

use std::path::Path;
use std::process::Command;

use mixtrain_runtime::Model;
use mixtrain_runtime::header::{self, Form};
use mixtrain_runtime::spec::{Columns, Role, Unit};
use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_score::projection::Price;
use mixtrain_support::{At, Error, Result};

use super::sample::Row;

/// What the manual tells an entrant to build with. The user's own flags follow, and so win.
const FLAGS: [&str; 2] = ["-Os", "-march=native"];

/// Runs a program in a folder, and returns what it prints.
fn run(folder: &Path, program: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let name = program.display();
    let failure = |cause: &str| Error::invalid(format!("`cc` needs to run {name}, which failed: {}", cause.trim()));
    let output = Command::new(program).args(arguments).current_dir(folder).output();
    let output = output.map_err(|error| failure(&error.to_string()))?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(&String::from_utf8_lossy(&output.stderr))) }
}

/// What a compressor would pass for a stored row.
fn values(columns: &Columns, quantised: &[i8]) -> impl Iterator<Item = f32> {
    columns[..columns.given()].iter().enumerate().map(|(at, column)| match (column.role, column.field.unit) {
        (Role::Context, _) => columns.integer_at(at).read(quantised) as f32,
        (role, Unit::Probability) if role.is_prediction() => sigmoid(column.dequantise(quantised[at])),
        _ => column.dequantise(quantised[at]),
    })
}

/// The sample as `timer.c` reads it.
fn rows_file(model: &Model, sample: &[Row]) -> Vec<u8> {
    let columns = &model.spec().columns;
    let zeros = vec![0; columns.row_bytes()];
    let mut words = Vec::new();
    for row in sample {
        words.extend(values(columns, row.quantised.as_ref().unwrap_or(&zeros)).map(f32::to_bits));
        words.extend([row.final_p.numerator(model.probability_bits()), row.bit.into(), row.quantised.is_none().into()]);
    }
    words.into_iter().flat_map(u32::to_ne_bytes).collect()
}

/// Builds a model's C files with `compiler`, which may have flags, and times them on a sample.
pub fn measure(model: &Model, sample: &[Row], compiler: &str) -> Result<Price> {
    let words: Vec<&str> = compiler.split_whitespace().collect();
    let (program, own_flags) = words.split_first().ok_or_else(|| Error::invalid("`cc` names no compiler"))?;
    let program =
        if program.contains('/') { std::path::absolute(program).at(program.as_ref())? } else { program.into() };
    let scratch = tempfile::tempdir().at(&std::env::temp_dir())?;
    let folder = scratch.path();
    let source = |form: Form| header::write(model, form, header::PREFIX).map(String::into_bytes);
    let files = [
        ("mixer.h", source(Form::Declarations)?),
        ("mixer.c", source(Form::Source)?),
        ("timer.c", include_bytes!("timer.c").to_vec()),
        ("rows", rows_file(model, sample)),
    ];
    for (name, content) in files {
        std::fs::write(folder.join(name), content).at(folder)?;
    }
    let compile = |arguments: &[&str]| run(folder, &program, &[&FLAGS[..], own_flags, arguments].concat());
    compile(&["-c", "mixer.c", "-o", "mixer.o"])?;
    compile(&["timer.c", "mixer.o", "-o", "timer"])?;
    let packed = run(folder, "xz".as_ref(), &["-9e", "--stdout", "mixer.o"])?;
    let printed = run(folder, &folder.join("timer"), &[&sample.len().to_string()])?;
    let ns_per_bit = String::from_utf8_lossy(&printed).trim().parse().at(&folder.join("timer"))?;
    let weight_bytes = header::packed_weight_bytes(model);
    Ok(Price::new(weight_bytes, packed.len().saturating_sub(weight_bytes), ns_per_bit, Some(compiler.into())))
}
