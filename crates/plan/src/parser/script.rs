//! Cuts text into statements, for a shell.

use super::lexer::{Kind, Token, tokenize};

/// Each statement with the number of its first line, and whether the text may go on: its last statement has no `;`,
/// or its last comment is open.
pub fn split_statements(text: &str) -> (Vec<(u32, &str)>, bool) {
    let tokens = tokenize(text);
    let (mut statements, mut start, mut blocks) = (Vec::new(), 0, 0usize);
    let is = |index: usize, words: &[&str]| {
        tokens.get(index).is_some_and(|token| words.iter().any(|word| token.text.eq_ignore_ascii_case(word)))
    };
    for (index, token) in tokens.iter().enumerate() {
        if token.kind == Kind::End || token.text == ";" && blocks == 0 {
            if let [first, ..] = &tokens[start..index] {
                let Token { offset, text: last, .. } = tokens[index - 1];
                statements.push((first.origin.line, &text[first.offset..offset + last.len()]));
            }
            start = if token.kind == Kind::End { start } else { index + 1 };
        } else if blocks == 0 {
            // A script stays whole, so that none of the statements inside it runs by itself.
            let is_first = index == start || index == start + 2 && is(index - 1, &[":"]);
            blocks = usize::from(is_first && is(index, &["BEGIN"]) && !is(index + 1, &[";", "TRANSACTION"]));
        } else if is(index, &["BEGIN", "CASE"]) && !is(index - 1, &["END", ".", "AS"]) {
            blocks += 1;
        } else if is(index, &["END"]) && !is(index + 1, &["IF", "WHILE", "LOOP", "REPEAT", "FOR"]) {
            blocks -= 1;
        }
    }
    (statements, start + 1 < tokens.len())
}

/// The text of each token. An open quotation is the last.
pub fn token_texts(text: &str) -> Vec<&str> {
    tokenize(text).iter().filter(|token| token.kind != Kind::End).map(|token| token.text).collect()
}
