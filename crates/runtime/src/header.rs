//! A model as C: the templates in `header/`, with the model's constants and the user's prefix put in.

mod constants;
mod online;
mod packing;
mod shield;

use mixtrain_support::{Result, ensure};
use sha2::{Digest, Sha256};

pub use self::constants::packed_weight_bytes;
pub use self::shield::shield;
use crate::file::Model;
use crate::spec::{Front, Kind, Online, Spec};

/// What the C names start with, unless the user chooses otherwise.
pub const PREFIX: &str = "mixtrain";

/// The macros in which gcc tells of its floating-point options.
const OPTION_MACROS: [&str; 10] = [
    "__FAST_MATH__",
    "__FINITE_MATH_ONLY__",
    "__ASSOCIATIVE_MATH__",
    "__RECIPROCAL_MATH__",
    "__NO_SIGNED_ZEROS__",
    "__NO_TRAPPING_MATH__",
    "__NO_MATH_ERRNO__",
    "__ROUNDING_MATH__",
    "__OPTIMIZE_SIZE__",
    "__NO_INLINE__",
];

/// A kind of C file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One header with everything. Each file that includes it has its own copy.
    Whole,
    /// A header that only declares.
    Declarations,
    /// The definitions for such a header, and one state.
    Source,
}

impl Form {
    /// Its name in a sentence.
    pub fn name(self) -> &'static str {
        if self == Self::Source { "a C file that `export` wrote" } else { "a header that `export` wrote" }
    }

    fn first_line(self) -> &'static str {
        match self {
            Self::Source => "/* The code and weights of a trained mixer, written by `mixtrain export --c-source`.",
            _ => "/* A trained mixer for a context-mixing compressor, written by `mixtrain export --c-header`.",
        }
    }

    /// Whether a file that starts with `bytes` is of this kind.
    pub fn starts(self, bytes: &[u8]) -> bool {
        bytes.starts_with(self.first_line().as_bytes())
    }
}

/// An upper bound on the bytes of a model's machine code at `-Os`, which tests check.
pub fn instruction_bytes(spec: &Spec) -> usize {
    let features = &spec.features;
    let optional_parts = [
        (!spec.columns.iter().all(|column| column.is_plain()), 800),
        (spec.adapt.is_some(), 3500),
        (spec.selector.sets() > 1, 300),
        (spec.selector.column_name().is_some(), 600),
        (spec.fallback, 500),
        (spec.backup_mixer.is_some(), 150),
        (spec.online != Online::default(), 1400),
        (spec.online.before.is_some(), 600),
        (spec.online.after.is_some(), 300),
        (spec.weight_bits.is_some(), 900),
        (features.place_inputs || features.text_tables() < features.tables.len(), 500),
    ];
    8700 + front_code(&spec.front).1 + optional_parts.iter().filter(|part| part.0).map(|part| part.1).sum::<usize>()
}

/// Estimates the bytes of the code and constants, without the weights, in an object file under xz. The formula is a
/// linear fit to the sizes that gcc and clang give.
pub fn packed_code_bytes(spec: &Spec) -> usize {
    4200 + instruction_bytes(spec) * 2 / 5 + 2 * spec.columns.len()
}

fn layer_code(kind: &Kind) -> &'static str {
    match kind {
        Kind::Dense => include_str!("header/dense.h"),
        Kind::Recurrent => include_str!("header/recurrent.h"),
        Kind::Foreign { .. } => "",
    }
}

/// A front's C code, and the most bytes of machine code that it adds.
fn front_code(front: &Front) -> (&'static str, usize) {
    match front {
        Front::Gates => (include_str!("header/gates.h"), 0),
        Front::Pools(_) => (include_str!("header/pools.h"), 1400),
    }
}

fn code(model: &Model, form: Form) -> String {
    let spec = model.spec();
    let each_macro = |pragma: &str| OPTION_MACROS.map(|name| format!("#pragma {pragma}(\"{name}\")\n")).concat();
    let parts = [
        include_str!("header/strict.h"),
        &constants::tables(model),
        include_str!("header/math.h"),
        include_str!("header/probability.h"),
        include_str!("header/columns.h"),
        include_str!("header/tables.h"),
        include_str!("header/inputs.h"),
        &Kind::NATIVE.each_ref().map(layer_code).concat(),
        if spec.is_integer() { include_str!("header/integer.h") } else { include_str!("header/product.h") },
        if spec.weight_bits.is_some() { include_str!("header/unpack.h") } else { include_str!("header/expand.h") },
        front_code(&spec.front).0,
        include_str!("header/online.h"),
        include_str!("header/network.h"),
        if spec.adapt.is_some() { include_str!("header/learner.h") } else { "" },
        include_str!("header/entries.h"),
    ];
    let (linkage, instance) =
        if form == Form::Whole { ("static ", "") } else { ("", "mixtrain_state mixtrain_mixer;\n\n") };
    let text = format!("\n{}", parts.concat()).replace("@LINKAGE@", linkage).replace("@INSTANCE@", instance);
    text.replace("@PUSH_MACROS@", &each_macro("push_macro")).replace("@POP_MACROS@", &each_macro("pop_macro"))
}

/// The text of a C file whose names start with `prefix`, and whose macros with that in capitals.
pub fn write(model: &Model, form: Form, prefix: &str) -> Result<String> {
    let is_name = prefix.starts_with(|c: char| c.is_ascii_alphabetic())
        && prefix.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_usable = is_name && prefix.len() <= 32;
    ensure!(is_usable, "`c_prefix` must be a letter, and then up to 31 letters, digits and underscores");
    model.spec().check_native()?;
    // The template counts too, since another release may lay out the same model's state differently.
    let template = include_str!("header/interface.h");
    let sizes = constants::sizes(model);
    let identity = Sha256::digest(format!("{} {prefix} {} {template} {sizes}", model.digest(), form == Form::Whole));
    let interface = template
        .replacen(Form::Whole.first_line(), form.first_line(), 1)
        .replace("@SIZES@", &sizes)
        .replace("@DECLARATIONS@", if form == Form::Whole { "" } else { include_str!("header/declarations.h") })
        .replace("@IDENTITY@", &format!("0x{}", hex::encode(&identity[..7])));
    let text = if form == Form::Declarations { interface } else { interface + &code(model, form) };
    let (comment, text) = text.split_once("*/\n").expect("the interface opens with a comment");
    let text = shield(text, |name| name.to_lowercase().starts_with("mixtrain_") || name == "NAMES");
    let text = format!("{comment}*/\n{text}");
    // MIXTRAIN_STRICT_FLAGS describes the compiler and not the model, so it keeps its name under any prefix.
    let rename = |part: &str| {
        let parts = part.split("MIXTRAIN_").map(|part| part.replace("mixtrain_", &format!("{prefix}_")));
        parts.collect::<Vec<_>>().join(&format!("{}_", prefix.to_uppercase()))
    };
    let text = text.split("MIXTRAIN_STRICT_FLAGS").map(rename).collect::<Vec<_>>().join("MIXTRAIN_STRICT_FLAGS");
    let names: Vec<String> = model.columns().iter().map(|name| format!("\"{name}\"")).collect();
    Ok(text.replace("@NAMES@", &names.join(", ")))
}
