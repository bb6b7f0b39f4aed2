// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `#[virtine]` attribute. Use it through the `virtine` crate, which documents it.

mod passing;
mod sides;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, ItemFn, MetaNameValue, Result, ReturnType, Signature, Token, parse_quote};

use crate::passing::{Parameter, Wire};

const SETTINGS: [&str; 6] = ["memory", "stack", "time_limit", "reset", "keep", "init"];

#[allow(missing_docs, reason = "rustdoc would append them to those of the re-export")]
#[proc_macro_attribute]
pub fn virtine(
    settings: proc_macro::TokenStream,
    function: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    expand(settings.into(), function.into()).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(settings: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, block } = syn::parse2(function)?;
    check(&sig)?;
    let (options, init) = read_settings(settings)?;
    let parameters = sig.inputs.iter().enumerate().map(Parameter::new);
    let parameters = parameters.collect::<Result<Vec<_>>>()?;
    let output = match &sig.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    };
    let result = Wire::of_result(&output)?;
    let (outer, inner): (Vec<_>, Vec<_>) = attrs
        .iter()
        .partition(|attr| ["doc", "deprecated"].iter().any(|name| attr.path().is_ident(name)));
    let lints = inner.iter().filter(|attr| attr.path().is_ident("allow"));
    let lints = quote!(#(#lints)*);

    let name = &sig.ident;
    let each =
        |part: fn(&Parameter) -> TokenStream| parameters.iter().map(part).collect::<Vec<_>>();
    let (shown, types) = (each(|p| p.shown.to_token_stream()), each(|p| p.ty.to_token_stream()));
    let names = each(|p| p.name.to_token_stream());
    let (serve, call) =
        (sides::guest(name, &parameters, &result), sides::host(&parameters, &result));
    let about = format!("Other ways to call [`{name}()`].");

    Ok(quote! {
        #(#outer)*
        #lints
        #[allow(dead_code, reason = "the program may call it only with grants")]
        #vis fn #name(#(#shown: #types),*) -> ::virtine::Result<#output> {
            // Empty grants own nothing, and dropping them would take 60 instructions.
            <#name>::with(&mut ::core::mem::ManuallyDrop::new(::virtine::Grants::new()), #(#shown),*)
        }

        #[doc = #about]
        #[allow(non_camel_case_types)]
        #vis enum #name {}

        #lints
        impl #name {
            /// Calls it in a virtine that may make the hypercalls in `grants`.
            #[allow(unused_mut, clippy::too_many_arguments, clippy::type_complexity)]
            #vis fn with(
                grants: &mut ::virtine::Grants<'_>,
                #(#names: #types),*
            ) -> ::virtine::Result<#output> {
                #[allow(unused_imports)]
                use ::virtine::__private::Fallback as _;

                #[inline(always)]
                fn __virtine_serve(
                    mut __call: ::virtine::__private::Call<'_>,
                ) -> ::virtine::Result<::virtine::__private::Reply> {
                    #serve
                }
                unsafe extern "C" fn __virtine_entry_(
                    buffer: *mut u8,
                    length: usize,
                    flags: u64,
                ) -> ::virtine::__private::Reply {
                    // SAFETY: only the host calls this, with the buffer that it has filled.
                    let call = unsafe { ::virtine::__private::Call::new(buffer, length, flags) };
                    __virtine_serve(call).unwrap_or_else(::virtine::__private::abort_call)
                }
                static __SITE: ::virtine::__private::CallSite =
                    ::virtine::__private::CallSite::new(__virtine_entry_, #init, || #options);

                if ::virtine::__private::is_plain_call() {
                    return ::core::result::Result::Ok(Self::native(#(#names),*));
                }
                #call
            }

            /// Calls it as an ordinary function, with no isolation.
            #vis fn native(#(#names: #types),*) -> #output {
                #(#inner)*
                #sig #block
                #name(#(#names),*)
            }
        }
    })
}

fn check(sig: &Signature) -> Result<()> {
    let refuse = |part: &dyn ToTokens, why| Err(Error::new_spanned(part, why));
    if let Some(word) = &sig.asyncness {
        refuse(word, "a virtine cannot be async: await `virtine::spawn(|| f())` instead")
    } else if let Some(word) = &sig.constness {
        refuse(word, "a virtine cannot be const: it needs a VM")
    } else if let Some(word) = &sig.unsafety {
        refuse(word, "a virtine is always safe to call: put an unsafe block in its body")
    } else if let Some(abi) = &sig.abi {
        refuse(abi, "a virtine returns a Rust `Result`: call it from an extern function")
    } else if !sig.generics.params.is_empty() {
        refuse(&sig.generics, "a virtine cannot be generic: call the generic function from one")
    } else {
        Ok(())
    }
}

/// Expressions for the options, and for the optional `init` function.
fn read_settings(settings: TokenStream) -> Result<(TokenStream, TokenStream)> {
    let mut options = quote!(::virtine::Options::new());
    let mut init = quote!(::core::option::Option::None);
    let settings = Punctuated::<MetaNameValue, Token![,]>::parse_terminated.parse2(settings)?;
    for MetaNameValue { path, value, .. } in settings {
        if path.is_ident("init") {
            init = quote!(::core::option::Option::Some(#value));
        } else if SETTINGS.iter().any(|name| path.is_ident(name)) {
            options.extend(quote!(.#path(#value)));
        } else {
            let why = format!("no such setting: choose from {}", SETTINGS.join(", "));
            return Err(Error::new_spanned(path, why));
        }
    }
    Ok((options, init))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_work_says_why() {
        for (settings, function, why) in [
            ("", "async fn f() {}", "cannot be async"),
            ("", "unsafe fn f() {}", "unsafe block"),
            ("", "fn f<T>(t: T) {}", "cannot be generic"),
            ("", "fn f(t: impl Copy) {}", "concrete type"),
            ("", "fn f(&self) {}", "cannot be a method"),
            ("", "fn f(p: *const u8) {}", "pass a slice"),
            ("", "fn f(p: Option<&str>) {}", "owned type"),
            ("", "fn f(p: &mut str) {}", "&mut String"),
            ("", "fn f() -> &'static str {}", "owned type"),
            ("heap = 1", "fn f() {}", "choose from memory"),
        ] {
            let error = expand(settings.parse().unwrap(), function.parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains(why), "{function}: {error}");
        }
    }
}
