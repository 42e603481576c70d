//! Hands files to an installer while they download, so that it unpacks as the bytes arrive and fills
//! its own cache. The relay is the installer's HTTP proxy: so a file's address is the same in every
//! run, whatever the port, and what the installer has cached stays valid. It serves its own files
//! alone, on loopback, to whoever knows its password.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use torchup_core::problem::Result;

use super::pool::{Pool, Status};
use super::transfer::{self, Sink};
use super::{Failure, File};
use crate::net::Network;

/// Nothing can listen on port 0, so this address leads nowhere but through the relay.
const ORIGIN: &str = "http://127.0.0.1:0";
const PLAIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const LONGEST_REQUEST: usize = 64 << 10;
const MOST_HEADERS: usize = 64;
const REQUEST_LIMIT: Duration = Duration::from_mins(1);

#[derive(Default)]
struct Ledger {
    running: usize,
    finished: HashSet<String>,
    failures: Vec<(File, Failure)>,
    has_voided: bool,
}

struct Shared {
    pool: Arc<Pool>,
    folder: PathBuf,
    files: HashMap<String, File>,
    login: String,
    ledger: Mutex<Ledger>,
}

pub struct Relay {
    shared: Arc<Shared>,
    address: SocketAddr,
    password: String,
}

struct Reader<'a> {
    /// `None` once it has hung up, or has been sent bytes that were void. The download goes on.
    stream: Option<&'a TcpStream>,
    begun: u32,
}

impl Sink for Reader<'_> {
    fn begin(&mut self, size: u64) {
        self.begun += 1;
        self.stream = self.stream.filter(|_| self.begun == 1);
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nCache-Control: max-age=365000000, immutable";
        self.write(format!("{head}\r\nContent-Length: {size}\r\n\r\n").as_bytes());
    }

    fn write(&mut self, bytes: &[u8]) {
        self.stream = self.stream.filter(|&(mut stream)| stream.write_all(bytes).is_ok());
    }
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn requested(&self, mut stream: &TcpStream) -> Option<&File> {
        stream.set_read_timeout(Some(REQUEST_LIMIT)).ok()?;
        let (mut head, mut filled) = (vec![0; LONGEST_REQUEST], 0);
        loop {
            filled += stream.read(&mut head[filled..]).ok().filter(|&count| count > 0)?;
            let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            if request.parse(&head[..filled]).ok()?.is_partial() {
                continue;
            }
            let is_login = |header: &httparse::Header| {
                header.name.eq_ignore_ascii_case("proxy-authorization")
                    && header.value == self.login.as_bytes()
            };
            if request.method != Some("GET") || !request.headers.iter().any(is_login) {
                return None;
            }
            return self.files.get(request.path?);
        }
    }

    fn answer(&self, mut stream: &TcpStream) {
        let Some(file) = self.requested(stream) else {
            return drop(
                stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"),
            );
        };
        let mut reader = Reader { stream: Some(stream), begun: 0 };
        let is_finished = self.ledger().finished.contains(&file.name);
        if is_finished && let Ok(mut whole) = std::fs::File::open(self.folder.join(&file.name)) {
            reader.begin(whole.metadata().map_or(0, |whole| whole.len()));
            return drop(std::io::copy(&mut whole, &mut stream));
        }
        self.ledger().running += 1;
        let outcome = transfer::run(&self.pool, file, &self.folder, &mut reader);
        let mut ledger = self.ledger();
        ledger.running -= 1;
        ledger.has_voided |= reader.begun > 1;
        match outcome {
            Ok(()) => drop(ledger.finished.insert(file.name.clone())),
            Err(failure) => {
                if !matches!(failure, Failure::Refused(_)) {
                    self.pool.cancel();
                }
                ledger.failures.push((file.clone(), failure));
            }
        }
    }
}

impl Relay {
    /// Nothing is downloaded until it is asked for.
    pub fn start<'a>(
        files: impl Iterator<Item = &'a File>,
        folder: &Path,
        network: &Network,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| std::io::Error::other(error.to_string()))?;
        let password = crate::store::hex(&secret);
        let shared = Arc::new(Shared {
            pool: Arc::new(Pool::new(network)?),
            folder: folder.to_owned(),
            files: files.map(|file| (Self::url(file), file.clone())).collect(),
            login: crate::net::http::basic(b"torchup", password.as_bytes()),
            ledger: Mutex::default(),
        });
        super::sweep::sweep(folder, &shared.files.values().map(|file| &*file.name).collect::<Vec<_>>());
        let relay = Self { shared: Arc::clone(&shared), address: listener.local_addr()?, password };
        std::thread::Builder::new().spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.pool.is_cancelled()).flatten() {
                let shared = Arc::clone(&shared);
                let _ = std::thread::Builder::new().spawn(move || shared.answer(&stream));
            }
        })?;
        Ok(relay)
    }

    pub fn url(file: &File) -> String {
        let hash = utf8_percent_encode(file.sha256.as_deref().unwrap_or("-"), PLAIN);
        format!("{ORIGIN}/{hash}/{}", utf8_percent_encode(&file.name, PLAIN))
    }

    pub fn apply(&self, command: &mut Command) {
        for name in ["NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy", "http_proxy"] {
            command.env_remove(name);
        }
        command.env("HTTP_PROXY", format!("http://torchup:{}@{}", self.password, self.address));
    }

    /// Counts a file in the status before it is asked for.
    pub fn expect(&self, file: &File) {
        self.shared.pool.expect(file);
    }

    pub fn status(&self) -> Status {
        self.shared.pool.status()
    }

    pub fn is_busy(&self) -> bool {
        self.shared.ledger().running > 0
    }

    /// Whether a reader was cut off because its file had to be fetched afresh, since the last call.
    pub fn has_voided(&self) -> bool {
        std::mem::take(&mut self.shared.ledger().has_voided)
    }

    /// Since the last call, the earliest first.
    pub fn failures(&self) -> Vec<(File, Failure)> {
        std::mem::take(&mut self.shared.ledger().failures)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.pool.cancel();
        // Wakes the listener, which then sees that it is over.
        let _ = TcpStream::connect_timeout(&self.address, Duration::from_secs(1));
    }
}
