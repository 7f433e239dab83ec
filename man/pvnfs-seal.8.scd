pvnfs-seal(8)

# NAME

pvnfs-seal - remove a system's identity before it is cloned

# SYNOPSIS

*pvnfs-seal* _ROOT_

# DESCRIPTION

Empties the machine id of the system at _ROOT_, and deletes its SSH host keys,
random seed, systemd credential secret and DHCP leases. *It does not ask first.*
Run it last before each snapshot of a golden tree. It needs root, and works
inside _ROOT_ through *chroot*(8).

When a clone first boots, systemd makes a new machine id, and
_pvnfs-host-keys.service_ makes new host keys.

# SEE ALSO

*mount.pvnfs*(8), *pvnfs*(1)
