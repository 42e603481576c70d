//! conda's share of an install: Python and the conda file's packages, ahead of the wheels.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use torchup_core::catalog::FAMILY;
use torchup_core::conda::order::{self, Filled, Order};
use torchup_core::conda::{Package, TORCH_PACKAGES, builds};
use torchup_core::env::{Env, EnvKind};
use torchup_core::plan::Plan;
use torchup_core::problem::{Exit, Problem, Result};
use torchup_core::select::Source;
use torchup_core::version::{Operator, Version};
use torchup_core::{msg, text};
use torchup_host::conda::meta::{self, State};
use torchup_host::conda::{self, Conda, Solve};
use torchup_host::env::record::Record;
use torchup_host::env::transaction::Transaction;
use torchup_host::env::{self, packages};
use torchup_host::places;

use super::{Installer, lock_and_recover};
use crate::flow::conda::{obtain, solve};
use crate::ui::{self, Progress};

/// Installs the order, letting go of whatever the solver blames until the rest can be had.
fn fill(conda: &Conda, root: &Path, order: &mut Order, solve: &Solve) -> Result<()> {
    let mut progress =
        Progress::start(msg!("progress-conda", python = order.python, tool = conda.program.name()));
    loop {
        let specs = order.specs();
        let install = || conda.install(root, &specs, solve, &mut |line| progress.update(line));
        let Err(problem) = crate::flow::download::with_room_for_conda(conda, root, &specs, solve, install)
        else {
            return Ok(());
        };
        let notes = order.give_way(&problem.details.join("\n"));
        if notes.is_empty() {
            let is_ours = problem.exit == Exit::Failed;
            return Err(if is_ours { problem.hint(msg!("conda-mirror-hint")) } else { problem });
        }
        notes.into_iter().for_each(ui::warn);
    }
}

fn is_torch(package: &Package) -> bool {
    builds::NAMES.contains(&package.name.as_str())
}

impl<'a> Installer<'a> {
    /// The patch release that `--python` or the project pins.
    fn exact_python(&self) -> Option<Version> {
        let limits = self.situation.project.python.iter().flat_map(|limit| limit.value.iter());
        let mut pinned =
            limits.filter(|limit| *limit.operator() == Operator::Equal).map(|limit| limit.version().clone());
        let exact: Version = match &self.situation.wishes.build.python {
            Some(given) => given.parse().ok()?,
            None => pinned.next()?,
        };
        matches!(exact.release(), [3, minor, _] if *minor == u64::from(self.choice.python.minor))
            .then_some(exact)
    }

    fn python_order(&self) -> Order {
        let (python, exact_python) = (self.choice.python, self.exact_python());
        Order { python, exact_python, fixed: Vec::new(), wanted: Vec::new(), wheels: Vec::new() }
    }

    fn order(&self) -> Order {
        let mut order = self.python_order();
        let specs = self.situation.project.conda.iter().flat_map(|file| &file.specs);
        order.wanted.extend(specs.map(|spec| spec.value.clone()));
        if self.choice.source == Source::Conda {
            let wanted = self.choice.family.iter().filter(|pin| pin.wanted);
            order.fixed.extend(wanted.map(|pin| pin.location.clone().unwrap_or_else(|| pin.name.clone())));
            // Left alone, conda takes the newest libraries of the major, whose PTX the driver may not read.
            let cuda = self.choice.variant.cuda().filter(|cuda| cuda.major >= 12);
            order.wanted.extend(cuda.and_then(|cuda| format!("cuda-version={cuda}").parse().ok()));
        }
        order
    }

    /// conda's torch packages that wheels are about to replace.
    fn displaced(&self, installed: &[Package]) -> Vec<String> {
        let by_wheels = |name: &str| {
            self.choice.source != Source::Conda && self.plan.reinstall.iter().any(|one| one == name)
        };
        let goes = |name: &&String| {
            TORCH_PACKAGES.contains(&name.as_str()) && (by_wheels("torch") || by_wheels(name))
        };
        installed.iter().map(|package| &package.name).filter(goes).cloned().collect()
    }

    /// Whether the env lacks something of conda's, as far as can be told without a solve.
    fn needs_conda(&self, env: &Env, order: &Order, last: &Filled) -> bool {
        let installed = meta::packages(&env.root);
        let has = |name: &String| installed.iter().any(|package| package.name == *name);
        let has_builds =
            order.fixed.iter().all(|spec| installed.iter().any(|package| package.exact_spec() == *spec));
        let is_filled = last.asked == order.specs() && last.installed.iter().all(has);
        let has_wishes = !order.wanted.is_empty() || self.is_ours && order.exact_python.is_some();
        !has_builds || has_wishes && (!is_filled || self.situation.wishes.build.upgrade)
    }

    fn ask_before_conda(&self, old: &Env, order: &Order, displaced: &[String]) -> Result<()> {
        let path = places::for_display(&old.root);
        if self.reusable().is_none() {
            let gone = || msg!("python-gone").to_string();
            let (has, wanted) =
                (old.python.map_or_else(gone, |version| format!("Python {version}")), self.choice.python);
            if !self.is_ours {
                let problem = msg!("env-other-python", path = path.display(), has = has, wanted = wanted);
                return Err(Problem::nothing_fits(problem).hint(msg!("env-own-hint")));
            }
            ui::confirm(msg!("confirm-rebuild", path = path.display(), has = has, wanted = wanted))?;
        } else if !self.is_ours {
            let replaced = if displaced.is_empty() { "-".to_owned() } else { text::list(displaced) };
            let specs = text::list([order.specs(), self.plan.requirements.clone()].concat());
            ui::confirm(msg!(
                "confirm-foreign-conda",
                path = path.display(),
                specs = specs,
                replaced = replaced
            ))?;
        }
        Self::ask_if_in_use(old)
    }

    /// Two copies of torch would share one folder, so the wheels go before conda's come.
    fn remove_torch_wheels(&self, env: &Env) -> Result<()> {
        let of_conda = meta::packages(&env.root);
        let is_wheel =
            |(_, conda_name): &(&str, &str)| of_conda.iter().all(|package| package.name != *conda_name);
        let present = packages::family(env);
        let wheels = FAMILY.into_iter().zip(builds::NAMES).filter(is_wheel).map(|(name, _)| name.to_owned());
        let wheels: Vec<String> = wheels.filter(|name| present.contains_key(name)).collect();
        if wheels.is_empty() { Ok(()) } else { self.situation.uv()?.uninstall(&env.interpreter, &wheels) }
    }

    fn pins(&self, root: &Path) -> Vec<String> {
        let installed = meta::packages(root);
        let torch: Vec<&Package> = installed.iter().filter(|package| is_torch(package)).collect();
        order::pins(self.choice.python, (!torch.is_empty()).then_some(&torch[..]), &self.plan.lasting)
    }

    fn run_conda(&self, conda: &Conda, mut order: Order, state: &mut State) -> Result<()> {
        let root = self.lock.root();
        let (asked, from_conda) = (order.specs(), self.choice.source == Source::Conda);
        if let Some(env) = self.reusable().filter(|_| from_conda) {
            self.remove_torch_wheels(env)?;
        }
        let open = || order::pins(self.choice.python, Some(&[]), &self.plan.lasting);
        state.pin(root, if from_conda { open() } else { self.pins(root) })?;
        // The cards were judged already, and conda cannot see those of a described machine.
        let solve = Solve { cuda: self.choice.variant.cuda(), ..solve(self.situation) };
        fill(conda, root, &mut order, &solve)?;
        let installed = order.wanted.iter().map(|spec| spec.name.clone()).collect();
        state.order = Filled { asked, installed, wheels: order.wheels };
        Ok(())
    }

    /// What is left for uv, which must not undo what conda has done.
    fn plan_for_wheels(&self, env: &Env, order: &Order, filled: &Filled) -> Plan {
        let (mut plan, markers) = (Plan::clone(&self.plan), self.markers());
        let is_unnamed = |wheel: &torchup_core::requirement::Requirement| {
            self.situation.project.wants(wheel.name(), &markers).is_none()
        };
        let moved = filled.wheels.iter().filter(|wheel| filled.asked == order.specs() && is_unnamed(wheel));
        plan.requirements.extend(moved.map(ToString::to_string));
        let held = order.wanted.iter().filter_map(order::as_wheel).filter(is_unnamed);
        plan.constraints
            .extend(held.filter(|wheel| !wheel.specifiers().is_empty()).map(|wheel| wheel.to_string()));
        if self.choice.source == Source::Conda {
            let pins: Vec<String> =
                self.choice.family.iter().map(torchup_core::select::Pin::requirement).collect();
            plan.requirements.retain(|line| !pins.contains(line));
            plan.reinstall.clear();
            // conda's builds call themselves 2.5.1.post303 and the like.
            for (name, build) in packages::family(env) {
                plan.lasting.retain(|line| !line.starts_with(&format!("{name}==")));
                plan.lasting.push(format!("{name}==={}", build.version));
            }
        }
        plan
    }

    pub(super) fn install_with_conda(
        &self,
        slot: &mut Option<Transaction<'a>>,
        before_download: impl FnOnce() -> Result<()>,
    ) -> Result<(Env, bool)> {
        let (root, order) = (self.lock.root(), self.order());
        let (mut state, before) = (State::read(root)?, meta::packages(root));
        let displaced = self.reusable().map(|_| self.displaced(&before)).unwrap_or_default();
        let must_fill = self.reusable().is_none_or(|env| self.needs_conda(env, &order, &state.order));
        before_download()?;
        if must_fill || !displaced.is_empty() {
            if let Some(old) = &self.existing {
                self.ask_before_conda(old, &order, &displaced)?;
            }
            let conda =
                obtain(self.situation.target.platform, &self.situation.storage, &self.situation.network)?;
            let transaction = slot.insert(Transaction::begin(self.lock)?);
            if self.existing.is_some() && self.reusable().is_none() {
                transaction.empty_env()?;
            }
            transaction.run_conda(&conda, || {
                if !displaced.is_empty() {
                    state.pin(root, Vec::new())?;
                    conda.remove(root, &displaced)?;
                }
                if must_fill {
                    self.run_conda(&conda, order.clone(), &mut state)?;
                }
                Ok::<_, Problem>(())
            })?;
        }
        let env =
            env::at(root).filter(|env| env.kind == EnvKind::Conda && env.python == Some(self.choice.python));
        let env = env.ok_or_else(|| Problem::failed(msg!("uv-venv-failed", python = self.choice.python)))?;
        let plan = self.plan_for_wheels(&env, &order, &state.order);
        let rest = Self { plan: Cow::Owned(plan), existing: Some(env), ..*self };
        let (env, wheels_changed) = rest.install_wheels(slot, || Ok(()))?;
        if slot.is_some() {
            let wishes = &self.situation.wishes;
            let is_placed_by_us = wishes.conda.prefix.is_none() && wishes.build.env.is_none();
            if wishes.conda.name.is_some() || is_placed_by_us && Record::read(root)?.is_none() {
                state.name = Some(places::file_name(root).to_owned());
            }
            state.pin(root, self.pins(root))?;
        }
        Ok((env, wheels_changed || meta::packages(root) != before))
    }

    /// A Python for a venv, from conda-forge. `None` leaves it to uv, whose downloads many cannot reach.
    pub(super) fn python_from_conda(&self) -> Result<Option<PathBuf>> {
        let settings = &self.situation.settings;
        let conda = conda::find().filter(|_| !settings.offline && !settings.no_index);
        let Some((program, data)) = conda.zip(places::user_data()) else { return Ok(None) };
        let conda = Conda::new(program, &self.situation.storage, &self.situation.network);
        let mut order = self.python_order();
        let version =
            order.exact_python.as_ref().map_or_else(|| order.python.to_string(), ToString::to_string);
        let root = data.join("torchup").join("python").join(version);
        let lock = lock_and_recover(&root)?;
        let interpreter = || env::at(&root).filter(|env| env.python.is_some()).map(|env| env.interpreter);
        if interpreter().is_none() {
            let mut transaction = Transaction::begin(&lock)?;
            let solve = Solve { is_private: true, ..Solve::default() };
            if let Err(problem) = transaction.run_conda(&conda, || fill(&conda, &root, &mut order, &solve)) {
                transaction.roll_back()?;
                if problem.exit != Exit::Failed {
                    return Err(problem);
                }
                let reason = problem.details.last().cloned().unwrap_or_default();
                ui::warn(msg!("conda-python-failed", python = order.python, reason = reason));
                return Ok(None);
            }
            transaction.commit()?;
        }
        Ok(interpreter())
    }
}
