//! Tiny wheels, among them a stand-in for torch.

use std::fmt::Write as _;
use std::io::Write;
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;

pub struct Wheel {
    name: String,
    version: String,
    tag: String,
    requires: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Wheel {
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.replace('-', "_"),
            version: version.to_owned(),
            tag: "py3-none-any".to_owned(),
            requires: Vec::new(),
            files: Vec::new(),
        }
    }

    /// `cuda` is what its `version.py` says; `None` is a CPU build.
    pub fn torch(version: &str, cuda: Option<&str>) -> Self {
        let cuda = cuda.map_or("None".to_owned(), |cuda| format!("'{cuda}'"));
        Self::new("torch", version)
            .file("torch/version.py", format!("__version__ = '{version}'\ncuda = {cuda}\nhip = None\n"))
            .file("torch/__init__.py", include_str!("stand_in_torch.py"))
    }

    pub fn companion(name: &str, version: &str) -> Self {
        Self::new(name, version)
            .requires("torch")
            .file(&format!("{name}/version.py"), format!("__version__ = '{version}'\n"))
            .file(
                &format!("{name}/__init__.py"),
                "from torch import ops, functional\nfrom .version import __version__\n",
            )
    }

    pub fn requires(mut self, requirement: &str) -> Self {
        self.requires.push(requirement.to_owned());
        self
    }

    pub fn tag(self, tag: &str) -> Self {
        Self { tag: tag.to_owned(), ..self }
    }

    /// It replaces a file of that path.
    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.retain(|(other, _)| other != path);
        self.files.push((path.to_owned(), content.as_ref().to_vec()));
        self
    }

    pub fn write(self, folder: &Path) -> PathBuf {
        let (name, version, tag) = (self.name.clone(), self.version.clone(), self.tag.clone());
        let mut metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        self.requires
            .iter()
            .for_each(|requirement| writeln!(metadata, "Requires-Dist: {requirement}").unwrap());
        let info = format!("{name}-{version}.dist-info");
        let wheel = self.file(&format!("{info}/METADATA"), metadata).file(
            &format!("{info}/WHEEL"),
            format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"),
        );
        let mut record = format!("{info}/RECORD,,\n");
        wheel.files.iter().for_each(|(path, content)| writeln!(record, "{path},,{}", content.len()).unwrap());

        std::fs::create_dir_all(folder).unwrap();
        let path = folder.join(format!("{name}-{version}-{tag}.whl"));
        let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
        for (path, content) in wheel.file(&format!("{info}/RECORD"), record).files {
            archive
                .start_file(
                    path,
                    SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
                )
                .unwrap();
            archive.write_all(&content).unwrap();
        }
        archive.finish().unwrap();
        path
    }
}

/// torch 2.5.1 as PyPI has it, its companions, and the packages that `setup` adds.
pub fn write_usual(folder: &Path) {
    Wheel::torch("2.5.1", Some("12.4")).write(folder);
    Wheel::companion("torchvision", "0.20.1").write(folder);
    Wheel::companion("torchaudio", "2.5.1").write(folder);
    for (name, version) in [
        ("numpy", "1.26.4"),
        ("numpy", "2.1.0"),
        ("setuptools", "69.0.0"),
        ("setuptools", "80.0.0"),
        ("pip", "1.0"),
    ] {
        Wheel::new(name, version).file(&format!("{name}/__init__.py"), "").write(folder);
    }
}
