//! The catalog's rows, written from evidence and compared with it.

use toml_edit::{Array, DocumentMut, InlineTable, Value};
use torchup_core::catalog::{Catalog, Confidence, LiveRelease};
use torchup_core::text;
use torchup_core::version::{Variant, series, show_specifiers};

use crate::Result;
use crate::evidence::{Evidence, MEASURED};

const SOURCE: &str = "xtask";

fn array<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    items.into_iter().collect::<Array>().into()
}

fn numbers(codes: &[u32]) -> Value {
    array(codes.iter().map(|&code| i64::from(code)))
}

fn table<K: ToString, V: Into<Value>>(entries: impl IntoIterator<Item = (K, V)>) -> InlineTable {
    entries.into_iter().map(|(key, value)| (key.to_string(), value.into())).collect()
}

fn append(document: &mut DocumentMut, list: &str, row: InlineTable) -> Result<()> {
    let rows = document[list].as_array_mut().ok_or(format!("`{list}` is not an array"))?;
    rows.push_formatted(Value::from(row).decorated("\n  ", ""));
    Ok(())
}

/// Adds a release. PyPI's Linux wheel is measured; every other build is carried over from the last
/// release as inferred, and so counts only where the live index shows it.
pub fn extend(catalog_text: &str, evidence: &Evidence, today: &str) -> Result<String> {
    let (catalog, mut document) = (Catalog::parse(catalog_text)?, catalog_text.parse::<DocumentMut>()?);
    let pythons = |platform| text::join(&evidence.pythons[platform], " ");
    let mut release = table([("torch", evidence.torch.to_string())]);
    for name in torchup_core::catalog::COMPANIONS {
        release.insert(name, array(evidence.companions.get(name).map(ToString::to_string)));
    }
    release.extend(evidence.triton.iter().map(|triton| ("triton", triton.as_str())));
    release.insert(
        "pypi",
        table(evidence.pypi.iter().map(|(platform, variant)| (platform, variant.to_string()))).into(),
    );
    release.insert("pythons", pythons(&MEASURED).into());
    let differing = evidence.pythons.keys().filter(|platform| pythons(platform) != pythons(&MEASURED));
    release.insert("pythons_on", table(differing.map(|platform| (platform, pythons(platform)))).into());
    append(&mut document, "releases", release)?;

    for &platform in evidence.pythons.keys() {
        let on_pypi = evidence.pypi.get(&platform);
        let live = LiveRelease {
            cuda: on_pypi.and_then(Variant::cuda),
            ..LiveRelease::guessed(evidence.torch.clone())
        };
        for row in catalog
            .with_release(&live, platform)
            .builds
            .iter()
            .filter(|row| row.confidence == Confidence::Assumed)
        {
            let is_measured = platform == MEASURED && on_pypi == Some(&row.variant);
            let (sass, ptx) =
                if is_measured { (&evidence.sass, &evidence.ptx) } else { (&row.sass, &row.ptx) };
            let mut build = table([("platform", platform.to_string()), ("variant", row.variant.to_string())]);
            build.insert("series", array([series(&evidence.torch).to_string()]));
            build.extend(
                [("sass", sass), ("ptx", ptx)]
                    .into_iter()
                    .filter(|(_, codes)| !codes.is_empty())
                    .map(|(key, codes)| (key, numbers(codes))),
            );
            build.extend(row.glibc.map(|glibc| ("glibc", glibc.to_string())));
            build.extend(row.macos.map(|macos| ("macos", macos.to_string())));
            build.insert("confidence", if is_measured { "measured" } else { "inferred" }.into());
            build.insert("sources", array([SOURCE]));
            append(&mut document, "builds", build)?;
        }
    }
    document["as_of"] = toml_edit::value(today);
    document["sources"][SOURCE] =
        toml_edit::value("PyPI's metadata and wheels, read by `cargo xtask catalog`");
    Ok(document.to_string())
}

pub fn differences(catalog: &Catalog, evidence: &Evidence) -> Vec<String> {
    let Some(release) = catalog.release(&evidence.torch) else {
        return vec!["it is not in the catalog".to_owned()];
    };
    let mut differences = Vec::new();
    let mut compare = |what: String, ours: String, theirs: String| {
        differences.extend(
            (ours != theirs).then(|| format!("{what}: the catalog has `{ours}`, the wheels `{theirs}`")),
        );
    };
    for (&platform, pythons) in &evidence.pythons {
        let ordinary = release.pythons(platform).iter().filter(|python| !python.free_threaded);
        compare(format!("Pythons on {platform}"), text::list(ordinary), text::list(pythons));
    }
    for (&platform, variant) in &evidence.pypi {
        compare(
            format!("PyPI's variant on {platform}"),
            release.pypi_variant(platform).to_string(),
            variant.to_string(),
        );
    }
    let build = catalog.build(&evidence.torch, &release.pypi_variant(MEASURED), MEASURED);
    compare("kernels".to_owned(), text::list(&build.sass), text::list(&evidence.sass));
    let triton = release.triton.as_ref().map(|triton| show_specifiers(triton.iter()));
    compare("triton".to_owned(), triton.unwrap_or_default(), evidence.triton.clone().unwrap_or_default());
    // A later torchaudio states no torch at all, so only torchvision's metadata can be held against us.
    if let Some(newest) =
        evidence.companions.get("torchvision").filter(|newest| !release.torchvision.contains(newest))
    {
        compare("torchvision".to_owned(), text::list(&release.torchvision), newest.to_string());
    }
    differences
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use torchup_core::machine::Platform;
    use torchup_core::python::PythonVersion;

    use super::*;

    #[test]
    fn an_added_release_agrees_with_its_evidence_and_no_other() {
        let evidence = Evidence {
            torch: "9.0.0".parse().unwrap(),
            pythons: Platform::ALL.map(|platform| (platform, vec![PythonVersion::new(14)])).into(),
            pypi: BTreeMap::from([(MEASURED, "cu135".parse().unwrap())]),
            companions: BTreeMap::from([("torchvision", "1.0".parse().unwrap())]),
            triton: Some("~=4.0".to_owned()),
            sass: vec![80, 90, 130],
            ptx: Vec::new(),
        };
        let text =
            extend(include_str!("../../torchup-core/data/catalog.toml"), &evidence, "2030-01-01").unwrap();
        let catalog = Catalog::parse(&text).unwrap();
        assert_eq!(differences(&catalog, &evidence), [""; 0]);
        assert_eq!(differences(&catalog, &Evidence { sass: vec![90], ..evidence }).len(), 1);
        let certain =
            catalog.builds_of(catalog.newest(), MEASURED).filter(|build| build.confidence.is_certain());
        assert_eq!(certain.map(|build| build.variant.to_string()).collect::<Vec<_>>(), ["cu135"]);
    }
}
