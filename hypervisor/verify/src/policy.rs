// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which users get which functions, and on what terms.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fclab_util::input::{decode, line_number, parse_toml};
use nix::unistd::User;
use serde::Deserialize;
use toml::Spanned;

use crate::memory::check_name;
use crate::object::Object;
use crate::terms::Window;
use crate::{Error, Terms, Verified, file};

const VERSION: u32 = 1;
const FILE_MAX: usize = 256 << 10;
const FUNCTIONS_MAX: usize = 256;
const EVERYBODY: &str = "*";

/// A function that a policy offers. It is not checked yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Offer {
    /// What clients ask for. `None` is the function's own name.
    pub name: Option<String>,
    /// Who may have it. `None` is everybody.
    pub users: Option<Vec<u32>>,
    /// What it is checked and compiled with.
    pub terms: Terms,
    /// Names the object in messages.
    pub label: String,
    /// Its C file or its object.
    pub file: PathBuf,
    object: Object,
}

/// An offer that nobody can get.
#[derive(Debug, PartialEq, Eq)]
pub struct Shadowed {
    /// Its place in the list.
    pub index: usize,
    /// That of the first offer that its users get instead.
    pub by: usize,
    /// The name of both.
    pub name: String,
}

#[derive(Deserialize)]
struct Header {
    version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    function: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    file: PathBuf,
    name: Option<Spanned<String>>,
    users: Vec<Spanned<Who>>,
    max_instructions: Option<u32>,
    #[serde(default)]
    constants: BTreeMap<String, Values>,
    #[serde(default)]
    regions: BTreeMap<String, Window>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a user is a name, a number, or \"*\" for everybody")]
enum Who {
    Number(u32),
    Name(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a constant is an integer, or an array of integers")]
enum Values {
    One(i64),
    Many(Vec<i64>),
}

impl Offer {
    /// The offers of a policy, whose name ends in `.toml`. Any other file is one function, in C or as
    /// an object, which is offered to everybody with its default constants.
    pub fn read(path: &Path) -> Result<Vec<Self>, Error> {
        if !path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")) {
            return Ok(vec![Self::of_file(path)?]);
        }
        let text = decode(&file::read(path, FILE_MAX)?).map_err(Error::input(path))?;
        let at = |offset: usize, problem: &str| {
            Error::input(path)(format!("line {}: {}", line_number(&text, offset), problem.trim()))
        };
        match parse_toml::<Header>(&text).map_err(Error::input(path))?.version {
            Some(VERSION) => Ok(()),
            Some(other) => {
                Err(format!("it has version {other}, and this fclab reads version {VERSION}"))
            }
            None => Err(format!("it must start with `version = {VERSION}`")),
        }
        .map_err(Error::input(path))?;
        let entries = parse_toml::<Contents>(&text).map_err(Error::input(path))?.function;
        if entries.len() > FUNCTIONS_MAX {
            return Err(Error::input(path)(format!("it has more than {FUNCTIONS_MAX} functions")));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        entries.into_iter().map(|entry| entry.offer(folder, at)).collect()
    }

    fn of_file(path: &Path) -> Result<Self, Error> {
        let (label, file, object) =
            (path.to_string_lossy().into(), path.into(), Object::open(path)?);
        Ok(Self { name: None, users: None, terms: Terms::default(), label, file, object })
    }

    /// Whether its file is source code, and no object.
    pub fn is_c(&self) -> bool {
        self.object.is_from_c
    }

    /// Checks and compiles it.
    pub fn verify(&self) -> Result<Verified, Error> {
        Verified::of(&self.object, Path::new(&self.label), &self.terms)
    }

    /// Its object file, with the constants of its terms as the defaults.
    pub fn object(&self) -> Vec<u8> {
        let mut object = self.object.clone();
        object.constants.extend(self.terms.constants.clone());
        object.encode()
    }

    /// What clients ask for, unless its object cannot be read.
    fn public_name(&self) -> Option<String> {
        let own = || self.object.function(Path::new(&self.label)).ok().map(|it| it.name);
        self.name.clone().or_else(own)
    }

    /// Whether it is offered to `user`, which is `None` for everybody.
    fn lists(&self, user: Option<u32>) -> bool {
        self.users.as_ref().is_none_or(|users| user.is_some_and(|it| users.contains(&it)))
    }

    /// The offers that nobody can get, since earlier ones of their name list all of their users.
    pub fn shadowed(offers: &[Self]) -> Vec<Shadowed> {
        // Finding a name means reading the whole function.
        if offers.len() < 2 {
            return Vec::new();
        }
        let names: Vec<_> = offers.iter().map(Self::public_name).collect();
        let shadowed = offers.iter().enumerate().filter_map(|(index, offer)| {
            let first_for =
                |user| (0..index).find(|&it| names[it] == names[index] && offers[it].lists(user));
            let firsts: Option<Vec<_>> = match &offer.users {
                Some(users) => users.iter().map(|&user| first_for(Some(user))).collect(),
                None => first_for(None).map(|it| vec![it]),
            };
            Some(Shadowed { index, by: firsts?.into_iter().min()?, name: names[index].clone()? })
        });
        shadowed.collect()
    }
}

impl Entry {
    fn offer(self, folder: &Path, at: impl Fn(usize, &str) -> Error) -> Result<Offer, Error> {
        if let Some(name) = &self.name {
            check_name(name.get_ref()).map_err(|flaw| at(name.span().start, &flaw.1))?;
        }
        let users = self.users.iter().map(|who| match who.get_ref() {
            Who::Number(uid) => Ok(Some(*uid)),
            Who::Name(name) if name == EVERYBODY => Ok(None),
            Who::Name(name) => match User::from_name(name) {
                Ok(Some(user)) => Ok(Some(user.uid.as_raw())),
                _ => Err(at(who.span().start, &format!("there is no user {name:?}"))),
            },
        });
        let users = users.collect::<Result<Vec<_>, _>>()?.into_iter().collect();
        let constants = self.constants.into_iter().map(|(name, values)| match values {
            Values::One(value) => (name, vec![value.into()]),
            Values::Many(values) => (name, values.into_iter().map(Into::into).collect()),
        });
        let (regions, max_instructions) = (self.regions, self.max_instructions);
        let terms = Terms { constants: constants.collect(), regions, max_instructions };
        let name = self.name.map(Spanned::into_inner);
        Ok(Offer { name, users, terms, ..Offer::of_file(&folder.join(self.file))? })
    }
}
