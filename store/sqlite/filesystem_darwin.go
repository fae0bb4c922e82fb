package sqlite

import "golang.org/x/sys/unix"

// networkFileSystem names the file system of dir, unless it is a local one.
func networkFileSystem(dir string) (string, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Flags&unix.MNT_LOCAL != 0 {
		return "", err
	}
	return unix.ByteSliceToString(stat.Fstypename[:]), nil
}
