package sqlite

import "golang.org/x/sys/unix"

var networkFileSystems = map[uint32]string{
	unix.NFS_SUPER_MAGIC: "NFS", unix.SMB_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB",
	unix.CIFS_SUPER_MAGIC: "CIFS", unix.CEPH_SUPER_MAGIC: "Ceph", unix.AFS_SUPER_MAGIC: "AFS",
	unix.AFS_FS_MAGIC: "AFS", unix.OCFS2_SUPER_MAGIC: "OCFS2", unix.V9FS_MAGIC: "9P",
	unix.FUSE_SUPER_MAGIC: "FUSE", 0x0bd00bd0: "Lustre", 0x01161970: "GFS2",
}

// networkFileSystem names the file system of dir, unless it is a local one.
func networkFileSystem(dir string) (string, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return networkFileSystems[uint32(stat.Type)], err
}
