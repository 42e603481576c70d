//! A package index on loopback, serving a folder.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use torchup_host::places;

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

pub fn time_file(wheel: &Path) -> PathBuf {
    wheel.with_file_name(format!(".{}.time", places::file_name(wheel)))
}

pub fn set_upload_day(wheel: &Path, day: &str) {
    std::fs::write(time_file(wheel), format!(" data-upload-time=\"{day}T12:00:00Z\"")).unwrap();
}

/// `FOLDER/NAME/` lists the wheels of NAME that lie in FOLDER.
pub fn content(root: &Path, path: &str) -> Option<Vec<u8>> {
    let path = path.split('?').next()?;
    let target = root.join(path.trim_matches('/').replace("%2B", "+"));
    if !path.ends_with('/') {
        return std::fs::read(target).ok();
    }
    let prefix = format!("{}-", places::file_name(&target).replace('-', "_"));
    let link = |wheel: &PathBuf| {
        let name = places::file_name(wheel);
        let time = std::fs::read_to_string(time_file(wheel)).unwrap_or_default();
        name.starts_with(&prefix)
            .then(|| format!("<a href=\"../{}\"{time}>{name}</a>\n", name.replace('+', "%2B")))
    };
    let page: String = places::entries(target.parent()?).iter().filter_map(link).collect();
    (!page.is_empty()).then(|| page.into_bytes())
}

fn answer(mut stream: &TcpStream, root: &Path, requests: &Mutex<Vec<String>>) -> Option<()> {
    let head: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let [method, path, ..] = head.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
    requests.lock().unwrap().push(path.to_owned());
    let (status, body) = content(root, path).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let length = body.len();
    write!(stream, "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n").ok()?;
    stream.write_all(if method == "HEAD" { &[] } else { &body }).ok()
}

impl Server {
    pub fn start(root: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (root, requests) = (root.clone(), requests.clone());
                std::thread::spawn(move || answer(&stream, &root, &requests));
            }
        });
        server
    }

    /// The paths asked for so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
