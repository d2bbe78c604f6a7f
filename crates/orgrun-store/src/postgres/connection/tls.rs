//! TLS to the database, with libpq's meaning for each `ssl*` parameter.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime,
};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};

use super::parameters::Parameters;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct TlsConfig {
    /// The driver modes for a TCP connection, in the order in which they are tried.
    pub driver_modes: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

impl TlsConfig {
    /// Reads no file unless `uses_tcp`, because a Unix socket never uses TLS.
    pub fn new(parameters: &Parameters, uses_tcp: bool) -> Result<Self, String> {
        let mode = parse_mode(parameters)?;
        let mode = if uses_tcp { mode } else { Mode::Disable };
        let provider = create_provider();
        let verifier = Verifier {
            chain_verifier: create_chain_verifier(parameters, mode, &provider)?,
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&parse_protocol_versions(parameters)?)
            .map_err(|error| format!("TLS cannot be configured: {error}"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match find_client_certificate(parameters, mode, &provider)? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        config.enable_sni = parameters.get("sslsni").is_none_or(|value| value.starts_with('1'));
        let driver_modes: &[SslMode] = match mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        };
        Ok(Self { driver_modes, connector: MakeRustlsConnect::new(config) })
    }
}

fn parse_mode(parameters: &Parameters) -> Result<Mode, String> {
    let choices = [
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    let uses_system_roots = parameters.get("sslrootcert") == Some("system");
    let default_mode = if uses_system_roots { Mode::VerifyFull } else { Mode::Prefer };
    let mode = parameters.get_choice("sslmode", &choices)?.unwrap_or(default_mode);
    if uses_system_roots && mode != Mode::VerifyFull {
        return Err("sslrootcert=system requires sslmode=verify-full".into());
    }
    if parameters.get("sslnegotiation") == Some("direct") && mode < Mode::Require {
        return Err("sslnegotiation=direct requires sslmode=require or a stricter mode".into());
    }
    Ok(mode)
}

fn parse_protocol_versions(
    parameters: &Parameters,
) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minor_versions = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = parameters.get_choice("ssl_min_protocol_version", &minor_versions)?.unwrap_or(2);
    let max = parameters.get_choice("ssl_max_protocol_version", &minor_versions)?.unwrap_or(3);
    let versions: Vec<_> = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter_map(|(minor, version)| (min..=max).contains(&minor).then_some(version))
        .collect();
    (!versions.is_empty()).then_some(versions).ok_or_else(|| {
        "the range from `ssl_min_protocol_version` to `ssl_max_protocol_version` must include \
         TLSv1.2 or TLSv1.3"
            .into()
    })
}

/// The file that `keyword` names, or else `~/.postgresql/DEFAULT_NAME` if that exists.
fn find_file(parameters: &Parameters, keyword: &str, default_name: &str) -> Option<PathBuf> {
    parameters.get(keyword).map(PathBuf::from).or_else(|| {
        let path = std::env::home_dir()?.join(".postgresql").join(default_name);
        path.exists().then_some(path)
    })
}

/// Returns `None` if there are no root certificates and `mode` requires none.
fn create_chain_verifier(
    parameters: &Parameters,
    mode: Mode,
    provider: &Arc<CryptoProvider>,
) -> Result<Option<Arc<WebPkiServerVerifier>>, String> {
    let certificates = match find_file(parameters, "sslrootcert", "root.crt") {
        _ if mode == Mode::Disable => return Ok(None),
        Some(path) if path == Path::new("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => read_pem_file(&path)?,
        None if mode < Mode::VerifyCa => return Ok(None),
        None => {
            return Err("`sslmode` verifies the server, but there is no root certificate; add \
                        sslrootcert=FILE or sslrootcert=system"
                .into());
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = builder.with_crls(read_revocation_lists(parameters)?).build();
    verifier.map(Some).map_err(|error| format!("`sslrootcert` or `sslcrl` is unusable: {error}"))
}

fn read_revocation_lists(
    parameters: &Parameters,
) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let mut paths = Vec::new();
    if let Some(directory) = parameters.get("sslcrldir").map(Path::new) {
        let entries =
            directory.read_dir().map_err(|error| describe_file_error(directory, error))?;
        // `openssl rehash` names each list HASH.r0, HASH.r1 and so on.
        let is_list = |path: &PathBuf| {
            let number =
                path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        paths.extend(entries.flatten().map(|entry| entry.path()).filter(is_list));
    }
    if parameters.get("sslcrl").is_some() || parameters.get("sslcrldir").is_none() {
        paths.extend(find_file(parameters, "sslcrl", "root.crl"));
    }
    let lists: Result<Vec<_>, _> = paths.iter().map(|path| read_pem_file(path)).collect();
    Ok(lists?.concat())
}

fn find_client_certificate(
    parameters: &Parameters,
    mode: Mode,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, String> {
    let is_allowed =
        parameters.get_choice("sslcertmode", &[("disable", false), ("allow", true)])?;
    let chain_path = find_file(parameters, "sslcert", "postgresql.crt");
    let Some(chain_path) =
        chain_path.filter(|_| mode != Mode::Disable && is_allowed != Some(false))
    else {
        return Ok(None);
    };
    let load_key = || {
        let key_path = find_file(parameters, "sslkey", "postgresql.key")
            .ok_or_else(|| describe_file_error(&chain_path, "`sslkey` names no private key"))?;
        let key = PrivateKeyDer::from_pem_file(&key_path).map_err(|error| {
            describe_file_error(&key_path, format!("{error}; expected an unencrypted PEM key"))
        })?;
        CertifiedKey::from_der(read_pem_file(&chain_path)?, key, provider)
            .map_err(|error| describe_file_error(&chain_path, error))
    };
    match load_key() {
        // The default file may be meant for another server, and this one may not ask for it.
        Err(error) if parameters.get("sslcert").is_none() => {
            tracing::warn!(%error, "connecting without the default client certificate");
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn read_pem_file<T: PemObject>(path: &Path) -> Result<Vec<T>, String> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(items) if items.is_empty() => {
            Err(describe_file_error(path, "it has no PEM section of the expected type"))
        }
        result => result.map_err(|error| describe_file_error(path, error)),
    }
}

fn describe_file_error(path: &Path, cause: impl Display) -> String {
    format!("cannot use {}: {cause}", path.display())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
fn create_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Makes the chain check and the name check optional. rustls itself always performs both.
#[derive(Debug)]
struct Verifier {
    chain_verifier: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(verifier) = &self.chain_verifier else {
            return Ok(ServerCertVerified::assertion());
        };
        match verifier.verify_server_cert(certificate, chain, name, ocsp_response, now) {
            // rustls checks the name last, so the chain has been verified.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
