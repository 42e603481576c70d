//! Putting an env back as its snapshot has it, and leaving alone what a person wrote meanwhile.
//!
//! It can be cut short and begun again, since the snapshot is left whole.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::io::Result;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use torchup_core::message::Message;
use torchup_core::{msg, text};

use super::journal::Journal;
use super::snapshot;
use crate::conda::meta;
use crate::owned::tree::{self, Scope};
use crate::owned::{self, Installer, Inventory, OwnedPath, Record, Unpacked};
use crate::places;

const SHOWN_FILES: usize = 5;
/// Where conda's packages put nearly all their files.
const CONDA_FOLDERS: [&str; 14] = [
    "bin", "sbin", "lib", "libexec", "include", "share", "etc", "ssl", "man", "targets", "Lib", "Library",
    "DLLs", "Scripts",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rollback {
    /// Files that differ from before and were left so, since the change is not known to have written them.
    pub kept: Vec<PathBuf>,
    /// Where the files went that were in the way and may be the user's.
    pub set_aside: Option<PathBuf>,
}

impl Rollback {
    /// Whether the env is exactly as it was.
    pub fn is_exact(&self) -> bool {
        self.kept.is_empty()
    }

    fn with_details(&self, summary: Option<Message>) -> Vec<Message> {
        let mut notes = Vec::from_iter(summary);
        if !self.is_exact() {
            let shown = self
                .kept
                .iter()
                .take(SHOWN_FILES)
                .map(|path| places::for_display(path).display().to_string());
            let more = (self.kept.len() > SHOWN_FILES).then(|| "...".to_owned());
            notes.push(msg!(
                "env-kept-meanwhile",
                count = self.kept.len(),
                paths = text::list(shown.chain(more))
            ));
        }
        notes.extend(self.set_aside.iter().map(|aside| msg!("env-set-aside", path = aside.display())));
        notes
    }

    /// What to tell the user. `had_env` is false if the change made the env.
    pub fn notes(&self, had_env: bool) -> Vec<Message> {
        let summary = if self.is_exact() { msg!("env-restored") } else { msg!("env-undone") };
        self.with_details(had_env.then_some(summary))
    }

    /// The same for a recovery.
    pub fn notes_after_kill(&self, root: &Path) -> Vec<Message> {
        let path = root.display();
        self.with_details(Some(if self.is_exact() {
            msg!("env-recovered", path = path)
        } else {
            msg!("env-recovered-partly", path = path)
        }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    SameRun,
    /// The user may have installed packages since the kill.
    AfterKill,
}

/// What becomes of a file that is new, or differs from the snapshot's.
enum Fate {
    Remove(OwnedPath),
    SetAside,
    /// It lies where conda writes, so it is set aside if conda had begun to link.
    MaybeCondas,
    Keep,
}

/// A record that is not as the snapshot has it.
struct NewRecord {
    is_of_this_change: bool,
    written: Option<SystemTime>,
}

struct Comparison<'a> {
    journal: &'a Journal,
    occasion: Occasion,
    before: Inventory,
    now: Inventory,
    new_records: HashMap<PathBuf, NewRecord>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().ok()?.modified().ok()
}

impl<'a> Comparison<'a> {
    fn new(root: &Path, journal: &'a Journal, scope: &Scope, occasion: Occasion) -> Result<Self> {
        let (before, now) = (snapshot::inventory(root)?, Inventory::take(root, scope)?);
        let mut new_records = HashMap::new();
        for record in &now.records {
            let is_named = match &record.installer {
                Installer::Wheel(name) => journal.packages.contains(name),
                Installer::Conda => journal.conda,
            };
            let (saved, live) = (before.root.join(&record.path), root.join(&record.path));
            // A package that is installed again has the same record in a new file.
            let is_same =
                if is_named { tree::is_one_file(&saved, &live) } else { tree::same_content(&saved, &live) };
            let is_new = !is_same && (live.exists() || !saved.with_file_name("").exists());
            if is_new {
                let is_of_this_change = is_named || occasion == Occasion::SameRun;
                new_records
                    .insert(record.path.clone(), NewRecord { is_of_this_change, written: modified(&live) });
            }
        }
        Ok(Self { journal, occasion, before, now, new_records })
    }

    fn is_unfinished(&self) -> bool {
        self.journal.wheels_unfinished || self.journal.conda_unfinished
    }

    fn fate_by_records(&self, file: &Path, records: &[&Record]) -> Option<Fate> {
        let new: Vec<&NewRecord> =
            records.iter().filter_map(|record| self.new_records.get(&record.path)).collect();
        // An installer writes its record last, so a later date is that of a person's edit.
        let last = new.iter().map(|record| record.written).max()?;
        let is_edited =
            !self.is_unfinished() && !owned::is_record(file) && modified(&self.now.root.join(file)) > last;
        if is_edited || !new.iter().any(|record| record.is_of_this_change) {
            return Some(Fate::SetAside);
        }
        self.now.claim(file).map(Fate::Remove)
    }

    /// Whether it may be a part of a half-installed wheel, with no cache left to tell.
    fn may_be_a_wheels(&self, file: &Path) -> bool {
        self.journal.wheels_unfinished
            && owned::is_in_site_packages(file)
            && !self.journal.uv_caches.iter().any(|cache| cache.is_dir())
    }

    /// conda also writes files that its cache does not have, such as scripts with the env's path in them.
    fn may_be_condas(&self, file: &Path) -> bool {
        self.journal.conda_unfinished
            && CONDA_FOLDERS.iter().any(|folder| file.starts_with(folder))
            && !snapshot::is_shared(&self.now.root)
    }

    /// For the lists that belong to the env, and that people add to.
    fn is_written_by_user(&self, file: &Path) -> bool {
        if file == Path::new(meta::PINNED) {
            let before = meta::users_pins(&self.before.root);
            return meta::users_pins(&self.now.root).iter().any(|pin| !before.contains(pin));
        }
        // Only `setup.py develop` adds these, and we never run it.
        let is_of_develop =
            file.ends_with("easy-install.pth") || file.extension().is_some_and(|kind| kind == "egg-link");
        is_of_develop && self.occasion == Occasion::AfterKill
    }

    fn fate(&self, file: &Path, in_cache: &mut dyn FnMut(&Path) -> Option<OwnedPath>) -> Fate {
        let was_there = self.before.listing.files.contains(file);
        let was_owned = self.before.claim(file).is_some();
        let records = self.now.records_of(file);
        // People add their own lines to these, and we add only ours.
        if was_there
            && !self.journal.emptied
            && owned::editable_lines(&self.now.root, file) != owned::editable_lines(&self.before.root, file)
        {
            return Fate::SetAside;
        }
        if self.is_written_by_user(file) {
            return if was_there { Fate::SetAside } else { Fate::Keep };
        }
        if self.now.is_skeleton(file) || records.is_empty() && owned::is_record(file) {
            return self.now.claim(file).map_or(Fate::Keep, Fate::Remove);
        }
        if let Some(settings) = self.now.claim_edited_settings(file, &self.before.root.join(file)) {
            return Fate::Remove(settings);
        }
        if let Some(fate) = self.fate_by_records(file, &records) {
            return fate;
        }
        if self.is_unfinished()
            && let Some(debris) = in_cache(file)
        {
            return Fate::Remove(debris);
        }
        // The package that had it was removed, and must come back whole.
        let is_in_the_way = was_owned && records.is_empty() && !self.before.records_of(file).is_empty();
        let was_users = was_there && !was_owned;
        if is_in_the_way || !was_users && self.may_be_a_wheels(file) {
            Fate::SetAside
        } else if !was_users && self.may_be_condas(file) {
            Fate::MaybeCondas
        } else {
            Fate::Keep
        }
    }

    /// Takes away what the change wrote. Removals come first, since the disk may be full.
    fn clear(&self, rollback: &mut Rollback) -> Result<()> {
        let (root, saved) = (&self.now.root, &self.before.root);
        let mut unpacked = LazyCell::new(|| {
            Unpacked::in_caches(self.journal.uv_caches.iter(), self.journal.conda_caches.iter())
        });
        let is_new_of_conda = |record: &Record| {
            record.installer == Installer::Conda && self.new_records.contains_key(&record.path)
        };
        let mut has_linked = self.journal.scope.is_none() || self.now.records.iter().any(is_new_of_conda);
        let mut in_cache = |file: &Path| unpacked.claim(root, file).inspect(|_| has_linked = true);
        // A path that the snapshot does not list may lead through one of its links.
        let differs = |file: &&PathBuf| {
            !self.before.listing.files.contains(*file)
                || !tree::same_content(&saved.join(file), &root.join(file))
        };
        let mut fates: Vec<(&PathBuf, Fate)> = self
            .now
            .listing
            .files
            .iter()
            .filter(differs)
            .map(|file| (file, self.fate(file, &mut in_cache)))
            .collect();
        fates.sort_by_cached_key(|(file, fate)| {
            (Inventory::removal_rank(file), !matches!(fate, Fate::Remove(_)))
        });
        let aside = snapshot::set_aside_folder(root);
        let mut emptied: BTreeSet<&Path> = BTreeSet::new();
        for (file, fate) in fates {
            let path = root.join(file);
            match fate {
                Fate::Remove(owned) => owned.remove()?,
                Fate::SetAside => OwnedPath::after_copying(&path, &aside.join(file))?.remove()?,
                Fate::MaybeCondas if has_linked => {
                    OwnedPath::after_copying(&path, &aside.join(file))?.remove()?;
                }
                Fate::Keep | Fate::MaybeCondas if owned::is_bytecode(file) => continue,
                Fate::Keep | Fate::MaybeCondas => {
                    rollback.kept.push(path);
                    continue;
                }
            }
            emptied.extend(file.ancestors().skip(1));
        }
        rollback.set_aside = aside.exists().then_some(aside);
        for folder in self.now.listing.folders.iter().rev() {
            let is_installers = emptied.contains(folder.as_path())
                || owned::is_made_empty(folder)
                || has_linked && self.may_be_condas(folder);
            if is_installers && !self.before.listing.folders.contains(folder) {
                owned::remove_if_empty(&root.join(folder));
            }
        }
        Ok(())
    }

    /// Brings back what the change took away. What a person removed stays removed.
    fn refill(&self, rollback: &mut Rollback) -> Result<()> {
        let (root, saved) = (&self.now.root, &self.before.root);
        let is_whole_folder = self.journal.scope.is_none();
        let is_wanted = |file: &&PathBuf| {
            root.join(file).symlink_metadata().is_err()
                && (is_whole_folder
                    || self.before.claim(file).is_some()
                    || self.now.listing.files.contains(*file)
                    || !self.now.records_of(file).is_empty()
                    || owned::is_in_site_packages(file))
        };
        // A person has put a file or a link where a folder was, and nothing is written through it.
        let is_blocked = |path: &Path| {
            path.ancestors().any(|above| {
                self.before.listing.folders.contains(above)
                    && self.now.listing.files.contains(above)
                    && root.join(above).symlink_metadata().is_ok()
            })
        };
        for folder in self.before.listing.folders.difference(&self.now.listing.folders) {
            if (is_whole_folder || owned::is_made_empty(folder)) && !is_blocked(folder) {
                fs_err::create_dir_all(root.join(folder))?;
            }
        }
        for file in self.before.listing.files.iter().filter(is_wanted).filter(|file| !is_blocked(file)) {
            fs_err::create_dir_all(root.join(file).with_file_name(""))?;
            tree::duplicate(&saved.join(file), &root.join(file))?;
        }
        let is_under_folder = |file: &&PathBuf| {
            self.now.listing.folders.contains(*file)
                && root.join(file).is_dir()
                && !root.join(file).is_symlink()
        };
        rollback
            .kept
            .extend(self.before.listing.files.iter().filter(is_under_folder).map(|file| root.join(file)));
        Ok(())
    }

    /// What the snapshot could not hold: a file that was written in place, or one outside its scope.
    fn beyond_the_snapshot(&self) -> Vec<PathBuf> {
        let (root, saved) = (&self.now.root, &self.before.root);
        let (begun, now) = (modified(saved), Some(SystemTime::now()));
        let was_written_in_place = |file: &&PathBuf| {
            let path = root.join(file);
            (begun < modified(&path) && modified(&path) <= now)
                && tree::is_one_file(&path, &saved.join(file))
                && self.before.claim(file).is_some()
                && path.metadata().is_ok_and(|found| found.len() > 0)
        };
        let new = self.now.records.iter().filter(|record| self.new_records.contains_key(&record.path));
        let is_outside = |file: &&PathBuf| {
            !self.now.listing.files.contains(*file)
                && !self.before.listing.files.contains(*file)
                && root.join(file).is_file()
        };
        let outside = new.flat_map(|record| &record.files).filter(is_outside);
        self.before
            .listing
            .files
            .iter()
            .filter(was_written_in_place)
            .chain(outside)
            .map(|file| root.join(file))
            .collect()
    }
}

pub(super) fn run(root: &Path, journal: &Journal, occasion: Occasion) -> Result<Rollback> {
    let comparison = Comparison::new(root, journal, &journal.scope.clone().unwrap_or_default(), occasion)?;
    let mut rollback = Rollback::default();
    comparison.clear(&mut rollback)?;
    comparison.refill(&mut rollback)?;
    rollback.kept.extend(comparison.beyond_the_snapshot());
    rollback.kept.sort();
    rollback.kept.dedup();
    Ok(rollback)
}
