package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sandbox/hostfs"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// clawkHome is the home directory in clawk's sandboxes. Files that were written for clawk use it in guest paths.
	clawkHome = "/home/agent"
	// maxCopied limits the total size of the copied files, which are held in memory.
	maxCopied = 16 << 20
)

// absolute expands a leading ~ in path, and resolves a relative path against dir.
func absolute(h host.Host, dir, path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(h.Home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// parseMapping parses HOST [GUEST] [OPTION], the arguments of a share or a copied file. It does not resolve links in
// the host path. form is the hint for a syntax error.
func (b *builder) parseMapping(setting Setting, form string) (hostSide, guestSide, option string, err error) {
	hostSide = absolute(b.host, setting.dir, setting.Args[0])
	guestSide = hostSide
	rest := setting.Args[1:]
	if len(rest) > 0 && isGuestPath(rest[0]) {
		guestSide = absolute(b.host, "", rest[0])
		rest = rest[1:]
		if host.Within(clawkHome, guestSide) && !setting.isFlag() {
			guestSide = b.host.Home + strings.TrimPrefix(guestSide, clawkHome)
		}
	}
	if host.Within(b.host.Home, guestSide) {
		guestSide = filepath.Join(b.host.RealHome, strings.TrimPrefix(guestSide, b.host.Home))
	}
	if len(rest) > 1 || setting.Args[0] == "" {
		return "", "", "", setting.fail(errors.New("a guest path is absolute or starts with ~/"), form)
	}
	return hostSide, guestSide, strings.Join(rest, ""), nil
}

// isGuestPath reports whether an argument is a guest path, as opposed to an option such as rw.
func isGuestPath(arg string) bool {
	return filepath.IsAbs(arg) || arg == "~" || strings.HasPrefix(arg, "~/")
}

func (b *builder) addShare(setting Setting) error {
	const form = "give the host's path, then a guest path if it differs, then ro or rw"
	hostSide, guestSide, mode, err := b.parseMapping(setting, form)
	if err != nil {
		return err
	}
	mode = strings.ToLower(mode)
	if mode != "" && mode != "ro" && mode != "rw" {
		return setting.fail(fmt.Errorf("%q is neither an absolute guest path, nor ro or rw", mode), form)
	}
	// When a ticket's repository asks to write to its own files, it gets those in the ticket's worktree, and not those
	// in the user's checkout.
	mapped := b.toWorkspacePath(hostSide)
	writesOwnFiles := mode == "rw" && setting.fromProject && host.Within(setting.configDir.readFrom, hostSide)
	if writesOwnFiles && mapped != hostSide {
		if hostSide == guestSide {
			guestSide = mapped
		}
		hostSide = mapped
	}
	// If two layers share something at the same guest path, the higher layer wins.
	if i := slices.IndexFunc(b.Shares, func(o spec.Share) bool { return o.Guest == guestSide }); i >= 0 && b.shareSettings[i].Layer != setting.Layer {
		b.Shares = slices.Delete(b.Shares, i, i+1)
		b.shareSettings = slices.Delete(b.shareSettings, i, i+1)
	}
	b.Shares = append(b.Shares, spec.Share{Host: hostSide, Guest: guestSide, Writable: mode == "rw"})
	b.shareSettings = append(b.shareSettings, setting)
	return nil
}

// resolveShares resolves the links in each share's paths, marks the writable shares as untrusted, and checks them all.
func (b *builder) resolveShares() error {
	written := make([]string, len(b.Shares))
	for i, share := range b.Shares {
		written[i] = share.Host
		switch resolved, err := filepath.EvalSymlinks(share.Host); {
		case err == nil:
			b.Shares[i].Host = resolved
		case b.DisplayOnly:
		case errors.Is(err, fs.ErrNotExist):
			return b.shareSettings[i].fail(fmt.Errorf("%s does not exist", share.Host), "check the path, or make it first")
		default:
			return b.shareSettings[i].fail(err, "check the path")
		}
	}
	// An earlier run could have pointed a link in a writable directory at anything.
	b.host.Untrusted = slices.Concat(b.Writable(), b.checkouts(), []string{b.store.State})
	for i, share := range b.Shares {
		_, links, _ := host.Host{}.Resolve(written[i])
		for _, link := range links {
			if !b.host.Trusts(link.Path) && b.host.Trusts(share.Host) {
				return b.shareSettings[i].fail(fmt.Errorf("%s leads through %s, a link that the sandbox can change", written[i], link.Path),
					"if you mean "+share.Host+", share that by its own name")
			}
		}
		b.Shares[i].Guest = b.resolveGuestPath(share.Guest)
	}
	return b.checkShares()
}

// resolveGuestPath resolves the host system's links among the parents of a guest path, unless a share hides them. Links
// in an image are left to the guest, because only the guest can see them.
func (b *builder) resolveGuestPath(guest string) string {
	inShare := slices.ContainsFunc(b.Shares, func(o spec.Share) bool { return o.Guest != guest && host.Within(o.Guest, guest) })
	if inShare || b.OnImage() || runtime.GOOS != "linux" {
		return guest
	}
	return hostfs.MountPoint(b.host, guest)
}

// addCopy applies a files setting. The content is read later, by readCopies.
func (b *builder) addCopy(setting Setting) error {
	const form = "give the host's file, then a guest path if it differs, then a mode such as 0600"
	_, guestSide, option, err := b.parseMapping(setting, form)
	if err != nil {
		return err
	}
	mode := uint64(0o600)
	if option != "" {
		if mode, err = strconv.ParseUint(option, 8, 9); err != nil || mode&0o400 == 0 {
			return setting.fail(fmt.Errorf("%q is neither an absolute guest path nor a mode that its owner can read", option), form)
		}
	}
	b.Spec.Files = append(b.Spec.Files, spec.File{Guest: guestSide, Mode: fs.FileMode(mode)})
	b.copySettings = append(b.copySettings, setting)
	return nil
}

// readCopies reads the files to copy. It runs after resolveShares, when all untrusted directories are known.
func (b *builder) readCopies() error {
	total := 0
	for i, setting := range b.copySettings {
		file := &b.Spec.Files[i]
		path := absolute(b.host, setting.dir, setting.Args[0])
		file.Guest = b.resolveGuestPath(file.Guest)
		if b.isReserved(file.Guest) || host.Within(b.Workspace, file.Guest) {
			return setting.fail(fmt.Errorf("no file can be copied to %s", file.Guest), "give it a guest path outside the workspace, such as ~/NAME")
		}
		if b.DisplayOnly {
			continue
		}
		var err error
		if file.Content, err = b.readHostFile(path, maxCopied); err != nil {
			return setting.fail(fmt.Errorf("copying %s: %w", path, err), "name a file of yours; a directory goes under shares")
		}
		total += len(file.Content)
		if total > maxCopied {
			return setting.fail(errors.New("the copied files are over 16 MiB together"), "put large ones under shares")
		}
	}
	return nil
}

// isKernelPath reports whether path is in /proc, /sys or /dev. /dev/shm holds ordinary files, and does not count.
func isKernelPath(path string) bool {
	within := func(dir string) bool { return host.Within(dir, path) }
	return slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, within) && !within("/dev/shm")
}

// isReserved reports whether the sandbox needs a guest path for itself, so that nothing can be mounted there.
func (b *builder) isReserved(guest string) bool {
	return slices.Contains([]string{"/", "/run", b.host.RealHome, b.Workspace}, guest) || isKernelPath(guest) || host.Within(layout.RunDir, guest)
}

// checkShares refuses shares that would break the sandbox's isolation, or that conflict with each other.
func (b *builder) checkShares() error {
	for _, dir := range b.store.Dirs() {
		if host.Within(dir, b.Workspace) {
			return msg.WithHint(fmt.Errorf("the workspace %s lies in paddock's own %s", b.Workspace, dir), "start in a project's directory")
		}
	}
	for i, share := range b.Shares {
		var cause, next string
		switch {
		case share.Host == "/" || isKernelPath(share.Host):
			cause, next = "it would show the host's processes or devices", "share the files that are needed"
		case slices.ContainsFunc(b.store.Dirs(), func(dir string) bool { return host.Within(dir, share.Host) }):
			cause, next = "paddock's own files are never visible inside", "copy what is needed to another place, and share that"
		case b.isReserved(share.Guest):
			cause, next = "inside, "+share.Guest+" is the sandbox's own", "give it another place: --share "+share.Host+":/mnt/shared"
		case slices.ContainsFunc(b.Shares[:i], func(o spec.Share) bool { return o.Guest == share.Guest && o != share }):
			cause, next = "another share is at "+share.Guest+" too", "give each a place of its own"
		default:
			continue
		}
		return b.shareSettings[i].fail(fmt.Errorf("%s: %s", share.Host, cause), next)
	}
	return nil
}
