// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures values as they are decoded, to bound what a guest's result may cost the host.
//!
//! One byte can stand for a large `None`, and no byte at all for an element of `Vec<()>`. So the
//! size of the input says little, and the values are charged for as they are made. The same sizes
//! show a struct that has more in it than was decoded.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::{bulk, failed};

/// How much of the stack a recursive type may take to decode.
const MAX_STACK: usize = 256 << 10;
/// An honest result fitted into the guest, but an option in a list is charged for twice.
pub const MAX_GROWTH: usize = 4;
pub const TOO_LARGE: &str = "it is far larger than the virtine's `memory`";

pub struct Meter {
    /// The bytes that may still be made. `None` once it is overdrawn.
    budget: Cell<Option<usize>>,
    stack: usize,
    went_too_deep: Cell<bool>,
    /// Of the innermost struct.
    fields: Cell<Fields>,
    saw_gap: Cell<bool>,
    /// Whether the input is postcard's, in which a list of bytes can be read as a block.
    is_compact: Cell<bool>,
}

#[inline]
fn stack() -> usize {
    let mark = 0u8;
    (&raw const mark).addr()
}

impl Meter {
    /// For a value that fitted into `room` bytes of heap and stack.
    #[inline]
    pub fn new(room: usize) -> Self {
        Self {
            budget: Some(MAX_GROWTH * room).into(),
            stack: stack(),
            went_too_deep: false.into(),
            fields: Cell::default(),
            saw_gap: false.into(),
            is_compact: false.into(),
        }
    }

    #[inline]
    pub fn decode_compact<'de, T: Deserialize<'de>>(
        &self,
        input: &mut postcard::Deserializer<'de, impl postcard::de_flavors::Flavor<'de>>,
    ) -> crate::Result<T> {
        self.is_compact.set(true);
        let value = self.decode(input);
        self.is_compact.set(false);
        value
    }

    #[inline]
    pub fn decode<'de, T: Deserialize<'de>>(
        &self,
        input: impl Deserializer<'de>,
    ) -> crate::Result<T> {
        T::deserialize(Metered::new(input, self)).map_err(|error| match self.budget.get() {
            _ if self.went_too_deep() => failed("it is nested too deeply"),
            None => failed(TOO_LARGE),
            Some(_) => failed(error),
        })
    }

    pub fn went_too_deep(&self) -> bool {
        self.went_too_deep.get()
    }

    /// Whether some struct is larger than its decoded fields and their padding.
    pub fn saw_gap(&self) -> bool {
        self.saw_gap.get()
    }

    #[inline]
    fn charge<Value, E: Error>(&self) -> Result<(), E> {
        let left = self.budget.get().and_then(|left| left.checked_sub(size_of::<Value>().max(1)));
        self.budget.set(left);
        left.map(drop).ok_or_else(|| E::custom("over budget"))
    }

    #[inline]
    fn descend<E: Error>(&self) -> Result<(), E> {
        if self.stack.saturating_sub(stack()) > MAX_STACK {
            self.went_too_deep.set(true);
            return Err(E::custom("too deep"));
        }
        Ok(())
    }
}

/// Where a struct's fields end so far, in the two layouts that it may have.
#[derive(Clone, Copy, Default)]
struct Fields {
    /// Rust orders them so that they need no padding in between.
    reordered: usize,
    /// `repr(C)`.
    in_order: usize,
}

impl Fields {
    #[inline]
    fn and<Field>(self) -> Self {
        let start = self.in_order.next_multiple_of(align_of::<Field>());
        Self {
            reordered: self.reordered + size_of::<Field>(),
            in_order: start + size_of::<Field>(),
        }
    }

    #[inline]
    fn fill<Struct>(self) -> bool {
        let padded = |end: usize| end.next_multiple_of(align_of::<Struct>());
        size_of::<Struct>() <= padded(self.reordered)
            || size_of::<Struct>() == padded(self.in_order)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It may be far larger than its input, and be in a `Box`.
    Sparse,
    /// Its elements have memory of their own.
    Collection,
    Struct,
    Other,
}

/// Any part of serde's machinery, which passes the meter on to the parts that it creates.
struct Metered<'m, T> {
    inner: T,
    meter: &'m Meter,
    role: Role,
}

impl<'m, T> Metered<'m, T> {
    fn new(inner: T, meter: &'m Meter) -> Self {
        Self { inner, meter, role: Role::Other }
    }
}

macro_rules! deserialize {
    ($role:ident: $($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            let (meter, role) = (self.meter, Role::$role);
            if role == Role::Sparse {
                meter.charge::<V::Value, _>()?;
            }
            let outer = (role == Role::Struct).then(|| meter.fields.take());
            let value = self.inner.$method($($argument,)* Metered { inner: visitor, meter, role });
            if outer.is_some_and(|outer| !meter.fields.replace(outer).fill::<V::Value>()) {
                meter.saw_gap.set(true);
            }
            value
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Metered<'_, D> {
    type Error = D::Error;

    deserialize! { Other:
        deserialize_ignored_any(); deserialize_identifier();
        deserialize_bool(); deserialize_char(); deserialize_f32(); deserialize_f64();
        deserialize_i8(); deserialize_i16(); deserialize_i32(); deserialize_i64(); deserialize_i128();
        deserialize_u8(); deserialize_u16(); deserialize_u32(); deserialize_u64(); deserialize_u128();
        deserialize_str(); deserialize_string(); deserialize_bytes(); deserialize_byte_buf();
        deserialize_unit();
        deserialize_unit_struct(name: &'static str);
        deserialize_newtype_struct(name: &'static str);
        deserialize_tuple(length: usize);
    }
    deserialize! { Struct:
        deserialize_tuple_struct(name: &'static str, length: usize);
        deserialize_struct(name: &'static str, fields: &'static [&'static str]);
    }
    deserialize! { Sparse:
        deserialize_option();
        deserialize_enum(name: &'static str, variants: &'static [&'static str]);
    }
    deserialize! { Collection: deserialize_map(); deserialize_any(); }

    /// A block of bytes is no larger than its input, and so is not charged for.
    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let Self { inner, meter, .. } = self;
        let bytes =
            if meter.is_compact.get() { bulk::decode_bytes::<V, D>(inner) } else { Err(inner) };
        let visitor = Metered { inner: visitor, meter, role: Role::Collection };
        bytes.unwrap_or_else(|inner| inner.deserialize_seq(visitor))
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! visit {
    ($($method:ident($($type:ty)?);)*) => {$( visit!($method $(value: $type)?); )*};
    ($method:ident $($value:ident: $type:ty)?) => {
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    };
}

macro_rules! descend {
    ($($method:ident($bound:ident);)*) => {$(
        #[inline]
        fn $method<A: $bound<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
            let Self { meter, role, .. } = self;
            meter.descend()?;
            self.inner.$method(Metered { inner, meter, role })
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Metered<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    visit! {
        visit_unit(); visit_none(); visit_bool(bool); visit_char(char); visit_f32(f32); visit_f64(f64);
        visit_i8(i8); visit_i16(i16); visit_i32(i32); visit_i64(i64); visit_i128(i128);
        visit_u8(u8); visit_u16(u16); visit_u32(u32); visit_u64(u64); visit_u128(u128);
        visit_str(&str); visit_borrowed_str(&'de str); visit_string(String);
        visit_bytes(&[u8]); visit_borrowed_bytes(&'de [u8]); visit_byte_buf(Vec<u8>);
    }

    descend! {
        visit_some(Deserializer); visit_newtype_struct(Deserializer);
        visit_seq(SeqAccess); visit_map(MapAccess); visit_enum(EnumAccess);
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Metered<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<S::Value, D::Error> {
        match self.role {
            Role::Collection => self.meter.charge::<S::Value, _>()?,
            Role::Struct => self.meter.fields.update(Fields::and::<S::Value>),
            Role::Sparse | Role::Other => {}
        }
        self.inner.deserialize(Metered::new(input, self.meter))
    }
}

macro_rules! next {
    ($method:ident -> $result:ty) => {
        #[inline]
        fn $method<S: DeserializeSeed<'de>>(&mut self, inner: S) -> Result<$result, A::Error> {
            let Self { meter, role, .. } = *self;
            self.inner.$method(Metered { inner, meter, role })
        }
    };
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    next!(next_element_seed -> Option<S::Value>);

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    next!(next_key_seed -> Option<S::Value>);
    next!(next_value_seed -> S::Value);
}

impl<'de, 'm, A: EnumAccess<'de>> EnumAccess<'de> for Metered<'m, A> {
    type Error = A::Error;
    type Variant = Metered<'m, A::Variant>;

    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        let (tag, variant) = self.inner.variant_seed(seed)?;
        Ok((tag, Metered::new(variant, self.meter)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(Metered::new(seed, self.meter))
    }

    deserialize! { Other:
        tuple_variant(length: usize);
        struct_variant(fields: &'static [&'static str]);
    }
}
