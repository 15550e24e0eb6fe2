//! Holds a process to a cap as a container would: on what it has resident, and what its sockets have queued.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// The most that was resident, and the most that was queued.
pub struct Memory(Arc<Mutex<[u64; 2]>>);

impl Memory {
    pub fn watch(pid: u32, port: u16, cap: u64) -> Memory {
        let peak = Arc::new(Mutex::new([0; 2]));
        let watched = Arc::downgrade(&peak);
        std::thread::spawn(move || {
            while let (Some(peak), Some(resident)) = (watched.upgrade(), resident_peak(pid)) {
                let now = [resident, queued(port)];
                peak.lock().iter_mut().zip(now).for_each(|(peak, now)| *peak = now.max(*peak));
                if now[0] + now[1] >= cap {
                    eprintln!("killing the broker, which has reached its cap: {}", describe(now));
                    _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::KILL));
                    return;
                }
                drop(peak);
                std::thread::sleep(LOOK_EVERY);
            }
        });
        Memory(peak)
    }

    pub fn take_peak(&self) -> String {
        describe(std::mem::take(&mut self.0.lock()))
    }
}

fn describe([resident, queued]: [u64; 2]) -> String {
    format!("at most {} MiB resident, and {} MiB in sockets", resident >> 20, queued >> 20)
}

/// Since the process started, so no peak between two looks is missed.
fn resident_peak(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn queued(port: u16) -> u64 {
    let (table, local) = (fs::read_to_string("/proc/net/tcp").unwrap_or_default(), format!(":{port:04X}"));
    let rows = table.lines().map(|line| line.split_whitespace().take(5).collect::<Vec<_>>());
    let queues = rows.filter(|row| row[1].ends_with(&local)).flat_map(|row| row[4].split(':'));
    queues.filter_map(|bytes| u64::from_str_radix(bytes, 16).ok()).sum()
}
