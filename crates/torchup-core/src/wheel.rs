//! Wheel file names, and which machines they fit.

use crate::machine::Platform;
use crate::python::PythonVersion;
use crate::requirement::{Requirement, normalize};
use crate::version::{MajorMinor, Variant, Version};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wheel {
    pub name: String,
    pub version: Version,
    /// A URL or a path.
    pub location: String,
    /// From the label, or from the wheel's own `version.py` where it was opened.
    pub variant: Option<Variant>,
    /// As RFC 3339, where a page has told it.
    pub uploaded: Option<String>,
    python_tags: String,
    abi_tags: String,
    platform_tags: String,
}

impl Wheel {
    pub fn parse(file_name: &str, location: impl Into<String>) -> Option<Self> {
        let fields: Vec<&str> = file_name.strip_suffix(".whl")?.split('-').collect();
        let ([name, version, python, abi, platform] | [name, version, _, python, abi, platform]) = fields[..]
        else {
            return None;
        };
        let version: Version = version.parse().ok()?;
        Some(Self {
            name: normalize(name),
            variant: Variant::of(&version),
            version,
            location: location.into(),
            uploaded: None,
            python_tags: python.to_owned(),
            abi_tags: abi.to_owned(),
            platform_tags: platform.to_owned(),
        })
    }

    pub fn at_url(url: &str) -> Option<Self> {
        Self::parse(&file_name(url), url)
    }

    /// Whether it has no compiled code.
    pub fn is_pure(&self) -> bool {
        self.platform_tags == "any"
    }

    pub fn fits_python(&self, python: PythonVersion) -> bool {
        let minors = |prefix: &'static str| {
            self.python_tags.split('.').filter_map(move |tag| tag.strip_prefix(prefix)?.parse::<u8>().ok())
        };
        self.abi_tags.split('.').any(|abi| match abi {
            "none" => {
                self.python_tags.split('.').any(|tag| tag == "py3")
                    || minors("py3").any(|minor| minor <= python.minor)
                    || minors("cp3").any(|minor| minor == python.minor)
            }
            "abi3" => !python.free_threaded && minors("cp3").any(|minor| minor <= python.minor),
            _ => abi.trim_end_matches('m') == python.abi_tag(),
        })
    }

    /// `tag` is as `py3-none-any`.
    pub fn has_tag(&self, tag: &str) -> bool {
        let own = [&self.python_tags, &self.abi_tags, &self.platform_tags];
        let has = |(own, part): (&&String, &str)| {
            own.split('.').any(|one| part.split('.').any(|other| one == other))
        };
        tag.split('-').count() == own.len() && own.iter().zip(tag.split('-')).all(has)
    }

    pub fn fits_platform(&self, platform: Platform) -> bool {
        self.platform_tags.split('.').any(|tag| tag == "any" || platform.accepts_wheel_tag(tag))
    }

    /// The oldest glibc that the wheel's tags allow.
    pub fn glibc(&self) -> Option<MajorMinor> {
        let of_tag = |tag: &str| match tag.split('_').collect::<Vec<_>>()[..] {
            ["manylinux", major, minor, ..] => {
                Some(MajorMinor::new(major.parse().ok()?, minor.parse().ok()?))
            }
            ["manylinux2014", ..] => Some(MajorMinor::new(2, 17)),
            _ => None,
        };
        self.platform_tags.split('.').filter_map(of_tag).min()
    }

    /// The oldest macOS that the wheel's tags allow.
    pub fn macos(&self) -> Option<MajorMinor> {
        let of_tag = |tag: &str| match tag.split('_').collect::<Vec<_>>()[..] {
            ["macosx", major, minor, ..] => Some(MajorMinor::new(major.parse().ok()?, minor.parse().ok()?)),
            _ => None,
        };
        self.platform_tags.split('.').filter_map(of_tag).min()
    }
}

fn file_name(url: &str) -> String {
    let name = url.split(['#', '?']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    name.replace("%2B", "+").replace("%2b", "+")
}

/// The name and the version of the wheel or the source archive at this URL.
pub fn release_at(url: &str) -> Option<(String, Version)> {
    if let Some(wheel) = Wheel::at_url(url) {
        return Some((wheel.name, wheel.version));
    }
    let file = file_name(url);
    let (name, version) =
        file.strip_suffix(".tar.gz").or_else(|| file.strip_suffix(".zip"))?.rsplit_once('-')?;
    Some((normalize(name), version.parse().ok()?))
}

/// Those that a `METADATA` or a `PKG-INFO` lists.
pub fn requirements_in(metadata: &str) -> Vec<Requirement> {
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    headers.filter_map(|line| line.strip_prefix("Requires-Dist:")?.trim().parse().ok()).collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// Absolute.
    pub url: String,
    pub uploaded: Option<String>,
}

impl Link {
    pub fn wheel(&self) -> Option<Wheel> {
        Some(Wheel { uploaded: self.uploaded.clone(), ..Wheel::at_url(&self.url)? })
    }
}

/// What a simple-index page or a flat page of links offers. Yanked files are left out.
pub fn links_on_page(html: &str, page_url: &str) -> Vec<Link> {
    let Ok(base) = url::Url::parse(page_url) else { return Vec::new() };
    let Ok(page) = tl::parse(html, tl::ParserOptions::default()) else { return Vec::new() };
    let link = |tag: &tl::HTMLTag| {
        if !tag.name().as_bytes().eq_ignore_ascii_case(b"a") || tag.attributes().contains("data-yanked") {
            return None;
        }
        let href = tag.attributes().get("href")??.as_utf8_str();
        let url = base.join(&href.replace("&amp;", "&").replace("&#43;", "+")).ok()?;
        let uploaded =
            tag.attributes().get("data-upload-time").flatten().map(|time| time.as_utf8_str().into());
        Some(Link { url: url.into(), uploaded })
    };
    page.nodes().iter().filter_map(tl::Node::as_tag).filter_map(link).collect()
}

pub fn wheels_on_page(html: &str, page_url: &str) -> Vec<Wheel> {
    links_on_page(html, page_url).iter().filter_map(Link::wheel).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wheel(name: &str) -> Wheel {
        Wheel::parse(name, name).unwrap()
    }

    #[test]
    fn tags_decide_the_fit() {
        let torch = wheel("torch-2.10.0-3-cp313-cp313t-manylinux_2_28_x86_64.whl");
        assert!(torch.fits_python("3.13t".parse().unwrap()) && !torch.fits_python(PythonVersion::new(13)));
        assert!(torch.fits_platform(Platform::LinuxX86_64) && !torch.fits_platform(Platform::LinuxAarch64));
        assert_eq!(torch.glibc(), Some(MajorMinor::new(2, 28)));
        assert!(wheel("torchvision-0.29.2-py3-none-win_amd64.whl").fits_python(PythonVersion::new(15)));
        assert!(wheel("torch-1.12.1-cp37-cp37m-manylinux1_x86_64.whl").fits_python(PythonVersion::new(7)));
    }

    #[test]
    fn a_page_gives_absolute_links() {
        let html = r#"<a href="/whl/cu126/torch-2.7.1%2Bcu126-cp311-cp311-win_amd64.whl#sha256=ab">x</a>
            <A HREF='torch-2.7.0-cp311-cp311-win_amd64.whl' data-yanked="">y</A> <a href="../">up</a>"#;
        let wheels = wheels_on_page(html, "http://127.0.0.1/whl/cu126/torch/");
        assert_eq!(wheels.len(), 1);
        assert_eq!(wheels[0].variant, Some("cu126".parse().unwrap()));
        assert!(wheels[0].location.starts_with("http://127.0.0.1/whl/cu126/torch-2.7.1%2B"));
    }

    #[test]
    fn links_are_read_as_a_browser_reads_them() {
        let html = r#"<!DOCTYPE html><!-- <a href="old-1-py3-none-any.whl"> --><br/>
            <a data-requires-python=">=3.9" href="a-1-py3-none-any.whl">a</a><br>
            <A
              HREF = b-1&#43;cpu-py3-none-any.whl>unclosed <a href="c-1-py3-none-any.whl"
            >c</a>"#;
        let names: Vec<String> =
            wheels_on_page(html, "http://127.0.0.1/").into_iter().map(|wheel| wheel.name).collect();
        assert_eq!(names, ["a", "b", "c"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_page_is_read(html in "(<a|</a|<!--|<!|-->|href|[<>/='\" \t\r\né]|a-1-py3-none-any.whl){0,16}") {
            proptest::prop_assert!(wheels_on_page(&html, "http://127.0.0.1/").len() <= html.matches("href").count());
        }
    }
}
