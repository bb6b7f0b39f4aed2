// SPDX-License-Identifier: MIT OR Apache-2.0

//! The code on each side of a call. The request has the arguments, and the reply has the result
//! and the `&mut` arguments.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::passing::{Parameter, Wire};

/// The statements that call `__SITE` with `grants`.
pub fn host(parameters: &[Parameter], result: &Wire) -> TokenStream {
    let sent = parameters.iter().map(|parameter| parameter.wire.put(&parameter.name));
    let mut reply = vec![(format_ident!("__result"), result)];
    let mut copy_back = Vec::new();
    for parameter in parameters.iter().filter(|parameter| parameter.comes_back()) {
        let copy = format_ident!("{}_copy", parameter.name);
        copy_back.push(parameter.restore(&copy));
        reply.push((copy, &parameter.wire));
    }
    let names = reply.iter().map(|(name, _)| name);
    let values = reply.iter().map(|(_, wire)| wire.take());
    quote! {
        let (#(#names,)*) = __SITE.call(
            grants,
            |__writer| {
                #(#sent;)*
                ::core::result::Result::Ok(())
            },
            |__reader| ::core::result::Result::Ok((#(#values,)*)),
        )?;
        #(#copy_back)*
        ::core::result::Result::Ok(__result)
    }
}

/// The statements that serve `__call` with `function`.
pub fn guest(function: &Ident, parameters: &[Parameter], result: &Wire) -> TokenStream {
    let names = parameters.iter().map(|parameter| &parameter.name);
    let values = parameters.iter().map(Parameter::receive);
    let lent = parameters.iter().map(Parameter::lend);
    let watched: Vec<_> = parameters.iter().filter_map(Parameter::watch).collect();
    let watches: Vec<_> = (0..watched.len()).map(|place| format_ident!("__watch{place}")).collect();
    let kept = parameters.iter().filter(|it| it.outlives_call()).map(|it| &it.name);
    let changed = parameters.iter().filter(|it| it.comes_back()).map(|it| it.wire.put(&it.name));
    let result = result.put(&format_ident!("__result"));
    quote! {
        let __reader = &mut __call.arguments();
        #(let mut #names = #values;)*
        #(let #watches = #watched;)*
        let __result = <#function>::native(#(#lent),*);
        #(#watches.check()?;)*
        let __reply = __call.reply(|__writer| {
            #result;
            #(#changed;)*
            ::core::result::Result::Ok(())
        });
        __call.finish((__result, #(#kept,)*));
        __reply
    }
}
