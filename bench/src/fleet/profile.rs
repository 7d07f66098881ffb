//! What one host reports: node_exporter's names, and how each value moves.
//!
//! The mix follows three real Linux hosts that Performance Co-Pilot recorded each minute. Of 200
//! series, 86 stay zero, 25 hold another constant, 70 are counters and 19 are gauges, and the
//! chance and the size of a change follow the same recording.

use twinmon_model::{Attribute, NameError};

use super::walk::Walk;

type Labels = &'static [(&'static str, &'static str)];

const PLAIN: &[Labels] = &[&[]];
const CPUS: &[Labels] = &[&[("cpu", "0")], &[("cpu", "1")], &[("cpu", "2")], &[("cpu", "3")]];
const DISKS: &[Labels] = &[&[("device", "sda")], &[("device", "sdb")]];
const LINKS: &[Labels] = &[&[("device", "eth0")], &[("device", "lo")], &[("device", "eth1")]];
const BUSY_LINKS: &[Labels] = LINKS.split_at(2).0;
const IDLE_LINKS: &[Labels] = LINKS.split_at(2).1;
const MOUNTS: &[Labels] = &[
    &[("device", "/dev/sda1"), ("fstype", "ext4"), ("mountpoint", "/")],
    &[("device", "/dev/sda2"), ("fstype", "ext4"), ("mountpoint", "/var")],
    &[("device", "/dev/sdb1"), ("fstype", "xfs"), ("mountpoint", "/data")],
];

const ZERO: Walk = Walk::ZERO;

/// Each mode of `node_cpu_seconds_total`, for each of [`CPUS`].
const MODES: &[(&str, Walk)] = &[
    ("idle", Walk::counter(100, 8).over(100)),
    ("user", Walk::counter(100, 7).over(100)),
    ("system", Walk::counter(100, 6).over(100)),
    ("iowait", Walk::counter(70, 5).over(100)),
    ("softirq", Walk::counter(30, 2).over(100)),
    ("nice", Walk::counter(1, 6).over(100)),
    ("irq", ZERO),
    ("steal", ZERO),
];

/// Names without their `node_`, the label sets that each has, and how their values move.
const FAMILIES: &[(&str, &[Labels], Walk)] = &[
    ("disk_reads_completed_total", DISKS, Walk::counter(30, 5)),
    ("disk_read_bytes_total", DISKS, Walk::counter(30, 11).pages()),
    ("disk_read_time_seconds_total", DISKS, Walk::counter(30, 9).over(1000)),
    ("disk_reads_merged_total", DISKS, Walk::counter(4, 3)),
    ("disk_writes_completed_total", DISKS, Walk::counter(100, 8)),
    ("disk_written_bytes_total", DISKS, Walk::counter(100, 12).pages()),
    ("disk_write_time_seconds_total", DISKS, Walk::counter(100, 11).over(1000)),
    ("disk_writes_merged_total", DISKS, Walk::counter(70, 8)),
    ("disk_io_time_seconds_total", DISKS, Walk::counter(100, 9).over(1000)),
    ("disk_io_time_weighted_seconds_total", DISKS, Walk::counter(100, 11).over(1000)),
    ("disk_io_now", DISKS, Walk::gauge(5, 2)),
    ("disk_discards_completed_total disk_discarded_sectors_total", DISKS, ZERO),
    ("disk_discard_time_seconds_total", DISKS, ZERO),
    ("network_receive_bytes_total", BUSY_LINKS, Walk::counter(100, 17)),
    ("network_transmit_bytes_total", BUSY_LINKS, Walk::counter(100, 17)),
    ("network_receive_packets_total", BUSY_LINKS, Walk::counter(100, 9)),
    ("network_transmit_packets_total", BUSY_LINKS, Walk::counter(100, 9)),
    ("network_receive_bytes_total network_transmit_bytes_total", IDLE_LINKS, ZERO),
    ("network_receive_packets_total network_transmit_packets_total", IDLE_LINKS, ZERO),
    ("network_receive_errs_total network_transmit_errs_total", LINKS, ZERO),
    ("network_receive_drop_total network_transmit_drop_total", LINKS, ZERO),
    ("network_receive_fifo_total network_transmit_fifo_total", LINKS, ZERO),
    ("network_receive_compressed_total network_transmit_compressed_total", LINKS, ZERO),
    ("network_receive_frame_total network_receive_multicast_total", LINKS, ZERO),
    ("network_transmit_colls_total network_transmit_carrier_total", LINKS, ZERO),
    ("network_mtu_bytes network_transmit_queue_length", LINKS, Walk::constant(10)),
    ("context_switches_total intr_total vmstat_pgfault", PLAIN, Walk::counter(100, 14)),
    ("forks_total", PLAIN, Walk::counter(100, 5)),
    ("vmstat_pgpgout netstat_Ip_InReceives", PLAIN, Walk::counter(100, 11)),
    ("netstat_Tcp_InSegs netstat_Tcp_OutSegs", PLAIN, Walk::counter(100, 9)),
    ("netstat_Tcp_ActiveOpens netstat_Tcp_PassiveOpens", PLAIN, Walk::counter(70, 4)),
    ("netstat_Udp_InDatagrams netstat_Udp_OutDatagrams", PLAIN, Walk::counter(30, 5)),
    ("vmstat_pgpgin netstat_Tcp_OutRsts", PLAIN, Walk::counter(30, 7)),
    ("vmstat_pgmajfault netstat_Tcp_RetransSegs", PLAIN, Walk::counter(4, 4)),
    ("netstat_Icmp_InMsgs netstat_Icmp_OutMsgs", PLAIN, Walk::counter(4, 2)),
    ("filesystem_size_bytes", MOUNTS, Walk::constant(26).pages()),
    ("filesystem_files", MOUNTS, Walk::constant(24)),
    ("filesystem_avail_bytes", MOUNTS, Walk::gauge(30, 7).pages()),
    ("filesystem_readonly filesystem_device_error", MOUNTS, ZERO),
    ("memory_MemFree_bytes memory_MemAvailable_bytes", PLAIN, Walk::gauge(100, 12).pages()),
    ("memory_Active_bytes memory_AnonPages_bytes", PLAIN, Walk::gauge(100, 11).pages()),
    ("memory_Cached_bytes memory_Slab_bytes", PLAIN, Walk::gauge(100, 9).pages()),
    ("memory_Dirty_bytes", PLAIN, Walk::gauge(100, 7).pages()),
    ("memory_Buffers_bytes", PLAIN, Walk::gauge(30, 5).pages()),
    ("memory_SwapFree_bytes", PLAIN, Walk::gauge(1, 6).pages()),
    ("load1 load5", PLAIN, Walk::gauge(95, 5).over(100)),
    ("load15", PLAIN, Walk::gauge(70, 3).over(100)),
    ("procs_running filefd_allocated", PLAIN, Walk::gauge(70, 4)),
    ("memory_MemTotal_bytes memory_SwapTotal_bytes", PLAIN, Walk::constant(22).pages()),
    ("memory_VmallocTotal_bytes memory_CommitLimit_bytes", PLAIN, Walk::constant(22).pages()),
    ("memory_DirectMap4k_bytes memory_DirectMap2M_bytes", PLAIN, Walk::constant(18).pages()),
    ("memory_DirectMap1G_bytes memory_Hugepagesize_bytes", PLAIN, Walk::constant(18).pages()),
    ("boot_time_seconds filefd_maximum nf_conntrack_entries_limit", PLAIN, Walk::constant(30)),
    ("entropy_pool_size_bits arp_entries", PLAIN, Walk::constant(8)),
    ("softnet_dropped_total softnet_times_squeezed_total cpu_guest_seconds_total", CPUS, ZERO),
    ("memory_HugePages_Free memory_HugePages_Rsvd memory_HugePages_Total", PLAIN, ZERO),
    ("memory_Bounce_bytes memory_HardwareCorrupted_bytes memory_Mlocked_bytes", PLAIN, ZERO),
    ("vmstat_oom_kill vmstat_pswpin vmstat_pswpout procs_blocked", PLAIN, ZERO),
    ("netstat_Tcp_InErrs netstat_Udp_InErrors netstat_Udp_RcvbufErrors", PLAIN, ZERO),
    ("netstat_TcpExt_ListenDrops", PLAIN, ZERO),
];

/// Shares no factor with the size of the table, so stepping by it visits every entry.
const STRIDE: usize = 37;

/// `count` attributes. Fewer than the table holds are taken from all over it, to keep its mix;
/// more repeat it with the label `unit`. The first is always a counter that moves every minute.
pub(super) fn attributes(count: usize) -> Result<Vec<(Attribute, Walk)>, NameError> {
    let mut table = Vec::new();
    for &cpu in CPUS {
        for &(mode, walk) in MODES {
            table.push(("cpu_seconds_total", [cpu, &[("mode", mode)]].concat(), walk));
        }
    }
    for &(names, label_sets, walk) in FAMILIES {
        for name in names.split(' ') {
            table.extend(label_sets.iter().map(|labels| (name, labels.to_vec(), walk)));
        }
    }
    let size = table.len();
    let mut chosen: Vec<_> = (0..count).map(|at| (at / size, at * STRIDE % size)).collect();
    chosen.sort_unstable();
    let attribute = |(unit, entry): (usize, usize)| {
        let (name, labels, walk) = &table[entry];
        let unit = if unit == 0 { String::new() } else { unit.to_string() };
        let labels = labels.iter().copied().chain([("job", "node"), ("unit", &unit)]);
        Ok((Attribute::new(&format!("node_{name}"), labels)?, *walk))
    };
    chosen.into_iter().map(attribute).collect()
}
