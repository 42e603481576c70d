//! What a wheel or a source archive holds, without unpacking it.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, ErrorKind, Read, Result, Seek, SeekFrom};
use std::path::Path;

use crate::net::http::Client;
use crate::{download, parallel};

/// Most wheels' tables of contents fit in one.
const BLOCK: u64 = 256 << 10;

/// As a zip file's table of contents has it. Many a wheel's RECORD is wrong, and this never is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checksum {
    size: u64,
    crc32: u32,
}

/// By each file's path in the archive.
pub type Contents = BTreeMap<String, Checksum>;

impl Checksum {
    pub fn of(content: impl Read) -> Result<Self> {
        let mut reader = BufReader::with_capacity(1 << 18, flate2::CrcReader::new(content));
        let size = std::io::copy(&mut reader, &mut std::io::sink())?;
        Ok(Self { size, crc32: reader.get_ref().crc().sum() })
    }
}

fn of_zip(file: impl Read + Seek) -> Result<Contents> {
    let (archive, mut contents) = (zip::ZipArchive::new(file)?, Contents::new());
    for (index, name) in archive.file_names().enumerate() {
        let (name, entry) = (name?, archive.by_index_data(index)?);
        if !name.ends_with('/') {
            contents.insert(name.into_owned(), Checksum { size: entry.size(), crc32: entry.crc32() });
        }
    }
    Ok(contents)
}

fn of_tar(file: impl Read) -> Result<Contents> {
    let mut contents = Contents::new();
    for entry in tar::Archive::new(file).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            contents.insert(name, Checksum::of(entry)?);
        }
    }
    Ok(contents)
}

pub fn of_file(path: &Path) -> Result<Contents> {
    let file = BufReader::new(fs_err::File::open(path)?);
    match path.extension().and_then(|kind| kind.to_str()) {
        Some("gz" | "tgz") => of_tar(flate2::read::GzDecoder::new(file)),
        Some("bz2") => of_tar(bzip2::read::BzDecoder::new(file)),
        Some("tar") => of_tar(file),
        _ => of_zip(file),
    }
}

/// A file on a server, of which only the blocks that are read are fetched.
struct Remote<'a> {
    client: &'a Client,
    url: &'a str,
    size: u64,
    position: u64,
    blocks: HashMap<u64, Vec<u8>>,
}

impl Read for Remote<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        // Blocks are counted from the end, where the table is.
        let end = self.size - (self.size - 1 - self.position) / BLOCK * BLOCK;
        let start = end.saturating_sub(BLOCK);
        if !self.blocks.contains_key(&start) {
            let bytes =
                download::read_range(self.client, self.url, &(start..end)).and_then(|(_, bytes)| bytes);
            self.blocks.insert(start, bytes.ok_or(ErrorKind::Unsupported)?);
        }
        let offset = usize::try_from(self.position - start).map_err(std::io::Error::other)?;
        let count = self.blocks[&start].get(offset..).ok_or(ErrorKind::UnexpectedEof)?.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Remote<'_> {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// From a few small requests for each. `None` where the server does not answer, or has no ranges.
pub fn of_remote_wheels(client: &Client, urls: &[String]) -> Vec<Option<Contents>> {
    parallel::map(urls.iter().collect(), |url| {
        let (size, _) = download::identify(client, url)?;
        of_zip(Remote { client, url, size, position: 0, blocks: HashMap::new() }).ok()
    })
}
