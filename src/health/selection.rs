//! Selects the entries of a snapshot by the query of a request.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::registry::{Entry, Notice};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Match {
    /// The search text is the whole name, the whole key, or both.
    Exact,
    Partial,
}

/// The quality of a match, and whether the entry is healthy. Lower ranks are listed first.
type Rank = (Match, bool);

pub(super) struct Selection {
    /// The search text in lower case.
    text: String,
    limit: usize,
}

impl Selection {
    pub(super) fn from_query(query: &str) -> Result<Self, &'static str> {
        let mut selection = Self { text: String::new(), limit: usize::MAX };
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "search" => selection.text = value.trim().to_lowercase(),
                "limit" => {
                    selection.limit = value.parse().map_err(|_| "`limit` must be a whole number")?
                }
                _ => {}
            }
        }
        Ok(selection)
    }

    /// Returns `None` unless each word of the search text occurs in `name` or in `key`.
    fn find_match(&self, name: &str, key: Option<&str>) -> Option<Match> {
        if self.text.is_empty() {
            return Some(Match::Partial);
        }
        let (name, key) = (name.to_lowercase(), key.unwrap_or_default().to_lowercase());
        let mut words = self.text.split_whitespace();
        if !words.clone().all(|word| name.contains(word) || key.contains(word)) {
            return None;
        }
        let is_exact = self.text.strip_prefix(&name).unwrap_or(&self.text).trim_start() == key
            || self.text == key
            || words.all(|word| word == name || word == key);
        Some(if is_exact { Match::Exact } else { Match::Partial })
    }

    /// Takes the name, the key and the health of each candidate. Returns the rank and the index of
    /// the best matches within the limit, and the number of all matches.
    fn select<'a>(
        &self,
        candidates: impl Iterator<Item = (&'a str, Option<&'a str>, bool)>,
    ) -> (Vec<(Rank, usize)>, usize) {
        // The limit is filled round-robin by name, so that the many keys of one name cannot hide another.
        let mut counts_by_name = HashMap::new();
        let mut matches = Vec::new();
        for (index, (name, key, is_healthy)) in candidates.enumerate() {
            if let Some(quality) = self.find_match(name, key) {
                let rank = (quality, is_healthy);
                let position = counts_by_name.entry((rank, name)).or_insert(0_usize);
                *position += 1;
                matches.push((rank, *position, index));
            }
        }
        matches.sort_unstable();
        let selected = matches.iter().take(self.limit).map(|&(rank, _, index)| (rank, index));
        (selected.collect(), matches.len())
    }

    /// Returns the selected `events` in their order, and the number of all that match.
    pub(super) fn select_events<'a>(&self, events: &'a [Arc<Notice>]) -> (Vec<&'a Notice>, usize) {
        let (mut selected, match_count) =
            self.select(events.iter().map(|event| (&*event.name, event.key.as_deref(), true)));
        selected.sort_unstable_by_key(|&(_, index)| index);
        (selected.into_iter().map(|(_, index)| &*events[index]).collect(), match_count)
    }

    /// Exact matches come first, and then unhealthy entries. Otherwise the entries keep their order.
    pub(super) fn encode_list<T>(
        &self,
        entries: &[Entry<T>],
        is_unhealthy: impl Fn(&T) -> bool,
        fields: impl Fn(&T) -> Value,
    ) -> Value {
        let (mut matches, matching) = self.select(
            entries
                .iter()
                .map(|entry| (&*entry.name, entry.key.as_deref(), !is_unhealthy(&entry.status))),
        );
        matches.sort_unstable();

        let encode_entry = |(_, index): (_, usize)| {
            let Entry { name, key, status, last_error, .. } = &entries[index];
            let mut encoded = fields(status);
            encoded["name"] = json!(name);
            encoded["key"] = json!(key);
            encoded["last_error"] = json!(last_error);
            encoded
        };
        json!({
            "total": entries.len(),
            "in_trouble": entries.iter().filter(|entry| is_unhealthy(&entry.status)).count(),
            "matching": matching,
            "items": matches.into_iter().map(encode_entry).collect::<Value>(),
        })
    }
}
