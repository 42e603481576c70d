//! Reading a pasted error or a log of any size, for `explain`.

use std::io::{ErrorKind, Read};
use std::path::Path;

use torchup_core::explain::{Scanner, Sightings, explain};
use torchup_core::msg;
use torchup_core::problem::{Problem, Result};

/// gzip, zstd, xz and zip.
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PK\x03\x04"];

fn scan(mut input: impl Read, name: &Path) -> Result<Sightings> {
    let (mut scanner, mut buffer, mut is_first) = (Scanner::default(), vec![0; 1 << 16], true);
    loop {
        let piece = match input.read(&mut buffer) {
            Ok(0) => break,
            Ok(count) => &buffer[..count],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(unreadable(name, &error)),
        };
        if std::mem::take(&mut is_first) && COMPRESSED.iter().any(|mark| piece.starts_with(mark)) {
            return Err(Problem::bad_input(msg!("explain-compressed")).hint(msg!("explain-compressed-hint")));
        }
        scanner.feed(piece);
    }
    let sightings = scanner.finish();
    if sightings.has_text {
        Ok(sightings)
    } else {
        Err(Problem::bad_input(msg!("explain-empty")).hint(msg!("explain-input-hint")))
    }
}

fn unreadable(name: &Path, error: &std::io::Error) -> Problem {
    Problem::bad_input(msg!("explain-unreadable", path = name.display(), reason = error))
        .hint(msg!("explain-input-hint"))
}

pub fn scan_stdin() -> Result<Sightings> {
    scan(std::io::stdin().lock(), Path::new("-"))
}

pub fn scan_file(file: &Path) -> Result<Sightings> {
    let word = file.as_os_str().as_encoded_bytes();
    match std::fs::File::open(file) {
        Ok(opened) => scan(opened, file),
        // The error itself, given in place of a file's name.
        Err(_) if !explain(word, None).causes.is_empty() => scan(word, file),
        Err(error) => Err(unreadable(file, &error)),
    }
}
