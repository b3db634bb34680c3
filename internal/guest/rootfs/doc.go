// Package rootfs builds a sandbox's file tree from a layout, in the caller's own mount namespace.
//
// Parts of the tree were writable by an earlier run, and may be by one that is running now. So every
// step works on descriptors and follows no link, and a cover is placed relative to the mount that it
// guards, wherever that mount has been moved meanwhile. An image is as hostile, and its links are resolved within it.
// It needs Linux 5.12, for mount_setattr.
package rootfs
