// SPDX-License-Identifier: MIT OR Apache-2.0
//! The results file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::error::Category;

use crate::{Error, Results, engine, rounds, secrets, unit};

/// The file that holds everything.
pub const JSON_FILE: &str = "results.json";
/// The summary for spreadsheets. fclab never reads it.
pub const CSV_FILE: &str = "results.csv";
/// Larger files are refused. This is room for some three million samples.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

const SCHEMA: u64 = 1;
const KIND: &str = "bench-results";

#[derive(Serialize)]
struct Document<'a> {
    schema: u64,
    kind: &'a str,
    #[serde(flatten)]
    results: &'a Results,
}

#[derive(Deserialize)]
struct Header {
    schema: Option<Value>,
    kind: Option<String>,
}

impl Results {
    /// Reads a results file, or the one in a folder. Unknown keys are ignored, and values of
    /// `--env` are concealed.
    ///
    /// A folder without one may hold repeated runs of one build in `1/`, `2/` and so on. They are
    /// read as one, in which each run counts as a boot.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let file = if path.is_dir() { path.join(JSON_FILE) } else { path.to_owned() };
        if !file.exists() && path.join("1").is_dir() {
            rounds::load(path)
        } else {
            Self::read(file)
        }
    }

    pub(crate) fn read(path: PathBuf) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::Read { path: path.clone(), cause })?;
        let damaged = |problem| Error::Damaged { path: path.clone(), problem };

        let text = decode(&bytes).map_err(damaged)?;
        let header: Header = parse(text).map_err(damaged)?;
        if let Some(kind) = header.kind.filter(|kind| kind != KIND) {
            return Err(damaged(format!("its kind is {kind:?}, not {KIND:?}")));
        }
        match header.schema.and_then(|schema| schema.as_u64()) {
            Some(SCHEMA) => {}
            Some(schema @ 2..) => return Err(Error::Newer { path, schema }),
            _ => return Err(damaged("it has no \"schema\": 1".into())),
        }
        let mut results: Self = parse(text).map_err(damaged)?;
        secrets::conceal_in_file(&mut results);
        results.check().map_err(damaged)?;
        for result in results.results.iter_mut().filter(|result| result.unit != unit::RATIO) {
            result.emulated |=
                engine::is_emulated(&result.engine) && unit::depends_on_speed(&result.unit);
        }
        Ok(results)
    }

    /// The contents of `results.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&Document { schema: SCHEMA, kind: KIND, results: self })
            .expect("results have only string keys")
    }
}

fn decode(bytes: &[u8]) -> Result<&str, String> {
    let problem = match bytes {
        _ if bytes.len() as u64 > MAX_FILE_BYTES => "it is larger than the limit of 64 MiB",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it was saved as UTF-16, not UTF-8",
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => "it is an archive that must be unpacked first",
        _ if bytes.starts_with(b"suite,name,") => "it is the CSV summary, not results.json",
        _ => {
            let text = str::from_utf8(bytes)
                .map_err(|error| format!("byte {} is not UTF-8", error.valid_up_to()))?
                .trim_start_matches('\u{feff}');
            match text.trim_start().chars().next() {
                Some('{') => return Ok(text),
                Some(_) => "it is not a JSON object",
                None => "it is empty",
            }
        }
    };
    Err(problem.into())
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| match error.classify() {
        Category::Eof => format!("it is cut short at line {}", error.line()),
        Category::Syntax => format!("it is not valid JSON: {error}"),
        Category::Data | Category::Io => error.to_string(),
    })
}
