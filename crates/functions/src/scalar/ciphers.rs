//! Digests, message authentication and AES.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::consts::{U12, U16};
use aes::cipher::{
    BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, BlockSizeUser, KeyInit, KeyIvInit,
};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::{Aead, Payload};
use data_encoding::HEXLOWER;
use datafusion_spark::function::hash;
use firesteel_plan::{DataType, Literal, Result, SparkError};
use hmac::{EagerHash, Hmac, Mac};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::borrowed;
use crate::registry::Registry;
use crate::rows::{Bytes, Str};
use crate::typed::Typed;

pub(super) fn register(r: &mut Registry) {
    r.rows::<Bytes, Str>("md5", |_, bytes| digest::<Md5>(bytes).into());
    r.rows::<Bytes, Str>("sha1 sha", |_, bytes| digest::<Sha1>(bytes).into());
    r.try_rows::<(Bytes, i32), Str>("sha2", |_, (bytes, bits)| {
        let digest = match bits {
            224 => digest::<Sha224>,
            0 | 256 => digest::<Sha256>,
            384 => digest::<Sha384>,
            512 => digest::<Sha512>,
            _ => return Ok(None),
        };
        Ok(Some(digest(bytes).into()))
    })
    .nullable();
    r.rule("crc32", |b, bytes: [Typed; 1]| b.kernel(bytes, DataType::Long))
        .takes(&[DataType::Binary])
        .kernel(borrowed(hash::crc32()));

    let text = |text: &str| Literal::String(text.into());
    r.try_rows::<(Bytes, Bytes, Str), Bytes>("hmac", |_, (key, message, algorithm)| {
        let sign = match algorithm.to_ascii_uppercase().replacen("SHA-", "SHA", 1).as_str() {
            "MD5" => sign::<Md5>,
            "SHA1" => sign::<Sha1>,
            "SHA224" => sign::<Sha224>,
            "SHA256" => sign::<Sha256>,
            "SHA384" => sign::<Sha384>,
            "SHA512" => sign::<Sha512>,
            _ => {
                let message =
                    format!("`hmac` knows MD5, SHA-1, SHA-224, SHA-256, SHA-384 and SHA-512, not '{algorithm}'.");
                return Err(invalid("HMAC_ALGORITHM", message));
            }
        };
        let code = sign(key, message).filter(|_| !key.is_empty());
        Ok(Some(code.ok_or_else(|| invalid("HMAC_CRYPTO_ERROR", "The key for `hmac` is empty."))?.into()))
    })
    .defaults(&[text("SHA-256")])
    .nullable();

    r.try_rows::<(Bytes, Bytes, Str, Str, Bytes, Bytes), Bytes>(
        "aes_encrypt",
        |_, (input, key, mode, padding, iv, aad)| {
            Ok(Some(Aes::new(key, mode, padding, aad)?.encrypt(input, iv)?.into()))
        },
    )
    .defaults(&[text("GCM"), text("DEFAULT"), text(""), text("")])
    .nullable();
    r.try_rows::<(Bytes, Bytes, Str, Str, Bytes), Bytes>(
        "aes_decrypt try_aes_decrypt",
        |call, (input, key, mode, padding, aad)| match Aes::new(key, mode, padding, aad)
            .and_then(|aes| aes.decrypt(input))
        {
            Err(_) if call.name.starts_with("try") => Ok(None),
            plain => Ok(Some(plain?.into())),
        },
    )
    .defaults(&[text("GCM"), text("DEFAULT"), text("")])
    .nullable();
}

fn digest<D: Digest>(bytes: &[u8]) -> String {
    HEXLOWER.encode(&D::digest(bytes))
}

fn sign<D: EagerHash>(key: &[u8], message: &[u8]) -> Option<Vec<u8>> {
    Some(Hmac::<D>::new_from_slice(key).ok()?.chain_update(message).finalize().into_bytes().to_vec())
}

fn invalid(kind: &str, message: impl Into<String>) -> SparkError {
    SparkError::runtime(format!("INVALID_PARAMETER_VALUE.{kind}"), message)
}

fn misused(kind: &str, message: impl Into<String>) -> SparkError {
    SparkError::runtime(format!("UNSUPPORTED_FEATURE.{kind}"), message)
}

/// Each is the length of its initialisation vector, which goes before the ciphertext.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Ecb = 0,
    Gcm = 12,
    Cbc = 16,
}

/// Takes the vector, the input, and whether to encrypt.
type Cipher = fn(&Aes, &[u8], &[u8], bool) -> Option<Vec<u8>>;

struct Aes<'a> {
    key: &'a [u8],
    mode: Mode,
    /// What GCM authenticates but does not encrypt.
    aad: &'a [u8],
    cipher: Cipher,
}

impl<'a> Aes<'a> {
    fn new(key: &'a [u8], mode: &str, padding: &str, aad: &'a [u8]) -> Result<Self> {
        let cipher: Cipher = match key.len() {
            16 => run::<Aes128>,
            24 => run::<Aes192>,
            32 => run::<Aes256>,
            length => {
                return Err(invalid("AES_KEY_LENGTH", format!("An AES key has 16, 24 or 32 bytes, not {length}.")));
            }
        };
        let modes = [("GCM", "NONE", Mode::Gcm), ("CBC", "PKCS", Mode::Cbc), ("ECB", "PKCS", Mode::Ecb)];
        let found = modes.into_iter().find(|(name, own, _)| {
            name.eq_ignore_ascii_case(mode) && [own, "DEFAULT"].iter().any(|own| own.eq_ignore_ascii_case(padding))
        });
        let (.., mode) = found.ok_or_else(|| {
            misused(
                "AES_MODE",
                format!("AES has GCM with no padding, and CBC and ECB with PKCS, but not {mode} with {padding}."),
            )
        })?;
        if mode != Mode::Gcm && !aad.is_empty() {
            return Err(misused("AES_MODE_AAD", "Only GCM takes additional authenticated data."));
        }
        Ok(Self { key, mode, aad, cipher })
    }

    fn encrypt(&self, input: &[u8], given: &[u8]) -> Result<Vec<u8>> {
        let mut iv = vec![0; self.mode as usize];
        match given.len() {
            0 => getrandom::fill(&mut iv).map_err(SparkError::internal)?,
            _ if self.mode == Mode::Ecb => return Err(misused("AES_MODE_IV", "ECB takes no initialisation vector.")),
            length if length == iv.len() => iv.copy_from_slice(given),
            length => {
                let message = format!("This mode's initialisation vector has {} bytes, not {length}.", iv.len());
                return Err(invalid("AES_IV_LENGTH", message));
            }
        }
        let sealed = (self.cipher)(self, &iv, input, true).ok_or_else(|| SparkError::internal("AES failed"))?;
        Ok([iv, sealed].concat())
    }

    fn decrypt(&self, input: &[u8]) -> Result<Vec<u8>> {
        let plain = input.split_at_checked(self.mode as usize).and_then(|(iv, sealed)| match sealed {
            [] if self.mode != Mode::Gcm => Some(vec![]),
            _ => (self.cipher)(self, iv, sealed, false),
        });
        plain.ok_or_else(|| {
            let message =
                "A value was not encrypted with this key and mode. Use `try_aes_decrypt` to get NULL instead.";
            invalid("AES_CRYPTO_ERROR", message)
        })
    }
}

fn run<C>(aes: &Aes, iv: &[u8], input: &[u8], encrypts: bool) -> Option<Vec<u8>>
where
    C: BlockCipherEncrypt + BlockCipherDecrypt + BlockSizeUser<BlockSize = U16> + KeyInit,
{
    match aes.mode {
        Mode::Gcm => {
            let (gcm, payload) =
                (AesGcm::<C, U12>::new_from_slice(aes.key).ok()?, Payload { msg: input, aad: aes.aad });
            let nonce = iv.try_into().ok()?;
            if encrypts { gcm.encrypt(nonce, payload) } else { gcm.decrypt(nonce, payload) }.ok()
        }
        Mode::Cbc if encrypts => {
            Some(cbc::Encryptor::<C>::new_from_slices(aes.key, iv).ok()?.encrypt_padded_vec::<Pkcs7>(input))
        }
        Mode::Cbc => cbc::Decryptor::<C>::new_from_slices(aes.key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(input).ok(),
        Mode::Ecb => {
            let (cipher, mut out) = (C::new_from_slice(aes.key).ok()?, input.to_vec());
            let spare = 16 - input.len() % 16;
            out.resize(input.len() + if encrypts { spare } else { 0 }, spare as u8);
            let (blocks, []) = out.as_chunks_mut::<16>() else { return None };
            if encrypts {
                blocks.iter_mut().for_each(|block| cipher.encrypt_block(block.into()));
                return Some(out);
            }
            blocks.iter_mut().for_each(|block| cipher.decrypt_block(block.into()));
            let spare = out.last().copied().filter(|spare| (1..=16).contains(spare))?;
            out.strip_suffix(&[spare; 16][..spare.into()]).map(<[u8]>::to_vec)
        }
    }
}
