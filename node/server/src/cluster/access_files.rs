//! Keeps the addresses in the first access files up with the cluster's nodes.

use std::path::Path;

use twinmon_client::{Access, Role};
use twinmon_model::{Member, Topology};

/// Gives the files beside `admin` the address of every node of `topology`, and takes out those of
/// the `former` nodes that no node has now. A file that cannot be written is only reported, since
/// the cluster has changed already.
pub fn update<'a>(
    admin: &Access,
    former: impl IntoIterator<Item = &'a Member>,
    topology: &Topology,
) {
    let Some(directory) = admin.address_book.as_deref().and_then(Path::parent) else { return };
    let present: Vec<_> = topology.members().map(|member| &member.address).collect();
    let former = former.into_iter().map(|member| &member.address);
    let gone: Vec<_> = former.filter(|address| !present.contains(address)).collect();
    for role in [Role::Admin, Role::Write, Role::Read] {
        let path = directory.join(Access::file_name(role));
        let Ok(mut access) = Access::load(&path) else { continue };
        let kept = access.addresses.iter().filter(|address| !gone.contains(address));
        let new = present.iter().copied().filter(|address| !access.addresses.contains(address));
        let addresses: Vec<_> = kept.chain(new).cloned().collect();
        if access.authority == admin.authority && addresses != access.addresses {
            access.addresses = addresses;
            match access.save(&path) {
                Ok(()) => eprintln!("Updated the addresses in {}.", path.display()),
                Err(error) => eprintln!("{error}"),
            }
        }
    }
}
