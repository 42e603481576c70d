//! Why a script cannot start. The system says only "not found", of a file that is plainly there.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use torchup_core::msg;
use torchup_core::problem::{Exit, Problem, Result};

use crate::places;

/// As much of the first line as Linux reads.
const LONGEST_LINE: u64 = 256;

/// What follows `#!`, if the file is a script that may be run.
fn shebang(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)?;
    let mut start = Vec::new();
    std::fs::File::open(path).ok()?.take(LONGEST_LINE).read_to_end(&mut start).ok()?;
    let end = start.iter().position(|&byte| byte == b'\n')?;
    Some(std::str::from_utf8(&start[..end]).ok()?.strip_prefix("#!")?.to_owned())
}

/// `is_on_path` looks a program up as the job would.
pub(super) fn check(path: &Path, is_on_path: impl Fn(&str) -> bool) -> Result<()> {
    let Some(line) = shebang(path) else { return Ok(()) };
    let refusal = |message| Problem::new(Exit::Code(127), message);
    let words: Vec<&str> = line.split_whitespace().collect();
    // `env -S` takes a carriage return for a space.
    let is_split =
        matches!(words[..], [env, option, ..] if env.ends_with("/env") && option.starts_with("-S"));
    if line.ends_with('\r') && !is_split {
        let command =
            places::shell().command(["perl", "-pi", "-e", r"s/\r$//", "--", &path.to_string_lossy()]);
        return Err(refusal(msg!("run-script-crlf", script = path.display()))
            .hint(msg!("run-script-crlf-hint", command = command)));
    }
    let missing = match words[..] {
        [interpreter, ..] if !Path::new(interpreter).exists() => interpreter,
        [env, program] if env.ends_with("/env") && !program.contains(['=', '-']) && !is_on_path(program) => {
            program
        }
        _ => return Ok(()),
    };
    Err(refusal(msg!("run-script-no-interpreter", script = path.display(), interpreter = missing))
        .hint(msg!("run-script-no-interpreter-hint")))
}
