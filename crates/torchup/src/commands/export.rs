//! `torchup export`: an env as a file for another tool, or as a bundle for a machine with no network.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::export::{Frozen, Origin, Package, dockerfile, lock};
use torchup_core::machine::Platform;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::python::PythonVersion;
use torchup_core::requirement::{is_in_name, normalize};
use torchup_core::source_url::UrlVariables;
use torchup_core::{credentials, msg, text};
use torchup_host::export::bundle::{self, program};
use torchup_host::export::context::{self, Context, Unguarded};
use torchup_host::export::written::{self, Output};
use torchup_host::{places, store, uv};

use crate::args::options::{Global, SetupArgs};
use crate::render;
use torchup_ops::export::Export;
use torchup_ops::export::bundle::Python;

const LARGEST_FILE: u64 = 32 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    format: Format,
}

#[derive(Debug, clap::Args)]
struct Common {
    #[command(flatten)]
    setup: SetupArgs,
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

fn ask_before_replacing(path: &Path) -> Result<()> {
    let question = msg!("confirm-export-replace", path = places::for_display(path).display());
    render::confirm(question).map_err(|problem| Problem::from(problem).hint(msg!("export-output-hint")))
}

/// Writes nothing until the user has agreed to lose each edit.
fn write_all(outputs: &[Output]) -> Result<()> {
    for output in outputs {
        if output.would_lose_edits()? {
            ask_before_replacing(&output.path)?;
        }
    }
    outputs.iter().try_for_each(Output::write)
}

/// The text as it may leave this machine: with `${VARIABLE}` where the format expands it, and its checksum.
fn finished(format: &Format, content: &str, variables: &UrlVariables) -> Result<String> {
    let is_for_pip = matches!(format, Format::Requirements(_) | Format::Conda(_));
    let content = if is_for_pip { variables.write_into(content) } else { content.to_owned() };
    if let Some(name) = variables.first_revealed(&content) {
        let problem = Problem::bad_input(msg!("export-would-reveal", variable = format!("${{{name}}}")));
        let hint = if is_for_pip {
            msg!("export-would-reveal-bundle-hint")
        } else {
            msg!("export-would-reveal-hint")
        };
        return Err(problem.hint(hint));
    }
    Ok(written::with_checksum(&content))
}

fn pyproject(export: &Export, frozen: &Frozen) -> Result<String> {
    let path = export.request.folder.join("pyproject.toml");
    let existing = if path.exists() { store::read_text(&path, LARGEST_FILE)? } else { String::new() };
    let wrong =
        |reason| Problem::bad_input(msg!("export-pyproject-unusable", path = path.display())).detail(reason);
    if existing.contains('\u{fffd}') {
        return Err(wrong(msg!("export-not-utf8")));
    }
    let needs = export.request.own_project().requirements.iter().map(|need| &need.value);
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
        render::warn(msg!("export-pyproject-left-out", names = left_out));
    }
    let has_crlf = std::fs::read(&path).is_ok_and(|bytes| bytes.windows(2).any(|pair| pair == b"\r\n"));
    Ok(if has_crlf { edited.replace('\n', "\r\n") } else { edited })
}

/// The text of the Dockerfile at `path`, and the file that guards its build context.
fn dockerfile(export: &Export, devel: bool, path: Option<&Path>) -> Result<(String, Option<Output>)> {
    let (frozen, folder) = (export.for_pip()?, &export.request.folder);
    if frozen.platform.os() != torchup_core::machine::Os::Linux {
        return Err(Problem::bad_input(msg!("export-docker-linux")).hint(msg!("export-docker-linux-hint")));
    }
    let project_url = format!("{}/", places::file_url(folder).trim_end_matches('/'));
    let mut options =
        dockerfile::Options { devel, uv_version: uv::PINNED_VERSION, project_url, ..Default::default() };
    let outside = frozen.outside_context(&options);
    if !outside.is_empty() {
        render::warn(msg!("export-docker-outside", paths = text::list(outside)));
    }
    let (project, own) = (&export.request.project, export.request.own_project());
    let context = Context {
        folder,
        env_root: export.env.as_ref().map(|env| env.root.as_path()),
        needed: frozen.context_paths(&options),
        dependency_files: &[&own.files[..], &own.passed_over, &project.files].concat(),
    };
    let ignore_file = path.map(|path| context.ignore_file(path)).transpose()?;
    if let Some(ignore_file) = &ignore_file {
        options.needs_buildkit = !context::is_shared(ignore_file);
    } else {
        let Unguarded { private, bulk } = context.unguarded()?;
        options.excluded = private;
        if !bulk.is_empty() {
            render::warn(msg!("export-docker-ignore", paths = text::list(bulk)));
        }
    }
    Ok((frozen.dockerfile(&options), ignore_file))
}

fn bundle(export: &Export, output: &Path, python: Python) -> Result<Vec<String>> {
    let is_archive = bundle::is_archive(output);
    let edited = if is_archive { Vec::new() } else { bundle::edited_files(output)? };
    if !edited.is_empty() {
        let question = msg!(
            "confirm-bundle-edited",
            path = places::for_display(output).display(),
            files = text::list(edited)
        );
        render::confirm(question)
            .map_err(|problem| Problem::from(problem).hint(msg!("export-output-hint")))?;
    }
    let size = export.bundle(output, is_archive, python)?;
    render::row(msg!("label-size"), text::size(size));
    let (shell, name) = (places::shell(), places::file_name(output));
    let folder = name.rsplit_once('.').filter(|_| is_archive).map_or(name, |(stem, _)| stem);
    let own = format!("{folder}/{}", program("torchup", export.frozen.platform));
    let torchup = if export.request.is_foreign() { "torchup" } else { &own };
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
        Format::Bundle { .. } if output.is_file() => ask_before_replacing(output),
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
            render::warn(msg!("export-conda-packages", specs = text::list(&frozen.conda.specs)));
        }
    }
    let late = text::list(frozen.built_against_torch().map(Package::line));
    if !late.is_empty() && matches!(format, Format::Requirements(_) | Format::Conda(_)) {
        render::warn(msg!("export-built-against-torch", names = late));
    }
    Ok(())
}

fn warn_of_tokens(export: &Export, content: &str) {
    let signed =
        export.request.known_urls().into_iter().filter(|url| credentials::without_tokens(url) != *url);
    let written = signed
        .filter(|url| !content.contains(&export.request.project.variables.hide(url)))
        .map(|url| credentials::bare(&url));
    for url in written.filter(|url| content.contains(url)).collect::<BTreeSet<_>>() {
        render::warn(msg!("export-token-left-out", url = url));
    }
}

pub fn run(args: &Args, global: &Global) -> Result<Exit> {
    let (format, usual_name, Common { output, setup }) = args.format.parts();
    output.iter().try_for_each(|output| check_output(&args.format, output))?;
    let is_stdout = output.as_deref() == Some(Path::new("-"));
    let freeze = || Export::freeze(&global.context(), &setup.options()?);
    let export = if is_stdout { render::silently(freeze) } else { freeze() }?;
    let (frozen, usual) = (&export.frozen, export.request.folder.join(usual_name));
    check_fit(&args.format, &export)?;
    let path = output.as_deref().filter(|_| !is_stdout).map_or_else(|| usual.clone(), places::absolute);
    let is_edit = matches!(args.format, Format::Pyproject(_)) && path == usual;
    let mut side_file = None;
    let (project, beside) = (&export.request.folder, path.with_file_name(""));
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
            let context = if export.request.folder == places::absolute(Path::new(".")) {
                Path::new(".")
            } else {
                &export.request.folder
            };
            let next = vec![format!("{build} {}", command(&[], context)), frozen.docker_run()];
            let (text, ignore_file) = dockerfile(&export, *devel, (!is_stdout).then_some(&*path))?;
            side_file = ignore_file;
            (Some(text), next)
        }
        Format::Bundle { with_python, python_from, .. } => {
            let python = python_from
                .as_deref()
                .map_or(if *with_python { Python::Standalone } else { Python::None }, Python::From);
            (None, bundle(&export, &path, python)?)
        }
    };
    let content = content
        .map(|content| finished(&args.format, &content, &export.request.project.variables))
        .transpose()?;
    warn_of_tokens(&export, content.as_deref().unwrap_or_default());
    if is_stdout {
        content.as_deref().into_iter().for_each(render::document);
    } else {
        match content.clone().map(|content| Output { path: path.clone(), content }) {
            Some(output) if is_edit => output.write()?,
            // The guard comes first, so that no failure leaves a Dockerfile without it.
            output => write_all(&side_file.into_iter().chain(output).collect::<Vec<_>>())?,
        }
        let shown = places::for_display(&path);
        render::out(msg!(
            "export-written",
            path = shown.display(),
            build = frozen.build_name(),
            python = frozen.python,
            platform = frozen.platform
        ));
        for line in &next {
            render::out(format_args!("  {line}"));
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
    Ok(render::finish(&report, None))
}
