//! The words of errors about syntax.

pub const NOT_UTF_8: &str = "the text is not UTF-8";

/// What serde_json says, without a position that counts from the start of one value.
pub fn json_cause(error: &serde_json::Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.rfind(" at line ").unwrap_or(text.len()));
    text
}

/// The part of `line` around a byte, for the end of a message, with whatever is invisible spelt out.
pub fn excerpt(line: &str, byte: usize) -> String {
    let near = &line[line.floor_char_boundary(byte.saturating_sub(40))..];
    let near = near[..near.floor_char_boundary(80)].trim_matches([' ', '\r']);
    let shown = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    if near.is_empty() { String::new() } else { format!(", near `{}`", near.chars().map(shown).collect::<String>()) }
}
