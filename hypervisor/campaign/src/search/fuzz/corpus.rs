// SPDX-License-Identifier: MIT OR Apache-2.0

//! The folder of `--corpus`: one text file for each input, named after its contents.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fclab_util::{input, output};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::search::script::{Script, parse_number, statements};
use crate::{Error, Result};

const EXTENSION: &str = "input";
const FILE_MAX: u64 = 64 << 10;
const FILES_MAX: usize = 100_000;

/// An input, and the number of the state that it starts from.
pub type Stored = (usize, Script);

pub struct Corpus {
    folder: PathBuf,
    /// What was there at the start. None of it is ever removed.
    pub inputs: Vec<Stored>,
    /// The files that this run has made.
    own: BTreeSet<PathBuf>,
}

fn parse(text: &str) -> Result<Stored, String> {
    let mut statements = statements(text).peekable();
    let state = statements.next_if(|it| {
        it.get(..5).is_some_and(|word| word.eq_ignore_ascii_case("state")) && !it.contains('/')
    });
    Ok((state.map_or(Ok(0), |it| parse_number(&it[5..]))?, Script::parse(statements)?))
}

impl Corpus {
    /// Makes the folder if there is none. Files with other extensions are left alone.
    pub fn open(folder: &Path) -> Result<Self> {
        let refuse = |path: &Path, reason: String| {
            Error::Usage(format!("cannot use {path:?} for the corpus: {reason}"))
        };
        let list = || {
            fs::create_dir_all(folder)
                .and_then(|()| fs::read_dir(folder)?.map(|it| Ok(it?.path())).try_collect())
        };
        let paths: Vec<PathBuf> =
            list().map_err(|error: std::io::Error| refuse(folder, error.to_string()))?;
        let is_input = |path: &PathBuf| {
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case(EXTENSION)) && path.is_file()
        };
        let paths = paths.into_iter().filter(is_input).sorted().collect_vec();
        if paths.len() > FILES_MAX {
            return Err(refuse(folder, format!("it has over {FILES_MAX} inputs; remove some")));
        }
        let mut inputs = Vec::new();
        for path in &paths {
            let text = match input::read(path, FILE_MAX) {
                // Another shard has found a better one.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                read => read.map_err(|it| it.to_string()).and_then(|bytes| input::decode(&bytes)),
            };
            inputs
                .push(text.and_then(|it| parse(&it)).map_err(|reason| {
                    refuse(path, format!("{reason}; fix or remove that file"))
                })?);
        }
        Ok(Self { folder: folder.into(), inputs, own: BTreeSet::new() })
    }

    /// Adds `inputs`, and removes those of this run's earlier ones that are not among them.
    pub fn save<'a>(&mut self, inputs: impl Iterator<Item = &'a Stored>) -> Result {
        let mut outdated = self.own.clone();
        for (state, script) in inputs {
            let text = format!("state {state}\n{}\n", script.0.iter().join("\n"));
            let path = self.folder.join(format!("{:016x}.{EXTENSION}", xxh3_64(text.as_bytes())));
            if !outdated.remove(&path) && !path.exists() {
                let written =
                    output::write_cached(&path, text.as_bytes(), 0o666, output::IfExists::Keep);
                written.map_err(output::Error::at(&path))?;
                self.own.insert(path);
            }
        }
        for path in outdated {
            // Whoever has removed it has done the same.
            let _ = fs::remove_file(&path);
            self.own.remove(&path);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The format of the first release that had a fuzzer.
    const VERSION_1: &str = "state 2\np/f shared[0x8] u16 = 7 x3\np/f@1(1+, -1) x9\n";

    #[test]
    fn a_run_removes_only_its_own_files() {
        let folder = tempfile::tempdir().unwrap();
        let names = || fs::read_dir(folder.path()).unwrap().count();
        fs::write(folder.path().join("mine.INPUT"), "\u{feff}p/f(5)\r\n").unwrap();
        fs::write(folder.path().join("README"), "notes").unwrap();
        let (old, new) = (parse(VERSION_1).unwrap(), parse("p/f(6)").unwrap());
        let mut corpus = Corpus::open(folder.path()).unwrap();
        corpus.save([&new, &new].into_iter()).unwrap();
        corpus.save([&old].into_iter()).unwrap();
        assert_eq!(fs::read_to_string(corpus.own.first().unwrap()).unwrap(), VERSION_1);

        let mut corpus = Corpus::open(folder.path()).unwrap();
        corpus.save([].into_iter()).unwrap();
        assert_eq!((corpus.inputs, names()), (vec![old, parse("p/f(5)").unwrap()], 3));
    }
}
