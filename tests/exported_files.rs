//! The files of one export: their precision, that they belong together, and where they go.

use crate::runtime::golden;
use crate::site::{Site, list, number, text};

/// Has the int8 model `a` and the f16 model `b`.
fn site() -> Site {
    let site = Site::empty();
    site.write("a", golden("model-v2-learning-int8").to_bytes());
    site.write("b", golden("model-v1-residual-f16").to_bytes());
    site
}

#[test]
fn a_file_keeps_its_precision() {
    let site = site();
    for name in ["a", "b"] {
        site.json(&format!("export {name} --out copy"));
        assert!(site.read("copy") == site.read(name));
    }
    assert_eq!(site.json("export a --out copy --set adapt.rate=0")["precision"], "int8");
    assert_eq!(site.json("export a --out copy --precision f32")["precision"], "f32");
}

#[test]
fn a_run_is_priced_as_what_export_writes() {
    let site = Site::trained();
    let exported = site.json("export run --out file");
    let bytes: f64 = list(&exported["families"]).iter().map(|family| number(&family["bytes"])).sum();
    let [run, file] = ["run", "file --data data"].map(|model| site.json(&format!("eval {model}"))["projection"].take());
    assert!((0.75..1.0).contains(&(number(&run["weight_bytes"]) / bytes)));
    assert_eq!(run["net_bytes"], file["net_bytes"]);
}

#[test]
fn an_export_that_fails_changes_no_file() {
    let site = site();
    site.json("export a --out m --c-header m.h --c-source m.c");
    let files = || ["m", "m.h", "m.c"].map(|name| site.read(name));
    let before = files();
    site.refuses("export b --out m --c-header m.h --c-source a/m.c", &["a"]);
    // The model and the header fit under this limit on file sizes, and the source does not.
    let output = site.run_after("trap '' XFSZ; ulimit -f 32", "export b --out m --c-header m.h --c-source m.c");
    assert!(text(&output.stderr).contains("m.c: cannot write"), "{}", text(&output.stderr));
    assert!(files() == before);
}

#[test]
#[ignore = "needs gcc and clang"]
fn a_header_links_only_with_its_own_source() {
    let site = site();
    site.json("export a --c-header a.h --c-source a.c");
    site.json("export b --c-header b.h --c-source b.c");
    site.write("host.c", "#include \"a.h\"\nint main(void) { mixtrain_init(&mixtrain_mixer); return 0; }");
    for compiler in ["gcc", "clang"] {
        site.tool(compiler, &["host.c", "a.c", "-Wl,--gc-sections"]);
        let mismatched = site.program(compiler).args(["host.c", "b.c", "-Wl,--gc-sections"]).output().unwrap();
        assert!(!mismatched.status.success() && text(&mismatched.stderr).contains("mixtrain_init_of_model_"));
    }
}

#[test]
#[ignore = "needs gcc and clang"]
fn clang_stops_on_a_target_where_it_ignores_float_control() {
    let site = site();
    site.json("export a --c-header mixer.h");
    // Whichever clang is installed stands in for a late one, which the header trusts on other targets.
    let late = ["-U__clang_major__", "-D__clang_major__=19", "-w", "-fsyntax-only", "-x", "c", "mixer.h"];
    site.tool("clang", &[&late[..], &["--target=x86_64-linux-gnu"]].concat());
    for target in ["--target=wasm32", "--target=armv7-linux-gnueabihf"] {
        let output = site.program("clang").args(late).arg(target).output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains("-DMIXTRAIN_STRICT_FLAGS"), "{target}");
        site.tool("clang", &[&late[..], &[target, "-DMIXTRAIN_STRICT_FLAGS"]].concat());
    }
}

#[test]
fn a_file_on_standard_output_has_no_summary_after_it() {
    let site = Site::trained();
    for line in ["export run --out", "export run --json --c-header", "init --out"] {
        site.says(&format!("{line} file"));
        let piped = site.run(&format!("{line} /dev/stdout"));
        assert!(piped.status.success() && piped.stdout == site.read("file") && !piped.stderr.is_empty(), "{line}");
        let redirected = site.run_after("exec >redirected", &format!("{line} /dev/stdout"));
        assert!(site.read("redirected") == site.read("file") && redirected.stderr == piped.stderr, "{line}");
        std::fs::remove_file(site.path("file")).unwrap();
    }
    assert!(text(&site.run("compare run --html /dev/stdout").stdout).trim_end().ends_with("</html>"));
}
