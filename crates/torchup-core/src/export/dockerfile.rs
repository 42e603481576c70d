//! A Dockerfile. Whatever comes from the project is in exec form, where no shell reads it.

use super::{Frozen, Needs, Origin, Package, quoted};
use crate::version::MajorMinor;
use crate::{msg, text};

/// The last patch release of each CUDA that NVIDIA has an image of. For any other, the first.
const CUDA_PATCHES: [(u32, u32, u32); 10] = [
    (11, 1, 1),
    (11, 3, 1),
    (11, 6, 2),
    (11, 7, 1),
    (12, 1, 1),
    (12, 4, 1),
    (12, 6, 3),
    (12, 8, 1),
    (12, 9, 1),
    (13, 0, 1),
];
const CONTEXT: &str = "/context";

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Take NVIDIA's devel image even if nothing must compile now.
    pub devel: bool,
    pub uv_version: &'static str,
    /// The project's folder as a URL that ends in `/`. Files under it are read from the build context.
    pub project_url: String,
    /// What keeps secrets out is in `Dockerfile.dockerignore`, which Docker's legacy builder does not read.
    pub needs_buildkit: bool,
    /// Paths that no ignore file keeps out of the image, so that `COPY` itself must.
    pub excluded: Vec<String>,
}

fn devel_image(cuda: MajorMinor) -> String {
    let patch =
        CUDA_PATCHES.iter().find(|row| (row.0, row.1) == (cuda.major, cuda.minor)).map_or(0, |row| row.2);
    let ubuntu = if cuda < MajorMinor::new(11, 7) { "20.04" } else { "22.04" };
    format!("docker.io/nvidia/cuda:{cuda}.{patch}-devel-ubuntu{ubuntu}")
}

/// An option of `COPY`. A wildcard stands for each character that a Dockerfile might read as more than text.
fn exclusion(path: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "-_./".contains(c) { c } else { '?' };
    format!("--exclude={} \\\n    ", path.chars().map(plain).collect::<String>())
}

fn apt_install(packages: &[&str]) -> String {
    format!(
        "RUN apt-get update \\\n && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {} \\\n \
         && rm -rf /var/lib/apt/lists/*",
        packages.join(" ")
    )
}

impl Frozen {
    pub fn docker_run(&self) -> String {
        let gpus = if self.variant.cuda().is_some() { " --gpus all" } else { "" };
        format!("docker run --rm -it{gpus} --shm-size 8g {}", self.image_name())
    }

    pub fn image_name(&self) -> String {
        let lower = self.name.to_ascii_lowercase();
        let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Some(text::join(words, "-")).filter(|name| !name.is_empty()).unwrap_or_else(|| "torch".to_owned())
    }

    /// The local files that an image cannot be built from, since they lie outside the project.
    pub fn outside_context(&self, options: &Options) -> Vec<String> {
        let is_outside =
            |url: &&String| url.starts_with("file:") && !format!("{url}/").starts_with(&options.project_url);
        let of_package = |package: &Package| match &package.origin {
            Origin::Archive { url, .. } => Some(url).filter(is_outside).cloned(),
            Origin::Folder { path, .. } if path.starts_with('/') || path.contains(":/") => Some(path.clone()),
            _ => None,
        };
        let links = self.sources.links.iter().filter(is_outside).cloned();
        links.chain(self.packages.iter().filter_map(of_package)).collect()
    }

    /// The files and folders of the project that the build installs from, as paths from its folder.
    pub fn context_paths(&self, options: &Options) -> Vec<String> {
        let within = |url: &String| {
            let path = percent_encoding::percent_decode_str(url.strip_prefix(&options.project_url)?);
            Some(path.decode_utf8_lossy().trim_end_matches('/').to_owned())
        };
        let of_package = |package: &Package| match &package.origin {
            Origin::Archive { url, .. } => within(url),
            Origin::Folder { path, .. } if !path.starts_with('/') => Some(path.clone()),
            _ => None,
        };
        let links = self.sources.links.iter().filter_map(within);
        links.chain(self.packages.iter().filter_map(of_package)).collect()
    }

    /// One layer, or none if it would be empty.
    fn pip_layer(&self, packages: &[&Package], options: &Options) -> Option<String> {
        let mut words: Vec<String> = (self.source_options().into_iter())
            .map(|(option, url)| if url.is_empty() { option.to_owned() } else { format!("{option}={url}") })
            .collect();
        if packages.first()?.needs == Needs::Torch {
            words.push("--no-build-isolation".to_owned());
        }
        words.extend(packages.iter().flat_map(|package| package.words()));
        let (project, context) =
            (super::url_word(options.project_url.trim_end_matches('/')), format!("file://{CONTEXT}"));
        let reads_context = words.iter().any(|word| word.contains(&project));
        let mount =
            if reads_context { format!("--mount=type=bind,target={CONTEXT} ") } else { String::new() };
        let words =
            text::join(words.iter().map(|word| quoted(&word.replace(&project, &context))), ", \\\n    ");
        Some(format!(
            r#"RUN {mount}["python", "-m", "pip", "install", "--no-cache-dir", "--no-deps", \{}    {words}]"#,
            '\n'
        ))
    }

    fn base(&self, options: &Options) -> Vec<String> {
        let most = self.packages.iter().map(|package| package.needs).max().unwrap_or(Needs::Nothing);
        let has = |test: fn(&Package) -> bool| self.packages.iter().any(test);
        let mut system = Vec::new();
        system.extend((most > Needs::Nothing || options.devel).then_some("build-essential"));
        system.extend(has(|package| matches!(package.origin, Origin::Git { .. })).then_some("git"));
        if has(|package| ["opencv-python", "opencv-contrib-python"].contains(&package.name.as_str())) {
            system.extend(["libgl1", "libglib2.0-0"]);
        }
        let cuda = self.variant.cuda().filter(|_| options.devel || most == Needs::Torch);
        let slim = format!("docker.io/library/python:3.{}-slim", self.python.minor);
        let why = if cuda.is_some() { msg!("dockerfile-devel") } else { msg!("dockerfile-slim") };
        let mut steps = vec![format!("# {why}\nARG BASE={}\nFROM ${{BASE}}", cuda.map_or(slim, devel_image))];

        // Neither base has this Python, so uv fetches it.
        let needs_python = cuda.is_some() || self.python.free_threaded;
        system
            .extend(["ca-certificates", "python3-dev", "python3-venv"].into_iter().filter(|_| needs_python));
        steps.extend((!system.is_empty()).then(|| apt_install(&system)));
        if needs_python {
            steps.push(format!(
                "RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv=={} \\\n \
                 && UV_PYTHON_INSTALL_DIR=/opt/python /opt/uv/bin/uv venv --no-cache --seed --python {} /opt/venv\n\
                 ENV PATH=/opt/venv/bin:$PATH",
                options.uv_version, self.python
            ));
        }
        if cuda.is_some() {
            let cards: std::collections::BTreeSet<_> = self.cards.iter().collect();
            let list = Some(text::join(cards, ";")).filter(|list| !list.is_empty());
            steps.push(format!(
                "# {}\nARG TORCH_CUDA_ARCH_LIST=\"{}\"\nENV FORCE_CUDA=1 NVIDIA_DISABLE_REQUIRE=1",
                msg!("dockerfile-cards"),
                list.as_deref().unwrap_or("7.5;8.0+PTX")
            ));
        }
        steps
    }

    pub fn dockerfile(&self, options: &Options) -> String {
        let layer = |comment: &str, belongs: &dyn Fn(&Package) -> bool| {
            let packages: Vec<&Package> = self.packages.iter().filter(|package| belongs(package)).collect();
            self.pip_layer(&packages, options).map(|run| format!("{comment}{run}"))
        };
        let is_torch = |package: &Package| package.is_family() || package.is_runtime();
        let is_local = |package: &Package| matches!(package.origin, Origin::Folder { .. });
        let is_late = |package: &Package| package.needs == Needs::Torch;

        let commands = format!("#   docker build -t {} .\n#   {}", self.image_name(), self.docker_run());
        let mut steps = vec![self.heading("dockerfile") + &commands];
        steps.extend(self.base(options));
        if options.needs_buildkit {
            steps.push(format!("# {}\nRUN --mount=type=tmpfs,target=/tmp true", msg!("dockerfile-buildkit")));
        }
        steps.extend(layer(&format!("# {}\n", msg!("dockerfile-torch-layer")), &is_torch));
        steps.extend(layer("", &|package| !is_torch(package) && !is_local(package) && !is_late(package)));
        steps.extend(layer("", &|package| !is_torch(package) && !is_local(package) && is_late(package)));
        steps.push(format!(
            "ARG UID=1000\nRUN useradd --create-home --non-unique --uid \"$UID\" --user-group app \
             && install -d -o app -g app /app\nWORKDIR /app\nCOPY --chown=app:app {}. .",
            text::join(options.excluded.iter().map(|path| exclusion(path)), "")
        ));
        steps.extend(layer("", &|package| is_local(package) && !is_late(package)));
        steps.extend(layer("", &|package| is_local(package) && is_late(package)));
        steps.push("USER app\nCMD [\"python\"]\n".to_owned());
        steps.join("\n\n")
    }
}
