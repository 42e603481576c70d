//! Act: bring an env to what a plan says, so that it can be undone until it is committed.

mod conda;
pub mod later;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use torchup_core::catalog::FAMILY;
use torchup_core::env::Env;
use torchup_core::plan::Plan;
use torchup_core::problem::{Problem, Result};
use torchup_core::requirement::Markers;
use torchup_core::select::Choice;
use torchup_core::version::{Variant, Version};
use torchup_core::{msg, text};
use torchup_host::env::lock::EnvLock;
use torchup_host::env::record::Record;
use torchup_host::env::transaction::{self, Transaction};
use torchup_host::env::{self, activation, packages};
use torchup_host::places;
use torchup_host::process::table;
use torchup_host::python::discover;
use torchup_host::uv::{Changes, Install};

use super::choose::named_interpreter;
use super::situation::Situation;
use crate::ui::{self, Progress};

/// Takes the env for writing, and first undoes whatever a killed run left half done.
pub fn lock_and_recover(root: &Path) -> Result<EnvLock> {
    let path = places::for_display(root);
    let lock = EnvLock::acquire(root, || ui::note(msg!("env-waiting", path = path.display())))?;
    activation::check_formats(root)?;
    if let Some(recovery) = transaction::recover(&lock)? {
        recovery.notes_after_kill(&path).into_iter().for_each(ui::warn);
    }
    Ok(lock)
}

/// For a command that can do without it.
pub fn record_or_warning(root: &Path) -> Option<Record> {
    Record::read(root).map_err(|problem| ui::warn(problem.message)).ok().flatten()
}

/// An env that has been brought to the plan, and can still go back.
#[must_use]
pub struct Change<'a> {
    pub env: Env,
    /// There was no env here before.
    pub is_new: bool,
    made_by_torchup: bool,
    /// `None` when nothing had to be written.
    transaction: Option<Transaction<'a>>,
    packages_changed: bool,
}

fn roll_back(transaction: Option<Transaction>, had_env: bool) -> Result<()> {
    if let Some(transaction) = transaction {
        transaction.roll_back()?.notes(had_env).into_iter().for_each(ui::warn);
    }
    Ok(())
}

impl<'a> Change<'a> {
    /// An existing env, for [`Change::amend`] to work on.
    pub fn nothing_yet(env: &Env) -> Self {
        Self {
            env: env.clone(),
            is_new: false,
            made_by_torchup: false,
            transaction: None,
            packages_changed: false,
        }
    }

    /// Makes `work`, which writes the named packages, a part of this change.
    pub fn amend(
        &mut self,
        lock: &'a EnvLock,
        uv: &torchup_host::uv::Uv,
        packages: impl IntoIterator<Item = String>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let transaction = self.transaction.take().map_or_else(|| Transaction::begin(lock), Ok)?;
        let done = self.transaction.insert(transaction).install_wheels(uv, packages, work);
        self.packages_changed = true;
        self.guard(|_| done)
    }

    /// Commits, and leaves an env that has no record without one.
    pub fn keep(self) -> Result<()> {
        let committed = self.transaction.map(Transaction::commit).transpose()?;
        committed.unwrap_or_default().notes().into_iter().for_each(ui::warn);
        Ok(())
    }

    pub fn has_changed(&self) -> bool {
        self.packages_changed
    }

    /// Undoes the change if `work` fails.
    pub fn guard<T>(&mut self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        work(self).or_else(|problem| roll_back(self.transaction.take(), !self.is_new).and(Err(problem)))
    }

    /// A record of this env that claims no complete set-up and no proof.
    pub fn record(&self, situation: &Situation, choice: &Choice) -> Record {
        Record {
            made_by_torchup: self.made_by_torchup,
            project: situation.folder.clone(),
            torch: choice.name(),
            variant: Some(choice.variant.clone()),
            cpu_on_purpose: situation.wishes.build.backend() == Some(Variant::Cpu),
            ..Record::default()
        }
    }

    /// Returns whether any package changed.
    pub fn commit(mut self, record: &Record) -> Result<bool> {
        self.guard(|change| record.write(&change.env.root))?;
        let packages_changed = self.packages_changed;
        self.keep().map(|()| packages_changed)
    }

    /// Returns whether any package changed, which by then is none. An old proof no longer holds.
    pub fn undo(self) -> Result<bool> {
        let wrote_nothing = self.transaction.is_none();
        roll_back(self.transaction, !self.is_new)?;
        if let Some(record) = Record::read(&self.env.root)?.filter(|_| wrote_nothing) {
            Record { proof: None, packages: String::new(), ..record }.write(&self.env.root)?;
        }
        Ok(false)
    }
}

pub struct Installer<'a> {
    situation: &'a Situation,
    lock: &'a EnvLock,
    choice: &'a Choice,
    plan: Cow<'a, Plan>,
    existing: Option<Env>,
    is_ours: bool,
    is_agreed: bool,
}

impl<'a> Installer<'a> {
    pub fn new(
        situation: &'a Situation,
        lock: &'a EnvLock,
        choice: &'a Choice,
        plan: &'a Plan,
    ) -> Result<Self> {
        let existing = env::at(lock.root());
        let is_ours =
            existing.is_none() || Record::read(lock.root())?.is_some_and(|record| record.made_by_torchup);
        Ok(Self { situation, lock, choice, plan: Cow::Borrowed(plan), existing, is_ours, is_agreed: false })
    }

    /// The user has already agreed to a change of this env.
    pub fn agreed(self) -> Self {
        Self { is_agreed: true, ..self }
    }

    /// `before_download` is the last chance to stop at no cost.
    pub fn install(&self, before_download: impl FnOnce() -> Result<()>) -> Result<Change<'a>> {
        let mut transaction = None;
        match self.try_install(&mut transaction, before_download) {
            Ok((env, packages_changed)) => {
                let made_by_torchup = self.is_ours || self.reusable().is_none();
                Ok(Change {
                    env,
                    is_new: self.existing.is_none(),
                    made_by_torchup,
                    transaction,
                    packages_changed,
                })
            }
            Err(problem) => roll_back(transaction, self.existing.is_some()).and(Err(problem)),
        }
    }

    fn reusable(&self) -> Option<&Env> {
        self.existing.as_ref().filter(|env| env.python == Some(self.choice.python))
    }

    fn try_install(
        &self,
        slot: &mut Option<Transaction<'a>>,
        before_download: impl FnOnce() -> Result<()>,
    ) -> Result<(Env, bool)> {
        if self.situation.conda.is_some() {
            return self.install_with_conda(slot, before_download);
        }
        self.install_wheels(slot, before_download)
    }

    fn install_wheels(
        &self,
        slot: &mut Option<Transaction<'a>>,
        before_download: impl FnOnce() -> Result<()>,
    ) -> Result<(Env, bool)> {
        let env = match self.reusable() {
            Some(env) => env.clone(),
            None => self.create(slot)?,
        };
        let (install, changes) = self.resolve(&env)?;
        before_download()?;
        let links = &self.plan.links;
        if slot.is_none() && changes.is_empty() && activation::is_constrained_by(&env, &self.plan.lasting) {
            ui::row(
                msg!("label-install"),
                msg!("install-row-nothing", path = places::for_display(&env.root).display()),
            );
            return Ok((env, false));
        }
        let transaction = if let Some(transaction) = slot {
            transaction
        } else {
            self.ask(&env, &changes)?;
            slot.insert(Transaction::begin(self.lock)?)
        };
        if !changes.is_empty() {
            let old_runtime = self.runtime_packages(&env);
            transaction.install_wheels(
                self.situation.uv()?,
                changes.added.iter().map(|(name, _)| name.clone()),
                || {
                    super::download::install(self.situation.uv()?, &env, &install, &changes)?;
                    self.remove_old_runtime(&env, &install, &old_runtime)
                },
            )?;
        }
        self.check_family(&env)?;
        activation::constrain(&env, &self.plan.lasting, links, &self.situation.project.variables)?;
        let path = places::for_display(&env.root);
        ui::row(
            msg!("label-install"),
            msg!("install-row", count = changes.added.len(), path = path.display()),
        );
        Ok((env, !changes.is_empty()))
    }

    fn ask(&self, env: &Env, changes: &Changes) -> Result<()> {
        let path = places::for_display(&env.root);
        if !self.is_ours && !self.is_agreed {
            let replaced = changes.removed.iter().map(|(name, version)| format!("{name} {version}"));
            let replaced =
                Some(text::list(replaced)).filter(|list| !list.is_empty()).unwrap_or_else(|| "-".to_owned());
            ui::confirm(msg!(
                "confirm-foreign-env",
                path = path.display(),
                count = changes.added.len(),
                replaced = replaced
            ))?;
        }
        if changes.is_empty() { Ok(()) } else { Self::ask_if_in_use(env) }
    }

    pub fn ask_if_in_use(env: &Env) -> Result<()> {
        let users = table::users_of(&env.root);
        let shown = users
            .iter()
            .take(3)
            .map(|(pid, command)| format!("{pid} ({})", ui::table::shorten(&text::printable(command), 50)));
        let question = msg!(
            "confirm-env-in-use",
            path = places::for_display(&env.root).display(),
            users = text::list(shown)
        );
        if users.is_empty() { Ok(()) } else { ui::confirm(question) }
    }

    /// An interpreter at hand that really runs and suits; or else a version, for uv to fetch.
    fn base_python(&self) -> Result<OsString> {
        let (python, given) = (self.choice.python, self.situation.wishes.build.python.as_deref());
        if let Some(path) = named_interpreter(self.situation)? {
            let facts = self.situation.named_python(&path)?;
            let unfit = || Problem::bad_input(msg!("python-cannot-run-torch", path = path.display()));
            return facts.can_run_torch.then(|| facts.executable.into()).ok_or_else(unfit);
        }
        let exact: Option<Version> =
            given.and_then(|text| text.parse().ok()).filter(|version: &Version| version.release().len() > 2);
        let suits = |version: &Version| match &exact {
            Some(exact) => version == exact,
            // torchvision 0.26 and later exclude exactly 3.14.1.
            None => {
                *version != Version::new([3, 14, 1])
                    && (given.is_some()
                        || self.situation.project.python.iter().all(|limit| limit.value.contains(version)))
            }
        };
        let mut at_hand = discover::interpreters().into_iter().filter(|found| found.version == python);
        let found = at_hand.find(|found| {
            discover::ask(&found.path).is_ok_and(|facts| facts.can_run_torch && suits(&facts.full_version))
        });
        let found = found.map_or_else(|| self.python_from_conda(), |found| Ok(Some(found.path)))?;
        let found = found.or_else(|| self.nearest_patch().filter(|_| exact.is_none()));
        Ok(found.map_or_else(|| given.map_or_else(|| python.to_string(), str::to_owned).into(), Into::into))
    }

    /// Wheels are the same for every patch release, so another will do when the pinned one cannot be had.
    fn nearest_patch(&self) -> Option<std::path::PathBuf> {
        let at_hand =
            discover::interpreters().into_iter().filter(|found| found.version == self.choice.python);
        let mut usable = at_hand.filter_map(|found| Some((discover::ask(&found.path).ok()?, found.path)));
        let (facts, path) = usable.find(|(facts, _)| facts.can_run_torch)?;
        let pin =
            self.situation.project.python.iter().find(|limit| !limit.value.contains(&facts.full_version))?;
        ui::warn(msg!("python-patch-relaxed", pin = pin, version = facts.full_version));
        Some(path)
    }

    fn create(&self, slot: &mut Option<Transaction<'a>>) -> Result<Env> {
        let (root, python) = (self.lock.root(), self.base_python()?);
        if let Some(old) = &self.existing {
            let (path, wanted) = (places::for_display(root), self.choice.python);
            let has = old
                .python
                .map_or_else(|| msg!("python-gone").to_string(), |version| format!("Python {version}"));
            ui::confirm(msg!("confirm-rebuild", path = path.display(), has = has, wanted = wanted))?;
            Self::ask_if_in_use(old)?;
        }
        let uv = self.situation.uv()?;
        let transaction = slot.insert(Transaction::begin(self.lock)?);
        if self.existing.is_some() {
            transaction.empty_env()?;
        }
        let mut progress = Progress::start(msg!("progress-venv", python = self.choice.python));
        let made = transaction
            .create_venv(|folder| uv.make_venv(folder, &python, &mut |line| progress.update(line)));
        made.map_err(|problem| problem.or_hint(msg!("python-get-hint", python = self.choice.python)))?;
        env::at(root).ok_or_else(|| Problem::failed(msg!("uv-venv-failed", python = python.display())))
    }

    /// The install that resolves, and what it would change. Our own additions give way if the sources lack them.
    fn resolve(&self, env: &Env) -> Result<(Install, Changes)> {
        let (situation, plan, uv) = (self.situation, &self.plan, self.situation.uv()?);
        let installed: BTreeSet<String> =
            packages::list(env).into_iter().map(|package| package.name).collect();
        let is_cut_off = situation.settings.no_index || situation.settings.offline;
        // uv keeps what is installed, however new it is.
        let is_dated = |name: &String| {
            situation.conda.is_none() && plan.as_of.as_ref().is_some_and(|as_of| !as_of.exempt.contains(name))
        };
        let base = Install {
            requirements: plan.requirements.clone(),
            constraints: [&plan.lasting[..], &plan.constraints].concat(),
            reinstall: installed
                .iter()
                .filter(|name| plan.reinstall.contains(name) || is_dated(name))
                .cloned()
                .collect(),
            terms: self.terms(),
            links: plan.links.clone(),
            folders: if is_cut_off && !installed.contains("pip") && !super::locked::is_bundle(situation) {
                discover::ask(&env.interpreter)?.bundled_wheels
            } else {
                Vec::new()
            },
            upgrade: situation.wishes.build.upgrade,
            no_dependencies: plan.no_dependencies,
            platform: situation.wishes.machine.glibc.map(|glibc| (situation.target.platform, Some(glibc))),
        };
        let mut progress = Progress::start(msg!("progress-resolve"));
        let mut attempt = |additions: &[&str]| {
            let mut install = base.clone();
            install.requirements.extend(additions.iter().map(ToString::to_string));
            loop {
                let changes = uv.preview(&env.interpreter, &install, &mut |line| progress.update(line))?;
                match uv.with_ties(&install, changes.added.iter().map(|(name, _)| name)) {
                    Some(tied) => install = tied,
                    None => return Ok::<_, Problem>((install, changes)),
                }
            }
        };
        attempt(&plan.additions).or_else(|_| {
            let mut best = attempt(&[]).map_err(|problem| {
                let hint = super::download::hint_if_cut_off(&problem);
                problem.or_hint(hint.unwrap_or_else(|| msg!("uv-resolve-hint", build = self.choice.name())))
            })?;
            let mut kept = Vec::new();
            for &name in &plan.additions {
                match attempt(&[&kept[..], &[name]].concat()) {
                    Ok(better) => {
                        best = better;
                        kept.push(name);
                    }
                    Err(_) => ui::warn(msg!("install-addition-left-out", name = name)),
                }
            }
            Ok(best)
        })
    }

    fn markers(&self) -> Markers {
        Markers::new(self.situation.target.platform, self.choice.python)
    }

    /// The NVIDIA libraries that the installed torch brought along, if it is about to be swapped.
    fn runtime_packages(&self, env: &Env) -> BTreeSet<String> {
        if !self.plan.reinstall.iter().any(|name| name == "torch") {
            return BTreeSet::new();
        }
        let mut needed =
            packages::dependencies(&packages::list(env)).closure(["torch".to_owned()], &self.markers());
        needed.retain(|name| {
            ["nvidia-", "cuda-", "triton", "pytorch-triton"].iter().any(|start| name.starts_with(start))
        });
        needed
    }

    /// CUDA 12's and CUDA 13's wheels share paths. So the old ones go, and whatever loses a file by
    /// their going is installed again.
    fn remove_old_runtime(&self, env: &Env, install: &Install, old: &BTreeSet<String>) -> Result<()> {
        if old.is_empty() {
            return Ok(());
        }
        let (installed, markers) = (packages::list(env), self.markers());
        let is_wanted =
            |name: &String| !old.contains(name) || self.situation.project.wants(name, &markers).is_some();
        let roots = installed.iter().map(|package| package.name.clone()).filter(is_wanted);
        let needed = packages::dependencies(&installed).closure(roots, &markers);
        let (orphans, staying): (Vec<_>, Vec<_>) =
            installed.iter().partition(|package| !needed.contains(&package.name));
        if orphans.is_empty() {
            return Ok(());
        }
        let lost: BTreeSet<_> = orphans.iter().flat_map(|package| packages::files(package)).collect();
        let uv = self.situation.uv()?;
        uv.uninstall(
            &env.interpreter,
            &orphans.iter().map(|package| package.name.clone()).collect::<Vec<_>>(),
        )?;
        // They all list an empty nvidia/__init__.py, which none of them needs.
        let matters = |file: &std::path::PathBuf| {
            lost.contains(file)
                && !file.ends_with("nvidia/__init__.py")
                && file.extension().is_none_or(|kind| kind != "pyc")
        };
        let (requirements, reinstall): (Vec<_>, Vec<_>) = staying
            .into_iter()
            .filter(|package| packages::files(package).iter().any(matters))
            .map(|package| (format!("{}=={}", package.name, package.version), package.name.clone()))
            .unzip();
        if !requirements.is_empty() {
            let again =
                Install { requirements, reinstall, no_dependencies: true, upgrade: false, ..install.clone() };
            uv.install(&env.interpreter, &again, &mut |_| ())?;
        }
        Ok(())
    }

    /// A mirror or a folder can hold another build under the same file name.
    fn check_family(&self, env: &Env) -> Result<()> {
        let found = packages::family(env).remove(FAMILY[0]).and_then(|torch| torch.variant);
        let kind =
            |variant: &Variant| (std::mem::discriminant(variant), variant.cuda().map(|cuda| cuda.major));
        match found {
            Some(variant)
                if kind(&variant) != kind(&self.choice.variant)
                    && (self.choice.confirmed || variant == Variant::Cpu) =>
            {
                let problem = Problem::failed(msg!(
                    "install-wrong-build",
                    wanted = self.choice.name(),
                    found = variant
                ));
                Err(problem.hint(msg!("install-wrong-build-hint")))
            }
            _ => Ok(()),
        }
    }
}
