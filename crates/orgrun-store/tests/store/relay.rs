//! A TCP relay between one host and its database, which injects network faults. The end-to-end
//! tests use this file too.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// PostgreSQL's `ReadyForQuery` message, which the server sends after the transaction has committed.
const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05I";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Connected,
    /// Connections stay open, and their data is delayed until the network is connected again.
    Partitioned,
}

#[derive(Default)]
struct RelayState {
    is_partitioned: bool,
    /// If set, the reply to the next append is dropped, and the network then enters this state.
    network_after_drop: Option<Network>,
    dropped_reply_count: usize,
}

pub struct Relay {
    pub port: u16,
    shared: Arc<(Mutex<RelayState>, Condvar)>,
}

impl Relay {
    pub fn start(database_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for host in listener.incoming().flatten() {
                if let Ok(database) = TcpStream::connect(("127.0.0.1", database_port)) {
                    let shared = shared.clone();
                    thread::spawn(move || relay_connection(&host, &database, &shared));
                }
            }
        });
        relay
    }

    pub fn set_network(&self, network: Network) {
        self.shared.0.lock().unwrap().is_partitioned = network == Network::Partitioned;
        self.shared.1.notify_all();
    }

    /// Lets the next append commit, and closes its connection instead of delivering the reply.
    pub fn drop_next_append_reply(&self, network_after_drop: Network) {
        self.shared.0.lock().unwrap().network_after_drop = Some(network_after_drop);
    }

    pub fn count_dropped_replies(&self) -> usize {
        self.shared.0.lock().unwrap().dropped_reply_count
    }
}

fn contains_bytes(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

fn relay_connection(
    host: &TcpStream,
    database: &TcpStream,
    (state, state_changed): &(Mutex<RelayState>, Condvar),
) {
    let drops_reply = AtomicBool::new(false);
    let copy_stream = |mut source: &TcpStream, mut destination: &TcpStream, is_reply: bool| {
        let mut buffer = [0; 1 << 16];
        destination.set_nodelay(true).ok();
        while let Ok(byte_count @ 1..) = source.read(&mut buffer) {
            let bytes = &buffer[..byte_count];
            let state = state.lock().unwrap();
            let mut state = state_changed.wait_while(state, |entry| entry.is_partitioned).unwrap();
            if state.network_after_drop.is_some() && contains_bytes(bytes, b"SELECT orgrun_append")
            {
                drops_reply.store(true, Ordering::SeqCst);
            }
            if is_reply && drops_reply.load(Ordering::SeqCst) {
                if !contains_bytes(bytes, READY_FOR_QUERY) {
                    continue;
                }
                state.is_partitioned =
                    state.network_after_drop.take() == Some(Network::Partitioned);
                state.dropped_reply_count += 1;
                break;
            }
            drop(state);
            if destination.write_all(bytes).is_err() {
                break;
            }
        }
        [host, database].iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    };
    thread::scope(|scope| {
        scope.spawn(|| copy_stream(host, database, false));
        copy_stream(database, host, true);
    });
}
