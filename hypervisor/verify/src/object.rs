// SPDX-License-Identifier: MIT OR Apache-2.0

//! A function that is ready to be checked, and the file that `verify -o` saves it in.

use std::collections::BTreeMap;
use std::path::Path;

use fclab_util::input::decode_lossy;
use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::function::{Function, ReadError};
use crate::{Error, clang, ebpf, file, llvm};

/// The file has this, the version as one byte, and then an [`Object`] in postcard's encoding.
const MAGIC: &[u8] = b"\x7ffclab-function\n";
const VERSION: u8 = 1;
const SOURCE_MAX: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    body: Body,
    /// These replace the initial values of its `FASTCALL_CONSTANT`s.
    pub constants: BTreeMap<String, Vec<i128>>,
    /// Whether it was compiled just now, and not read from an object file.
    #[serde(skip)]
    pub is_from_c: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Body {
    /// What clang has made of the source, which serves only to quote lines.
    Llvm {
        ir: String,
        source: String,
    },
    Ebpf(Vec<u8>),
}

impl Object {
    /// The file is C, an object that was saved, or an eBPF object.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let is_object = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("o"));
        let contents = file::read(
            path,
            SOURCE_MAX + if is_object { clang::TEXT_MAX + SOURCE_MAX } else { 0 },
        )?;
        if is_object || contents.starts_with(b"\x7f") {
            return Self::decode(&contents, path);
        }
        let (ir, source) = (clang::compile(path, &contents)?, decode_lossy(&contents).0);
        Ok(Self { body: Body::Llvm { ir, source }, constants: BTreeMap::new(), is_from_c: true })
    }

    pub fn decode(bytes: &[u8], path: &Path) -> Result<Self, Error> {
        match bytes.strip_prefix(MAGIC) {
            Some([VERSION, rest @ ..]) => {
                postcard::from_bytes(rest).map_err(|it| damaged(path, &it.to_string()))
            }
            Some([version, ..]) => Err(Error::input(path)(format!(
                "it has version {version}, and this fclab reads version {VERSION}"
            ))),
            _ => Ok(Self {
                body: Body::Ebpf(bytes.into()),
                constants: BTreeMap::new(),
                is_from_c: false,
            }),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, [MAGIC, &[VERSION]].concat())
            .expect("every sequence has a length")
    }

    /// `path` only names it in messages.
    pub fn function(&self, path: &Path) -> Result<Function, Error> {
        let file = path.to_string_lossy().into_owned();
        let function = match &self.body {
            Body::Llvm { ir, source } => llvm::read(ir, source, &file),
            Body::Ebpf(bytes) => ebpf::read(bytes, &file),
        };
        let mut function = function.map_err(|error| match error {
            ReadError::Malformed(what)
                if matches!(self.body, Body::Llvm { .. })
                    && path.extension().is_none_or(|it| it != "o") =>
            {
                let fix = "write it in another way, or name a clang from 14 to 19 in FCLAB_CLANG";
                Error::input(path)(format!(
                    "fclab cannot read what clang makes of it ({what}); {fix}"
                ))
            }
            ReadError::Malformed(what) => damaged(path, &what),
            ReadError::Flaw(flaw) => flaw.at(Place { file, ..Place::default() }).into(),
            ReadError::Rejection(rejection) => Error::Rejected(rejection),
        })?;
        for (name, values) in &self.constants {
            function.memory.set(name, values).map_err(|what| damaged(path, &what))?;
        }
        Ok(function)
    }
}

fn damaged(path: &Path, what: &str) -> Error {
    Error::input(path)(format!(
        "it is not an intact object ({what}); make it again with `fclab verify -o`"
    ))
}
