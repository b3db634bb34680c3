// Package rootfs builds a sandbox's file tree from a layout, in the caller's own mount namespace. Start reading at
// Build, in tree_linux.go. The package needs Linux 5.12, for mount_setattr.
//
// An earlier run could write to parts of the tree, and another run may be writing to them now. So every step works on
// descriptors and follows no symlink, and a cover is placed relative to the mount that it guards, even if that mount
// has been moved meanwhile. An image is just as untrusted, and its symlinks are resolved inside it.
//
// Each entry of the layout is a layout.Mount, and these terms describe what a Bind entry can have:
//
//   - A cover puts a guard on one path in the Bind. A pin keeps the path from being renamed or removed, a protection
//     makes it read-only, and a mask hides it.
//   - A loan shows one of the host's directories through an overlay, so that the sandbox can change it without a copy.
//     The host's directory is the lower layer, and the changes go to the upper layer.
package rootfs
