use super::*;
use crate::env::state_folder;
use crate::store;

const SITE: &str = "lib/python3.11/site-packages";

struct Folder(tempfile::TempDir);

impl Folder {
    /// A venv with the package `old`.
    fn with_env() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.put("pyvenv.cfg", "home = /old");
        folder.install("old", "1", &["old/__init__.py", "../../../bin/old"]);
        folder
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("env").join(file.replace("SITE", SITE))
    }

    fn lock(&self) -> EnvLock {
        EnvLock::acquire(&self.0.path().join("env"), || ()).unwrap()
    }

    fn put(&self, file: &str, content: &str) {
        store::replace(&self.path(file), content).unwrap();
    }

    fn read(&self, file: &str) -> Option<String> {
        std::fs::read_to_string(self.path(file)).ok()
    }

    fn install(&self, name: &str, version: &str, files: &[&str]) {
        let record = format!("{name}-{version}.dist-info/RECORD");
        for file in files {
            self.put(&format!("SITE/{file}"), version);
        }
        let lines: Vec<String> = files.iter().chain([&&*record]).map(|file| format!("{file},,\n")).collect();
        self.put(&format!("SITE/{record}"), &lines.concat());
    }

    fn upgrade(&self) {
        std::fs::remove_dir_all(self.path("SITE/old-1.dist-info")).unwrap();
        self.install("old", "2", &["old/__init__.py", "old/more.py"]);
        std::fs::remove_file(self.path("bin/old")).unwrap();
    }

    #[track_caller]
    fn assert_has_the_old_package(&self) {
        assert_eq!([self.read("SITE/old/__init__.py").unwrap(), self.read("bin/old").unwrap()], ["1", "1"]);
        assert!(self.path("SITE/old-1.dist-info/RECORD").exists());
        assert!(!self.path("SITE/old-2.dist-info").exists() && !self.path("SITE/old/more.py").exists());
    }
}

/// As a kill leaves it.
fn abandon(mut transaction: Transaction) {
    transaction.journal.write(transaction.lock.root()).unwrap();
    transaction.is_open = false;
}

#[test]
fn a_transaction_that_is_dropped_rolls_back() {
    let folder = Folder::with_env();
    let lock = folder.lock();
    let transaction = Transaction::begin(&lock).unwrap();
    folder.upgrade();
    drop(transaction);
    drop(lock);
    folder.assert_has_the_old_package();
    assert!(!state_folder(&folder.path("")).exists());
}

#[test]
fn a_rollback_leaves_what_a_person_did_meanwhile_and_says_so() {
    let folder = Folder::with_env();
    folder.install("other", "1", &["other.py"]);
    for file in ["src/t.py", "bin/mine.sh", "bin/unwanted.sh"] {
        folder.put(file, "old");
    }
    let lock = folder.lock();
    assert!(Transaction::begin(&lock).unwrap().roll_back().unwrap().is_exact());

    let transaction = Transaction::begin(&lock).unwrap();
    folder.upgrade();
    let files = ["bin/mine.sh", "SITE/mine.pth", "SITE/other.py", "runs/last.pt", "src/last.pt", "src/t.py"];
    for file in files {
        folder.put(file, "new");
    }
    std::fs::remove_file(folder.path("bin/unwanted.sh")).unwrap();
    let rollback = transaction.roll_back().unwrap();
    folder.assert_has_the_old_package();
    assert!(
        files.iter().all(|file| folder.read(file).unwrap() == "new")
            && !folder.path("bin/unwanted.sh").exists()
    );
    assert_eq!(rollback.kept, files[..4].iter().map(|file| folder.path(file)).collect::<Vec<_>>());
    assert_eq!(rollback.notes(true)[0].id, "env-undone");
}

#[test]
fn a_file_that_was_written_in_place_is_not_said_to_be_back() {
    let folder = Folder::with_env();
    let lock = folder.lock();
    let transaction = Transaction::begin(&lock).unwrap();
    let begun = snapshot::folder(lock.root()).metadata().unwrap().modified().unwrap();
    while folder.path("bin/old").metadata().unwrap().modified().unwrap() <= begun {
        std::fs::write(folder.path("bin/old"), "edited").unwrap();
    }
    assert_eq!(transaction.roll_back().unwrap().kept, [folder.path("bin/old")]);
}

#[test]
fn a_half_installed_package_is_known_by_the_installers_cache() {
    let folder = Folder::with_env();
    folder.put("../cache/archive-v0/a/half/big.so", "whole");
    let lock = folder.lock();
    let mut transaction = Transaction::begin(&lock).unwrap();
    transaction.journal.uv_caches.insert(folder.path("../cache"));
    transaction.journal.wheels_unfinished = true;
    folder.put("SITE/half/big.so", "who");
    folder.put("SITE/mine.py", "mine");
    abandon(transaction);
    let rollback = recover(&lock).unwrap().unwrap();
    assert_eq!(rollback, Rollback { kept: vec![folder.path("SITE/mine.py")], set_aside: None });
    assert!(!folder.path("SITE/half").exists());
    assert_eq!(recover(&lock).unwrap(), None);
}

#[test]
fn what_was_installed_by_hand_after_a_kill_is_set_aside() {
    let folder = Folder::with_env();
    let lock = folder.lock();
    abandon(Transaction::begin(&lock).unwrap());
    folder.upgrade();
    let aside = recover(&lock).unwrap().unwrap().set_aside.unwrap();
    folder.assert_has_the_old_package();
    assert!(aside.join(SITE).join("old/more.py").exists());
}

#[test]
fn a_persons_file_that_an_installer_overwrites_is_kept() {
    let folder = Folder::with_env();
    folder.put("bin/tool", "mine");
    let lock = folder.lock();
    let install = || {
        let transaction = Transaction::begin(&lock).unwrap();
        folder.install("tool", "1", &["../../../bin/tool"]);
        transaction
    };
    assert!(install().roll_back().unwrap().is_exact());
    assert_eq!(folder.read("bin/tool").unwrap(), "mine");
    let aside = install().commit().unwrap().set_aside.unwrap();
    assert_eq!(std::fs::read_to_string(aside.join("bin/tool")).unwrap(), "mine");
}

#[test]
#[cfg(unix)]
fn a_library_folder_on_another_disk_is_rolled_back() {
    let folder = Folder::with_env();
    std::fs::rename(folder.path("lib"), folder.path("../big")).unwrap();
    std::os::unix::fs::symlink("../big", folder.path("lib")).unwrap();
    let lock = folder.lock();
    let transaction = Transaction::begin(&lock).unwrap();
    std::fs::remove_dir_all(folder.path("SITE/old-1.dist-info")).unwrap();
    folder.install("old", "2", &["old/__init__.py", "old/more.py"]);
    assert!(transaction.roll_back().unwrap().is_exact());
    folder.assert_has_the_old_package();
    assert!(folder.path("lib").is_symlink());
}

#[test]
#[cfg(unix)]
fn nothing_is_deleted_beyond_a_link_to_a_checkout() {
    let folder = Folder::with_env();
    std::fs::rename(folder.path("SITE/old"), folder.path("checkout")).unwrap();
    std::os::unix::fs::symlink(folder.path("checkout"), folder.path("SITE/old")).unwrap();
    let lock = folder.lock();
    let mut transaction = Transaction::begin(&lock).unwrap();
    transaction.empty_env().unwrap();
    assert!(folder.path("checkout/__init__.py").exists() && !folder.path("bin").exists());
    assert!(transaction.roll_back().unwrap().is_exact());
    folder.assert_has_the_old_package();
}

#[test]
fn a_line_that_a_person_added_to_an_activation_script_is_not_lost() {
    let folder = Folder::with_env();
    let script = "VIRTUAL_ENV=/env\n";
    folder.put("bin/activate", script);
    let lock = folder.lock();
    let change_to = |more: &str| {
        let transaction = Transaction::begin(&lock).unwrap();
        folder.put(
            "bin/activate",
            &format!("{script}# torchup: activation begins\nours\n# torchup: activation ends\n{more}"),
        );
        transaction.roll_back().unwrap().set_aside
    };
    assert_eq!(change_to(""), None);
    let aside = change_to("export MINE=1\n").unwrap();
    assert!(std::fs::read_to_string(aside.join("bin/activate")).unwrap().contains("MINE"));
    assert_eq!(folder.read("bin/activate").unwrap(), script);
}
