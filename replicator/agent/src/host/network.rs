//! Interfaces, protocols and sockets.

use std::{collections::BTreeMap, fs, io};

use super::{Reading, is_absent, not_a_number, number, rows};

const RECEIVE_COLUMNS: [&str; 8] =
    ["bytes", "packets", "errs", "drop", "fifo", "frame", "compressed", "multicast"];
const TRANSMIT_COLUMNS: [&str; 8] =
    ["bytes", "packets", "errs", "drop", "fifo", "colls", "carrier", "compressed"];

/// The protocol counters that are reported, beside every `InErrors` and `InErrs`.
const PROTOCOL_FIELDS: [(&[&str], &[&str]); 7] = [
    (&["Ip"], &["Forwarding"]),
    (&["Ip6", "IpExt"], &["InOctets", "OutOctets"]),
    (&["Icmp", "Icmp6"], &["InMsgs", "OutMsgs"]),
    (&["Tcp"], &["ActiveOpens", "PassiveOpens", "CurrEstab", "InSegs", "OutSegs", "OutRsts"]),
    (&["Tcp", "TcpExt"], &["RetransSegs", "TCPSynRetrans", "TCPTimeouts", "ListenDrops"]),
    (&["TcpExt"], &["ListenOverflows", "SyncookiesFailed", "SyncookiesRecv", "SyncookiesSent"]),
    (&["Udp", "Udp6"], &["InDatagrams", "OutDatagrams", "NoPorts", "RcvbufErrors", "SndbufErrors"]),
];

/// Files of `/sys/class/net/DEVICE`, their metrics and their units.
const INTERFACE_FILES: [(&str, &str, f64); 5] = [
    ("carrier", "network_carrier", 1.0),
    ("carrier_changes", "network_carrier_changes_total", 1.0),
    ("mtu", "network_mtu_bytes", 1.0),
    ("speed", "network_speed_bytes", 1e6 / 8.0),
    ("tx_queue_len", "network_transmit_queue_length", 1.0),
];

pub(super) fn netdev(reading: &mut Reading) -> io::Result<()> {
    for line in reading.text("proc/net/dev")?.lines() {
        let Some((device, columns)) = line.rsplit_once(':') else { continue };
        let receive = RECEIVE_COLUMNS.map(|column| ("receive", column));
        let transmit = TRANSMIT_COLUMNS.map(|column| ("transmit", column));
        for ((way, column), word) in receive.iter().chain(&transmit).zip(columns.split_whitespace())
        {
            let name = format!("network_{way}_{column}_total");
            reading.add(&name, &[("device", device.trim())], number(word)?);
        }
    }
    Ok(())
}

pub(super) fn netclass(reading: &mut Reading) -> io::Result<()> {
    for entry in fs::read_dir(reading.root.join("sys/class/net"))? {
        let device = entry?.file_name().to_string_lossy().into_owned();
        let path = |file| format!("sys/class/net/{device}/{file}");
        // Interfaces come and go, and one that is down refuses to tell its speed or carrier.
        let Ok(state) = reading.text(&path("operstate")) else { continue };
        reading.add("network_up", &[("device", &device)], f64::from(state.trim() == "up"));
        for (file, name, unit) in INTERFACE_FILES {
            if let Ok(value) = reading.text(&path(file)).and_then(|text| number(text.trim())) {
                reading.add(name, &[("device", &device)], value * unit);
            }
        }
    }
    Ok(())
}

pub(super) fn netstat(reading: &mut Reading) -> io::Result<()> {
    for path in ["proc/net/snmp", "proc/net/netstat"] {
        let text = reading.text(path)?;
        let mut rows = rows(&text);
        while let (Some(fields), Some(values)) = (rows.next(), rows.next()) {
            for (field, value) in fields.iter().zip(values).skip(1) {
                add_protocol_field(reading, fields[0].trim_end_matches(':'), field, value)?;
            }
        }
    }
    for row in rows(&if_ipv6(reading.text("proc/net/snmp6"))?) {
        if let [key, value] = row[..]
            && let Some(six) = key.find('6')
        {
            add_protocol_field(reading, &key[..=six], &key[six + 1..], value)?;
        }
    }
    Ok(())
}

fn add_protocol_field(
    reading: &mut Reading,
    protocol: &str,
    field: &str,
    value: &str,
) -> io::Result<()> {
    let is_listed = |(protocols, fields): &(&[&str], &[&str])| {
        protocols.contains(&protocol) && fields.contains(&field)
    };
    if matches!(field, "InErrors" | "InErrs") || PROTOCOL_FIELDS.iter().any(is_listed) {
        reading.add(&format!("netstat_{protocol}_{field}"), &[], number(value)?);
    }
    Ok(())
}

/// A kernel without IPv6 lacks its files.
fn if_ipv6(text: io::Result<String>) -> io::Result<String> {
    text.or_else(|error| if is_absent(&error) { Ok(String::new()) } else { Err(error) })
}

pub(super) fn sockstat(reading: &mut Reading) -> io::Result<()> {
    let text = reading.text("proc/net/sockstat")? + &if_ipv6(reading.text("proc/net/sockstat6"))?;
    for row in rows(&text) {
        let [protocol, ref pairs @ ..] = row[..] else { continue };
        for &[field, value] in pairs.as_chunks().0 {
            let name = format!("sockstat_{}_{field}", protocol.trim_end_matches(':'));
            reading.add(&name, &[], number(value)?);
            if field == "mem" {
                let page_bytes = rustix::param::page_size() as f64;
                reading.add(&format!("{name}_bytes"), &[], number(value)? * page_bytes);
            }
        }
    }
    Ok(())
}

pub(super) fn softnet(reading: &mut Reading) -> io::Result<()> {
    let names =
        ["softnet_processed_total", "softnet_dropped_total", "softnet_times_squeezed_total"];
    for (cpu, row) in rows(&reading.text("proc/net/softnet_stat")?).enumerate() {
        for (name, word) in names.iter().zip(row) {
            let count = u32::from_str_radix(word, 16).map_err(|_| not_a_number(word))?;
            reading.add(name, &[("cpu", &cpu.to_string())], count.into());
        }
    }
    Ok(())
}

pub(super) fn arp(reading: &mut Reading) -> io::Result<()> {
    let text = reading.text("proc/net/arp")?;
    let mut entries = BTreeMap::new();
    for device in rows(&text).skip(1).filter_map(|row| row.last().copied()) {
        *entries.entry(device).or_insert(0.0) += 1.0;
    }
    for (device, count) in entries {
        reading.add("arp_entries", &[("device", device)], count);
    }
    Ok(())
}

pub(super) fn conntrack(reading: &mut Reading) -> io::Result<()> {
    reading.add_file("proc/sys/net/netfilter/nf_conntrack_count", &["nf_conntrack_entries"])?;
    reading.add_file("proc/sys/net/netfilter/nf_conntrack_max", &["nf_conntrack_entries_limit"])
}
