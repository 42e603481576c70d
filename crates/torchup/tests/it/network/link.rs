//! A package index on loopback that knows ranges, and misbehaves on request.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use torchup_host::store;

use crate::support::server::content;

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    /// The first and the last byte.
    pub range: Option<(usize, usize)>,
    pub login: Option<String>,
    /// All of its header lines, in lower case.
    pub head: String,
    /// From torchup itself, for more of a wheel than its size or its table of contents.
    pub is_download: bool,
    /// How many downloads came before it, and the bytes that they were sent.
    pub earlier: usize,
    pub sent_before: usize,
}

pub enum Answer {
    Sound,
    CutAfter(usize),
    Stall,
    StallAfter(usize),
    NoRanges,
    /// With no ranges, and no size.
    Unsized,
    Damaged,
    /// An older file of the same size, with its own ETag.
    Older,
    /// A status and any headers.
    Only(String),
    Page(String),
}

type Rule = Box<dyn Fn(&Request) -> Answer + Send>;

struct State {
    rule: Rule,
    has_hashes: bool,
    requests: Vec<Request>,
    sent: usize,
}

pub struct Link {
    pub url: String,
    state: Arc<Mutex<State>>,
}

fn with_hashes(page: &[u8], folder: &Path) -> Vec<u8> {
    let line = |line: &str| {
        let name = line.split(['>', '<']).nth(2).unwrap();
        line.replacen(
            "\">",
            &format!("#sha256={}\">", store::sha256(std::fs::read(folder.join(name)).unwrap())),
            1,
        )
    };
    String::from_utf8_lossy(page).lines().map(line).collect::<String>().into_bytes()
}

fn answer(mut stream: &TcpStream, root: &Path, state: &Mutex<State>) -> Option<()> {
    let head: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let [method, path, ..] = head.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
    let header = |name: &str| {
        head.iter()
            .find_map(|line| line.split_once(": ").filter(|(key, _)| key.eq_ignore_ascii_case(name)))
            .map(|(_, value)| value)
    };
    let range = header("range").and_then(|range| {
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        Some((first.parse().ok()?, last.parse().unwrap_or(usize::MAX)))
    });
    let mut shared = state.lock().unwrap();
    let request = Request {
        path: path.to_owned(),
        range,
        head: head[1..].join("\n").to_ascii_lowercase(),
        login: header("authorization").map(str::to_owned),
        is_download: header("user-agent")?.starts_with("torchup") && range.is_some_and(|(_, last)| last > 0),
        earlier: shared.requests.iter().filter(|earlier| earlier.is_download).count(),
        sent_before: shared.sent,
    };
    let (how, has_hashes) = ((shared.rule)(&request), shared.has_hashes);
    shared.requests.push(request);
    drop(shared);

    let (mut status, mut body) = match (&how, content(root, path)) {
        (Answer::Only(status), _) => (status.clone(), Vec::new()),
        (Answer::Page(page), _) => ("200 OK".to_owned(), page.clone().into_bytes()),
        (_, None) => ("404 Not Found".to_owned(), Vec::new()),
        (_, Some(page)) if path.ends_with('/') && has_hashes => {
            ("200 OK".to_owned(), with_hashes(&page, root.join(path.trim_matches('/')).parent()?))
        }
        (_, Some(body)) => ("200 OK".to_owned(), body),
    };
    let tag = store::sha256(&body[body.len().saturating_sub(999)..])
        + if matches!(how, Answer::Older) { "0" } else { "" };
    let (size, is_wheel) = (body.len(), !path.ends_with('/') && !body.is_empty());
    if matches!(how, Answer::Damaged | Answer::Older) {
        body.iter_mut().skip(10_000).step_by(100_000).for_each(|byte| *byte ^= 1);
    }
    if is_wheel && !matches!(how, Answer::NoRanges | Answer::Unsized) {
        if let Some((first, last)) = range.map(|(first, last)| (first, last.min(size - 1))) {
            status = format!("206 Partial Content\r\nContent-Range: bytes {first}-{last}/{size}");
            body = body[first..=last].to_vec();
        }
        status += "\r\nAccept-Ranges: bytes";
    }
    let length = if matches!(how, Answer::Unsized) {
        String::new()
    } else {
        format!("Content-Length: {}\r\n", body.len())
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nETag: \"{tag}\"\r\n{length}Connection: close\r\n\r\n"
    );
    match how {
        _ if method == "HEAD" => body.clear(),
        Answer::CutAfter(bytes) | Answer::StallAfter(bytes) => body.truncate(bytes),
        Answer::Stall => body.truncate(100),
        _ => {}
    }
    state.lock().unwrap().sent += if is_wheel { body.len() } else { 0 };
    stream.write_all(&[head.as_bytes(), &body].concat()).ok()?;
    if matches!(how, Answer::Stall | Answer::StallAfter(_)) {
        std::io::copy(&mut stream, &mut std::io::sink()).ok()?;
    }
    Some(())
}

impl Link {
    pub fn start(root: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            State { rule: Box::new(|_| Answer::Sound), has_hashes: true, requests: Vec::new(), sent: 0 };
        let link = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new(state)),
        };
        let state = link.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (root, state) = (root.clone(), state.clone());
                std::thread::spawn(move || answer(&stream, &root, &state));
            }
        });
        link
    }

    pub fn behave(&self, rule: impl Fn(&Request) -> Answer + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    /// Leaves all else sound.
    pub fn on_download(&self, rule: impl Fn(&Request) -> Answer + Send + 'static) {
        self.behave(move |request| if request.is_download { rule(request) } else { Answer::Sound });
    }

    pub fn leave_out_hashes(&self) {
        self.state.lock().unwrap().has_hashes = false;
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The bytes of wheels so far.
    pub fn sent(&self) -> usize {
        self.state.lock().unwrap().sent
    }
}
