//! Text for people.

use std::cmp::Reverse;
use std::fmt::Display;
use std::hash::Hash;

use ahash::AHashMap;

/// `text` with its control characters and direction overrides escaped, so that it cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.extend(character.escape_unicode()),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Such as `1 pod` or `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A length of time in its two largest units, such as `45s`, `3h12m` or `2d`.
pub fn period(seconds: i64) -> String {
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count != 0);
    let text: String = largest.map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// The first `most` of `items`, and how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let shown = items.take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// `items` by key, with the largest group first. Items, and groups of one size, keep their order.
pub fn grouped<K: Hash + Eq + Clone, T>(items: impl IntoIterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let mut places = AHashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for (key, item) in items {
        let place = *places.entry(key).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups.sort_by_key(|(_, items)| Reverse(items.len()));
    groups
}

/// A `FailedScheduling` text without what the PostFilter plugins add, which is most of its length.
pub fn without_post_filter_text(message: &str) -> &str {
    let post_filter_texts = [" no new claims to deallocate", " still not schedulable", " preemption: "];
    let end = post_filter_texts.iter().filter_map(|text| message.find(text)).min();
    &message[..end.unwrap_or(message.len())]
}
