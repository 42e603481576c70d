//! The user's `.condarc` files.

use torchup_core::conda::condarc::{self, Condarc, Mirror};
use torchup_core::problem::Result;
use torchup_core::source_url::UrlVariables;

use crate::{config, places, store};

const LARGEST: u64 = 1 << 20;

/// By priority.
fn read() -> Vec<Condarc> {
    let named = ["MAMBARC", "CONDARC"].into_iter().filter_map(places::path_variable);
    let of_home = [".mambarc", ".condarc", ".conda/.condarc", ".conda/condarc", ".config/conda/.condarc"]
        .into_iter()
        .filter_map(|file| Some(places::home()?.join(file)));
    let shared =
        places::conda_roots().into_iter().chain(["/etc/conda".into()]).map(|root| root.join(".condarc"));
    let files = named.chain(of_home).chain(shared).filter(|file| file.is_file());
    files.filter_map(|file| Some(Condarc::parse(&store::read_text(&file, LARGEST).ok()?))).collect()
}

/// Where conda-forge is for this user with no `--mirror`: by our own setting, or else by a `.condarc`.
pub(super) fn mirror() -> Result<Option<Mirror>> {
    if let Some(url) = config::get("conda-forge-url")?.map(|url| url.to_string()) {
        return Ok((url != "none").then_some(Mirror { url, is_known_by_name: false }));
    }
    Ok(read().iter().find_map(|condarc| condarc.mirror(&places::variable)))
}

/// With their variables as they are written. One that stands for a whole mirror of conda-forge is left out.
pub fn channels() -> Vec<String> {
    let is_mirror = |written: &String| {
        let expanded = condarc::expand(written, &places::variable);
        !written.contains("conda-forge") && expanded.trim_end_matches('/').ends_with("/conda-forge")
    };
    read().iter().flat_map(Condarc::channels).filter(|written| !is_mirror(written)).cloned().collect()
}

/// The values of the variables in their addresses, which must never be shown.
pub fn variables() -> UrlVariables {
    condarc::variables(read().iter().flat_map(Condarc::addresses), &places::variable)
}
