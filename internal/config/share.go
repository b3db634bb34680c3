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
	// clawkHome is the home in clawk's sandboxes, which files written for it name.
	clawkHome = "/home/agent"
	// maxCopied bounds all copied files together. They are held in memory.
	maxCopied = 16 << 20
)

func absolute(h host.Host, dir, path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(h.Home, path[1:])
	} else if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// places reads HOST [GUEST] [OPTION]. It leaves the links in the host's path.
func (b *builder) places(s Setting, form string) (outer, inner, option string, err error) {
	outer = absolute(b.host, s.dir, s.Args[0])
	inner, rest := outer, s.Args[1:]
	if len(rest) > 0 && (filepath.IsAbs(rest[0]) || rest[0] == "~" || strings.HasPrefix(rest[0], "~/")) {
		if inner, rest = absolute(b.host, "", rest[0]), rest[1:]; host.Within(clawkHome, inner) && !s.isFlag() {
			inner = b.host.Home + strings.TrimPrefix(inner, clawkHome)
		}
	}
	if host.Within(b.host.Home, inner) {
		inner = filepath.Join(b.host.RealHome, strings.TrimPrefix(inner, b.host.Home))
	}
	if len(rest) > 1 || s.Args[0] == "" {
		return "", "", "", s.fail(errors.New("a guest path is absolute or starts with ~/"), form)
	}
	return outer, inner, strings.Join(rest, ""), nil
}

func (b *builder) share(s Setting) error {
	const form = "give the host's path, then a guest path if it differs, then ro or rw"
	outer, inner, mode, err := b.places(s, form)
	if mode = strings.ToLower(mode); err != nil {
		return err
	} else if mode != "" && mode != "ro" && mode != "rw" {
		return s.fail(fmt.Errorf("%q is neither an absolute guest path, nor ro or rw", mode), form)
	}
	// What a ticket's repository wants to write of its own files is in the ticket's folder.
	if mapped := b.inFolder(outer); mode == "rw" && s.fromProject && host.Within(s.part.source, outer) && mapped != outer {
		if outer == inner {
			inner = mapped
		}
		outer = mapped
	}
	// Of two shares at one place, that of the higher layer counts.
	if i := slices.IndexFunc(b.Shares, func(o spec.Share) bool { return o.Guest == inner }); i >= 0 && b.shared[i].Layer != s.Layer {
		b.Shares, b.shared = slices.Delete(b.Shares, i, i+1), slices.Delete(b.shared, i, i+1)
	}
	b.Shares, b.shared = append(b.Shares, spec.Share{Host: outer, Guest: inner, Writable: mode == "rw"}), append(b.shared, s)
	return nil
}

// resolveShares makes each share's path real, and from then on distrusts the writable ones.
func (b *builder) resolveShares() error {
	spelled := make([]string, len(b.Shares))
	for i, share := range b.Shares {
		spelled[i] = share.Host
		switch resolved, err := filepath.EvalSymlinks(share.Host); {
		case err == nil:
			b.Shares[i].Host = resolved
		case b.Looking:
		case errors.Is(err, fs.ErrNotExist):
			return b.shared[i].fail(fmt.Errorf("%s does not exist", share.Host), "check the path, or make it first")
		default:
			return b.shared[i].fail(err, "check the path")
		}
	}
	// An earlier run could have aimed a link in a writable tree at anything.
	b.host.Untrusted = slices.Concat(b.Writable(), b.checkouts(), []string{b.store.State})
	for i, share := range b.Shares {
		_, links, _ := host.Host{}.Resolve(spelled[i])
		for _, link := range links {
			if !b.host.Trusts(link.Path) && b.host.Trusts(share.Host) {
				return b.shared[i].fail(fmt.Errorf("%s leads through %s, a link that the sandbox can change", spelled[i], link.Path),
					"if you mean "+share.Host+", share that by its own name")
			}
		}
		b.Shares[i].Guest = b.realPlace(share.Guest)
	}
	return b.checkShares()
}

// realPlace resolves the system's links among the parents of a place inside, unless a share hides them.
// An image's are left to the guest, which can see them.
func (b *builder) realPlace(guest string) string {
	inShare := slices.ContainsFunc(b.Shares, func(o spec.Share) bool { return o.Guest != guest && host.Within(o.Guest, guest) })
	if inShare || b.OnImage() || runtime.GOOS != "linux" {
		return guest
	}
	return hostfs.RealPlace(b.host, guest)
}

func (b *builder) copy(s Setting) error {
	const form = "give the host's file, then a guest path if it differs, then a mode such as 0600"
	_, inner, option, err := b.places(s, form)
	if err != nil {
		return err
	}
	mode := uint64(0o600)
	if option != "" {
		if mode, err = strconv.ParseUint(option, 8, 9); err != nil || mode&0o400 == 0 {
			return s.fail(fmt.Errorf("%q is neither an absolute guest path nor a mode that its owner can read", option), form)
		}
	}
	b.Spec.Files, b.copies = append(b.Spec.Files, spec.File{Guest: inner, Mode: fs.FileMode(mode)}), append(b.copies, s)
	return nil
}

func (b *builder) readCopies() error {
	total := 0
	for i, s := range b.copies {
		file, path := &b.Spec.Files[i], absolute(b.host, s.dir, s.Args[0])
		file.Guest = b.realPlace(file.Guest)
		if b.reserved(file.Guest) || host.Within(b.Workspace, file.Guest) {
			return s.fail(fmt.Errorf("no file can be copied to %s", file.Guest), "give it a guest path outside the workspace, such as ~/NAME")
		} else if b.Looking {
			continue
		}
		var err error
		if file.Content, err = b.readUsersFile(path, maxCopied); err != nil {
			return s.fail(fmt.Errorf("copying %s: %w", path, err), "name a file of yours; a directory goes under shares")
		} else if total += len(file.Content); total > maxCopied {
			return s.fail(errors.New("the copied files are over 16 MiB together"), "put large ones under shares")
		}
	}
	return nil
}

func isKernels(path string) bool {
	within := func(dir string) bool { return host.Within(dir, path) }
	return slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, within) && !within("/dev/shm")
}

// reserved reports whether a place inside is the sandbox's own.
func (b *builder) reserved(guest string) bool {
	return slices.Contains([]string{"/", "/run", b.host.RealHome, b.Workspace}, guest) || isKernels(guest) || host.Within(layout.RunDir, guest)
}

// checkShares refuses shares that would undo the sandbox, or each other.
func (b *builder) checkShares() error {
	for _, dir := range b.store.Dirs() {
		if host.Within(dir, b.Workspace) {
			return msg.WithHint(fmt.Errorf("the workspace %s lies in paddock's own %s", b.Workspace, dir), "start in a project's directory")
		}
	}
	for i, share := range b.Shares {
		var cause, next string
		switch {
		case share.Host == "/" || isKernels(share.Host):
			cause, next = "it would show the host's processes or devices", "share the files that are needed"
		case slices.ContainsFunc(b.store.Dirs(), func(dir string) bool { return host.Within(dir, share.Host) }):
			cause, next = "paddock's own files are never visible inside", "copy what is needed to another place, and share that"
		case b.reserved(share.Guest):
			cause, next = "inside, "+share.Guest+" is the sandbox's own", "give it another place: --share "+share.Host+":/mnt/shared"
		case slices.ContainsFunc(b.Shares[:i], func(o spec.Share) bool { return o.Guest == share.Guest && o != share }):
			cause, next = "another share is at "+share.Guest+" too", "give each a place of its own"
		default:
			continue
		}
		return b.shared[i].fail(fmt.Errorf("%s: %s", share.Host, cause), next)
	}
	return nil
}
