//! The PyTorch index. Only the torch family is ever taken from it.

use torchup_core::catalog::FAMILY;
use torchup_core::mirror::relocated;
use torchup_core::version::Variant;
use torchup_core::wheel::{Wheel, wheels_on_page};

use super::http::Client;
use crate::{download, parallel};

pub const DEFAULT: &str = "https://download.pytorch.org/whl";

fn on_page(client: &Client, url: &str, variant: &Variant) -> Result<Vec<Wheel>, String> {
    let mut wheels = client.page(url)?.map(|html| wheels_on_page(&html, url)).unwrap_or_default();
    // Some wheels, as on aarch64, have no label, and their folder is all that says what they are.
    for wheel in wheels.iter_mut().filter(|wheel| !wheel.version.is_local()) {
        wheel.variant = wheel.location.contains(&format!("/{variant}/")).then(|| variant.clone());
    }
    wheels.retain(|wheel| {
        FAMILY.contains(&wheel.name.as_str()) && wheel.variant.as_ref() == Some(variant)
            || variant.own_tritons().contains(&wheel.name.as_str())
    });
    Ok(wheels)
}

fn on_project_pages(client: &Client, index: &str, variant: &Variant) -> Result<Vec<Wheel>, String> {
    let of_package = |name: &str| {
        let mut wheels = on_page(client, &format!("{index}/{variant}/{name}/"), variant)?;
        wheels.retain(|wheel| wheel.name == name);
        Ok(wheels)
    };
    let names = FAMILY.iter().chain(variant.own_tritons()).copied().collect();
    let pages: Result<Vec<Vec<Wheel>>, String> = parallel::map(names, of_package).into_iter().collect();
    Ok(pages?.concat())
}

/// A mirror's pages are often copied word for word, and so link to where it copied them from.
fn bring_links_back(client: &Client, index: &str, wheels: &mut [Wheel]) {
    let oldest = wheels.iter().min_by_key(|wheel| &wheel.version);
    let newest = wheels.iter().max_by_key(|wheel| &wheel.version);
    let mut samples = newest.into_iter().chain(oldest).filter_map(|wheel| relocated(&wheel.location, index));
    if samples.any(|url| download::read_range(client, &url, &(0..1)).is_some()) {
        for wheel in wheels {
            wheel.location = relocated(&wheel.location, index).unwrap_or_else(|| wheel.location.clone());
        }
    }
}

/// The family's wheels of one variant; or why the index did not answer. A mirror may have a page for
/// each package, a flat page for each variant, or one flat page for all.
pub fn list(client: &Client, index: &str, variant: &Variant) -> Result<Vec<Wheel>, String> {
    if index == DEFAULT {
        return on_project_pages(client, index, variant);
    }
    let (root, mut wheels) = match index.rsplit_once('/') {
        Some((root, page)) if page.contains(".htm") && root.contains("://") => {
            (root, on_page(client, index, variant)?)
        }
        _ => (index, on_project_pages(client, index, variant)?),
    };
    for flat in [format!("{variant}/"), "torch_stable.html".to_owned(), String::new()] {
        if wheels.is_empty() {
            wheels = on_page(client, &format!("{root}/{flat}"), variant)?;
        }
    }
    bring_links_back(client, root, &mut wheels);
    Ok(wheels)
}

/// A flat page of links, for `--find-links`.
pub fn links_page(urls: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let link =
        |url: &str| format!("<a href=\"{}\">wheel</a>\n", url.replace('&', "&amp;").replace('"', "%22"));
    urls.into_iter().map(|url| link(url.as_ref())).collect()
}
