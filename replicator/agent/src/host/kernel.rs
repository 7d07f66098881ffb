//! Processors, memory, disks and the kernel's own counters.

use std::io;

use super::{Reading, is_absent, number, rows};

const CPU_MODES: [&str; 8] =
    ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];

/// The kernel lets iowait and idle slip back a little, which `rate` would take for a reset and
/// draw as a spike. Such a counter is held where it was. A longer step is a real reset.
const CPU_SLIP_SECONDS_MAX: f64 = 3.0;

/// `/proc/diskstats` counts sectors of this size, whatever the disk's own are.
const SECTOR_BYTES: f64 = 512.0;
const MILLISECOND: f64 = 0.001;
/// Its columns after the device's name, with their units. Older kernels have fewer.
const DISK_COLUMNS: [(&str, f64); 17] = [
    ("disk_reads_completed_total", 1.0),
    ("disk_reads_merged_total", 1.0),
    ("disk_read_bytes_total", SECTOR_BYTES),
    ("disk_read_time_seconds_total", MILLISECOND),
    ("disk_writes_completed_total", 1.0),
    ("disk_writes_merged_total", 1.0),
    ("disk_written_bytes_total", SECTOR_BYTES),
    ("disk_write_time_seconds_total", MILLISECOND),
    ("disk_io_now", 1.0),
    ("disk_io_time_seconds_total", MILLISECOND),
    ("disk_io_time_weighted_seconds_total", MILLISECOND),
    ("disk_discards_completed_total", 1.0),
    ("disk_discards_merged_total", 1.0),
    ("disk_discarded_sectors_total", 1.0),
    ("disk_discard_time_seconds_total", MILLISECOND),
    ("disk_flush_requests_total", 1.0),
    ("disk_flush_requests_time_seconds_total", MILLISECOND),
];

pub(super) fn cpu(reading: &mut Reading) -> io::Result<()> {
    let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
    for row in rows(&reading.text("proc/stat")?) {
        let cpu = row.first().and_then(|name| name.strip_prefix("cpu"));
        let Some(cpu) = cpu.filter(|cpu| !cpu.is_empty()) else { continue };
        let own = CPU_MODES.map(|mode| ("cpu_seconds_total", mode));
        let guest = ["user", "nice"].map(|mode| ("cpu_guest_seconds_total", mode));
        for ((name, mode), ticks) in own.into_iter().chain(guest).zip(&row[1..]) {
            let seconds = number(ticks)? / ticks_per_second;
            let last = reading.cpu_seconds.entry((cpu.to_owned(), name, mode)).or_insert(seconds);
            if seconds > *last || *last - seconds > CPU_SLIP_SECONDS_MAX {
                *last = seconds;
            }
            let seconds = *last;
            reading.add(name, &[("cpu", cpu), ("mode", mode)], seconds);
        }
    }
    Ok(())
}

pub(super) fn stat(reading: &mut Reading) -> io::Result<()> {
    for row in rows(&reading.text("proc/stat")?) {
        let [key, value, ..] = row[..] else { continue };
        let name = match key {
            "intr" => "intr_total",
            "ctxt" => "context_switches_total",
            "btime" => "boot_time_seconds",
            "processes" => "forks_total",
            "procs_running" | "procs_blocked" => key,
            _ => continue,
        };
        reading.add(name, &[], number(value)?);
    }
    Ok(())
}

pub(super) fn schedstat(reading: &mut Reading) -> io::Result<()> {
    for row in rows(&reading.text("proc/schedstat")?) {
        if let [name, _, _, _, _, _, _, running_ns, waiting_ns, slices, ..] = row[..]
            && let Some(cpu) = name.strip_prefix("cpu")
        {
            let labels = [("cpu", cpu)];
            reading.add("schedstat_running_seconds_total", &labels, number(running_ns)? / 1e9);
            reading.add("schedstat_waiting_seconds_total", &labels, number(waiting_ns)? / 1e9);
            reading.add("schedstat_timeslices_total", &labels, number(slices)?);
        }
    }
    Ok(())
}

pub(super) fn loadavg(reading: &mut Reading) -> io::Result<()> {
    reading.add_file("proc/loadavg", &["load1", "load5", "load15"])
}

pub(super) fn filefd(reading: &mut Reading) -> io::Result<()> {
    reading.add_file("proc/sys/fs/file-nr", &["filefd_allocated", "", "filefd_maximum"])
}

pub(super) fn entropy(reading: &mut Reading) -> io::Result<()> {
    reading.add_file("proc/sys/kernel/random/entropy_avail", &["entropy_available_bits"])?;
    reading.add_file("proc/sys/kernel/random/poolsize", &["entropy_pool_size_bits"])
}

pub(super) fn meminfo(reading: &mut Reading) -> io::Result<()> {
    for row in rows(&reading.text("proc/meminfo")?) {
        let [key, value, ref unit @ ..] = row[..] else { continue };
        let key = key.replace('(', "_").replace([')', ':'], "");
        let (suffix, scale) = if unit.is_empty() { ("", 1.0) } else { ("_bytes", 1024.0) };
        reading.add(&format!("memory_{key}{suffix}"), &[], number(value)? * scale);
    }
    Ok(())
}

pub(super) fn vmstat(reading: &mut Reading) -> io::Result<()> {
    for row in rows(&reading.text("proc/vmstat")?) {
        if let [key, value] = row[..]
            && (["oom_kill", "pgpg", "pswp"].iter().any(|prefix| key.starts_with(prefix))
                || key.starts_with("pg") && key.contains("fault"))
        {
            reading.add(&format!("vmstat_{key}"), &[], number(value)?);
        }
    }
    Ok(())
}

pub(super) fn pressure(reading: &mut Reading) -> io::Result<()> {
    for resource in ["cpu", "io", "memory", "irq"] {
        let text = match reading.text(&format!("proc/pressure/{resource}")) {
            Err(error) if resource == "irq" && is_absent(&error) => continue,
            text => text?,
        };
        for row in rows(&text) {
            let (state, total) = match row[..] {
                ["some", .., total] => ("waiting", total),
                ["full", .., total] if resource != "cpu" => ("stalled", total),
                _ => continue,
            };
            let seconds = number(total.trim_start_matches("total="))? / 1e6;
            reading.add(&format!("pressure_{resource}_{state}_seconds_total"), &[], seconds);
        }
    }
    Ok(())
}

pub(super) fn diskstats(reading: &mut Reading) -> io::Result<()> {
    for row in rows(&reading.text("proc/diskstats")?) {
        if let [_, _, device, ref columns @ ..] = row[..]
            && !is_partition_or_virtual(device)
        {
            for ((name, unit), column) in DISK_COLUMNS.iter().zip(columns) {
                // Dividing gives the nearest float to a short decimal, which packs far better.
                reading.add(name, &[("device", device)], number(column)? / unit.recip());
            }
        }
    }
    Ok(())
}

/// Partitions are left out because their disk already counts their traffic.
pub(super) fn is_partition_or_virtual(device: &str) -> bool {
    let stem = device.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_lettered_disk = ["hd", "sd", "vd", "xvd"].iter().any(|kind| stem.starts_with(kind));
    let is_numbered_disk = stem.starts_with("nvme") && stem.ends_with('p');
    stem != device
        && (matches!(stem, "ram" | "loop" | "fd") || is_lettered_disk || is_numbered_disk)
}

pub(super) fn uname(reading: &mut Reading) -> io::Result<()> {
    let uname = rustix::system::uname();
    let fields = [
        ("domainname", uname.domainname()),
        ("machine", uname.machine()),
        ("nodename", uname.nodename()),
        ("release", uname.release()),
        ("sysname", uname.sysname()),
        ("version", uname.version()),
    ]
    .map(|(label, value)| (label, value.to_string_lossy()));
    let labels = fields.each_ref().map(|(label, value)| (*label, &**value));
    reading.add("uname_info", &labels, 1.0);
    Ok(())
}
