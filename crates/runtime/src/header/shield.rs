//! Keeps the macros of a host program out of generated C. Windows' own headers, for one, define `small` as `char`.

use std::collections::BTreeSet;

/// A host that redefines one of these means the generated code to follow, as with `#define inline __inline`.
const KEYWORDS: &str = "break case char const continue defined do double else extern float for if inline int long return \
                        short signed sizeof static struct switch typedef union unsigned void volatile while";

/// The identifiers of some C, leaving out its comments and strings.
fn identifiers(mut code: &str) -> BTreeSet<&str> {
    let is_word_part = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut found = BTreeSet::new();
    while let Some(first) = code.chars().next() {
        let after =
            |open: usize, close: &str| code[open..].find(close).map_or(code.len(), |at| open + at + close.len());
        let length = match first {
            '"' => after(1, "\""),
            '/' if code.starts_with("/*") => after(2, "*/"),
            '0'..='9' => code.find(|c| !is_word_part(c) && c != '.').unwrap_or(code.len()),
            _ if is_word_part(first) => code.find(|c| !is_word_part(c)).unwrap_or(code.len()),
            _ => first.len_utf8(),
        };
        found.extend(first.is_ascii_alphabetic().then_some(&code[..length]));
        code = &code[length..];
    }
    found
}

/// `code`, with any macro that has the name of one of its identifiers set aside until its end. The names that it
/// shares with its host are left alone, as are those that start with an underscore, which are the compiler's.
pub fn shield(code: &str, is_shared: impl Fn(&str) -> bool) -> String {
    let mut names = identifiers(code);
    names.retain(|&name| !is_shared(name) && !KEYWORDS.split_whitespace().any(|keyword| keyword == name));
    let hide: String = names.iter().map(|name| format!("#pragma push_macro(\"{name}\")\n#undef {name}\n")).collect();
    let restore: String = names.iter().map(|name| format!("#pragma pop_macro(\"{name}\")\n")).collect();
    format!(
        "/* The program's own macros of these names are set aside until the end of this file. */\n{hide}\n{code}\n{restore}"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_code_has_identifiers() {
        let found = super::identifiers("small.f = 0x7fu * 1e-7f + 2.f; /* not this */ _x(\"nor é\", b2);");
        assert_eq!(Vec::from_iter(found), ["b2", "f", "small"]);
    }
}
