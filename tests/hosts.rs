//! The C header inside a program that has its own macros, flags and files.

use mixtrain_runtime::Predictor;

use crate::runtime::golden;
use crate::site::{Site, example, text};

/// Has `a`, which learns, and `b`.
fn site() -> Site {
    let site = Site::empty();
    site.write("a", golden("model-v2-learning-int8").to_bytes());
    site.write("b", golden("model-v1-residual-f16").to_bytes());
    site
}

fn compile(site: &Site, line: &str) {
    let words: Vec<&str> = line.split(' ').chain(["-Wall", "-Wextra", "-Werror"]).collect();
    site.tool(words[0], &words[1..]);
}

/// What a model gives the first bit, when all its logits are 0.
fn first_probability(site: &Site, name: &str) -> u16 {
    let model = site.model(name);
    Predictor::new(&model).unwrap().predict(&vec![0.0; model.columns().len()], 30_000).unwrap()
}

#[test]
#[ignore = "needs gcc and clang"]
fn the_hosts_macros_are_left_alone() {
    let site = site();
    site.json("export a --c-header mixer.h");
    let header = text(&site.read("mixer.h"));
    // Every word in capitals that is not the header's own, in its comments too.
    let words = header.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_free = |word: &&str| {
        word.starts_with(char::is_uppercase) && !word.contains(char::is_lowercase) && !word.starts_with("MIXTRAIN")
    };
    let names: std::collections::BTreeSet<&str> =
        words.filter(is_free).chain(["C", "E", "R", "VECTORS"]).filter(|&word| word != "GCC").collect();
    let macros: String = names.iter().map(|name| format!("#define {name} ]\n")).collect();
    let check = "#if !defined(__FAST_MATH__) || !__FINITE_MATH_ONLY__\n#error lost\n#endif\n";
    site.write("host.c", format!("{macros}#include \"mixer.h\"\n{check}"));
    for compiler in ["gcc", "g++ -x c++", "clang", "clang++ -x c++"] {
        compile(&site, &format!("{compiler} -O2 -ffast-math -c host.c"));
    }
}

#[test]
#[ignore = "needs gcc and clang"]
fn the_host_may_define_any_word_of_the_generated_code() {
    let site = site();
    site.json("export cmix-lex --c-header a.h");
    site.json("export cmix-lex-wide --c-header b.h --c-prefix other");
    site.json("init cmix-neif");
    site.write("c.h", site.says("writer --layout cmix-neif.toml"));
    let code = text(&["a.h", "b.h", "c.h"].map(|name| site.read(name)).concat());
    let kept = "break case char const continue default defined do double else extern float for if inline int long \
                return short signed sizeof static struct switch typedef union unsigned void volatile while \
                and or not new this true false using FILE fputc ftell fwrite";
    let is_free = |word: &&str| {
        let is_ours = ["mixtrain_", "other_", "trace_"].iter().any(|prefix| word.to_lowercase().starts_with(prefix));
        word.starts_with(char::is_alphabetic) && !is_ours && !kept.split_whitespace().any(|own| own == *word)
    };
    let words = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: std::collections::BTreeSet<&str> = words.filter(is_free).collect();
    assert!(names.contains("small") && names.contains("unused") && names.contains("record"));
    let macros: String = names.iter().map(|name| format!("#define {name} 7\n")).collect();
    let checks: String = names.iter().map(|name| format!("#if {name} != 7\n#error lost\n#endif\n")).collect();
    let includes = "#include \"a.h\"\n#include \"b.h\"\n#include \"c.h\"\n";
    site.write(
        "host.c",
        format!("#include <stdio.h>\n{macros}{includes}{checks}void *trace_used = (void *)trace_bit;\n"),
    );
    for compiler in ["gcc", "g++ -x c++", "clang", "clang++ -x c++"] {
        compile(&site, &format!("{compiler} -O1 -march=native -c host.c"));
    }
}

#[test]
#[ignore = "needs gcc and clang"]
fn two_models_need_a_prefix_and_a_state_may_come_from_new() {
    let site = site();
    site.json("export a --c-header a.h --precision int8");
    site.json("export b --c-header b.h");
    site.write(
        "host.cpp",
        "#include <cstdio>\n#include \"a.h\"\n#include \"a.h\"\n#include \"b.h\"\n\
         int main() {\n  float zeros[MIXTRAIN_COLUMNS + SIDE_COLUMNS] = {};\n\
         auto *a = new mixtrain_state(); auto *b = new side_state; mixtrain_init(a); side_init(b);\n\
         auto *copy = new mixtrain_state(*a);\n\
         std::printf(\"%u %u\", mixtrain_predict(copy, zeros, 30000), side_predict(b, zeros, 30000));\n}",
    );
    let clash = site.program("g++").args(["-fsyntax-only", "host.cpp"]).output().unwrap();
    assert!(!clash.status.success() && text(&clash.stderr).contains("--c-prefix"));
    site.json("export b --c-header b.h --c-prefix side");
    for compiler in ["g++", "clang++"] {
        compile(&site, &format!("{compiler} -std=c++14 -O3 -march=native host.cpp -o host"));
        let expected = format!("{} {}", first_probability(&site, "a"), first_probability(&site, "b"));
        assert_eq!(text(&site.tool(site.path("host"), &[])), expected);
    }
    site.refuses("export b --c-header b.h --c-prefix a*/b", &["--c-prefix"]);
}

#[test]
#[ignore = "needs gcc and clang"]
fn the_manuals_coders_share_one_source_file_and_one_state() {
    let site = site();
    site.json("export b --c-header mixer.h --c-source mixer.c");
    let compressor = "#include <cstdio>\nstatic float slots[26]; static unsigned used;\n\
        struct Predictor { float Predict() { return 0; } void Perceive(int) {} } own, *predictor = &own;\n\
        static unsigned Discretize(float) { return 30000; }\n\
        static void Code(int, unsigned p) { used = p; } static int Uncode(unsigned) { return 1; }\n\
        struct Encoder { void Encode(int); }; struct Decoder { int Decode(); };\n";
    let main = "int main() { Start(); Encoder().Encode(1); std::printf(\"%u\", used); return !Decoder().Decode(); }";
    site.write("coders.cpp", format!("{compressor}{}{main}", example("compressor", "cpp")));
    site.write("other.c", "#include \"mixer.h\"\nvoid skip(void) { mixtrain_skip(&mixtrain_mixer, 1); }");
    for [c, cpp] in [["gcc", "g++"], ["clang++ -x c++", "clang++"]] {
        compile(&site, &format!("{c} -Os -c mixer.c other.c"));
        compile(&site, &format!("{cpp} -O3 -ffast-math coders.cpp mixer.o other.o -o host"));
        assert_eq!(text(&site.tool(site.path("host"), &[])), first_probability(&site, "b").to_string());
        assert!(site.read("other.o").len() < 2000);
    }
}
