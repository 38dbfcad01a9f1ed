//! The grammar. A DTD is skipped, so no entity but XML's own five is ever expanded, and nothing else is opened.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, BufRead};
use std::ops::Range;
use std::sync::Arc;

use quick_xml::escape::{partial_escape, unescape};
use quick_xml::events::{BytesStart, Event};

use super::{Reader, is_name};

const MAX_DEPTH: usize = 100;
const MAX_ATTRIBUTES: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Element,
    Attribute,
    Text,
}

pub(super) struct Node {
    pub kind: Kind,
    /// A position in [`Tree::names`].
    pub name: usize,
    text: Range<usize>,
    /// The node after this one's contents.
    pub next: usize,
    /// Where it is in the input.
    pub offset: u64,
}

pub struct Row {
    /// None if the row is malformed.
    pub node: Option<usize>,
    /// Where it is in the input.
    pub span: Range<u64>,
}

/// Nodes in the order in which they begin. An element's attributes are its first children.
#[derive(Default)]
pub struct Tree {
    pub rows: Vec<Row>,
    pub(super) nodes: Vec<Node>,
    /// The name of the field that each node would be, as it is spelt and as it is compared.
    pub(super) names: Vec<(String, String)>,
    positions: HashMap<String, usize, foldhash::fast::RandomState>,
    text: String,
}

pub struct SyntaxError {
    pub offset: u64,
    pub problem: Problem,
}

pub enum Problem {
    Reading(Arc<io::Error>),
    NotText,
    /// The input ends inside an element, though not inside a row.
    Unclosed,
    Syntax(String),
}

impl<E: Into<quick_xml::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        match error.into() {
            quick_xml::Error::Io(error) => Self::Reading(error),
            error => Self::Syntax(error.to_string()),
        }
    }
}

impl Tree {
    /// Adds a row for the first element of `text`, which lies at `offset`. What follows it is not looked at.
    pub fn read(&mut self, text: &str, offset: u64, reader: &Reader) -> Result<(), SyntaxError> {
        let (mut parser, known) = (Parser::new(text.as_bytes(), offset, None, false), self.rows.len());
        let mut outcome = Ok(());
        while outcome.is_ok() && self.rows.len() == known {
            outcome = parser.step(self, reader).map(drop);
        }
        let node = self.rows.drain(known..).next().and_then(|row| row.node);
        self.rows.push(Row { node, span: offset..offset + text.len() as u64 });
        outcome
    }

    pub(super) fn text(&self, node: usize) -> &str {
        &self.text[self.nodes[node].text.clone()]
    }

    fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let within = move |child: usize| Some(child).filter(|&child| child < self.nodes[node].next);
        std::iter::successors(within(node + 1), move |&child| within(self.nodes[child].next))
    }

    /// The children that can be fields, which the space between elements is not.
    pub(super) fn members(&self, node: usize) -> impl Iterator<Item = usize> {
        self.children(node)
            .filter(|&child| self.nodes[child].kind != Kind::Text || !self.text(child).trim_ascii().is_empty())
    }

    /// The text of a node, unless it has elements in it.
    pub(super) fn content(&self, node: usize) -> Option<&str> {
        let mut text = self.text(node);
        for child in self.children(node) {
            match self.nodes[child].kind {
                Kind::Element => return None,
                Kind::Attribute => {}
                Kind::Text => text = self.text(child),
            }
        }
        Some(text)
    }

    /// Writes what lies between an element's tags. Spark does not escape it again.
    pub(super) fn markup(&self, node: usize, reader: &Reader, out: &mut String) {
        let name = |node: usize| self.names[self.nodes[node].name].0.as_str();
        let text = |node| if reader.notation.loose { self.text(node).into() } else { partial_escape(self.text(node)) };
        for child in self.children(node) {
            match self.nodes[child].kind {
                Kind::Attribute => {}
                Kind::Text => out.push_str(&text(child)),
                Kind::Element => {
                    out.extend(["<", name(child)]);
                    for attribute in self.children(child).filter(|&own| self.nodes[own].kind == Kind::Attribute) {
                        let value = text(attribute).replace('"', if reader.notation.loose { "\"" } else { "&quot;" });
                        out.extend([
                            " ",
                            &name(attribute)[reader.naming.attribute_prefix.len()..],
                            "=\"",
                            &value,
                            "\"",
                        ]);
                    }
                    out.push('>');
                    self.markup(child, reader, out);
                    out.extend(["</", name(child), ">"]);
                }
            }
        }
    }

    fn push(&mut self, kind: Kind, name: &str, text: &str, offset: u64, reader: &Reader) -> Result<(), Problem> {
        let name = match self.positions.get(name) {
            Some(&position) => position,
            None if kind == Kind::Element && !is_name(name) => {
                return Err(Problem::Syntax(format!("`<{name}` is no tag. In text, write `<` as `&lt;`")));
            }
            None => {
                self.positions.insert(name.to_owned(), self.names.len());
                self.names.push((name.to_owned(), reader.fold(name)));
                self.names.len() - 1
            }
        };
        let start = self.text.len();
        self.text.push_str(text);
        self.nodes.push(Node { kind, name, text: start..self.text.len(), next: self.nodes.len() + 1, offset });
        Ok(())
    }
}

/// Finds the rows in a stream of XML.
pub struct Parser<R> {
    events: quick_xml::Reader<R>,
    buffer: Vec<u8>,
    /// Where the stream starts in the input.
    origin: u64,
    /// If absent, any element is a row.
    row_tag: Option<String>,
    /// Invalid text is replaced, and is no error.
    lossy: bool,
    /// How many elements around the rows are open.
    depth: usize,
    has_root: bool,
    /// Whether the root has an element in it that is no row.
    pub has_others: bool,
    /// The open elements of the current row.
    open: Vec<usize>,
    /// Whether the last node is text that may go on.
    in_text: bool,
    name: String,
}

impl<R: BufRead> Parser<R> {
    pub fn new(input: R, origin: u64, row_tag: Option<String>, lossy: bool) -> Self {
        let mut events = quick_xml::Reader::from_reader(input);
        events.config_mut().expand_empty_elements = true;
        let (buffer, depth, has_root, has_others, open, in_text, name) = Default::default();
        Self { events, buffer, origin, row_tag, lossy, depth, has_root, has_others, open, in_text, name }
    }

    pub fn input(&mut self) -> &mut R {
        self.events.get_mut()
    }

    fn offset(&self) -> u64 {
        self.origin + self.events.buffer_position()
    }

    /// Reads a whole row, or one piece of what lies between rows, and returns whether there is more. Nothing can be
    /// read after an error, which adds a malformed row unless it is [`Problem::Unclosed`].
    pub fn step(&mut self, tree: &mut Tree, reader: &Reader) -> Result<bool, SyntaxError> {
        let (start, node, mut buffer) = (self.offset(), tree.nodes.len(), std::mem::take(&mut self.buffer));
        let outcome = loop {
            let offset = self.offset();
            buffer.clear();
            let event = self.events.read_event_into(&mut buffer).map_err(Problem::from);
            match event.and_then(|event| self.handle(&event, offset, tree, reader)) {
                Ok(_) if !self.open.is_empty() => {}
                outcome => break outcome.map_err(|problem| SyntaxError { offset, problem }),
            }
        };
        self.buffer = buffer;
        if outcome
            .as_ref()
            .map_or_else(|error| !matches!(error.problem, Problem::Unclosed), |_| tree.nodes.len() > node)
        {
            tree.rows.push(Row { node: outcome.is_ok().then_some(node), span: start..self.offset() });
        }
        outcome
    }

    fn handle(&mut self, event: &Event, offset: u64, tree: &mut Tree, reader: &Reader) -> Result<bool, Problem> {
        let in_row = !self.open.is_empty();
        match event {
            Event::Eof if in_row => return Err(Problem::Syntax("it ends inside a row, so it may be truncated".into())),
            Event::Eof if self.depth > 0 => return Err(Problem::Unclosed),
            Event::Eof if !self.has_root => return Err(Problem::Syntax("there is no element".into())),
            Event::Eof => return Ok(false),
            Event::Start(tag) => {
                self.has_root = true;
                let name =
                    self.decode(if reader.ignores_namespaces { tag.local_name().into_inner() } else { tag.name().0 })?;
                if in_row || self.row_tag.as_ref().is_none_or(|row| *row == name) {
                    self.start(tag, &name, offset, tree, reader)?;
                } else {
                    self.has_others |= self.depth > 0;
                    self.depth += 1;
                }
            }
            Event::End(_) => match self.open.pop() {
                Some(node) => (tree.nodes[node].next, self.in_text) = (tree.nodes.len(), false),
                None => self.depth = self.depth.saturating_sub(1),
            },
            Event::Text(text) if in_row => self.append(&line_feeds(self.decode(text)?), offset, tree, reader)?,
            Event::CData(text) if in_row => self.append(&line_feeds(self.decode(text)?), offset, tree, reader)?,
            Event::GeneralRef(name) if in_row => {
                self.append(&unescape(&format!("&{};", self.decode(name)?))?, offset, tree, reader)?;
            }
            Event::Text(text) if self.depth == 0 && !text.trim_ascii().is_empty() => {
                return Err(Problem::Syntax("there is text outside any element".into()));
            }
            _ => {}
        }
        Ok(true)
    }

    fn start(
        &mut self,
        tag: &BytesStart,
        name: &str,
        at: u64,
        tree: &mut Tree,
        reader: &Reader,
    ) -> Result<(), Problem> {
        if self.open.len() > MAX_DEPTH {
            return Err(Problem::Syntax(format!("a row's elements are nested more than {MAX_DEPTH} deep")));
        }
        self.open.push(tree.nodes.len());
        self.in_text = false;
        tree.push(Kind::Element, name, "", at, reader)?;
        for (count, attribute) in tag.attributes().take_while(|_| !reader.excludes_attributes).enumerate() {
            if count == MAX_ATTRIBUTES {
                return Err(Problem::Syntax(format!("an element has more than {MAX_ATTRIBUTES} attributes")));
            }
            let attribute = attribute?;
            let key = if reader.ignores_namespaces { attribute.key.local_name().into_inner() } else { attribute.key.0 };
            let (key, mut value) = (self.decode(key)?, line_feeds(self.decode(&attribute.value)?));
            if value.contains(['\n', '\t']) {
                value = value.replace(['\n', '\t'], " ").into();
            }
            self.name.clone_from(&reader.naming.attribute_prefix);
            self.name.push_str(&key);
            tree.push(Kind::Attribute, &self.name, &unescape(&value)?, at, reader)?;
        }
        Ok(())
    }

    fn append(&mut self, text: &str, offset: u64, tree: &mut Tree, reader: &Reader) -> Result<(), Problem> {
        match tree.nodes.last_mut().filter(|_| self.in_text) {
            Some(last) => {
                tree.text.push_str(text);
                last.text.end = tree.text.len();
            }
            None => tree.push(Kind::Text, &reader.naming.value_tag, text, offset, reader)?,
        }
        self.in_text = true;
        Ok(())
    }

    fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>, Problem> {
        match str::from_utf8(bytes) {
            Ok(text) => Ok(text.into()),
            Err(_) if self.lossy => Ok(String::from_utf8_lossy(bytes)),
            Err(_) => Err(Problem::NotText),
        }
    }
}

/// XML reads every line end as a line feed.
fn line_feeds(text: Cow<str>) -> Cow<str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}
