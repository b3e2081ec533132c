//! What Linux tells of memory and of processor time. Elsewhere nothing is known.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

/// What a process and all its descendants take.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Their address space. A short run touches only a little of a compressor's tables, but allocates them all.
    pub bytes: u64,
    /// Their processor time, with that of their finished children.
    pub ticks: u64,
}

pub fn of_family(process: u32) -> Option<Usage> {
    let status = read_to_string(format!("/proc/{process}/stat")).ok()?;
    // These count from the third field, which follows the program's name in brackets.
    let fields: Vec<u64> = status.rsplit_once(") ")?.1.split(' ').map(|field| field.parse().unwrap_or(0)).collect();
    let mut usage = Usage { bytes: *fields.get(20)?, ticks: fields[11..15].iter().sum() };
    for thread in read_dir(format!("/proc/{process}/task")).ok()?.flatten() {
        let children = read_to_string(thread.path().join("children")).ok()?;
        for child in children.split_whitespace().filter_map(|child| of_family(child.parse().ok()?)) {
            usage = Usage { bytes: usage.bytes + child.bytes, ticks: usage.ticks + child.ticks };
        }
    }
    Some(usage)
}

/// The memory that new processes may take: what the machine has available, and a container or a job's limit allows.
pub fn available_bytes() -> Option<u64> {
    let machine = read_to_string("/proc/meminfo").ok()?;
    let kibibytes: u64 = machine.split_once("MemAvailable:")?.1.split_whitespace().next()?.parse().ok()?;
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own_groups =
        groups.lines().filter_map(|line| line.split_once(":/")).flat_map(|(_, own)| Path::new(own).ancestors());
    let files = own_groups.flat_map(|group| {
        let [root, old_root] = ["/sys/fs/cgroup", "/sys/fs/cgroup/memory"].map(|root| Path::new(root).join(group));
        [root.join("memory.max"), old_root.join("memory.limit_in_bytes")]
    });
    Some(files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).fold(kibibytes << 10, u64::min))
}
