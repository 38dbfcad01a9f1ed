//! Encodings, to and from UTF-8.

use std::io::{self, BufRead, Read, Write};

use encoding_rs::{DecoderResult, EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// Stands for what is not valid. It is not UTF-8 either, so it is reported with its line like any other invalid text.
const INVALID: u8 = 0xff;

/// Browsers, and so `encoding_rs`, lack UTF-32 and take ISO-8859-1 and ASCII for windows-1252.
#[derive(Clone, Copy, PartialEq)]
pub enum Charset {
    Ascii,
    Latin1,
    /// Big-endian after a byte-order mark, as in Java.
    Utf16,
    Utf32 {
        is_big_endian: bool,
    },
    Web(&'static Encoding),
}

impl Charset {
    pub const UTF_8: Self = Self::Web(UTF_8);

    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            "ASCII" | "USASCII" => Self::Ascii,
            "ISO88591" | "LATIN1" | "L1" => Self::Latin1,
            "UTF16" => Self::Utf16,
            "UTF32" | "UTF32BE" => Self::Utf32 { is_big_endian: true },
            "UTF32LE" => Self::Utf32 { is_big_endian: false },
            _ => Self::Web(Encoding::for_label_no_replacement(name.as_bytes())?),
        })
    }

    /// The encoding whose byte-order mark begins `bytes`, and the mark's length.
    pub fn marked(bytes: &[u8]) -> Option<(Self, usize)> {
        match bytes {
            [0, 0, 0xfe, 0xff, ..] | [0xff, 0xfe, 0, 0, ..] => Some((Self::Utf32 { is_big_endian: bytes[0] == 0 }, 4)),
            _ => Encoding::for_bom(bytes).map(|(encoding, length)| (Self::Web(encoding), length)),
        }
    }

    /// `source` as UTF-8. It must be past any byte-order mark.
    pub fn decoded(self, source: impl Read + Send + 'static) -> Box<dyn Read + Send> {
        let decoder =
            if let Self::Web(encoding) = self { encoding } else { UTF_16BE }.new_decoder_without_bom_handling();
        let source = io::BufReader::new(source);
        Box::new(Decoded { source, charset: self, decoder: Some(decoder), ready: io::Cursor::default() })
    }
}

struct Decoded<R> {
    source: R,
    charset: Charset,
    /// None at the end.
    decoder: Option<encoding_rs::Decoder>,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Decoded<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder
            && self.ready.position() == self.ready.get_ref().len() as u64
        {
            let bytes = self.source.fill_buf()?;
            let (mut text, mut read, mut is_end) = (Vec::new(), bytes.len(), bytes.is_empty());
            match self.charset {
                Charset::Ascii => text.extend(bytes.iter().map(|&byte| if byte.is_ascii() { byte } else { INVALID })),
                Charset::Latin1 => text.extend(encoding_rs::mem::decode_latin1(bytes).bytes()),
                Charset::Utf32 { is_big_endian } => {
                    let (mut units, whole) = (Vec::new(), read.next_multiple_of(4) as u64);
                    self.source.by_ref().take(whole).read_to_end(&mut units)?;
                    read = 0;
                    let code = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
                    for unit in units.chunks(4) {
                        match unit.try_into().ok().map(code).and_then(char::from_u32) {
                            Some(c) => text.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                            None => text.push(INVALID),
                        }
                    }
                }
                Charset::Utf16 | Charset::Web(_) => {
                    let (result, mut valid);
                    valid = String::with_capacity(bytes.len() * 3 + 16);
                    (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut valid, is_end);
                    text = valid.into_bytes();
                    if let DecoderResult::Malformed(..) = result {
                        text.push(INVALID);
                        is_end = false;
                    }
                }
            }
            self.decoder.take_if(|_| is_end);
            self.source.consume(read);
            self.ready = io::Cursor::new(text);
        }
        self.ready.read(out)
    }
}

/// Takes UTF-8 in whole characters, and writes it in another encoding.
pub struct Encoded<W> {
    out: W,
    charset: Charset,
    /// A character that the encoding lacks becomes `?`, as in Java, and is no error.
    is_lossy: bool,
    has_begun: bool,
}

impl<W: Write> Encoded<W> {
    pub fn new(out: W, encoding: &str, is_lossy: bool) -> Self {
        Self { out, charset: Charset::named(encoding).unwrap_or(Charset::UTF_8), is_lossy, has_begun: false }
    }

    fn substitute(&self, lacking: char) -> io::Result<u8> {
        let message = || format!("the option `encoding` names one that lacks the character {lacking:?}. Use UTF-8");
        self.is_lossy.then_some(b'?').ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, message()))
    }

    fn encode(&self, mut text: &str) -> io::Result<Vec<u8>> {
        let up_to = |last| text.chars().map(move |c| if c <= last { Ok(c as u8) } else { self.substitute(c) });
        let mark = (self.charset == Charset::Utf16 && !self.has_begun).then_some(0xfeff);
        let utf16 = |bytes: fn(u16) -> [u8; 2]| mark.into_iter().chain(text.encode_utf16()).flat_map(bytes).collect();
        Ok(match self.charset {
            Charset::Ascii => up_to('\x7f').collect::<io::Result<_>>()?,
            Charset::Latin1 => up_to('\u{ff}').collect::<io::Result<_>>()?,
            Charset::Utf32 { is_big_endian } => {
                let bytes = if is_big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
                text.chars().map(u32::from).flat_map(bytes).collect()
            }
            Charset::Web(encoding) if encoding == UTF_16LE => utf16(u16::to_le_bytes),
            Charset::Web(encoding) if encoding != UTF_16BE => {
                let (mut encoder, mut bytes) = (encoding.new_encoder(), Vec::new());
                loop {
                    bytes.reserve(text.len() + 16);
                    let (result, read) = encoder.encode_from_utf8_to_vec_without_replacement(text, &mut bytes, true);
                    text = &text[read..];
                    match result {
                        EncoderResult::InputEmpty => break bytes,
                        EncoderResult::Unmappable(lacking) => bytes.push(self.substitute(lacking)?),
                        EncoderResult::OutputFull => {}
                    }
                }
            }
            Charset::Utf16 | Charset::Web(_) => utf16(u16::to_be_bytes),
        })
    }
}

impl<W: Write> Write for Encoded<W> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        if self.charset == Charset::UTF_8 {
            return self.out.write(text);
        }
        let bytes = self.encode(&String::from_utf8_lossy(text))?;
        self.has_begun = true;
        self.out.write_all(&bytes).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
