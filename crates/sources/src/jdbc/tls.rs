//! How far a connection is encrypted, and its server checked.

use std::sync::Arc;

use firesteel_runtime::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};

use super::failed;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Mode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyAuthority,
    VerifyHost,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tls {
    pub mode: Mode,
    /// The file of the authorities to trust, in place of the system's.
    pub roots: Option<String>,
    /// The files of the client's certificate and key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    pub fn client_config(&self) -> Result<ClientConfig> {
        let trusted = match &self.roots {
            _ if self.mode < Mode::VerifyAuthority => Vec::new(),
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let (config, mut roots) = (ClientConfig::builder(), RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = config.crypto_provider().signature_verification_algorithms;
        let verifier = Verifier { mode: self.mode, roots, trusted, algorithms };
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = &self.identity else { return Ok(config.with_no_client_auth()) };
        let bytes = std::fs::read(key).map_err(|error| unreadable(key, error))?;
        // The Java driver wants its key in DER.
        let secret = PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes));
        let secret = secret.map_err(|error| unreadable(key, error))?;
        config.with_client_auth_cert(certificates(certificate)?, secret).map_err(|error| unreadable(key, error))
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> firesteel_runtime::Error {
    failed(format!("The TLS file {path} cannot be used: {cause}."))
}

#[derive(Debug)]
struct Verifier {
    mode: Mode,
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = std::result::Result<T, rustls::Error>;

impl Verifier {
    /// The modes that check no certificate also take those of X.509 version 1, whose keys cannot be read.
    fn signature(
        &self,
        certificate: &CertificateDer,
        verify: impl FnOnce() -> Checked<HandshakeSignatureValid>,
    ) -> Checked<HandshakeSignatureValid> {
        let is_excused = self.mode < Mode::VerifyAuthority && ParsedCertificate::try_from(certificate).is_err();
        if is_excused { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        // A self-signed certificate may be its own authority.
        if self.mode >= Mode::VerifyAuthority && !self.trusted.contains(certificate) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if self.mode == Mode::VerifyHost {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.signature(certificate, || verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.signature(certificate, || verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
