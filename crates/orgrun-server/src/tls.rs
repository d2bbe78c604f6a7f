//! TLS for the server and for the client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A certificate or key file that cannot be used.
pub(crate) struct TlsFileError {
    pub path: PathBuf,
    pub cause: String,
}

pub(crate) fn create_acceptor(
    chain_path: &Path,
    key_path: &Path,
) -> Result<TlsAcceptor, TlsFileError> {
    let create_pem_error = |path: &Path, item: &str, error| {
        let cause = match error {
            pem::Error::Io(error) => error.to_string(),
            _ => format!("it contains no {item} in PEM format"),
        };
        TlsFileError { path: path.into(), cause }
    };
    let certificates = CertificateDer::pem_file_iter(chain_path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|certificates| {
            if certificates.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(certificates) }
        })
        .map_err(|error| create_pem_error(chain_path, "certificate", error))?;
    let private_key = PrivateKeyDer::from_pem_file(key_path)
        .map_err(|error| create_pem_error(key_path, "unencrypted private key", error))?;
    let config = ServerConfig::builder_with_provider(create_provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(certificates, private_key))
        .map_err(|error| {
            let cause = format!("it must be the key of the certificate ({error})");
            TlsFileError { path: key_path.into(), cause }
        })?;
    Ok(Arc::new(config).into())
}

/// Trusts the system's certificates, or those in `SSL_CERT_FILE`.
pub(crate) fn create_connector() -> Result<TlsConnector, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = ClientConfig::builder_with_provider(create_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
fn create_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
