// SPDX-License-Identifier: MIT OR Apache-2.0

//! How each argument and the result cross between host and virtine.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, Pat, Result, Type};

/// The owned type that a value is decoded as.
pub enum Wire {
    /// A `Vec<u8>` or `[u8]`, which is copied whole rather than byte by byte.
    Bytes,
    /// The type as written, and the owned one.
    Other(TokenStream, TokenStream),
}

impl Wire {
    fn of(ty: &Type) -> Result<Self> {
        let refuse = |why| Err(Error::new_spanned(ty, why));
        let text = ty.to_token_stream().to_string().replace(' ', "");
        let owned = match ty {
            Type::Ptr(_) => return refuse("a pointer means nothing in a virtine: pass a slice"),
            Type::ImplTrait(_) | Type::TraitObject(_) | Type::BareFn(_) => {
                return refuse("a virtine copies its values: use a concrete type that holds data");
            }
            _ if has_reference(ty.to_token_stream()) => {
                return refuse("only a whole argument can be a reference: use an owned type here");
            }
            _ if text == "[u8]" || text == "Vec<u8>" => return Ok(Self::Bytes),
            _ if text == "str" => quote!(::std::string::String),
            Type::Slice(syn::TypeSlice { elem, .. }) => quote!(::std::vec::Vec<#elem>),
            _ => quote!(#ty),
        };
        Ok(Self::Other(quote!(#ty), owned))
    }

    pub fn of_result(ty: &Type) -> Result<Self> {
        Self::of(plain(ty))
    }

    /// The type in a message.
    pub fn ty(&self) -> TokenStream {
        match self {
            Self::Bytes => quote!(::virtine::__private::ByteBuf),
            Self::Other(_, owned) => quote!(::virtine::__private::Packed<#owned>),
        }
    }

    /// What to encode for the variable `name`, which is the value or a reference to it.
    pub fn pack(&self, name: &Ident) -> TokenStream {
        match self {
            Self::Bytes => quote!(::virtine::__private::Bytes::new(&#name[..])),
            Self::Other(ty, owned) => {
                let traits = traits(ty);
                quote!(#traits.pack::<#owned>(&#name)?)
            }
        }
    }

    /// The owned value from the variable `name` of a message, by way of `function`.
    pub fn unpack(&self, name: &Ident, function: &TokenStream) -> TokenStream {
        match self {
            Self::Bytes => quote!(#name.into_vec()),
            Self::Other(..) => quote!(#function(#name)?),
        }
    }
}

fn traits(ty: &TokenStream) -> TokenStream {
    let probe = quote!(<::virtine::__private::Probe<#ty>>);
    quote!((::virtine::__private::Traits::<#ty> {
        is_plain: #probe::IS_PLAIN,
        equal: #probe::EQUAL,
        debug: #probe::DEBUG,
    }))
}

/// Looks through the invisible brackets around a type that came from a macro.
fn plain(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => plain(&group.elem),
        _ => ty,
    }
}

fn has_reference(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => has_reference(group.stream()),
        TokenTree::Punct(mark) => mark.as_char() == '&',
        _ => false,
    })
}

enum Mode {
    Owned,
    Shared,
    Mutable,
    MutableSlice,
}

pub struct Parameter {
    /// One that clashes with nothing.
    pub name: Ident,
    /// The one for the documentation.
    pub shown: Ident,
    pub ty: Type,
    pub wire: Wire,
    mode: Mode,
}

impl Parameter {
    pub fn new((place, input): (usize, &FnArg)) -> Result<Self> {
        let FnArg::Typed(input) = input else {
            let why = "a virtine cannot be a method: call a free function from the method";
            return Err(Error::new_spanned(input, why));
        };
        let name = format_ident!("arg{place}");
        let shown = match &*input.pat {
            Pat::Ident(pattern) if !pattern.ident.to_string().starts_with('_') => &pattern.ident,
            _ => &name,
        };
        let (mode, target) = match plain(&input.ty) {
            Type::Reference(to) => match plain(&to.elem) {
                target if to.mutability.is_none() => (Mode::Shared, target),
                target @ Type::Slice(_) => (Mode::MutableSlice, target),
                Type::Path(path) if path.path.is_ident("str") => {
                    return Err(Error::new_spanned(to, "use `&mut String` in a virtine"));
                }
                target => (Mode::Mutable, target),
            },
            owned => (Mode::Owned, owned),
        };
        let (ty, wire) = ((*input.ty).clone(), Wire::of(target)?);
        Ok(Self { shown: shown.clone(), name, ty, wire, mode })
    }

    pub fn comes_back(&self) -> bool {
        matches!(self.mode, Mode::Mutable | Mode::MutableSlice)
    }

    /// In the virtine: the argument, from its decoded value.
    pub fn lend(&self) -> TokenStream {
        let name = &self.name;
        match self.mode {
            Mode::Owned => quote!(#name),
            Mode::Shared => quote!(&#name),
            Mode::Mutable | Mode::MutableSlice => quote!(&mut #name),
        }
    }

    /// In the virtine: what notices a change through a shared reference.
    pub fn watch(&self) -> Option<TokenStream> {
        let (Mode::Shared, Wire::Other(ty, _)) = (&self.mode, &self.wire) else { return None };
        let (name, traits) = (&self.name, traits(ty));
        Some(quote!(#traits.watch(&#name)?))
    }

    /// On the host: a statement that puts `copy` in the argument's place.
    pub fn restore(&self, copy: &Ident) -> TokenStream {
        let name = &self.name;
        match self.mode {
            Mode::MutableSlice => quote!(::virtine::__private::copy_back(#name, #copy)?;),
            _ => quote!(*#name = #copy;),
        }
    }
}
