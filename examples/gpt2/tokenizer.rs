//! GPT-2's byte-pair encoding.

use std::collections::HashMap;
use std::path::Path;

use super::Result;
use super::model::read_json;

const CONTRACTIONS: [&str; 7] = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"];

pub(crate) struct Tokenizer {
    /// Tokens are numbered in the order in which they were merged, so the numbers rank the merges too.
    numbers: HashMap<Vec<u8>, i32>,
    texts: HashMap<i32, Vec<u8>>,
}

impl Tokenizer {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        // The vocabulary spells a visible byte as itself, and the others from U+0100 on.
        let is_visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
        let (visible, others): (Vec<_>, Vec<_>) = (0..=u8::MAX).partition(is_visible);
        let mut bytes: HashMap<_, _> = ('\u{100}'..).zip(others).collect();
        bytes.extend(visible.into_iter().map(|byte| (char::from(byte), byte)));

        let vocabulary: HashMap<String, i32> = read_json(&folder.join("vocab.json"))?;
        let spelled = |text: &str| text.chars().map(|it| bytes.get(&it).copied()).collect();
        let texts: Option<HashMap<_, Vec<_>>> = (vocabulary.iter())
            .map(|(text, &number)| Option::map(spelled(text), |text| (number, text)))
            .collect();
        let texts = texts.ok_or("vocab.json is not a vocabulary of bytes")?;
        let numbers = texts
            .iter()
            .map(|(&number, text)| (text.clone(), number))
            .collect();
        Ok(Self { numbers, texts })
    }

    pub(crate) fn encode(&self, mut text: &str) -> Result<Vec<i32>> {
        let mut tokens = Vec::new();
        while !text.is_empty() {
            let word;
            (word, text) = text.split_at(word_length(text));
            let number = |start: usize, end: usize| self.numbers.get(&word.as_bytes()[start..end]);
            let mut cuts: Vec<_> = (0..=word.len()).collect();
            while let Some((_, cut)) = (1..cuts.len() - 1)
                .filter_map(|cut| Some((number(cuts[cut - 1], cuts[cut + 1])?, cut)))
                .min()
            {
                cuts.remove(cut);
            }
            for ends in cuts.windows(2) {
                tokens.push(
                    *number(ends[0], ends[1]).ok_or("the vocabulary lacks a byte of the prompt")?,
                );
            }
        }
        Ok(tokens)
    }

    pub(crate) fn decode(&self, token: i32) -> &[u8] {
        self.texts
            .get(&token)
            .map_or("\u{fffd}".as_bytes(), |text| text)
    }
}

/// The bytes of the first word, within which tokens may merge. It is a contraction; or a run of letters,
/// of digits or of signs, perhaps after a space; or white space, less what goes with the next word.
fn word_length(text: &str) -> usize {
    if let Some(contraction) = CONTRACTIONS.iter().find(|it| text.starts_with(*it)) {
        return contraction.len();
    }
    let class = |it: char| (it.is_whitespace(), it.is_numeric(), it.is_alphanumeric());
    let body = text
        .strip_prefix(' ')
        .filter(|rest| rest.starts_with(|it: char| !it.is_whitespace()))
        .unwrap_or(text);
    let first = body.chars().next().map(class);
    let rest = body.trim_start_matches(|it| Some(class(it)) == first);
    let word = &text[..text.len() - rest.len()];
    match word.char_indices().last() {
        Some((start @ 1.., last)) if last.is_whitespace() && !rest.is_empty() => start,
        _ => word.len(),
    }
}
