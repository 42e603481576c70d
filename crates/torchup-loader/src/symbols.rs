//! An ELF library's dynamic symbols and their versions, looked up through its own hash table.
//!
//! `object`'s own lookup needs the section headers, which the loader ignores, and refuses a definition with no version
//! where glibc takes it. It also reads whole tables: to bind torch 2.5.1's twelve libraries, 27 MB against 7 MB, though
//! in the same 12 ms once they are in the page cache.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use object::elf::{
    self, GnuHashHeader, HashHeader, Rela64, Sym64, Verdaux, Verdef, Vernaux, Verneed, VersionIndex, Versym,
    VersymIndex,
};
use object::pod::Pod;
use object::read::elf::Sym;
use object::{LittleEndian as LE, U32, U64};

use crate::elf::Elf;
use crate::source::{Defect, Source, Table, as_records, read, read_record, read_records, read_up_to};

const MOST_VERSIONS: usize = 4096;
/// The first version that a library defines.
const OLDEST_VERSION: u16 = 2;

enum Index {
    Gnu { bloom: Vec<U64<LE>>, shift: u32, buckets: Vec<U32<LE>>, first: u32, chains: Table },
    Old { buckets: Vec<U32<LE>>, chains: Vec<U32<LE>> },
}

fn bytes_in<T>(records: &[T]) -> u64 {
    size_of_val(records) as u64
}

impl Index {
    /// With the number of symbols.
    fn gnu(source: &dyn Source, mut at: u64) -> Result<(Self, u32), Defect> {
        let header: GnuHashHeader<LE> = read_record(source, at)?;
        at += size_of_val(&header) as u64;
        let bloom: Vec<U64<LE>> = read_records(source, at, header.bloom_count.get(LE).into())?;
        at += bytes_in(&bloom);
        let buckets: Vec<U32<LE>> = read_records(source, at, header.bucket_count.get(LE).into())?;
        at += bytes_in(&buckets);
        if bloom.is_empty() || buckets.is_empty() {
            return Err(Defect::Corrupt);
        }
        let first = header.symbol_base.get(LE);
        let last_chain = buckets.iter().map(|bucket| bucket.get(LE)).max().unwrap_or_default();
        let mut count = first;
        if last_chain >= first && last_chain > 0 {
            let tail = read_up_to(source, at + u64::from(last_chain - first) * 4, 4096)?;
            let mut links = as_records::<U32<LE>>(&tail).iter().zip(1..);
            let (_, length) = links.find(|(link, _)| link.get(LE) & 1 == 1).ok_or(Defect::Corrupt)?;
            count = last_chain.saturating_add(length);
        }
        let chains = Table::new(source, at, u64::from(count - first) * 4)?;
        Ok((Self::Gnu { bloom, shift: header.bloom_shift.get(LE) % 32, buckets, first, chains }, count))
    }

    fn old(source: &dyn Source, mut at: u64) -> Result<(Self, u32), Defect> {
        let header: HashHeader<LE> = read_record(source, at)?;
        at += size_of_val(&header) as u64;
        let buckets: Vec<U32<LE>> = read_records(source, at, header.bucket_count.get(LE).into())?;
        let count = header.chain_count.get(LE);
        let chains = read_records(source, at + bytes_in(&buckets), count.into())?;
        if buckets.is_empty() { Err(Defect::Corrupt) } else { Ok((Self::Old { buckets, chains }, count)) }
    }

    /// The first answer that `try_symbol` gives for a symbol that may have this name.
    fn search(
        &self,
        source: &dyn Source,
        (name, hash): (&[u8], u32),
        try_symbol: impl Fn(u32) -> Result<Option<u64>, Defect>,
    ) -> Result<Option<u64>, Defect> {
        match self {
            Self::Gnu { bloom, shift, buckets, first, chains } => {
                let word = bloom[(hash as usize / 64) & (bloom.len() - 1)].get(LE);
                if (word >> (hash % 64)) & (word >> ((hash >> shift) % 64)) & 1 == 0 {
                    return Ok(None);
                }
                let start = buckets[hash as usize % buckets.len()].get(LE);
                for index in (start..u32::MAX).take_while(|_| start >= *first && start > 0) {
                    let link = chains.record::<U32<LE>>(source, index - first)?.get(LE);
                    let found = if link | 1 == hash | 1 { try_symbol(index)? } else { None };
                    if found.is_some() || link & 1 == 1 {
                        return Ok(found);
                    }
                }
                Ok(None)
            }
            Self::Old { buckets, chains } => {
                let start = buckets[elf::hash(name) as usize % buckets.len()].get(LE);
                let chain =
                    std::iter::successors(Some(start), |&index| Some(chains.get(index as usize)?.get(LE)));
                let mut chain = chain.take_while(|&index| index != 0).take(chains.len());
                chain.find_map(|index| try_symbol(index).transpose()).transpose()
            }
        }
    }
}

pub struct VersionNeed {
    pub library: String,
    pub name: String,
    pub weak: bool,
    index: VersionIndex,
}

/// A symbol that must come from elsewhere.
pub struct Import<'a> {
    pub index: u32,
    pub name: Cow<'a, [u8]>,
    pub version: Option<&'a VersionNeed>,
}

pub struct Symbols {
    pub needs: Vec<VersionNeed>,
    definitions: HashMap<VersionIndex, String>,
    index: Index,
    count: u32,
    entries: Table,
    strings: Table,
    versions: Option<Table>,
}

/// The records of a linked list, each with its place. `link` gives a record's distance to the next.
fn linked<T: Pod>(
    source: &dyn Source,
    start: Option<u64>,
    link: fn(&T) -> U32<LE>,
) -> Result<Vec<(u64, T)>, Defect> {
    let (mut records, mut next) = (Vec::new(), start);
    while let Some(at) = next {
        if records.len() == MOST_VERSIONS {
            return Err(Defect::Corrupt);
        }
        let record = read_record(source, at)?;
        next = Some(at + u64::from(link(&record).get(LE))).filter(|next| *next > at);
        records.push((at, record));
    }
    Ok(records)
}

impl Symbols {
    pub fn read(library: &Elf) -> Result<Self, Defect> {
        let source = &*library.source;
        let required = |tag| library.table(tag)?.ok_or(Defect::Corrupt);
        let (index, count) = match library.table(elf::DT_GNU_HASH)? {
            Some(start) => Index::gnu(source, start)?,
            None => Index::old(source, required(elf::DT_HASH)?)?,
        };
        let strings =
            Table::new(source, required(elf::DT_STRTAB)?, library.value(elf::DT_STRSZ).unwrap_or_default())?;
        let text = |at| Ok::<_, Defect>(String::from_utf8_lossy(&strings.text(source, at)?).into_owned());

        let mut definitions = HashMap::new();
        for (at, definition) in linked(source, library.table(elf::DT_VERDEF)?, |it: &Verdef<LE>| it.vd_next)?
        {
            if !definition.vd_flags.get(LE).contains(elf::VER_FLG_BASE) {
                let own: Verdaux<LE> = read_record(source, at + u64::from(definition.vd_aux.get(LE)))?;
                definitions.insert(definition.vd_ndx.get(LE), text(own.vda_name.get(LE))?);
            }
        }
        let mut needs = Vec::new();
        for (at, file) in linked(source, library.table(elf::DT_VERNEED)?, |it: &Verneed<LE>| it.vn_next)? {
            let first = at + u64::from(file.vn_aux.get(LE));
            for (_, need) in linked(source, Some(first), |it: &Vernaux<LE>| it.vna_next)? {
                needs.push(VersionNeed {
                    library: text(file.vn_file.get(LE))?,
                    name: text(need.vna_name.get(LE))?,
                    weak: need.vna_flags.get(LE).contains(elf::VER_FLG_WEAK),
                    index: need.vna_other(LE).index(),
                });
            }
            if needs.len() > MOST_VERSIONS {
                return Err(Defect::Corrupt);
            }
        }
        let table = |start, size: usize| Table::new(source, start, u64::from(count) * size as u64);
        let versions =
            library.table(elf::DT_VERSYM)?.map(|start| table(start, size_of::<Versym<LE>>())).transpose()?;
        let entries = table(required(elf::DT_SYMTAB)?, size_of::<Sym64<LE>>())?;
        Ok(Self { needs, definitions, index, count, entries, strings, versions })
    }

    pub fn has_versions(&self) -> bool {
        !self.definitions.is_empty()
    }

    pub fn defines_version(&self, version: &str) -> bool {
        self.definitions.values().any(|name| name == version)
    }

    fn version_of(&self, source: &dyn Source, index: u32) -> Result<VersymIndex, Defect> {
        let Some(table) = &self.versions else { return Ok(elf::VER_NDX_GLOBAL.into()) };
        Ok(table.record::<Versym<LE>>(source, index)?.0.get(LE))
    }

    /// The address of a definition that the loader would accept.
    pub fn find(
        &self,
        source: &dyn Source,
        name: &[u8],
        hash: u32,
        version: Option<&str>,
    ) -> Result<Option<u64>, Defect> {
        self.index.search(source, (name, hash), |index| {
            let symbol: Sym64<LE> = self.entries.record(source, index)?;
            if symbol.is_undefined(LE)
                || symbol.is_local()
                || *self.strings.text(source, symbol.st_name(LE))? != *name
            {
                return Ok(None);
            }
            let own = self.version_of(source, index)?;
            let fits = match (version, self.definitions.get(&own.index())) {
                (Some(wanted), Some(defined)) => wanted == defined,
                (Some(_), None) => !own.is_hidden(),
                // A reference with no version takes the oldest or the default one.
                (None, _) => own.index().0 <= OLDEST_VERSION || !own.is_hidden(),
            };
            Ok(fits.then(|| symbol.st_value(LE)))
        })
    }

    /// Weak references may stay unbound, and are left out.
    pub fn imports(&self, source: &dyn Source) -> Result<Vec<Import<'_>>, Defect> {
        // A GNU hash table puts all that is undefined first.
        let end = if let Index::Gnu { first, .. } = self.index { first } else { self.count };
        let mut imports = Vec::new();
        for index in 1..end {
            let symbol: Sym64<LE> = self.entries.record(source, index)?;
            if symbol.is_undefined(LE) && symbol.st_bind() == elf::STB_GLOBAL {
                let wanted = self.version_of(source, index)?.index();
                let version = if wanted.is_special() {
                    None
                } else {
                    self.needs.iter().find(|need| need.index == wanted)
                };
                imports.push(Import { index, name: self.strings.text(source, symbol.st_name(LE))?, version });
            }
        }
        Ok(imports)
    }
}

/// The symbols that some relocation names. The loader looks for no others.
pub fn relocated(library: &Elf) -> Result<HashSet<u32>, Defect> {
    const ENTRY: usize = size_of::<Rela64<LE>>();
    const AT_ONCE: usize = ENTRY << 12;
    // Relative relocations come first and name no symbol.
    let relative = library.value(elf::DT_RELACOUNT).unwrap_or_default().saturating_mul(ENTRY as u64);
    let mut used = HashSet::new();
    for (table, size, skipped) in
        [(elf::DT_RELA, elf::DT_RELASZ, relative), (elf::DT_JMPREL, elf::DT_PLTRELSZ, 0)]
    {
        let size = library.value(size).unwrap_or_default();
        let Some(start) = (if size == 0 { None } else { library.table(table)? }) else { continue };
        for at in (skipped..size).step_by(AT_ONCE) {
            let part = read(&*library.source, start.saturating_add(at), (size - at).min(AT_ONCE as u64))?;
            used.extend(as_records::<Rela64<LE>>(&part).iter().map(|entry| entry.r_sym(LE, false)));
        }
    }
    Ok(used)
}
