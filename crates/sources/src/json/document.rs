//! Files whose records span lines. The elements of an outermost array are parsed as they come, so it may be any size.

use std::io::Read;

use firesteel_functions::formats::json::{Syntax, SyntaxError, Tape};
use firesteel_runtime::Result;
use firesteel_runtime::storage::{MAX_LINE_SIZE, read_more, reading};
use memchr::memchr2;

use super::read::JsonDecoder;
use super::records::{Block, Origin, Row, TRUNCATED, column_after};
use crate::input::{NOT_TEXT, Text};
use crate::mode::Mode;

/// More than the first line of a pretty-printed file, and than a number or an escape that the end of a block has cut.
const LOOKAHEAD: usize = 4 << 10;

/// Whether the first line stops in the middle of a value, or is a long array.
pub fn is_pretty_printed(text: &Text, syntax: Syntax) -> Result<bool> {
    let mut head = Vec::new();
    read_more(&mut text.read_from(text.start)?, &mut head, LOOKAHEAD).map_err(reading(&text.path))?;
    let head = String::from_utf8_lossy(&head);
    let mut tape = Tape::new(&head, syntax);
    let (first, start) = tape.peek(0..head.len());
    Ok(match memchr2(b'\n', b'\r', &head.as_bytes()[start..]).map(|length| start + length) {
        Some(end) => head[..start].contains("/*") || tape.parse(start..end).is_err_and(|error| error.offset == end),
        None => first == Some(b'['),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    /// In the object that holds the array which `explodeEmbeddedArray` names.
    Members,
    FirstElement,
    LaterElement,
    Done,
}

pub struct Document {
    text: Text,
    input: Box<dyn Read + Send>,
    /// What has been read and not yet parsed.
    bytes: Vec<u8>,
    offset: u64,
    column: usize,
    state: State,
}

impl Document {
    pub fn new(text: Text) -> Result<Self> {
        let (input, offset) = (text.read_from(text.start)?, text.start);
        Ok(Self { text, input, bytes: Vec::new(), offset, column: 0, state: State::Outside })
    }

    pub fn next<T>(&mut self, json: &JsonDecoder, read: impl FnOnce(&Block) -> Result<T>) -> Result<Option<T>> {
        if self.state == State::Done {
            return Ok(None);
        } else if self.bytes.len() > MAX_LINE_SIZE {
            let fault = ": the record is longer than 1 GiB. Save the data as an array of smaller ones.";
            return Err(self.text.malformed(self.offset, fault));
        }
        let is_last = read_more(&mut self.input, &mut self.bytes, usize::MAX).map_err(reading(&self.text.path))?;
        let text = match simdutf8::compat::from_utf8(&self.bytes) {
            Err(error) if error.error_len().is_none() && !is_last => {
                simdutf8::compat::from_utf8(&self.bytes[..error.valid_up_to()])
            }
            whole => whole,
        };
        let text = text.map_err(|error| self.text.malformed(self.offset + error.valid_up_to() as u64, NOT_TEXT))?;
        let (mut block, mut at) = (json.block(text, Origin::File(&self.text, self.offset, self.column)), 0);
        while self.state != State::Done {
            let mut cursor = Cursor { tape: &mut block.tape, at, row: None };
            let (step, Cursor { at: end, row, .. }) = (cursor.step(self.state, json), cursor);
            // Near the end of the block, anything may have been cut short.
            let is_cut = |at: usize| text.len() - at < LOOKAHEAD;
            let is_comment = |at: usize| json.syntax.comments && text.as_bytes()[at..].starts_with(b"/*");
            match step {
                Ok(_) if !is_last && is_cut(end) => break,
                Err(error) if !is_last && (is_cut(error.offset) || is_comment(error.offset)) => break,
                Ok(state) => (self.state, at) = (state, end),
                Err(error) if !json.policy.stops() => {
                    let fault = format!(
                        ": JSON needs {}. explodeEmbeddedArray stops at bad syntax in every mode.",
                        error.expected
                    );
                    return Err(block.malformed(error.offset, &fault));
                }
                Err(error) => return Err(block.syntax_error(error, text.len(), TRUNCATED)),
            }
            block.rows.extend(row.map(|node| Row { record: block.tape.span(node), node: Some(node), is_stray: false }));
        }
        let result = read(&block)?;
        self.column = column_after(self.column, &self.bytes[..at]);
        self.offset += at as u64;
        self.bytes.drain(..at);
        Ok(Some(result))
    }
}

struct Cursor<'t, 'a> {
    tape: &'t mut Tape<'a>,
    at: usize,
    row: Option<usize>,
}

impl Cursor<'_, '_> {
    /// Passes a bracket, a member or a row, and returns the state after it.
    fn step(&mut self, state: State, json: &JsonDecoder) -> Result<State, SyntaxError> {
        // Spark never looks past the first value.
        let goes_on = json.policy.mode == Mode::Careful && json.embedded.is_none();
        let outside = if goes_on { State::Outside } else { State::Done };
        Ok(match state {
            State::Outside if self.peek().is_none() => State::Done,
            State::Outside if json.embedded.is_some() => {
                if self.eat(b'{') {
                    State::Members
                } else {
                    State::Done
                }
            }
            State::Outside if goes_on && self.eat(b',') => State::Outside,
            State::Outside if !json.is_variant && self.eat(b'[') => State::FirstElement,
            State::Outside => self.row(json).map(|()| outside)?,
            State::Members if self.eat(b',') => State::Members,
            State::Members if self.eat(b'}') => State::Done,
            State::Members => {
                let key = self.value()?;
                self.expect(b':', "a colon")?;
                match json.embedded.as_deref() == Some(&self.tape.text(key)) && self.eat(b'[') {
                    true => State::FirstElement,
                    false => self.value().map(|_| State::Members)?,
                }
            }
            _ if self.eat(b']') => outside,
            _ => {
                if state == State::LaterElement {
                    self.expect(b',', "a comma or a closing bracket")?;
                }
                self.row(json).map(|()| State::LaterElement)?
            }
        })
    }

    fn peek(&mut self) -> Option<u8> {
        let next;
        (next, self.at) = self.tape.peek(self.at..self.tape.text.len());
        next
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8, expected: &'static str) -> Result<(), SyntaxError> {
        if self.eat(byte) { Ok(()) } else { Err(SyntaxError { offset: self.at, expected }) }
    }

    fn value(&mut self) -> Result<usize, SyntaxError> {
        self.tape.parse(self.at..self.tape.text.len()).inspect(|&node| self.at = self.tape.span(node).end)
    }

    fn row(&mut self, json: &JsonDecoder) -> Result<(), SyntaxError> {
        let node = self.value()?;
        self.row = Some(node);
        json.check_row(self.tape, node)
    }
}
