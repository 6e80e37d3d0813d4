//! Deserializers that judge a value while the parser still stands on it, so errors name its line.

mod command;
mod lists;
pub mod yaml;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};

pub use self::command::{CommandLine, PlainCommand};
pub use self::lists::{Environment, ListElement, Several};

/// A key that takes a short form (a string), or a long one (a list or a mapping).
#[derive(Debug)]
pub enum ShortOr<Long, Short = String> {
    Short(Short),
    Long(Long),
}

/// A list, or a single item in its place.
#[derive(Debug)]
pub struct OneOrMany<T>(pub Vec<T>);

/// A mapping that refuses a key given twice, where a plain one would silently keep the last.
#[derive(Debug)]
pub struct UniqueMap<K, V>(pub BTreeMap<K, V>);

pub use model::spec::Parsed;

/// A switch, also as older YAML spells it.
pub(crate) fn yes_or_no<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    Parsed::<Switch>::deserialize(from).map(|Parsed(Switch(is_on))| is_on)
}

pub(crate) struct Switch(pub(crate) bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(Self(true)),
            "false" | "no" | "off" | "0" | "" => Ok(Self(false)),
            _ => Err(format!("{text:?} is neither true nor false")),
        }
    }
}

struct FormVisitor<T>(PhantomData<T>);

impl<'de, Long: Deserialize<'de>, Short: FromStr<Err: Display>> Deserialize<'de>
    for ShortOr<Long, Short>
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(FormVisitor::<Self>(PhantomData))
    }
}

impl<'de, Long: Deserialize<'de>, Short: FromStr<Err: Display>> Visitor<'de>
    for FormVisitor<ShortOr<Long, Short>>
{
    type Value = ShortOr<Long, Short>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text, or the long form")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        text.parse().map(ShortOr::Short).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(SeqAccessDeserializer::new(items)).map(ShortOr::Long)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(entries)).map(ShortOr::Long)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(FormVisitor::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for FormVisitor<OneOrMany<T>> {
    type Value = OneOrMany<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list such as [a, b]")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(OneOrMany::default())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        T::deserialize(text.into_deserializer()).map(|item| OneOrMany(vec![item]))
    }

    fn visit_bool<E: Error>(self, word: bool) -> Result<Self::Value, E> {
        self.visit_str(&word.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(OneOrMany)
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, K, V> Deserialize<'de> for UniqueMap<K, V>
where
    K: Deserialize<'de> + Ord + Display,
    V: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(FormVisitor::<Self>(PhantomData))
    }
}

impl<'de, K, V> Visitor<'de> for FormVisitor<UniqueMap<K, V>>
where
    K: Deserialize<'de> + Ord + Display,
    V: Deserialize<'de>,
{
    type Value = UniqueMap<K, V>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping such as {NAME: value}")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(UniqueMap::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut map = BTreeMap::new();
        while let Some((key, value)) = entries.next_entry::<K, V>()? {
            if map.contains_key(&key) {
                return Err(A::Error::custom(format!("`{key}` is given twice in the mapping")));
            }
            map.insert(key, value);
        }
        Ok(UniqueMap(map))
    }
}

impl<K, V> Default for UniqueMap<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}
