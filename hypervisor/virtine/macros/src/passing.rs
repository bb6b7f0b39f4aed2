// SPDX-License-Identifier: MIT OR Apache-2.0

//! How each argument and the result cross between host and virtine.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, Pat, Result, Type};

/// A value's type as written, and the owned type that it is decoded as.
pub struct Wire {
    ty: TokenStream,
    owned: TokenStream,
}

impl Wire {
    fn of(ty: &Type) -> Result<Self> {
        let refuse = |why| Err(Error::new_spanned(ty, why));
        let owned = match ty {
            Type::Ptr(_) => return refuse("a pointer means nothing in a virtine: pass a slice"),
            Type::ImplTrait(_) | Type::TraitObject(_) | Type::BareFn(_) => {
                return refuse("a virtine copies its values: use a concrete type that holds data");
            }
            _ if has_reference(ty.to_token_stream()) => {
                return refuse("only a whole argument can be a reference: use an owned type here");
            }
            Type::Path(path) if path.path.is_ident("str") => quote!(::std::string::String),
            Type::Slice(syn::TypeSlice { elem, .. }) => quote!(::std::vec::Vec<#elem>),
            _ => quote!(#ty),
        };
        Ok(Self { ty: quote!(#ty), owned })
    }

    pub fn of_result(ty: &Type) -> Result<Self> {
        Self::of(plain(ty))
    }

    /// Gives `__writer` the variable `name`, which is the value or a reference to it.
    pub fn put(&self, name: &Ident) -> TokenStream {
        let (Self { ty, owned }, traits) = (self, traits(&self.ty));
        quote!(__writer.put::<#ty, #owned>(#traits, &#name)?)
    }

    /// The owned value, from `__reader`.
    pub fn take(&self) -> TokenStream {
        let owned = &self.owned;
        quote!(__reader.take::<#owned>()?)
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
    /// A `&[u8]` or a `&str`, which the function reads where the host has put it.
    InPlace,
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
                target if to.mutability.is_none() => {
                    let text = target.to_token_stream().to_string().replace(' ', "");
                    (
                        if text == "[u8]" || text == "str" { Mode::InPlace } else { Mode::Shared },
                        target,
                    )
                }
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

    /// Whether the virtine still owns its decoded value when the function has returned.
    pub fn outlives_call(&self) -> bool {
        !matches!(self.mode, Mode::Owned | Mode::InPlace)
    }

    /// In the virtine: its decoded value.
    pub fn receive(&self) -> TokenStream {
        let ty = &self.wire.ty;
        match self.mode {
            Mode::InPlace => quote!(__reader.lend::<&#ty>()?),
            _ => self.wire.take(),
        }
    }

    /// In the virtine: the argument, from its decoded value.
    pub fn lend(&self) -> TokenStream {
        let name = &self.name;
        match self.mode {
            Mode::Owned | Mode::InPlace => quote!(#name),
            Mode::Shared => quote!(&#name),
            Mode::Mutable | Mode::MutableSlice => quote!(&mut #name),
        }
    }

    /// In the virtine: what notices a change through a shared reference.
    pub fn watch(&self) -> Option<TokenStream> {
        let (name, traits) = (&self.name, traits(&self.wire.ty));
        matches!(self.mode, Mode::Shared).then(|| quote!(#traits.watch(&#name)?))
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
