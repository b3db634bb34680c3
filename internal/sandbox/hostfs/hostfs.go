// Package hostfs decides what of the host appears inside a sandbox that runs on the host's own files:
// the system, the toolchains on PATH, a few generated files and a clean environment.
// It only reads the host, and runs no program. Start at Build, or for an image at ForImage; docs/design/host-system.md gives the rules in prose.
//
// Known holes: secrets are found by name and, for root, by mode, so one under an unusual name in a visible
// directory stays readable. So does a secret or a socket that appears there after the start.
package hostfs

import (
	"cmp"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/network/pkgsources"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// View is the host's part of a sandbox. The caller adds a private home at the host's RealHome,
// and private /tmp, /var/tmp and /run.
type View struct {
	Mounts []layout.Mount
	Env    []spec.Var
	// JavaHomes holds the real paths of the JDKs that are visible inside.
	JavaHomes []string
	// Account is set for an image.
	Account layout.Account
}

// Options adjusts a View.
type Options struct {
	// CacheDir is paddock's own, and is hidden if it lies in a visible directory.
	CacheDir string
	// Programs are host paths, as found on PATH, that must run inside.
	Programs []string
}

// Build looks at the host and returns the view of it.
func Build(h host.Host, opts Options) (View, error) {
	return build(h, opts, "/")
}

// build takes the system's directories from below root, which lets a test make up a system.
func build(h host.Host, opts Options, root string) (View, error) {
	// These need nothing from the tree, so they are read beside it.
	var (
		wg                     sync.WaitGroup
		sources                pkgsources.Settings
		private, sockets       []string
		privateErr, socketsErr error
	)
	wg.Go(func() {
		sources = pkgsources.Inside(h)
		sockets, socketsErr = boundSockets(h)
	})
	if h.UID == 0 {
		wg.Go(func() { private, privateErr = privateFiles(h, root) })
	}

	t := newTree(h)
	sys := system{t, root}
	sys.show()
	tools := newFinder(t)
	path := tools.searchPath()
	for _, program := range opts.Programs {
		tools.program(program)
	}
	user := sys.account(tools.shell())
	env := environment(t, user, path, tools.roots)
	javaHomes := tools.javaHomes(sys.path("usr/lib/jvm"))
	t.hide(opts.CacheDir)

	wg.Wait()
	if err := cmp.Or(privateErr, socketsErr); err != nil {
		return View{}, err
	}
	for _, path := range slices.Concat(private, sockets) {
		t.hidden[path] = true
	}
	sys.generate(user)
	env = append(env, installs(t, sources)...)
	userPackages(t)
	return View{Mounts: append(t.mounts(), sys.runDirs()...), Env: env, JavaHomes: javaHomes}, nil
}
