//! The interpreter that an installed script names: in its first line, or within a Windows launcher.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Older kernels read no more of a script's first line.
const LONGEST_SHEBANG: usize = 127;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

static DIRECT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\A#!(/[^\n]*/bin/python[0-9.]*t?)( -[^\n]*)?\r?\n"));
/// For a path that is long or has a space, the script starts as one for `sh`.
static THROUGH_SH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"\A#!/bin/sh\n'''exec' ([^\n]*?)( -[^\n/]*)? "\$0" "\$@"( #''')?\n(' '''\n)?"#)
});
static IN_EXE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:[A-Za-z]:|\\\\[^\\\x00-\x1f]+)\\[^\x00-\x1f"<>|:*?]*\\Scripts\\(pythonw?\.exe)"#)
});

/// The interpreter, its options, and the place of the lines that name them.
fn shebang(script: &[u8]) -> Option<(PathBuf, &str, Range<usize>)> {
    let found = DIRECT.captures(script).or_else(|| THROUGH_SH.captures(script))?;
    let word = str::from_utf8(&found[1]).ok()?;
    let path =
        if script.starts_with(b"#!/bin/sh\n") { shlex::split(word)?.concat() } else { word.to_owned() };
    let options = found.get(2).map_or(Some(""), |options| str::from_utf8(options.as_bytes()).ok())?;
    Some((path.into(), options.trim_end(), found.get(0)?.range()))
}

fn is_exe(script: &[u8]) -> bool {
    script.starts_with(b"MZ")
}

pub fn root_named_in(script: &[u8]) -> Option<PathBuf> {
    if is_exe(script) {
        let interpreter = str::from_utf8(IN_EXE.find_iter(script).last()?.as_bytes()).ok()?;
        return Some(interpreter.rsplit_once(r"\Scripts\")?.0.into());
    }
    let (interpreter, ..) = shebang(script)?;
    let folder = interpreter.parent().filter(|folder| folder.is_absolute() && folder.ends_with("bin"))?;
    Some(folder.parent()?.to_owned())
}

fn retargeted_exe(script: &[u8], new: &Path) -> Option<Vec<u8>> {
    let found = IN_EXE.captures_iter(script).last()?;
    let (place, name) = (found.get(0)?.range(), str::from_utf8(&found[1]).ok()?);
    let (before, after) = (&script[..place.start], &script[place.end..]);
    // pip's launcher has a shebang between the program and its archive, of any length.
    if let Some(program) = before.strip_suffix(b"#!\"").or_else(|| before.strip_suffix(b"#!")) {
        let line = format!("#!\"{}\\Scripts\\{name}\"", new.display());
        return Some([program, line.as_bytes(), after.strip_prefix(b"\"").unwrap_or(after)].concat());
    }
    // uv's has the path in a field of fixed length, and takes a relative one from its own folder.
    let spare = place.len() - name.len();
    let padded = format!("{}{}{name}", r".\".repeat(spare / 2), r"\".repeat(spare % 2));
    Some([before, padded.as_bytes(), after].concat())
}

/// The same script, for the Python of the env in `new`.
pub fn retargeted(script: &[u8], new: &Path) -> Option<Vec<u8>> {
    if is_exe(script) {
        return retargeted_exe(script, new);
    }
    let (old, options, place) = shebang(script)?;
    let interpreter = new.join("bin").join(old.file_name()?).to_str()?.to_owned();
    let direct = format!("#!{interpreter}{options}\n");
    let start = if direct.len() <= LONGEST_SHEBANG && !interpreter.contains(char::is_whitespace) {
        direct
    } else {
        // Python reads these lines as a string, which three quotes in a row would end.
        let word = format!("'{}'", interpreter.replace('\'', r#"'"'"'"#));
        format!("#!/bin/sh\n'''exec' {word}{options} \"$0\" \"$@\"\n' '''\n")
    };
    Some([start.as_bytes(), &script[place.end..]].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_script_for_any_python_names_no_env() {
        let relocatable =
            "#!/bin/sh\n'''exec' \"$(dirname -- \"$(realpath -- \"$0\")\")\"/'python' \"$0\" \"$@\"\n' '''\n";
        for script in ["#!/usr/bin/env python3\n", "#!/bin/bash\n", "", relocatable] {
            assert_eq!(root_named_in(script.as_bytes()), None, "{script}");
        }
    }

    #[test]
    fn windows_launchers_are_retargeted() {
        let of_pip = b"MZ\0code\0#!C:\\old\\Scripts\\python.exe\nPK";
        let moved = retargeted(of_pip, Path::new(r"D:\a b")).unwrap();
        assert_eq!(moved, b"MZ\0code\0#!\"D:\\a b\\Scripts\\python.exe\"\nPK");
        assert_eq!(root_named_in(&moved).unwrap(), Path::new(r"D:\a b"));

        let of_uv = b"MZ\0code\0C:\\old\\Scripts\\python.exe\0\0PK";
        let moved = retargeted(of_uv, Path::new(r"D:\a b")).unwrap();
        assert_eq!(moved, b"MZ\0code\0.\\.\\.\\.\\.\\.\\.\\\\python.exe\0\0PK");
        assert_eq!((moved.len(), root_named_in(&moved)), (of_uv.len(), None));
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        #[cfg(unix)]
        fn a_script_can_be_moved_twice(first in "/[a-c '\"$测]{1,130}", second in "/[a-c '\"$测]{1,130}") {
            let mut script = b"#!/old/bin/python3 -E\nbody\n".to_vec();
            for root in [first, second] {
                script = retargeted(&script, Path::new(&root)).unwrap();
                prop_assert_eq!(root_named_in(&script), Some(PathBuf::from(root)));
            }
            prop_assert_eq!(retargeted(&script, Path::new("/old")).unwrap(), b"#!/old/bin/python3 -E\nbody\n");
        }
    }
}
