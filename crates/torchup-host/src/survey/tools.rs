//! What a bug report lists besides the diagnosis: compilers, toolkits, packages, and torch's own word.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torchup_core::env::Env;

use crate::env::activation;
use crate::python::probe::Probe;
use crate::{driver, places, process};

const IMPORT_LIMIT: Duration = Duration::from_mins(3);

/// What torch and its Python say of themselves. Asking makes no CUDA context.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TorchFacts {
    pub python_version: Option<String>,
    pub python_platform: Option<String>,
    pub version: Option<String>,
    pub debug: Option<bool>,
    pub cuda: Option<String>,
    pub hip: Option<String>,
    pub cuda_available: Option<bool>,
    pub cudnn: Option<String>,
    pub xnnpack: Option<bool>,
    pub architectures: Option<String>,
    /// The import's error, or what torch warned of.
    pub errors: Vec<String>,
}

/// Each answer repeats the last and adds to it, so a crash loses only what had not been asked yet.
pub fn ask_torch(env: &Env) -> TorchFacts {
    let (mut facts, mut command) = (TorchFacts::default(), Command::new(&env.interpreter));
    let modules = [("describe", include_str!("../../probes/describe.py"))];
    let started =
        activation::apply(env, &mut command).and_then(|()| Probe::start(&mut command, &modules, &()));
    let mut probe = match started {
        Ok(probe) => probe,
        Err(problem) => return TorchFacts { errors: vec![problem.to_string()], ..facts },
    };
    let mut has_answered = false;
    loop {
        match probe.next_event(IMPORT_LIMIT) {
            Ok(more) => (facts, has_answered) = (more, true),
            Err(end) if end.is_success() && has_answered => return facts,
            Err(end) => {
                facts.errors.extend(probe.errors().lines().last().map(str::to_owned));
                facts.errors.push(end.describe().to_string());
                return facts;
            }
        }
    }
}

/// All that a tool printed; `None` if it is not installed.
pub fn output_of(program: &Path, arguments: &[&str]) -> Option<String> {
    let output =
        process::run(Command::new(program).args(arguments).env("LC_ALL", "C"), driver::time_limit()).ok()?;
    let ending =
        if output.end.is_success() { String::new() } else { format!("\n({})", output.end.describe()) };
    Some(format!("{}{}{ending}", output.stdout, output.stderr).trim_end().to_owned())
}

/// The nvcc that a build would take comes first.
pub fn nvccs(env: Option<&Env>) -> Vec<PathBuf> {
    let nvcc = |home: PathBuf| home.join("bin").join(places::executable_name("nvcc"));
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(places::path_variable).map(nvcc);
    let usual = ["/usr/local", "/opt"].into_iter().flat_map(|parent| places::entries(Path::new(parent)));
    let in_env = env.into_iter().flat_map(|env| {
        let wheels = env.site_packages.iter().flat_map(|site| places::entries(&site.join("nvidia")));
        wheels.chain([env.root.clone()])
    });
    let mut seen = std::collections::HashSet::new();
    let others = in_env.chain(usual.filter(|folder| places::file_name(folder).starts_with("cuda"))).map(nvcc);
    let all = named.chain(places::on_path("nvcc")).chain(others);
    all.filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

/// Version and build of each of conda's packages, from the names of its records.
pub fn conda_packages(env: &Env) -> BTreeMap<String, String> {
    let package = |record: PathBuf| {
        let mut fields = places::file_name(&record).strip_suffix(".json")?.rsplitn(3, '-');
        let (build, version) = (fields.next()?, fields.next()?);
        Some((fields.next()?.to_owned(), format!("{version} {build}")))
    };
    places::entries(&env.root.join("conda-meta")).into_iter().filter_map(package).collect()
}

/// The names that this user goes by.
pub fn user_names() -> Vec<String> {
    let by_id = process::table::owner(std::process::id()).map(process::table::user_name);
    let of_home = places::home().map(|home| places::file_name(&home).to_owned());
    let named = ["USER", "LOGNAME", "USERNAME", "SUDO_USER"].into_iter().filter_map(places::variable);
    named.chain(by_id).chain(of_home).collect()
}
