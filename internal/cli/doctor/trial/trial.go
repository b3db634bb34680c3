// Package trial starts real sandboxes for paddock's checks of itself, around a made-up user in a temporary directory.
package trial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// These bound what is kept of a command's output, and of paddock's own.
const (
	maxOutput  = 1 << 20
	maxNotices = 256
)

// watchInterval is the pause between two calls of a Watcher.
const watchInterval = 5 * time.Millisecond

// wallVariables choose the wall, and lead to its programs, to its engine and to the user's systemd, which limits may need.
const wallVariables = `PADDOCK_WALL PADDOCK_IMAGE PADDOCK_KERNEL PADDOCK_VM_ACCEL PATH XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS
	DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY CONTAINER_HOST
	PADDOCK_KUBE_CONTEXT PADDOCK_KUBE_NAMESPACE PADDOCK_KUBE_RUNTIME_CLASS PADDOCK_KUBE_NODE_SELECTOR PADDOCK_KUBE_LINGER`

// Ground is a temporary directory that holds a home, a workspace and a store.
type Ground struct {
	Dir, Workspace string
	// Host has none of the user's keys, proxies or settings.
	Host  host.Host
	Store store.Store
	box   store.Sandbox
	user  host.Host
}

// New makes a Ground, which its caller must remove.
func New(user host.Host) (*Ground, error) {
	dir, err := os.MkdirTemp("", "paddock-")
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("making a temporary directory: %w", err), "set TMPDIR to a directory that you can write")
	}
	g := &Ground{Dir: dir, user: user}
	if err := g.furnish(user); err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

func (g *Ground) furnish(user host.Host) error {
	dir, err := filepath.Abs(g.Dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return err
	}
	home := filepath.Join(dir, "home")
	g.Dir, g.Workspace = dir, filepath.Join(home, "project")
	g.Host = host.Host{UID: user.UID, GID: user.GID, Home: home, RealHome: home, Environ: []string{"HOME=" + home}, Behind: &user}
	// The engines' settings stay where the user has them.
	g.Host.Environ = append(g.Host.Environ, "DOCKER_CONFIG="+filepath.Join(user.Home, ".docker"))
	for name := range strings.FieldsSeq(wallVariables) {
		if value, ok := user.LookupEnv(name); ok {
			if name == "PADDOCK_IMAGE" {
				value = g.ImageRef(value)
			}
			g.Host.Environ = append(g.Host.Environ, name+"="+value)
		}
	}
	if err := os.MkdirAll(g.Workspace, 0o700); err != nil {
		return err
	}
	g.Store, err = store.Open(g.Host)
	return err
}

// ImageRef returns a reference of the user's in a form that means the same from the made-up home.
func (g *Ground) ImageRef(ref string) string {
	if rest, ok := strings.CutPrefix(ref, "~/"); ok {
		return filepath.Join(g.user.Home, rest)
	} else if path, err := filepath.Abs(ref); err == nil && image.IsPath(ref) {
		return path
	}
	return ref
}

// Remove removes all of it.
func (g *Ground) Remove() (err error) {
	if g.box.Dir != "" {
		// Nothing that a trial has left on another machine is of use.
		o := sandbox.Options{Host: g.Host, Store: g.Store, Box: g.box, Notify: func(string) {}}
		_, err = sandbox.Rescue(context.Background(), o, true)
		err = errors.Join(err, sandbox.RemoveVolumes(context.Background(), o, true))
	}
	return errors.Join(err, store.RemoveFolder(g.Dir))
}

// Resolve returns the Spec that the flags give, with no host allowed.
func (g *Ground) Resolve(timeout time.Duration, flags ...config.Flag) (spec.Spec, error) {
	c, err := config.Load(g.Host, g.Store, config.Request{Dir: g.Workspace, Flags: flags})
	if err != nil {
		return spec.Spec{}, err
	}
	s, _, err := c.Spec(config.Purpose{})
	if err != nil {
		return spec.Spec{}, err
	}
	if g.box, err = c.Open(g.Store); err != nil {
		return spec.Spec{}, err
	}
	s.Timeout = timeout
	s.Layers = nil
	return *s, nil
}

// storeFor returns the store, with the user's own cache for a sandbox on an image. The default image is
// nowhere else, and another may take the user's proxy and logins to fetch.
func (g *Ground) storeFor(ctx context.Context, s *spec.Spec) (store.Store, error) {
	kept, traits := g.Store, sandbox.TraitsOf(ctx, g.Host, g.box, s.Wall)
	if !s.OnImage() || traits.PullsImage || s.Wall == spec.Bwrap {
		return kept, nil
	}
	// An image is not asked for where its wall is missing.
	if checker := sandbox.Checker(s.Wall); checker != nil {
		if _, err := checker.Check(ctx, g.user); err != nil {
			return kept, err
		}
	}
	users, err := store.Open(g.user)
	if err != nil {
		return kept, err
	}
	cache, ref := image.Cache{Host: g.user, Store: users}, s.Image
	if traits.EngineImages {
		ref = image.Cache{Host: g.Host, Store: g.Store}.PreferEngine(ctx, g.box, ref)
	}
	img, err := cache.Open(ctx, ref)
	if err != nil {
		return kept, err
	}
	kept.Cache = users.Cache
	return kept, img.Close()
}

// Outcome is what became of one command.
type Outcome struct {
	// Wall and Abilities are set only if a wall was built.
	Wall      spec.Wall
	Abilities *protocol.Abilities
	// CanLend is that trait of the wall.
	CanLend bool
	Status  int
	// Output is the command's stdout and stderr, and then what paddock would have told the user.
	Output string
}

// Quarantined lists what the gate has refused in the runs so far.
func (g *Ground) Quarantined() ([]quarantine.Item, error) { return quarantine.In(g.box.Dir).List() }

// A Watcher is called again and again while a command runs, until it reports that it has seen enough.
// wall is empty if there is none, and printed says whether the command has printed anything yet.
type Watcher func(wall spec.Wall, printed bool) (enough bool)

// Run runs the paddock binary with args in a sandbox, with no input.
func (g *Ground) Run(ctx context.Context, s spec.Spec, args ...string) (Outcome, error) {
	return g.RunWatched(ctx, s, nil, args...)
}

// RunWatched is like Run, but the command's input ends only when watch has seen enough, or at once if that is nil.
// So a command that reads its input to the end keeps the sandbox running until then.
func (g *Ground) RunWatched(ctx context.Context, s spec.Spec, watch Watcher, args ...string) (out Outcome, err error) {
	self := layout.Self
	if s.Level == spec.None {
		if self, err = os.Executable(); err != nil {
			return out, err
		}
	}
	output, err := os.CreateTemp(g.Dir, "output-")
	if err != nil {
		return out, err
	}
	defer output.Close()
	input, inputEnd, err := os.Pipe()
	if err != nil {
		return out, err
	}
	defer input.Close()

	var wall atomic.Pointer[spec.Wall]
	wall.Store(new(spec.Wall))
	var watching sync.WaitGroup
	running, ended := context.WithCancel(ctx)
	watching.Go(func() {
		defer inputEnd.Close()
		for watch != nil && running.Err() == nil && !watch(*wall.Load(), hasContent(output)) {
			time.Sleep(watchInterval)
		}
	})
	notices := make(chan string, maxNotices)
	out.Status, err = sandbox.Run(ctx, sandbox.Options{
		Host: g.Host, Store: g.Store, StoreFor: g.storeFor, Box: g.box, Spec: &s, Args: append([]string{self}, args...),
		Started: func(w spec.Wall, a protocol.Abilities) {
			out.Wall, out.Abilities = w, &a
			out.CanLend = sandbox.TraitsOf(ctx, g.Host, g.box, w).CanLend()
			wall.Store(&w)
		},
		Notify: func(notice string) {
			select {
			case notices <- notice:
			default:
			}
		},
	}, console.Streams{input, output, output})
	ended()
	watching.Wait()
	printed, readErr := io.ReadAll(io.NewSectionReader(output, 0, maxOutput))
	for len(notices) > 0 {
		printed = append(printed, "\n"+<-notices...)
	}
	out.Output = string(printed)
	return out, errors.Join(err, readErr)
}

func hasContent(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Size() > 0
}
