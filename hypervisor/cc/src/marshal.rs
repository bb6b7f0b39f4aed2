// SPDX-License-Identifier: MIT OR Apache-2.0

//! The C that copies a virtine's arguments and result, on both sides of the call.

use std::fmt::Write;

use crate::signature::Signature;
use crate::tokens::{Source, is_in};
use crate::types::{Gap, Padding, Passing, Plan, Returning};

/// The runtime's side of these is in hypervisor/virtine/c.
pub const PRELUDE: &str = "struct __virtine_buffer { const volatile void *__data; \
        unsigned long __size, __writable; void (*__clear)(void *, unsigned long); }; \
    extern __attribute__((__visibility__(\"default\"))) void __virtine_finish(void), \
        __virtine_call(const char *, void (*)(void *, char *, char *), void *, unsigned long, \
            const struct __virtine_buffer *, unsigned long); \
    extern __attribute__((__visibility__(\"default\"))) int virtine_is_inside(void); ";

/// The frame's type, the functions that clear the padding of arrays, and the entry.
pub fn entry(source: &Source<'_>, signature: &Signature<'_>, plan: &Plan) -> String {
    let function = signature.name;
    let (mut text, mut members) = (String::new(), String::new());
    let (mut arguments, mut samples, mut buffers) = (Vec::new(), Vec::new(), 0);
    for (place, (parameter, passing)) in
        signature.parameters.iter().zip(&plan.parameters).enumerate()
    {
        let kind = format!("__virtine_value_{place}_{function}");
        if parameter.bound(source).is_none() {
            let _ = write!(text, " typedef {};", parameter.declare(source, &kind));
        }
        if matches!(passing, Passing::Value(_)) {
            let _ = write!(members, "{kind} __value{place}; ");
            arguments.push(format!("__frame->__value{place}"));
            samples.push(format!("*({kind} *)0"));
            continue;
        }
        let is_writable = matches!(passing, Passing::Array { is_constant: false, .. });
        let (block, at) =
            (if is_writable { "__out" } else { "__in" }, format!("__frame->__at[{buffers}]"));
        // The block may be null, and clang takes any offset from a null pointer for null.
        arguments
            .push(format!("{at} == -1UL ? (void *)0 : (void *)((unsigned long){block} + {at})"));
        samples.push("0".into());
        buffers += 1;
        let statements = match passing {
            Passing::Array { padding: Padding::Builtin, .. } => format!(
                "struct {{ {}; }} *__next = __data; \
                 for (; __size; __size -= sizeof *__next) __builtin_clear_padding(__next++);",
                parameter.declare_element(source, "__element")
            ),
            Passing::Array { padding: Padding::Gaps { size, gaps }, .. } => format!(
                "char *__next = __data; for (; __size; __size -= {size}, __next += {size}) {}",
                clear("__next", gaps)
            ),
            _ => continue,
        };
        let _ = write!(
            text,
            " static void __virtine_clear_{place}_{function}(void *__data, unsigned long __size) \
             {{ {statements} }}"
        );
    }
    let call =
        |arguments: &[String]| format!("__virtine_body_{function}({})", arguments.join(", "));
    let kind = match plan.result {
        Returning::Nothing => None,
        Returning::Bool => Some("unsigned char".into()),
        Returning::Value => Some(format!("__typeof__({})", call(&samples))),
    };
    let mut run = call(&arguments);
    if let Some(kind) = kind {
        let _ = write!(members, "{kind} __result; ");
        run = format!(
            "{kind} __result = {run}; \
             __builtin_memcpy((void *)&__frame->__result, &__result, sizeof __result)"
        );
    }
    // The instruction set decides how vectors are passed.
    let mut head = signature.definition.start..signature.definition.name;
    let target =
        head.find(|at| is_in("target __target__", source.at(*at)) && source.at(at + 1) == "(");
    let target = target.map(|at| source.join(at..source.after(at + 1))).unwrap_or_default();
    format!(
        "{text} struct __virtine_frame_{function} {{ unsigned long __at[{buffers}]; {members}}}; \
         static __attribute__(({target})) \
         void __virtine_entry_{function}(void *__data, char *__in, char *__out) \
         {{ struct __virtine_frame_{function} *__frame = __data; {run}; __virtine_finish(); }}"
    )
}

/// A statement that clears `gaps` in the value at `pointer`.
fn clear(pointer: &str, gaps: &[Gap]) -> String {
    let row = |Gap { at, length, keep }: &Gap| format!("{{{at}, {}, {keep}}}, ", at + length);
    format!(
        "{{ static const unsigned __gaps[][3] = {{ {} }}; unsigned __gap, __at; \
         for (__gap = 0; __gap < {}; __gap++) \
         for (__at = __gaps[__gap][0]; __at < __gaps[__gap][1]; __at++) \
         ((unsigned char *){pointer})[__at] &= __gaps[__gap][2]; }} ",
        gaps.iter().map(row).collect::<String>(),
        gaps.len()
    )
}

/// The statements of `f`.
pub fn wrapper(source: &Source<'_>, signature: &Signature<'_>, plan: &Plan) -> String {
    let (function, mut fill, mut count) = (signature.name, String::new(), 0);
    for (place, (parameter, passing)) in
        signature.parameters.iter().zip(&plan.parameters).enumerate()
    {
        let (name, buffer) = (source.at(parameter.name), format!("__buffers[{count}]"));
        let _ = match passing {
            Passing::Value(padding) => {
                let to = format!("(void *)&__frame.__value{place}");
                let _ = write!(fill, "__builtin_memcpy({to}, (void *)&{name}, sizeof {name}); ");
                if let Padding::Gaps { gaps, .. } = padding {
                    fill += &clear(&to, gaps);
                }
                continue;
            }
            Passing::String => {
                write!(fill, "{buffer}.__size = {name} ? __builtin_strlen({name}) + 1 : 0; ")
            }
            Passing::Array { is_constant, padding } => {
                let _ = write!(fill, "{buffer}.__writable = {}; ", u8::from(!is_constant));
                if *padding != Padding::None {
                    let _ = write!(fill, "{buffer}.__clear = __virtine_clear_{place}_{function}; ");
                }
                match parameter.bound(source) {
                    Some(bound) => write!(
                        fill,
                        "if (__builtin_mul_overflow(+({bound}), sizeof *{name}, &{buffer}.__size)) \
                         {buffer}.__size = -1UL; "
                    ),
                    None => write!(
                        fill,
                        "{buffer}.__size = sizeof(__virtine_value_{place}_{function}); "
                    ),
                }
            }
        };
        let _ = write!(fill, "{buffer}.__data = {name}; ");
        count += 1;
    }
    let result = if plan.result == Returning::Nothing { "" } else { "return __frame.__result; " };
    if plan.parameters.iter().any(|it| matches!(it, Passing::Value(Padding::Builtin))) {
        fill += "__builtin_clear_padding(&__frame); ";
    }
    format!(
        "{{ if (virtine_is_inside()) return __virtine_body_{function}({}); \
         struct __virtine_frame_{function} __frame; struct __virtine_buffer __buffers[{count} + 1]; \
         __builtin_memset(&__frame, 0, sizeof __frame); \
         __builtin_memset(__buffers, 0, sizeof __buffers); \
         {fill}__virtine_call(\"{function}\", __virtine_entry_{function}, &__frame, sizeof __frame, \
         __buffers, {count}); {result}}}",
        signature.names(source)
    )
}
