//! Finds where a JSON value ends, in text that arrives in pieces, so that a long list is never in memory whole.
//!
//! It only follows strings and brackets, which is several times faster than parsing. Whoever parses the value
//! afterwards finds any other mistake in it.

/// A word with 1 in each of its eight bytes.
const ONES: u64 = u64::MAX / 0xff;
/// After this many words of one string, such as a certificate, a search for its end is faster than going on.
const LONG_STRING_WORDS: usize = 10;
const SPACES: u64 = ONES * b' ' as u64;

/// Follows one value after another through the pieces of a text.
#[derive(Debug)]
pub struct JsonScanner {
    max_depth: usize,
    /// How many brackets are open.
    depth: usize,
    in_string: bool,
    /// The last byte was a backslash in a string.
    escaped: bool,
}

/// A scanner with no limit on nesting.
impl Default for JsonScanner {
    fn default() -> Self {
        Self::with_max_depth(usize::MAX)
    }
}

impl JsonScanner {
    /// A scanner that stops at a bracket that is nested deeper than `max_depth`.
    pub fn with_max_depth(max_depth: usize) -> Self {
        Self { max_depth, depth: 0, in_string: false, escaped: false }
    }

    /// Whether [`JsonScanner::end`] stopped because the value is nested too deeply.
    pub fn is_too_deep(&self) -> bool {
        self.depth > self.max_depth
    }

    /// Takes in the next piece of a value. If the value ends in it, returns how many of its bytes belong to the value.
    ///
    /// A number or a literal ends before the next comma or closing bracket.
    pub fn end(&mut self, piece: &[u8]) -> Option<usize> {
        let mut at = 0;
        let mut words_without_quote = 0;
        while let Some(bytes) = piece[at..].first_chunk() {
            let word = u64::from_le_bytes(*bytes);
            if word == SPACES && !self.escaped {
                // Indentation is most of what kubectl prints.
            } else if self.skip_word(word) {
                words_without_quote = if bytes_equal_to(b'"', word) == 0 { words_without_quote + 1 } else { 0 };
                if words_without_quote >= LONG_STRING_WORDS && self.in_string {
                    at += bytes.len();
                    at += memchr::memchr2(b'"', b'\\', &piece[at..])?;
                    words_without_quote = 0;
                    continue;
                }
            } else if let Some(length) = self.end_by_bytes(bytes) {
                return Some(at + length);
            }
            at += bytes.len();
        }
        self.end_by_bytes(&piece[at..]).map(|length| at + length)
    }

    /// The plain form of [`JsonScanner::end`].
    #[inline(always)]
    fn end_by_bytes(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                if !self.in_string && self.depth == 0 {
                    return Some(at + 1);
                }
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    if self.is_too_deep() {
                        return Some(at);
                    }
                }
                b'}' | b']' | b',' if self.depth == 0 => return Some(at),
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return Some(at + 1);
                    }
                }
                _ => {}
            }
        }
        None
    }

    /// Takes in eight bytes at once. It declines if they hold an escape, or if the value might end among them.
    #[inline(always)]
    fn skip_word(&mut self, word: u64) -> bool {
        if self.depth == 0 || self.escaped || has_byte(b'\\', word) {
            return false;
        }
        // A byte is in a string if an odd number of quotes lead up to it.
        let in_string = running_sums(bytes_equal_to(b'"', word) + u64::from(self.in_string)) & ONES;
        // Setting this bit turns square brackets into curly ones.
        let curly = word | (ONES * 0x20);
        let opening = bytes_equal_to(b'{', curly) & !in_string;
        let closing = bytes_equal_to(b'}', curly) & !in_string;
        if opening | closing != 0 {
            let opened = (running_sums(opening) >> 56) as usize;
            let closed = (running_sums(closing) >> 56) as usize;
            if self.depth <= closed || self.depth + opened > self.max_depth {
                return false;
            }
            self.depth = self.depth + opened - closed;
        }
        self.in_string = in_string >> 56 == 1;
        true
    }
}

/// Cheaper than [`bytes_equal_to`], since it need not tell which bytes match.
fn has_byte(byte: u8, word: u64) -> bool {
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & (ONES * 0x80) != 0
}

/// A word with 1 in each byte where `word` has `byte`, and 0 in the others.
fn bytes_equal_to(byte: u8, word: u64) -> u64 {
    let difference = word ^ (ONES * u64::from(byte));
    let low_bits = ONES * 0x7f;
    !((((difference & low_bits) + low_bits) | difference) >> 7) & ONES
}

/// A word with, in each byte, the sum of that byte of `word` and those before it. The last byte has the total.
fn running_sums(word: u64) -> u64 {
    word.wrapping_mul(ONES)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the first value of `text` ends, when `text` comes in pieces of random lengths.
    fn end_in_pieces(scanner: &mut JsonScanner, text: &[u8], rng: &mut fastrand::Rng) -> Option<usize> {
        let mut at = 0;
        while at < text.len() {
            let length = rng.usize(1..=text.len() - at);
            if let Some(end) = scanner.end(&text[at..at + length]) {
                return Some(at + end);
            }
            at += length;
        }
        None
    }

    #[test]
    fn each_kind_of_value_ends_where_it_should() {
        for value in [r#"{"a": ["}", {"\"": "\\"}]}"#, "[[], {}]", r#""a\",]""#, "-1.5e3", "null ", ""] {
            let text = format!("{value}, 7]");
            assert_eq!(JsonScanner::default().end(text.as_bytes()), Some(value.len()), "{value}");
        }
        let mut scanner = JsonScanner::with_max_depth(2);
        assert_eq!((scanner.end(b"[[1]]"), scanner.is_too_deep()), (Some(5), false));
        assert_eq!((scanner.end(b"[[[1]]]"), scanner.is_too_deep()), (Some(2), true));
    }

    #[test]
    fn skipping_words_finds_what_reading_bytes_does_in_any_text() {
        let long = "a".repeat(8 * (LONG_STRING_WORDS + 2));
        let parts = ["\"", "\\", "{", "[", "}", "]", ",", "é", ";", "plain text", "            ", &long];
        for seed in 0..5000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let mut text = "[".repeat(rng.usize(..5));
            text.extend((0..rng.usize(..80)).map(|_| rng.choice(parts).unwrap()));
            let max_depth = rng.usize(1..12);
            let mut plain = JsonScanner::with_max_depth(max_depth);
            let mut fast = JsonScanner::with_max_depth(max_depth);
            let expected = plain.end_by_bytes(text.as_bytes());
            assert_eq!(end_in_pieces(&mut fast, text.as_bytes(), rng), expected, "seed {seed}");
            assert_eq!(fast.is_too_deep(), plain.is_too_deep(), "seed {seed}");
        }
    }
}
