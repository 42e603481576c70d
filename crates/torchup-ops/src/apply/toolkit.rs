//! Giving an env a CUDA toolkit of its own, with no root.

use torchup_core::conda::is_unsolved;
use torchup_core::env::Env;
use torchup_core::lock::Locked;
use torchup_core::machine::{Os, Platform};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};
use torchup_core::resolve::{Query, Terms, solve_query};
use torchup_core::toolkit::{self as rules, Supplier, ToolkitRequest};
use torchup_host::conda::micromamba::InstallError;
use torchup_host::conda::{Conda, Solve};
use torchup_host::env::{self, packages};
use torchup_host::toolkit::home::{self, Installed};
use torchup_host::uv::resolver::IntoEnv;
use torchup_host::{fs, toolkit};

use super::conda::with_mirror_hint;
use super::{Applier, platform, room, wheels};
use crate::sources::NoConda;
use crate::toolkit::compiler_hint;

/// torch's headers include these, and only its wheels bring them along.
const LIBRARY_HEADERS: [(&str, &str); 5] = [
    ("cublas_v2.h", "libcublas-dev"),
    ("cusparse.h", "libcusparse-dev"),
    ("cusolverDn.h", "libcusolver-dev"),
    ("curand_kernel.h", "libcurand-dev"),
    ("cudnn.h", "cudnn"),
];

/// As conda names them.
fn lacking_libraries(env: &Env) -> impl Iterator<Item = &'static str> {
    LIBRARY_HEADERS
        .into_iter()
        .filter(|(header, _)| !home::has_header(env, header))
        .map(|(_, package)| package)
}

fn compiler_specs(env: &Env, request: &ToolkitRequest, platform: Platform) -> Vec<String> {
    let mut specs = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cccl"].map(String::from).to_vec();
    // On Windows, the driver's import library comes with cudart's.
    if platform.os() == Os::Linux {
        specs.push("cuda-driver-dev".to_owned());
    }
    specs.extend(lacking_libraries(env).map(str::to_owned));
    if request.with_compiler {
        specs.push(format!(
            "gxx_impl_{}={}",
            torchup_core::conda::subdir(platform),
            request.torch.best_gcc()
        ));
    }
    specs
}

impl Applier<'_, '_> {
    /// The tools are solved apart from nvcc, so that a mirror's gap in one does not move the other.
    fn toolkit_from_conda(&self, env: &Env, request: &ToolkitRequest, conda: &Conda) -> Result<()> {
        let progress = self.context.progress(msg!("progress-toolkit", cuda = request.cuda));
        let tools =
            ["cuda-nvdisasm", "cuda-cuobjdump", "cuda-sanitizer-api", "ninja"].map(String::from).to_vec();
        let solve = Solve { cuda: Some(request.torch.cuda), is_private: true, ..Solve::default() };
        for (name, specs) in [("nvcc", compiler_specs(env, request, platform()?)), ("tools", tools)] {
            let attempt = |version: &String| {
                let (root, specs) =
                    (home::packages(env, name), [&specs[..], std::slice::from_ref(version)].concat());
                room::install_with_conda(self.context, conda, &root, &specs, &solve, &mut |line| {
                    progress.update(line);
                })
            };
            let [own, others @ ..] = rules::conda_versions(request.cuda);
            let outcome = others.iter().fold(attempt(&own), |outcome, version| match outcome {
                Err(problem) if is_unsolved(&problem.details.join("\n")) => attempt(version),
                settled => settled,
            });
            outcome.map_err(with_mirror_hint)?;
        }
        Ok(())
    }

    /// Into a venv of their own, since they would write into torch's `nvidia/cu13`.
    fn toolkit_from_wheels(&self, env: &Env, request: &ToolkitRequest) -> Result<()> {
        let (uv, root) = (self.sources.uv()?, home::packages(env, "wheels"));
        let progress = self.context.progress(msg!("progress-toolkit", cuda = request.cuda));
        fs::create_dir_all(&root)?;
        uv.make_venv(&root, env.interpreter.as_os_str(), &mut |_| ())?;
        let own = env::at(&root)
            .ok_or_else(|| Problem::failed(msg!("uv-venv-failed", python = self.lock.python)))?;
        let pinned = packages::list(env).into_iter().find(|package| package.name == "cuda-toolkit");
        let libraries: Vec<&str> = lacking_libraries(env)
            .filter_map(|name| name.strip_prefix("lib")?.strip_suffix("-dev"))
            .collect();
        let wanted = rules::wheels(request.cuda, pinned.as_ref().map(|package| &package.version), &libraries);
        let query = Query::new(
            wanted.iter().map(|line| torchup_core::requirement::Requirement::own(line)),
            Terms::default(),
        );
        let resolver = IntoEnv { uv, env: &own, on_line: &|line| progress.update(line) };
        let lock = solve_query(query, self.lock.python, &self.sources.settings.sources, None, &resolver)?;
        drop(progress);
        Ok(wheels::install_into(
            self.context,
            uv,
            &own,
            &lock,
            &lock.packages.iter().collect::<Vec<&Locked>>(),
        )?)
    }

    /// Replaces whatever toolkit the env had.
    pub(super) fn install_toolkit(&mut self, request: &ToolkitRequest) -> Result<()> {
        // Only conda-forge has a sanitizer that works, so the wheels are for those who have no conda and want none.
        let conda = match request.from {
            Supplier::Wheels => None,
            Supplier::Conda => match self.sources.conda(platform()?) {
                Err(NoConda::Refused(_) | NoConda::Install(InstallError::Other(_)))
                    if request.may_take_wheels =>
                {
                    None
                }
                obtained => Some(obtained?),
            },
        };
        let env = self.env()?;
        self.change.transaction()?;
        home::clear(&env)?;
        let from = if let Some(conda) = conda {
            self.toolkit_from_conda(&env, request, &conda)?;
            Supplier::Conda
        } else {
            self.toolkit_from_wheels(&env, request)?;
            self.context.warn(msg!("toolkit-wheels-lack-sanitizer"));
            Supplier::Wheels
        };
        home::assemble(
            &env,
            &Installed { for_cuda: request.torch.cuda, from, with_compiler: request.with_compiler },
        )?;
        match toolkit::describe(&home::path(&env), Some(&env)).faults(Some(&request.torch)).first() {
            Some(fault) => {
                Err(Problem::failed(msg!("toolkit-installed-unfit", fault = fault)).hint(compiler_hint()))
            }
            None => Ok(()),
        }
    }
}
