// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies bytes whole, wherever in a value they are.
//!
//! serde takes a `Vec<u8>` for any other sequence, and hands it over byte by byte, which is fifty
//! times slower than `memcpy`. postcard encodes both forms alike. So [`Bulk`] wraps an encoder and
//! recognises these vectors by their type, and [`decode_bytes`] does the same for a decoder.

use std::any::TypeId;
use std::fmt::{self, Display};
use std::mem::{ManuallyDrop, transmute_copy};

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{
    Serialize, SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
    SerializeTupleStruct, SerializeTupleVariant, Serializer,
};
use serde_bytes::ByteBuf;

/// A value, an encoder or a part of one.
pub struct Bulk<T>(pub T);

impl<T: Serialize + ?Sized> Serialize for Bulk<&T> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, encoder: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Bulk(encoder))
    }
}

/// Methods whose arguments hold no further value.
macro_rules! leaves {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

/// Methods that take one more value, after their arguments.
macro_rules! wrappers {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method<T>(self, $($argument: $type,)* value: &T) -> Result<S::Ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.0.$method($($argument,)* &Bulk(value))
        }
    )*};
}

/// Methods that begin a value of many parts.
macro_rules! compounds {
    ($($method:ident($($argument:ident: $type:ty),*) -> $part:ident;)*) => {$(
        type $part = Bulk<S::$part>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$part, S::Error> {
            self.0.$method($($argument),*).map(Bulk)
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Bulk<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    leaves! {
        serialize_bool(v: bool); serialize_char(v: char); serialize_f32(v: f32); serialize_f64(v: f64);
        serialize_i8(v: i8); serialize_i16(v: i16); serialize_i32(v: i32); serialize_i64(v: i64);
        serialize_u8(v: u8); serialize_u16(v: u16); serialize_u32(v: u32); serialize_u64(v: u64);
        serialize_i128(v: i128); serialize_u128(v: u128);
        serialize_str(v: &str); serialize_bytes(v: &[u8]);
        serialize_none(); serialize_unit(); serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }
    wrappers! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }
    compounds! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_struct(name: Name, length: usize) -> SerializeStruct;
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize)
            -> SerializeTupleVariant;
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize)
            -> SerializeStructVariant;
    }

    #[inline]
    fn collect_seq<I>(self, items: I) -> Result<S::Ok, S::Error>
    where
        I: IntoIterator<Item: Serialize>,
    {
        if typeid::of::<I>() == typeid::of::<&Vec<u8>>() {
            // SAFETY: that is its type, and the reference is used only while `items` lives.
            return self.0.serialize_bytes(unsafe { transmute_copy::<I, &Vec<u8>>(&items) });
        }
        if typeid::of::<I>() == typeid::of::<&[u8]>() {
            // SAFETY: likewise.
            return self.0.serialize_bytes(unsafe { transmute_copy::<I, &[u8]>(&items) });
        }
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut sequence = self.serialize_seq(most.filter(|&most| most == least))?;
        items.try_for_each(|item| sequence.serialize_element(&item))?;
        SerializeSeq::end(sequence)
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! parts {
    ($($part:ident { $($method:ident($($key:ident)?))* })*) => {$(
        impl<S: $part> $part for Bulk<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(
                #[inline]
                fn $method<T>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error>
                where
                    T: Serialize + ?Sized,
                {
                    self.0.$method($($key,)? &Bulk(value))
                }
            )*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}

/// Decodes a `Vec<u8>` from postcard if `V` is serde's own visitor for one. Else it gives `input` back.
#[inline]
pub fn decode_bytes<'de, V: Visitor<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<Result<V::Value, D::Error>, D> {
    // A visitor of the user's may make a `Vec<u8>` from something else.
    if typeid::of::<V::Value>() != TypeId::of::<Vec<u8>>()
        || Vec::<u8>::deserialize(Spy).err() != Some(Seen(Some(typeid::of::<V>())))
    {
        return Err(input);
    }
    let bytes = ByteBuf::deserialize(input).map(|bytes| ManuallyDrop::new(bytes.into_vec()));
    // SAFETY: the value is a `Vec<u8>`, and now has one owner.
    Ok(bytes.map(|bytes| unsafe { transmute_copy::<Vec<u8>, V::Value>(&bytes) }))
}

/// A decoder that fails with the type of its visitor, which serde keeps private.
struct Spy;

#[derive(Debug, PartialEq)]
struct Seen(Option<TypeId>);

impl<'de> Deserializer<'de> for Spy {
    type Error = Seen;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Seen> {
        Err(Seen(Some(typeid::of::<V>())))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl de::Error for Seen {
    fn custom<T: Display>(_: T) -> Self {
        Self(None)
    }
}

impl std::error::Error for Seen {}

impl Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}
