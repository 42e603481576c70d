//! `torchup export`: an env as a file for another tool, or as a bundle for a machine with no network.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::export::{Frozen, MARK, Origin, Package, dockerfile, lock};
use torchup_core::machine::Platform;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::python::PythonVersion;
use torchup_core::requirement::{is_in_name, normalize};
use torchup_core::{credentials, msg, text};
use torchup_host::export::bundle::{self, program};
use torchup_host::export::portable_path;
use torchup_host::{env, places, store, uv};

use crate::flow::export::Export;
use crate::flow::export::bundle::Python;
use crate::options::{Global, Wishes};
use crate::ui;

const LARGEST_FILE: u64 = 32 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    format: Format,
}

#[derive(Debug, clap::Args)]
struct Common {
    #[command(flatten)]
    wishes: Wishes,
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Format {
    Lock(Common),
    Requirements(Common),
    Conda(Common),
    Pyproject(Common),
    Dockerfile {
        #[command(flatten)]
        common: Common,
        #[arg(long)]
        devel: bool,
    },
    Bundle {
        #[command(flatten)]
        common: Common,
        #[arg(long)]
        with_python: bool,
        #[arg(long, value_name = "DIR")]
        python_from: Option<PathBuf>,
    },
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    format: &'static str,
    /// Absent with `--output -`.
    path: Option<PathBuf>,
    /// The file's text; absent for a bundle.
    content: Option<String>,
    /// As `2.5.1+cu124`.
    torch: String,
    python: PythonVersion,
    platform: Platform,
    /// Whether these very packages have computed correctly on one of this machine's cards.
    proven: bool,
    /// The commands that use the export, in order.
    next: Vec<String>,
}

impl Format {
    /// The format's name, its file's usual name, and its options.
    fn parts(&self) -> (&'static str, &'static str, &Common) {
        match self {
            Self::Lock(common) => ("lock", lock::FILE_NAME, common),
            Self::Requirements(common) => ("requirements", "requirements.lock.txt", common),
            Self::Conda(common) => ("conda", "environment.yml", common),
            Self::Pyproject(common) => ("pyproject", "pyproject.toml", common),
            Self::Dockerfile { common, .. } => ("dockerfile", "Dockerfile", common),
            Self::Bundle { common, .. } => ("bundle", "torchup-bundle", common),
        }
    }
}

fn command(words: &[&str], path: &Path) -> String {
    let path = places::for_display(path);
    places::shell().command(words.iter().copied().chain([&*path.to_string_lossy()]))
}

/// A file that we did not write is replaced only with the user's leave.
fn ask_before_replacing(path: &Path) -> Result<()> {
    let text = if path.exists() { store::read_text(path, LARGEST_FILE)? } else { String::new() };
    if let Err(newer @ lock::ReadError::Newer { .. }) = lock::Lock::read(&text) {
        let problem = Problem::bad_input(msg!("lock-unreadable", path = path.display()));
        return Err(problem.detail(newer.message()).hint(msg!("export-output-hint")));
    }
    if text.is_empty() || text.starts_with(MARK) {
        return Ok(());
    }
    let question = msg!("confirm-export-replace", path = places::for_display(path).display());
    ui::confirm(question).map_err(|problem| problem.hint(msg!("export-output-hint")))
}

fn pyproject(export: &Export, frozen: &Frozen) -> Result<String> {
    let path = export.situation.folder.join("pyproject.toml");
    let existing = if path.exists() { store::read_text(&path, LARGEST_FILE)? } else { String::new() };
    let wrong =
        |reason| Problem::bad_input(msg!("export-pyproject-unusable", path = path.display())).detail(reason);
    if existing.contains('\u{fffd}') {
        return Err(wrong(msg!("export-not-utf8")));
    }
    let needs = export.situation.own_project().requirements.iter().map(|need| &need.value);
    let direct: Vec<String> = (needs.filter(|need| !torchup_core::catalog::FAMILY.contains(&need.name())))
        .map(|need| torchup_core::export::public_url(&need.to_string()))
        .collect();
    let edited = frozen.pyproject(&existing, &direct).map_err(wrong)?;
    let words = edited.split(|c| !is_in_name(c));
    let words: BTreeSet<String> = words.map(normalize).collect();
    let is_left_out = |package: &&Package| match &package.origin {
        Origin::Index => false,
        Origin::Folder { path, .. } if path == "." => false,
        _ => package.name.is_empty() || !words.contains(&package.name),
    };
    let left_out = text::list(frozen.packages.iter().filter(is_left_out).map(Package::line));
    if !left_out.is_empty() {
        ui::warn(msg!("export-pyproject-left-out", names = left_out));
    }
    let has_crlf = std::fs::read(&path).is_ok_and(|bytes| bytes.windows(2).any(|pair| pair == b"\r\n"));
    Ok(if has_crlf { edited.replace('\n', "\r\n") } else { edited })
}

/// The envs and bundles in the project's folder, which an image does not want.
fn bulk(export: &Export) -> Vec<String> {
    let (folder, env) = (&export.situation.folder, export.env.iter().map(|env| env.root.clone()));
    let is_bulk = |path: &PathBuf| env::at(path).is_some() || bundle::looks_like_one(path);
    let all = places::entries(folder).into_iter().filter(is_bulk).chain(env);
    let inside = all
        .map(|path| portable_path(&path, folder))
        .filter(|path| path != "." && Path::new(path).is_relative());
    inside.collect::<BTreeSet<_>>().into_iter().collect()
}

fn dockerfile(export: &Export, devel: bool, is_written: bool) -> Result<String> {
    let (frozen, folder) = (export.for_pip()?, &export.situation.folder);
    if frozen.platform.os() != torchup_core::machine::Os::Linux {
        return Err(Problem::bad_input(msg!("export-docker-linux")).hint(msg!("export-docker-linux-hint")));
    }
    let project_url = format!("{}/", places::file_url(folder).trim_end_matches('/'));
    let options = dockerfile::Options { devel, uv_version: uv::PINNED_VERSION, project_url };
    let outside = frozen.outside_context(&options);
    if !outside.is_empty() {
        ui::warn(msg!("export-docker-outside", paths = text::list(outside)));
    }
    let (ignored, mut bulk) = (folder.join(".dockerignore"), bulk(export));
    if !ignored.exists() && is_written {
        store::replace(&ignored, dockerfile::ignored(&bulk))?;
    } else {
        let patterns = store::read_text(&ignored, LARGEST_FILE).unwrap_or_default();
        bulk.retain(|path| !dockerfile::is_ignored(path, &patterns));
        if !bulk.is_empty() {
            ui::warn(msg!("export-docker-ignore", paths = text::list(bulk)));
        }
    }
    Ok(frozen.dockerfile(&options))
}

fn bundle(export: &Export, output: &Path, python: Python) -> Result<Vec<String>> {
    let is_archive = bundle::is_archive(output);
    let size = export.bundle(output, is_archive, python)?;
    ui::row(msg!("label-size"), text::size(size));
    let (shell, name) = (places::shell(), places::file_name(output));
    let folder = name.rsplit_once('.').filter(|_| is_archive).map_or(name, |(stem, _)| stem);
    let own = format!("{folder}/{}", program("torchup", export.frozen.platform));
    let torchup = if export.situation.is_foreign() { "torchup" } else { &own };
    let unpack = is_archive.then(|| shell.command(["tar", "-xf", name]));
    Ok(unpack.into_iter().chain([shell.command([torchup, "setup", "--bundle", folder])]).collect())
}

fn check_output(format: &Format, output: &Path) -> Result<()> {
    let (is_stdout, name) = (output == Path::new("-"), places::file_name(output));
    match format {
        Format::Bundle { .. } if is_stdout || bundle::is_compressed(output) => {
            Err(Problem::bad_input(msg!("bundle-output-wrong")))
        }
        _ if output.exists() && !output.is_file() && !output.is_dir() => {
            Err(Problem::bad_input(msg!("export-not-a-file", path = output.display())))
        }
        Format::Bundle { .. } if output.is_file() => {
            ui::confirm(msg!("confirm-export-replace", path = output.display()))
        }
        Format::Lock(_) if !is_stdout && !lock::is_lock_name(name) => {
            Err(Problem::bad_input(msg!("lock-name-wrong", name = name)))
        }
        _ => Ok(()),
    }
}

/// Says what of the env this format cannot hold.
fn check_fit(format: &Format, export: &Export) -> Result<()> {
    let frozen = &export.frozen;
    if !matches!(format, Format::Conda(_)) {
        if export.is_torch_from_conda() {
            return Err(Problem::bad_input(msg!("export-torch-from-conda"))
                .hint(msg!("export-torch-from-conda-hint")));
        }
        if !frozen.conda.specs.is_empty() {
            ui::warn(msg!("export-conda-packages", specs = text::list(&frozen.conda.specs)));
        }
    }
    let late = text::list(frozen.built_against_torch().map(Package::line));
    if !late.is_empty() && matches!(format, Format::Requirements(_) | Format::Conda(_)) {
        ui::warn(msg!("export-built-against-torch", names = late));
    }
    Ok(())
}

fn warn_of_tokens(export: &Export, content: &str) {
    let signed =
        export.situation.known_urls().into_iter().filter(|url| credentials::without_tokens(url) != *url);
    let written = signed.filter(|url| !content.contains(url)).map(|url| credentials::bare(&url));
    for url in written.filter(|url| content.contains(url)).collect::<BTreeSet<_>>() {
        ui::warn(msg!("export-token-left-out", url = url));
    }
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let (format, usual_name, Common { output, wishes }) = args.format.parts();
    output.iter().try_for_each(|output| check_output(&args.format, output))?;
    let is_stdout = output.as_deref() == Some(Path::new("-"));
    let freeze = || Export::freeze(wishes, global);
    let export = if is_stdout { ui::silently(freeze) } else { freeze() }?;
    let (frozen, usual) = (&export.frozen, export.situation.folder.join(usual_name));
    check_fit(&args.format, &export)?;
    let path = output.as_deref().filter(|_| !is_stdout).map_or_else(|| usual.clone(), places::absolute);
    let is_edit = matches!(args.format, Format::Pyproject(_)) && path == usual;
    if !is_stdout && !is_edit && !matches!(args.format, Format::Bundle { .. }) {
        ask_before_replacing(&path)?;
    }
    let (project, beside) = (&export.situation.folder, path.with_file_name(""));
    let portable = |frozen: &Frozen| {
        if beside == *project { frozen.relative_to(&places::file_url(project)) } else { frozen.clone() }
    };
    let (content, next) = match &args.format {
        Format::Lock(_) => {
            (Some(export.lock(&beside)?.to_text()), vec![command(&["torchup", "setup", "-r"], &path)])
        }
        Format::Requirements(_) => (
            Some(portable(&export.for_pip()?).requirements()),
            vec![command(&["pip", "install", "-r"], &path)],
        ),
        Format::Conda(_) => (
            Some(portable(&export.for_pip()?).environment_yml()),
            vec![command(&["conda", "env", "create", "-f"], &path)],
        ),
        Format::Pyproject(_) => (Some(pyproject(&export, &portable(frozen))?), vec!["uv sync".to_owned()]),
        Format::Dockerfile { devel, .. } => {
            let build = command(&["docker", "build", "-t", &frozen.image_name(), "-f"], &path);
            let context = if export.situation.folder == places::absolute(Path::new(".")) {
                Path::new(".")
            } else {
                &export.situation.folder
            };
            let next = vec![format!("{build} {}", command(&[], context)), frozen.docker_run()];
            (Some(dockerfile(&export, *devel, !is_stdout)?), next)
        }
        Format::Bundle { with_python, python_from, .. } => {
            let python = python_from
                .as_deref()
                .map_or(if *with_python { Python::Standalone } else { Python::None }, Python::From);
            (None, bundle(&export, &path, python)?)
        }
    };
    warn_of_tokens(&export, content.as_deref().unwrap_or_default());
    if is_stdout {
        content.as_deref().into_iter().for_each(ui::document);
    } else {
        // Through a link, the file that it points to is written.
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        content.iter().try_for_each(|content| store::replace(&real, content))?;
        let shown = places::for_display(&path);
        ui::out(msg!(
            "export-written",
            path = shown.display(),
            build = frozen.build_name(),
            python = frozen.python,
            platform = frozen.platform
        ));
        for line in &next {
            ui::out(format_args!("  {line}"));
        }
    }
    let (python, platform, path) = (frozen.python, frozen.platform, Some(path).filter(|_| !is_stdout));
    let report = Report {
        format,
        path,
        content,
        torch: frozen.build_name(),
        python,
        platform,
        proven: export.proven,
        next,
    };
    Ok(ui::finish(&report, None))
}
