//! A user's command, split into words once. Paths are put into those words, so no name is ever split or run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use mixtrain_support::files::stamp;
use mixtrain_support::{Error, Result, bail, ensure};

/// A path that mixtrain fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    Input,
    Output,
    Trace,
    Second,
}

impl Placeholder {
    const ALL: [Self; 4] = [Self::Input, Self::Output, Self::Trace, Self::Second];

    fn spelling(self) -> &'static str {
        ["{input}", "{output}", "{trace}", "{second}"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct CommandLine {
    /// The option that gave it, such as `compressor`.
    pub option: &'static str,
    words: Vec<String>,
}

impl CommandLine {
    /// Splits the value of `option` as a shell would. It must have each of the `needed` placeholders.
    pub fn new(option: &'static str, line: &str, needed: &[Placeholder]) -> Result<Self> {
        let words = shlex::split(line).ok_or_else(|| Error::Invalid(format!("`{option}` has an unclosed quote")))?;
        if let Some(operator) =
            words.iter().find(|word| ["<", ">", ">>", "2>", "|", "&&", ";"].contains(&word.as_str()))
        {
            bail!("`{option}` has {operator}, but no shell runs it; put the command in a script that takes the paths");
        }
        let command = Self { option, words };
        for &placeholder in needed {
            ensure!(command.has(placeholder), "`{option}` needs {} among its arguments", placeholder.spelling());
        }
        Ok(command)
    }

    pub fn has(&self, placeholder: Placeholder) -> bool {
        self.words.iter().skip(1).any(|word| word.contains(placeholder.spelling()))
    }

    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Changes with the program, and with any file among its arguments, such as a dictionary or the program that `env` runs.
    pub fn file_stamps(&self) -> Vec<String> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let folders: Vec<PathBuf> = [".".into()].into_iter().chain(std::env::split_paths(&search_path)).collect();
        let find = |word: &String| folders.iter().map(|folder| folder.join(word)).find(|path| path.is_file());
        self.words.iter().filter_map(|word| stamp(&find(word)?).ok()).collect()
    }

    /// The command, with each placeholder replaced by its path. A path that spells a placeholder stays as it is.
    pub fn with_paths(&self, path_of: impl Fn(Placeholder) -> PathBuf) -> Command {
        let fill = |word: &String| {
            let mut filled = OsString::new();
            for piece in word.split_inclusive('}') {
                let ends_with =
                    |placeholder: Placeholder| Some((piece.strip_suffix(placeholder.spelling())?, placeholder));
                match Placeholder::ALL.into_iter().find_map(ends_with) {
                    Some((before, placeholder)) => {
                        filled.extend([before.into(), path_of(placeholder).into_os_string()])
                    }
                    None => filled.push(piece),
                }
            }
            filled
        };
        let mut command = Command::new(&self.words[0]);
        command.args(self.words[1..].iter().map(fill));
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_within_its_word_whatever_it_spells() {
        let line = CommandLine::new("compressor", "'./my mixer' -4 {input} --to={output},{trace} {x}", &[]).unwrap();
        let command = line.with_paths(|own| if own == Placeholder::Input { "/a b;{trace}" } else { "/c" }.into());
        assert_eq!(command.get_program(), "./my mixer");
        assert_eq!(command.get_args().collect::<Vec<_>>(), ["-4", "/a b;{trace}", "--to=/c,/c", "{x}"]);
    }
}
