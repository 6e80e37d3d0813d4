//! Reads a Compose file into a tree, with anchors and merge keys applied and numbers as text.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::text_file;

pub(super) type Map = serde_json::Map<String, Value>;

/// A few aliases can multiply a small file, so the tree has a limit of its own.
const MAX_EXPANDED_BYTES: usize = 8 << 20;
const BYTES_PER_NODE: usize = 32;
/// Every finding repeats the keys that lead to it.
const MAX_KEY_BYTES: usize = 255;

pub(super) struct Document {
    pub(super) top: Map,
    /// The names under `services`, as the file orders them.
    pub(super) order: Vec<String>,
}

pub(super) fn read(file: &Path) -> Result<Document> {
    let text = text_file::read(file)?;
    let (spent, order) = Default::default();
    let top = TreeReader { level: Level::Top, spent: &spent, order: &order }
        .deserialize(serde_yaml::Deserializer::from_str(&text))
        .with_context(|| format!("cannot read {}", file.display()))?;
    match top {
        Value::Object(top) => Ok(Document { top, order: order.into_inner() }),
        _ => bail!("{} is not a Compose file: it has no `services`", file.display()),
    }
}

pub(super) fn mapping(value: Value) -> Result<Map> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(map) => Ok(map),
        _ => bail!("expected a mapping such as {{key: value}}"),
    }
}

/// A single item stands for a list of one.
pub(super) fn list(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        item => vec![item],
    }
}

pub(super) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        item => std::slice::from_ref(item),
    }
}

pub(super) fn text(value: &Value) -> Result<&str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(true) => Ok("true"),
        Value::Bool(false) => Ok("false"),
        _ => bail!("expected a single value"),
    }
}

/// Compose reads YAML 1.1's spellings too.
pub(super) fn boolean(value: &Value) -> Result<bool> {
    match text(value)?.to_lowercase().as_str() {
        "true" | "yes" | "on" | "y" => Ok(true),
        "false" | "no" | "off" | "n" => Ok(false),
        _ => bail!("expected true or false"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    Services,
    Other,
}

#[derive(Clone, Copy)]
struct TreeReader<'a> {
    level: Level,
    spent: &'a Cell<usize>,
    order: &'a RefCell<Vec<String>>,
}

impl TreeReader<'_> {
    fn spend<E: Error>(self, bytes: usize) -> Result<(), E> {
        self.spent.set(self.spent.get() + bytes);
        if self.spent.get() > MAX_EXPANDED_BYTES {
            return Err(E::custom("with its aliases expanded it is larger than 8 MiB"));
        }
        Ok(())
    }

    fn child(self, key: &str) -> Self {
        let level = match (self.level, key) {
            (Level::Top, "services") => Level::Services,
            _ => Level::Other,
        };
        Self { level, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for TreeReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.spend(BYTES_PER_NODE)?;
        from.deserialize_any(self)
    }
}

macro_rules! numbers_as_text {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E: Error>(self, number: $type) -> Result<Value, E> {
            Ok(format!("{number:?}").into())
        }
    )*};
}

impl<'de> Visitor<'de> for TreeReader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value without a tag such as !reset")
    }

    numbers_as_text!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len())?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.child("")).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut map, mut merged) = (Map::new(), Vec::new());
        while let Some(key) = entries.next_key::<String>()? {
            self.spend(key.len())?;
            if key.len() > MAX_KEY_BYTES {
                return Err(A::Error::custom(format!("a key has at most {MAX_KEY_BYTES} bytes")));
            }
            let value = entries.next_value_seed(self.child(&key))?;
            if key == "<<" {
                merged.extend(list(value));
                continue;
            }
            if self.level == Level::Services {
                self.order.borrow_mut().push(key.clone());
            }
            if map.insert(key.clone(), value).is_some() {
                return Err(A::Error::custom(format!("`{key}` is given twice in the mapping")));
            }
        }
        for source in merged {
            for (key, value) in mapping(source).map_err(A::Error::custom)? {
                map.entry(key).or_insert(value);
            }
        }
        Ok(map.into())
    }
}
