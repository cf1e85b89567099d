//! Which event types a subscription names.

use super::Invalid;
use crate::event::{MAX_NAME_BYTES, NOTICE_PREFIX, TEST_TYPE};

const MAX_PATTERNS: usize = 200;

/// The event types that owners may receive. Empty allows any.
#[derive(Clone, Debug, Default)]
pub struct Catalogue(pub Vec<String>);

impl Catalogue {
    pub fn offers(&self, kind: &str) -> bool {
        self.0.is_empty() || is_own(kind) || self.0.iter().any(|offered| offered == kind)
    }

    pub(super) fn check(&self, patterns: &[String]) -> Result<(), Invalid> {
        if !(1..=MAX_PATTERNS).contains(&patterns.len()) {
            return Err(Invalid::new(
                "eventTypes",
                format!("must hold 1 to {MAX_PATTERNS} entries; `*` is every type"),
            ));
        }
        for (index, pattern) in patterns.iter().enumerate() {
            let problem = if pattern.trim().is_empty() || pattern.len() > MAX_NAME_BYTES || pattern.contains('\0') {
                format!("must be 1 to {MAX_NAME_BYTES} bytes, with no NUL")
            } else if pattern.strip_suffix('*').unwrap_or(pattern).contains('*') {
                "may have a `*` only at its end".to_owned()
            } else if !self.offers(pattern) && !self.0.iter().any(|offered| names(pattern, offered)) {
                "matches none of the event types on offer".to_owned()
            } else {
                continue;
            };
            return Err(Invalid::new(format!("eventTypes[{index}]"), problem));
        }
        Ok(())
    }
}

/// Notices go only where they are named exactly, so that a catch-all receiver is not surprised by them.
pub(super) fn names(pattern: &str, kind: &str) -> bool {
    pattern == kind || pattern.strip_suffix('*').is_some_and(|prefix| kind.starts_with(prefix) && !is_own(kind))
}

fn is_own(kind: &str) -> bool {
    kind == TEST_TYPE || matches!(kind.strip_prefix(NOTICE_PREFIX), Some("failing" | "recovered" | "disabled"))
}
