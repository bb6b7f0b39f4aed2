// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns the user's files into the input of the guest's daemon.

use std::path::{Path, PathBuf};

use fastcall::abi;
use fclab_protocol::verified::{Catalog, Function, Region};
use tracing::warn;

use crate::policy::Shadowed;
use crate::{Error, Kind, Offer, Verified, symbols};

/// Checks and compiles every function in these policies, C files and objects.
pub fn compile(files: &[PathBuf]) -> Result<Catalog, Error> {
    catalog(files, &read_offers(files)?).map(|(catalog, _)| catalog)
}

/// The same for offers that were read from `files`. Also gives each function as it was checked.
pub fn catalog(files: &[PathBuf], offers: &[Offer]) -> Result<(Catalog, Vec<Verified>), Error> {
    let (mut functions, mut named) = (Vec::new(), Vec::new());
    for offer in offers {
        let verified = offer.verify()?;
        let function = function(offer, &verified)?;
        named.push((function.name.clone(), verified));
        functions.push(function);
    }
    let catalog = Catalog { files: files.into(), symbols: symbols::module(&named), functions };
    Ok((catalog, named.into_iter().map(|(_, verified)| verified).collect()))
}

/// The offers of all the files, in order. A file whose function another file hides is an error.
pub fn read_offers(files: &[PathBuf]) -> Result<Vec<Offer>, Error> {
    let (mut offers, mut origins) = (Vec::new(), Vec::new());
    for file in files {
        for (number, offer) in (1..).zip(Offer::read(file)?) {
            offers.push(offer);
            origins.push((file, number));
        }
    }
    for Shadowed { index, by, name } in Offer::shadowed(&offers) {
        let [(file, number), (other, earlier)] = [origins[index], origins[by]];
        if file != other {
            let problem = format!(
                "no client could get its function `{name}`, because {} has a function of the same name; rename one of them",
                other.display()
            );
            return Err(Error::Input { path: file.clone(), problem });
        } else if number != earlier {
            warn!(
                "{}: no client can get function {number}, because function {earlier} is also called \
                 `{name}` and comes first; move it up, or remove it",
                file.display()
            );
        }
    }
    Ok(offers)
}

fn function(offer: &Offer, verified: &Verified) -> Result<Function, Error> {
    let regions = verified.regions.iter().map(|region| {
        let role = match region.kind {
            Kind::Stack | Kind::Private => abi::FASTCALL_VERIFIED_PRIVATE,
            Kind::Input | Kind::Shared => abi::FASTCALL_VERIFIED_SHARED,
            Kind::Output => abi::FASTCALL_VERIFIED_SHARED_RO,
            Kind::Mmio if region.address.is_some() => abi::FASTCALL_VERIFIED_MMIO,
            Kind::Mmio => {
                let problem =
                    format!("`{}` is MMIO, and needs an address in a policy", region.name);
                return Err(Error::input(Path::new(&offer.label))(problem));
            }
        };
        let (name, contents) = (region.name.clone(), region.contents.clone());
        let (offset, size, address) = (region.offset, region.mapped_bytes, region.address);
        Ok(Region { name, role, offset, size, address, contents })
    });
    Ok(Function {
        name: offer.name.clone().unwrap_or_else(|| verified.function.clone()),
        users: offer.users.clone(),
        code: verified.code().into(),
        is_light: verified.is_light,
        regions: regions.collect::<Result<_, _>>()?,
    })
}
