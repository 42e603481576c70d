//! The certificate authorities that are trusted, by our own client and by uv alike.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use base64::Engine;
use torchup_core::problem::Result;
use ureq::tls::{Certificate, PemItem, PrivateKey};

use crate::places;
use crate::uv::settings::Settings;

/// The certificates in a PEM file, and its key.
pub(super) fn read_pem(file: &Path) -> (Vec<Certificate<'static>>, Option<PrivateKey<'static>>) {
    let (mut certificates, mut key) = (Vec::new(), None);
    for item in ureq::tls::parse_pem(&std::fs::read(file).unwrap_or_default()).map_while(Result::ok) {
        match item {
            PemItem::Certificate(certificate) => certificates.push(certificate),
            PemItem::PrivateKey(found) => key = Some(found),
            _ => {}
        }
    }
    (certificates, key)
}

/// For every tool, these variables take the place of the system's store.
fn are_named_by_variables() -> bool {
    let mut named =
        places::path_variable("SSL_CERT_FILE").into_iter().chain(places::path_list("SSL_CERT_DIR"));
    named.any(|path| path.exists())
}

/// The system's, Mozilla's and those of pip's `cert`, as pip trusts them. `None` leaves it to the verifier of
/// Windows or macOS, which can fetch a root that its store lacks.
pub(super) fn trusted(settings: &Settings) -> Option<Vec<Certificate<'static>>> {
    let is_replaced = are_named_by_variables();
    if cfg!(any(windows, target_os = "macos")) && !is_replaced && settings.certificates.is_none() {
        return None;
    }
    let of_system = rustls_native_certs::load_native_certs().certs;
    let mut roots: Vec<_> = of_system.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    // A container's store is often empty, and an old distribution's is out of date.
    if !is_replaced {
        roots.extend(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root)));
    }
    roots.extend(settings.certificates.iter().flat_map(|file| read_pem(file).0));
    roots.sort_by(|one, other| one.der().cmp(other.der()));
    roots.dedup_by(|one, other| one.der() == other.der());
    Some(roots)
}

/// The variable that makes uv trust the same. uv takes one source of roots, so they go into one file in `folder`.
pub(crate) fn for_uv(settings: &Settings, folder: &Path) -> Result<Option<(&'static str, OsString)>> {
    let adds_nothing =
        settings.certificates.is_none() || settings.certificates == places::path_variable("SSL_CERT_FILE");
    if settings.offline || adds_nothing && are_named_by_variables() {
        return Ok(None);
    }
    let Some(roots) = trusted(settings) else {
        let is_chosen = places::variable("UV_SYSTEM_CERTS").is_some();
        return Ok((!is_chosen).then(|| ("UV_SYSTEM_CERTS", "1".into())));
    };
    let mut bundle = String::new();
    for root in roots {
        bundle += "-----BEGIN CERTIFICATE-----\n";
        // Builds and git inherit the file, and OpenSSL wants lines of 64 characters.
        for line in root.der().chunks(48) {
            let _ = writeln!(bundle, "{}", base64::engine::general_purpose::STANDARD.encode(line));
        }
        bundle += "-----END CERTIFICATE-----\n";
    }
    let file = folder.join("roots.pem");
    fs_err::write(&file, bundle)?;
    Ok(Some(("SSL_CERT_FILE", file.into())))
}
