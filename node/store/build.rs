//! Lets programs find a ready shared RocksDB at run time.
//!
//! Link arguments do not pass from a library to its users, so every crate whose programs or tests
//! link the store names this file as its build script.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    if let (Ok(directory), None) = (env::var("ROCKSDB_LIB_DIR"), env::var_os("ROCKSDB_STATIC")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
