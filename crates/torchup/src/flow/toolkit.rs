//! Giving an env a CUDA toolkit of its own, with no root.

use torchup_core::env::Env;
use torchup_core::machine::{Os, Platform};
use torchup_core::message::Message;
use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::toolkit::{self as rules, Supplier, Toolkit, Torch, msvc};
use torchup_core::version::MajorMinor;
use torchup_host::conda::micromamba::InstallError;
use torchup_host::conda::{Conda, Solve};
use torchup_host::env::{self, packages};
use torchup_host::net::Network;
use torchup_host::storage::Storage;
use torchup_host::toolkit::home::{self, Installed};
use torchup_host::uv::{Install, Uv};
use torchup_host::{fs, places, toolkit};

use super::conda::obtain;
use crate::ui::{self, Progress};

/// torch's headers include these, and only its wheels bring them along.
const LIBRARY_HEADERS: [(&str, &str); 5] = [
    ("cublas_v2.h", "libcublas-dev"),
    ("cusparse.h", "libcusparse-dev"),
    ("cusolverDn.h", "libcusolver-dev"),
    ("curand_kernel.h", "libcurand-dev"),
    ("cudnn.h", "cudnn"),
];

pub fn compiler_hint() -> Message {
    if cfg!(windows) { msvc::hint() } else { msg!("toolkit-compiler-hint") }
}

pub struct Order<'a> {
    env: &'a Env,
    platform: Platform,
    torch: Torch,
    /// The CUDA to install, which is torch's unless the compiler needs a later one.
    cuda: MajorMinor,
    may_take_wheels: bool,
    pub record: Installed,
}

impl<'a> Order<'a> {
    /// Decides where the packages come from, or says why there can be none.
    pub fn new(
        env: &'a Env,
        platform: Platform,
        from: Option<Supplier>,
        with_compiler: bool,
    ) -> Result<Self> {
        let for_system = |message| Problem::nothing_fits(message).hint(msg!("toolkit-system-hint"));
        if ![Os::Linux, Os::Windows].contains(&platform.os()) {
            return Err(Problem::nothing_fits(msg!("toolkit-linux-only")));
        }
        let no_torch = || Problem::nothing_fits(msg!("toolkit-no-cuda-torch", path = env.root.display()));
        let torch = toolkit::torch(env).ok_or_else(|| no_torch().hint(msg!("hint-setup")))?;
        if torch.cuda.major < rules::FIRST_ON_CONDA {
            return Err(for_system(msg!("toolkit-cuda-too-old", cuda = torch.cuda))
                .hint(msg!("toolkit-newer-torch-hint")));
        }
        // With the env activated, its own compiler would pass for the system's.
        let had_compiler = home::installed(env)?.is_some_and(|last| last.with_compiler);
        let (is_windows, compiler) = (platform.os() == Os::Windows, toolkit::compiler(Some(env)));
        let msvc = compiler.as_ref().and_then(|compiler| compiler.msvc);
        if is_windows && (compiler.is_none() || msvc.is_some_and(|version| version < msvc::OLDEST)) {
            return Err(Problem::failed(msg!("toolkit-no-msvc")).hint(msvc::hint()));
        } else if is_windows && with_compiler {
            return Err(Problem::bad_input(msg!("toolkit-msvc-not-ours")).hint(msvc::hint()));
        }
        let with_compiler =
            !is_windows && (with_compiler || had_compiler || !torch.accepts(compiler.as_ref()));
        let wheels_will_do = torch.cuda.major >= rules::FIRST_IN_WHEELS
            && !with_compiler
            && (is_windows || home::has_header(env, "cublas_v2.h"));
        if from == Some(Supplier::Wheels) && !wheels_will_do {
            return Err(Problem::nothing_fits(msg!("toolkit-wheels-will-not-do"))
                .hint(msg!("toolkit-from-conda-hint")));
        }
        let (may_take_wheels, from) = (wheels_will_do && from.is_none(), from.unwrap_or(Supplier::Conda));
        Ok(Self {
            cuda: msvc::cuda_for(torch.cuda, msvc),
            may_take_wheels,
            env,
            platform,
            record: Installed { for_cuda: torch.cuda, from, with_compiler },
            torch,
        })
    }

    /// The env's own toolkit, if it is whole and suits its torch.
    pub fn working(&self) -> Option<Toolkit> {
        let home = home::path(self.env);
        let is_whole = home::is_whole(self.env) && toolkit::picked(Some(self.env)).as_ref() == Some(&home);
        Some(toolkit::describe(&home, Some(self.env)))
            .filter(|found| is_whole && found.faults(Some(&self.torch)).is_empty())
    }

    /// As conda names them.
    fn lacking_libraries(&self) -> impl Iterator<Item = &'static str> {
        LIBRARY_HEADERS
            .into_iter()
            .filter(|(header, _)| !home::has_header(self.env, header))
            .map(|(_, package)| package)
    }

    /// The tools are solved apart from nvcc, so that a mirror's gap in one does not move the other.
    fn fetch_from_conda(&self, conda: &Conda, progress: &mut Progress) -> Result<()> {
        let mut compiler = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cccl"].map(String::from).to_vec();
        // On Windows, the driver's import library comes with cudart's.
        compiler.extend((self.platform.os() == Os::Linux).then(|| "cuda-driver-dev".to_owned()));
        compiler.extend(self.lacking_libraries().map(str::to_owned));
        if self.record.with_compiler {
            let subdir = torchup_core::conda::subdir(self.platform);
            compiler.push(format!("gxx_impl_{subdir}={}", self.torch.best_gcc()));
        }
        let tools =
            ["cuda-nvdisasm", "cuda-cuobjdump", "cuda-sanitizer-api", "ninja"].map(String::from).to_vec();
        let solve = Solve { cuda: Some(self.torch.cuda), is_private: true, ..Solve::default() };
        for (name, specs) in [("nvcc", compiler), ("tools", tools)] {
            let mut attempt = |version: &String| {
                let specs = [&specs[..], std::slice::from_ref(version)].concat();
                conda.install(&home::packages(self.env, name), &specs, &solve, &mut |line| {
                    progress.update(line);
                })
            };
            let [own, others @ ..] = rules::conda_versions(self.cuda);
            let is_unsolved =
                |problem: &Problem| torchup_core::conda::order::is_unsolved(&problem.details.join("\n"));
            let outcome = others.iter().fold(attempt(&own), |outcome, version| match outcome {
                Err(problem) if is_unsolved(&problem) => attempt(version),
                settled => settled,
            });
            outcome.map_err(|problem| {
                if problem.exit == Exit::Failed { problem.hint(msg!("conda-mirror-hint")) } else { problem }
            })?;
        }
        Ok(())
    }

    /// Into a venv of their own, since they would write into torch's `nvidia/cu13`.
    fn fetch_wheels(&self, uv: &Uv, progress: &mut Progress) -> Result<()> {
        let root = home::packages(self.env, "wheels");
        fs::create_dir_all(&root)?;
        uv.make_venv(&root, self.env.interpreter.as_os_str(), &mut |_| ())?;
        let pinned = packages::list(self.env).into_iter().find(|package| package.name == "cuda-toolkit");
        let libraries: Vec<&str> = self
            .lacking_libraries()
            .filter_map(|name| name.strip_prefix("lib")?.strip_suffix("-dev"))
            .collect();
        let requirements =
            rules::wheels(self.cuda, pinned.as_ref().map(|package| &package.version), &libraries);
        let install = Install { requirements, ..Install::default() };
        uv.install(
            &env::scripts_folder(&root).join(places::executable_name("python")),
            &install,
            &mut |line| progress.update(line),
        )
        .map(drop)
    }

    /// Replaces whatever toolkit the env had. The caller holds a transaction on the env.
    pub fn install<'u>(
        &mut self,
        storage: &Storage,
        network: &Network,
        uv: impl FnOnce() -> Result<&'u Uv>,
    ) -> Result<Toolkit> {
        // Only conda-forge has a sanitizer that works, so the wheels are for those who have no conda and want none.
        let conda =
            match (self.record.from == Supplier::Conda).then(|| obtain(self.platform, storage, network)) {
                Some(Err(InstallError::Other(_))) if self.may_take_wheels => None,
                obtained => obtained.transpose()?,
            };
        let mut progress = Progress::start(msg!("progress-toolkit", cuda = self.cuda));
        home::clear(self.env)?;
        if let Some(conda) = conda {
            self.fetch_from_conda(&conda, &mut progress)?;
        } else {
            self.record.from = Supplier::Wheels;
            self.fetch_wheels(uv()?, &mut progress)?;
            ui::warn(msg!("toolkit-wheels-lack-sanitizer"));
        }
        home::assemble(self.env, &self.record)?;
        let found = toolkit::describe(&home::path(self.env), Some(self.env));
        match found.faults(Some(&self.torch)).first() {
            Some(fault) => {
                Err(Problem::failed(msg!("toolkit-installed-unfit", fault = fault)).hint(compiler_hint()))
            }
            None => Ok(found),
        }
    }
}
