//! Many small waits at once.

const AT_ONCE: usize = 16;

/// The results keep the order of the items.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let threads = items.len().min(AT_ONCE);
    let queue = std::sync::Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().ok()?.next();
    let mut done: Vec<(usize, R)> = std::thread::scope(|scope| {
        let drain = || std::iter::from_fn(next).map(|(place, item)| (place, work(item))).collect::<Vec<_>>();
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(drain)).collect();
        workers.into_iter().flat_map(std::thread::ScopedJoinHandle::join).flatten().collect()
    });
    done.sort_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}
