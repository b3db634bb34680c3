package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// errBlind marks an engine that cannot be given a stage.
var errBlind = errors.New("the engine does not see this machine's files")

// A stage is the directory in a container that holds the host's files until the guest has placed them.
// The engine mounts them there, so it must run on this machine and see them.
type stage struct {
	dir     string
	sources []source
	// program starts the guest.
	program []string
	// proof is a file of the user's that no other machine has.
	proof string
}

// A source is one of the host's paths, which the engine mounts.
type source struct {
	path, name string
	writable   bool
	file       file
}

// A file is what a path led to.
type file struct {
	Device, Inode uint64
	Type          fs.FileMode
	UID, GID      int
}

func look(path string) (file, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return file{}, err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return file{}, errors.ErrUnsupported
	}
	return file{uint64(stat.Dev), stat.Ino, info.Mode().Type(), int(stat.Uid), int(stat.Gid)}, nil //nolint:unconvert // not on macOS
}

// lookReal is look for a path with no link in it. An engine follows links, as root, and a sandbox may have made one.
func lookReal(path string) (file, error) {
	found, err := look(path)
	if err != nil {
		return found, err
	}
	if resolved, err := filepath.EvalSymlinks(path); err != nil || resolved != path {
		return found, fmt.Errorf("%s now leads through a link", msg.Escape(path))
	}
	// A link that came and went between the two shows as another file.
	if again, err := look(path); err != nil || again != found {
		return found, fmt.Errorf("%s was replaced during the start", msg.Escape(path))
	}
	return found, nil
}

func newStage(mounts []layout.Mount, proof string, podman bool) (stage, error) {
	s := stage{dir: randomDir(), proof: proof}
	var binds []layout.Mount
	for _, m := range mounts {
		if m.Kind != layout.Bind {
			continue
		}
		if _, err := lookReal(m.Source); err == nil {
			binds = append(append(binds, m), loanSources(m)...)
		} else if !m.Optional {
			return s, msg.WithHint(fmt.Errorf("placing %s in the sandbox: %w", msg.Escape(m.Target), err), "check that path, and start again")
		}
	}
	// A guest's libraries must stay beside it.
	if i := slices.IndexFunc(binds, func(m layout.Mount) bool { return m.Target == binary.LibraryDir }); i >= 0 {
		binds = append(binds, layout.Mount{Source: filepath.Dir(binds[i].Source)})
	}
	// Parents come first. What lies in one, the guest finds there, following no link.
	slices.SortFunc(binds, func(a, b layout.Mount) int {
		return len(spellable(a.Source, podman)) - len(spellable(b.Source, podman))
	})
	for _, m := range append(binds, layout.Mount{Source: proof}) {
		if err := s.add(m, podman); err != nil {
			return s, err
		}
	}
	for _, m := range binds {
		switch at, _ := s.place(m.Source); m.Target {
		case layout.Self:
			s.program = append(s.program, at)
		case binary.LibraryDir:
			s.program = slices.Insert(s.program, 0, binary.Loader(at))
		}
	}
	return s, nil
}

// loanSources lists what the guest needs for the loans of m. An overlay's upper and work directories must be on one mount.
func loanSources(m layout.Mount) (sources []layout.Mount) {
	for _, loan := range m.Lent {
		if _, err := lookReal(loan.Lower); err == nil {
			sources = append(sources, layout.Mount{Source: loan.Lower})
		}
	}
	if len(sources) == 0 {
		return nil
	}
	return append(sources, layout.Mount{Source: m.LayersDir(), Writable: true})
}

func (s *stage) add(m layout.Mount, podman bool) error {
	path := spellable(m.Source, podman)
	if i := s.holder(path); i >= 0 {
		s.sources[i].writable = s.sources[i].writable || m.Writable
		return nil
	}
	found, err := lookReal(path)
	s.sources = append(s.sources, source{path, strconv.Itoa(len(s.sources)), m.Writable, found})
	return err
}

// spellable returns the nearest of a path and its parents that can be named to the engine.
// JSON has no way to spell some bytes, and Podman joins a mount's fields with commas to parse them again.
func spellable(path string, podman bool) string {
	for !utf8.ValidString(path) || podman && (strings.ContainsAny(path, `,"`) || strings.ContainsFunc(path, unicode.IsControl)) {
		path = filepath.Dir(path)
	}
	return path
}

func (s stage) holder(path string) int {
	return slices.IndexFunc(s.sources, func(src source) bool { return host.Within(src.path, path) })
}

// place returns where the container has one of the host's paths.
func (s stage) place(path string) (string, bool) {
	i := s.holder(path)
	if i < 0 {
		return "", false
	}
	return filepath.Join(s.dir, s.sources[i].name, strings.TrimPrefix(path, s.sources[i].path)), true
}

func (s stage) mounts() (mounts []dockerapi.Mount) {
	for _, src := range s.sources {
		mounts = append(mounts, dockerapi.Mount{Type: "bind", Source: src.path, Target: s.dir + "/" + src.name, ReadOnly: !src.writable})
	}
	return mounts
}

func (s stage) configure(c *dockerapi.Container) {
	proof, _ := s.place(s.proof)
	c.Entrypoint, c.Cmd, c.HostConfig.Mounts = s.program, append(c.Cmd, stageRole, s.dir, proof), s.mounts()
}

// fill has nothing to send. Podman makes a directory in place of a source that it lacks, so no guest would start to report that.
func (s stage) fill(ctx context.Context, client *dockerapi.Client, container string) error {
	if !client.Podman {
		return nil
	}
	mode, err := client.Stat(ctx, container, s.program[len(s.program)-1])
	if errors.Is(err, dockerapi.ErrNotFound) || err == nil && mode.IsDir() {
		return errBlind
	}
	return nil // the start reports any other trouble
}

// judge requires the host's own kernel. Through a VM's shared folders, neither a file's identity nor Landlock's rules would hold.
func (s stage) judge(r report) (protocol.User, error) {
	if r.Boot != bootID() || r.Proof == nil || !r.Proof.Type.IsRegular() {
		return protocol.User{}, errBlind
	}
	for _, src := range s.sources {
		found := r.Files[src.name]
		if found.Device != src.file.Device || found.Inode != src.file.Inode {
			return protocol.User{}, errBlind
		}
	}
	if r.Rootless {
		// Whatever the engine does to ids, the owner of the user's file is the user.
		return protocol.User{UID: r.Proof.UID, GID: r.Proof.GID}, nil
	}
	return protocol.User{UID: os.Geteuid(), GID: os.Getegid()}, nil
}

// adapt rewrites the sources, and leaves out the optional ones that are missing.
func (s stage) adapt(mounts []layout.Mount) (adapted []layout.Mount) {
	for _, m := range mounts {
		staged := true
		if m.Kind == layout.Bind {
			m.Source, staged = s.place(m.Source)
			m.Lent = s.adaptLoans(m.Lent)
		}
		if staged || !m.Optional {
			adapted = append(adapted, m)
		}
	}
	return adapted
}

// adaptLoans leaves a path empty where it has no place, so that the guest reports that loan as unlent.
func (s stage) adaptLoans(loans []layout.Loan) (adapted []layout.Loan) {
	for _, loan := range loans {
		placed := layout.Loan{Path: loan.Path}
		placed.Lower, _ = s.place(loan.Lower)
		placed.Work, _ = s.place(loan.Work)
		adapted = append(adapted, placed)
	}
	return adapted
}
