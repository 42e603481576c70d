//! `export`: a frozen env in one format, written where the user asked, and never over an edit unasked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::export::{Frozen, Origin, Package, dockerfile, lock};
use torchup_core::machine::Platform;
use torchup_core::problem::{Problem, Result};
use torchup_core::python::PythonVersion;
use torchup_core::requirement::{is_in_name, normalize};
use torchup_core::source_url::UrlVariables;
use torchup_core::{credentials, msg, text};
use torchup_host::export::bundle::{self, program};
use torchup_host::export::context::{self, Unguarded};
use torchup_host::export::written::{self, Output};
use torchup_host::{places, store, uv};

use super::Export;
use super::bundle::Python;
use crate::Context;
use crate::options::SetupOptions;

const LARGEST_FILE: u64 = 32 << 20;

#[derive(Debug, Clone)]
pub enum Format {
    Lock,
    Requirements,
    Conda,
    Pyproject,
    Dockerfile { devel: bool },
    Bundle { with_python: bool, python_from: Option<PathBuf> },
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    pub format: &'static str,
    /// Absent with `--output -`.
    pub path: Option<PathBuf>,
    /// The file's text; absent for a bundle.
    pub content: Option<String>,
    /// As `2.5.1+cu124`.
    pub torch: String,
    pub python: PythonVersion,
    pub platform: Platform,
    /// Whether these very packages have computed correctly on one of this machine's cards.
    pub proven: bool,
    /// The commands that use the export, in order.
    pub next: Vec<String>,
    #[serde(skip)]
    pub bundle_bytes: Option<u64>,
}

impl Format {
    /// The format's name, and its file's usual name.
    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Lock => ("lock", lock::FILE_NAME),
            Self::Requirements => ("requirements", "requirements.lock.txt"),
            Self::Conda => ("conda", "environment.yml"),
            Self::Pyproject => ("pyproject", "pyproject.toml"),
            Self::Dockerfile { .. } => ("dockerfile", "Dockerfile"),
            Self::Bundle { .. } => ("bundle", "torchup-bundle"),
        }
    }
}

fn command(words: &[&str], path: &Path) -> String {
    let path = places::for_display(path);
    places::shell().command(words.iter().copied().chain([&*path.to_string_lossy()]))
}

fn ask_before_replacing(context: &Context, path: &Path) -> Result<()> {
    let question = msg!("confirm-export-replace", path = places::for_display(path).display());
    context.confirm(question).map_err(|refusal| Problem::from(refusal).hint(msg!("export-output-hint")))
}

/// Writes nothing until the user has agreed to lose each edit.
fn write_all(context: &Context, outputs: &[Output]) -> Result<()> {
    for output in outputs {
        if output.would_lose_edits()? {
            ask_before_replacing(context, &output.path)?;
        }
    }
    outputs.iter().try_for_each(Output::write)
}

/// The text as it may leave this machine: with `${VARIABLE}` where the format expands it, and its checksum.
fn finished(format: &Format, content: &str, variables: &UrlVariables) -> Result<String> {
    let is_for_pip = matches!(format, Format::Requirements | Format::Conda);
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
        export.context.warn(msg!("export-pyproject-left-out", names = left_out));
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
        export.context.warn(msg!("export-docker-outside", paths = text::list(outside)));
    }
    let (project, own) = (&export.request.project, export.request.own_project());
    let build_context = context::Context {
        folder,
        env_root: export.env.as_ref().map(|env| env.root.as_path()),
        needed: frozen.context_paths(&options),
        dependency_files: &[&own.files[..], &own.passed_over, &project.files].concat(),
    };
    let ignore_file = path.map(|path| build_context.ignore_file(path)).transpose()?;
    if let Some(ignore_file) = &ignore_file {
        options.needs_buildkit = !context::is_shared(ignore_file);
    } else {
        let Unguarded { private, bulk } = build_context.unguarded()?;
        options.excluded = private;
        if !bulk.is_empty() {
            export.context.warn(msg!("export-docker-ignore", paths = text::list(bulk)));
        }
    }
    Ok((frozen.dockerfile(&options), ignore_file))
}

/// Returns its size, and the commands that use it.
fn bundle(export: &Export, output: &Path, python: Python) -> Result<(u64, Vec<String>)> {
    let is_archive = bundle::is_archive(output);
    let edited = if is_archive { Vec::new() } else { bundle::edited_files(output)? };
    if !edited.is_empty() {
        let question = msg!(
            "confirm-bundle-edited",
            path = places::for_display(output).display(),
            files = text::list(edited)
        );
        export
            .context
            .confirm(question)
            .map_err(|problem| Problem::from(problem).hint(msg!("export-output-hint")))?;
    }
    let size = export.bundle(output, is_archive, python)?;
    let (shell, name) = (places::shell(), places::file_name(output));
    let folder = if is_archive { name.rsplit_once('.').map_or(name, |(stem, _)| stem) } else { name };
    let own = format!("{folder}/{}", program("torchup", export.frozen.platform));
    let torchup = if export.request.is_foreign() { "torchup" } else { &own };
    let unpack = is_archive.then(|| shell.command(["tar", "-xf", name]));
    let set_up = shell.command([torchup, "setup", "--bundle", folder]);
    Ok((size, unpack.into_iter().chain([set_up]).collect()))
}

fn check_output(context: &Context, format: &Format, output: &Path) -> Result<()> {
    let (is_stdout, name) = (output == Path::new("-"), places::file_name(output));
    match format {
        Format::Bundle { .. } if is_stdout || bundle::is_compressed(output) => {
            Err(Problem::bad_input(msg!("bundle-output-wrong")))
        }
        _ if output.exists() && !output.is_file() && !output.is_dir() => {
            Err(Problem::bad_input(msg!("export-not-a-file", path = output.display())))
        }
        Format::Bundle { .. } if output.is_file() => ask_before_replacing(context, output),
        Format::Lock if !is_stdout && !lock::is_lock_name(name) => {
            Err(Problem::bad_input(msg!("lock-name-wrong", name = name)))
        }
        _ => Ok(()),
    }
}

/// Says what of the env this format cannot hold.
fn check_fit(format: &Format, export: &Export) -> Result<()> {
    let frozen = &export.frozen;
    if !matches!(format, Format::Conda) {
        if export.is_torch_from_conda() {
            return Err(Problem::bad_input(msg!("export-torch-from-conda"))
                .hint(msg!("export-torch-from-conda-hint")));
        }
        if !frozen.conda.specs.is_empty() {
            export.context.warn(msg!("export-conda-packages", specs = text::list(&frozen.conda.specs)));
        }
    }
    let late = text::list(frozen.built_against_torch().map(Package::line));
    if !late.is_empty() && matches!(format, Format::Requirements | Format::Conda) {
        export.context.warn(msg!("export-built-against-torch", names = late));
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
        export.context.warn(msg!("export-token-left-out", url = url));
    }
}

/// An `output` of `-` writes no file: the text is only in the report.
pub fn export(
    context: &Context,
    options: &SetupOptions,
    format: &Format,
    output: Option<&Path>,
) -> Result<Report> {
    let (name, usual_name) = format.names();
    if let Some(output) = output {
        check_output(context, format, output)?;
    }
    let is_stdout = output == Some(Path::new("-"));
    // The text is then the whole result.
    let context = &if is_stdout { context.without_events() } else { context.clone() };
    let export = Export::freeze(context, options)?;
    let (frozen, usual) = (&export.frozen, export.request.folder.join(usual_name));
    check_fit(format, &export)?;
    let path = match output {
        Some(output) if !is_stdout => places::absolute(output),
        _ => usual.clone(),
    };
    let is_edit = matches!(format, Format::Pyproject) && path == usual;
    let (mut side_file, mut bundle_bytes) = (None, None);
    let (project, beside) = (&export.request.folder, path.with_file_name(""));
    let portable = |frozen: &Frozen| {
        if beside == *project { frozen.relative_to(&places::file_url(project)) } else { frozen.clone() }
    };
    let (text, next) = match format {
        Format::Lock => {
            (Some(export.lock(&beside)?.to_text()), vec![command(&["torchup", "setup", "-r"], &path)])
        }
        Format::Requirements => (
            Some(portable(&export.for_pip()?).requirements()),
            vec![command(&["pip", "install", "-r"], &path)],
        ),
        Format::Conda => (
            Some(portable(&export.for_conda()?).environment_yml()),
            vec![command(&["conda", "env", "create", "-f"], &path)],
        ),
        Format::Pyproject => {
            (Some(pyproject(&export, &portable(&export.for_uv()?))?), vec!["uv sync".to_owned()])
        }
        Format::Dockerfile { devel } => {
            let build = command(&["docker", "build", "-t", &frozen.image_name(), "-f"], &path);
            let folder = if export.request.folder == places::absolute(Path::new(".")) {
                Path::new(".")
            } else {
                &export.request.folder
            };
            let next = vec![format!("{build} {}", command(&[], folder)), frozen.docker_run()];
            let (text, ignore_file) = dockerfile(&export, *devel, (!is_stdout).then_some(&*path))?;
            side_file = ignore_file;
            (Some(text), next)
        }
        Format::Bundle { with_python, python_from } => {
            let python = python_from
                .as_deref()
                .map_or(if *with_python { Python::Standalone } else { Python::None }, Python::From);
            let (size, next) = bundle(&export, &path, python)?;
            bundle_bytes = Some(size);
            (None, next)
        }
    };
    let text = text.map(|text| finished(format, &text, &export.request.project.variables)).transpose()?;
    warn_of_tokens(&export, text.as_deref().unwrap_or_default());
    if !is_stdout {
        match text.clone().map(|text| Output { path: path.clone(), content: text }) {
            Some(output) if is_edit => output.write()?,
            // The guard comes first, so that no failure leaves a Dockerfile without it.
            output => write_all(context, &side_file.into_iter().chain(output).collect::<Vec<_>>())?,
        }
    }
    Ok(Report {
        format: name,
        path: (!is_stdout).then_some(path),
        content: text,
        torch: frozen.build_name(),
        python: frozen.python,
        platform: frozen.platform,
        proven: export.proven,
        next,
        bundle_bytes,
    })
}
