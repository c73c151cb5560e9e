//! One value in a settings file, which knows its place, read as the type that its key calls for.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{DeserializeOwned, IntoDeserializer, value};
use toml::de::DeValue;

use super::duration;
use super::error::{Error, Place};

pub(super) struct Field<'a, 'v> {
    pub place: Place<'a>,
    pub value: &'v DeValue<'a>,
}

impl<'a, 'v> Field<'a, 'v> {
    /// A table's names and values, in the file's order.
    pub fn entries(&self) -> Result<Vec<(&'v str, Self)>, Error> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let entry = |(name, value): (&'v toml::Spanned<toml::de::DeString<'a>>, &'v toml::Spanned<DeValue<'a>>)| {
            let text: &str = name.get_ref();
            let shown = if text.contains(['.', '/', ' ']) { format!("{text:?}") } else { text.to_owned() };
            let key = if self.place.key.is_empty() { shown } else { format!("{}.{shown}", self.place.key) };
            (text, Self { place: Place { offset: name.span().start, key, ..self.place }, value: value.get_ref() })
        };
        let mut entries: Vec<_> = table.iter().map(entry).collect();
        entries.sort_by_key(|(_, field)| field.place.offset);
        Ok(entries)
    }

    /// A list's items. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |offset, value| Self { place: Place { offset, ..self.place.clone() }, value };
        match self.value.as_array() {
            Some(array) => array.iter().map(|value| item(value.span().start, value.get_ref())).collect(),
            None => vec![item(self.place.offset, self.value)],
        }
    }

    /// Any single value as text, so that quotes never matter: `true` is `"true"`, and `90` is `"90"`.
    pub fn text(&self, what: &str) -> Result<String, Error> {
        match self.value {
            DeValue::String(text) => Ok(text.trim().into()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Datetime(date) => Ok(date.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => Err(self.expected(what)),
        }
    }

    pub fn flag(&self) -> Result<bool, Error> {
        self.parsed("true or false")
    }

    pub fn integer(&self) -> Result<i32, Error> {
        self.parsed("a whole number of up to nine digits")
    }

    pub fn choice<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let word = self.text("one word")?.to_lowercase();
        T::deserialize(word.into_deserializer())
            .map_err(|error: value::Error| self.place.error(error.to_string().replacen("variant", "value", 1)))
    }

    pub fn duration(&self, bounds: RangeInclusive<Duration>) -> Result<Duration, Error> {
        let duration = duration::parse(&self.text("a duration")?).map_err(|cause| self.place.error(cause))?;
        if bounds.contains(&duration) {
            return Ok(duration);
        }
        let [found, least, most] = [duration, *bounds.start(), *bounds.end()].map(duration::show);
        Err(self.place.error(format_args!("must be from {least} to {most}, not {found}")))
    }

    pub fn path(&self) -> Result<PathBuf, Error> {
        let path = self.text("a path")?;
        if path.starts_with('/') && !path.contains(char::is_control) {
            Ok(path.into())
        } else {
            Err(self.place.error(format_args!("{path:?} is not an absolute path")))
        }
    }

    /// `None` for `""`, by which a later file hands a setting back to discovery.
    pub fn unless_empty<T>(&self, read: impl FnOnce(&Self) -> Result<T, Error>) -> Result<Option<T>, Error> {
        if self.value.as_str().is_some_and(|text| text.trim().is_empty()) { Ok(None) } else { read(self).map(Some) }
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.value {
            DeValue::Array(_) => "a list".into(),
            DeValue::Table(_) => "a table".into(),
            _ => format!("{:?}", self.text(what).unwrap_or_default()),
        };
        self.place.error(format_args!("expected {what}, not {found}"))
    }

    fn parsed<T: std::str::FromStr>(&self, what: &str) -> Result<T, Error> {
        self.text(what)?.to_lowercase().parse().map_err(|_| self.expected(what))
    }
}
