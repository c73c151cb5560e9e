//! Kubernetes label selectors.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector;

impl Selector {
    pub fn matches(&self, _labels: &BTreeMap<String, String>) -> bool {
        true
    }
}
