// Package trial starts real sandboxes for `paddock doctor` and `paddock verify`. They run as a made-up user whose home
// is a temporary directory, so the real user's files and settings play no part.
//
// Create a TempEnv with New, get a Spec from its Resolve method, and pass that to Run.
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

// These limit the bytes that are kept of a command's output, and the number of paddock's own notices.
const (
	maxOutput  = 1 << 20
	maxNotices = 256
)

// watchInterval is the pause between two calls of a Watcher.
const watchInterval = 5 * time.Millisecond

// wallVariables lists the environment variables that are copied from the real user. They select the wall, and locate
// its programs, its container engine or cluster, and the user's systemd, which resource limits may need.
const wallVariables = `PADDOCK_WALL PADDOCK_IMAGE PADDOCK_KERNEL PADDOCK_VM_ACCEL PATH XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS
	DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY CONTAINER_HOST
	PADDOCK_KUBE_CONTEXT PADDOCK_KUBE_NAMESPACE PADDOCK_KUBE_RUNTIME_CLASS PADDOCK_KUBE_NODE_SELECTOR PADDOCK_KUBE_LINGER`

// A TempEnv is a temporary directory that holds a home, a workspace and a store.
type TempEnv struct {
	Dir, Workspace string
	// Host describes the made-up user, who has none of the real user's keys, proxies or settings.
	Host  host.Host
	Store store.Store
	// box is set by Resolve.
	box store.Sandbox
	// user is the real user.
	user host.Host
}

// New creates a TempEnv on behalf of the real user. The caller must call Remove.
func New(user host.Host) (*TempEnv, error) {
	dir, err := os.MkdirTemp("", "paddock-")
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("making a temporary directory: %w", err), "set TMPDIR to a directory that you can write")
	}
	env := &TempEnv{Dir: dir, user: user}
	if err := env.populate(user); err != nil {
		return nil, errors.Join(err, env.Remove())
	}
	return env, nil
}

// populate creates the home, the workspace and the store, and sets up the made-up user's environment.
func (env *TempEnv) populate(user host.Host) error {
	dir, err := filepath.Abs(env.Dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return err
	}
	home := filepath.Join(dir, "home")
	env.Dir = dir
	env.Workspace = filepath.Join(home, "project")
	env.Host = host.Host{UID: user.UID, GID: user.GID, Home: home, RealHome: home, Environ: []string{"HOME=" + home}, Behind: &user}
	// Docker must still find the real user's settings. A DOCKER_CONFIG that is copied below overrides this default.
	env.Host.Environ = append(env.Host.Environ, "DOCKER_CONFIG="+filepath.Join(user.Home, ".docker"))
	for name := range strings.FieldsSeq(wallVariables) {
		if value, ok := user.LookupEnv(name); ok {
			if name == "PADDOCK_IMAGE" {
				value = env.ImageRef(value)
			}
			env.Host.Environ = append(env.Host.Environ, name+"="+value)
		}
	}
	if err := os.MkdirAll(env.Workspace, 0o700); err != nil {
		return err
	}
	env.Store, err = store.Open(env.Host)
	return err
}

// ImageRef makes an image reference absolute if it is a path, so that it means the same to the made-up user as to the
// real one.
func (env *TempEnv) ImageRef(ref string) string {
	if rest, ok := strings.CutPrefix(ref, "~/"); ok {
		return filepath.Join(env.user.Home, rest)
	}
	if path, err := filepath.Abs(ref); err == nil && image.IsPath(ref) {
		return path
	}
	return ref
}

// Remove deletes the temporary directory, and any pod or volume that a trial left behind.
func (env *TempEnv) Remove() (err error) {
	if env.box.Dir != "" {
		// A trial's changes are worthless, so force the removal even if they cannot be fetched.
		const force = true
		o := sandbox.Options{Host: env.Host, Store: env.Store, Box: env.box, Notify: func(string) {}}
		_, err = sandbox.Rescue(context.Background(), o, force)
		err = errors.Join(err, sandbox.RemoveVolumes(context.Background(), o, force))
	}
	return errors.Join(err, store.RemoveTree(env.Dir))
}

// Resolve returns the Spec for the given flags, with all network rules removed so that no host is allowed.
func (env *TempEnv) Resolve(timeout time.Duration, flags ...config.Flag) (spec.Spec, error) {
	cfg, err := config.Load(env.Host, env.Store, config.Request{Dir: env.Workspace, Flags: flags})
	if err != nil {
		return spec.Spec{}, err
	}
	sandboxSpec, _, err := cfg.Spec(config.Purpose{})
	if err != nil {
		return spec.Spec{}, err
	}
	if env.box, err = cfg.Open(env.Store); err != nil {
		return spec.Spec{}, err
	}
	sandboxSpec.Timeout = timeout
	sandboxSpec.Layers = nil
	return *sandboxSpec, nil
}

// storeFor returns the store for a sandbox to use. If the sandbox runs on an image, the store gets the real user's
// cache: the default image exists only there, and fetching any other may need that user's proxy and logins.
func (env *TempEnv) storeFor(ctx context.Context, sandboxSpec *spec.Spec) (store.Store, error) {
	result := env.Store
	traits := sandbox.TraitsOf(ctx, env.Host, env.box, sandboxSpec.Wall)
	if !sandboxSpec.OnImage() || traits.PullsImage || sandboxSpec.Wall == spec.Bwrap {
		return result, nil
	}
	// Check the wall first, so that no image is fetched for a wall that is not available.
	if checker := sandbox.Checker(sandboxSpec.Wall); checker != nil {
		if _, err := checker.Check(ctx, env.user); err != nil {
			return result, err
		}
	}
	userStore, err := store.Open(env.user)
	if err != nil {
		return result, err
	}
	cache := image.Cache{Host: env.user, Store: userStore}
	ref := sandboxSpec.Image
	if traits.EngineImages {
		ref = image.Cache{Host: env.Host, Store: env.Store}.PreferEngine(ctx, env.box, ref)
	}
	img, err := cache.Open(ctx, ref)
	if err != nil {
		return result, err
	}
	result.Cache = userStore.Cache
	return result, img.Close()
}

// An Outcome is the result of running one command.
type Outcome struct {
	// Wall and Abilities are set only if a wall was built.
	Wall      spec.Wall
	Abilities *protocol.Abilities
	// CanLend is true if the wall can show a large directory through an overlay, instead of copying it.
	CanLend bool
	Status  int
	// Output holds the command's stdout and stderr, followed by the notices that paddock would have shown the user.
	Output string
}

// Quarantined lists what the gate has refused in the runs so far.
func (env *TempEnv) Quarantined() ([]quarantine.Item, error) {
	return quarantine.In(env.box.Dir).List()
}

// A Watcher is called repeatedly while a command runs, until it returns true. The wall is empty as long as none has
// been built, and printed says whether the command has printed anything yet.
type Watcher func(wall spec.Wall, printed bool) (enough bool)

// Run runs the paddock binary with args in a sandbox, with no input.
func (env *TempEnv) Run(ctx context.Context, s spec.Spec, args ...string) (Outcome, error) {
	return env.RunWatched(ctx, s, nil, args...)
}

// RunWatched is like Run, but keeps the command's stdin open until watch returns true. A command that reads stdin to
// its end therefore keeps the sandbox running until then. If watch is nil, stdin is closed at once.
func (env *TempEnv) RunWatched(ctx context.Context, sandboxSpec spec.Spec, watch Watcher, args ...string) (out Outcome, err error) {
	self := layout.Self
	if sandboxSpec.Level == spec.None {
		if self, err = os.Executable(); err != nil {
			return out, err
		}
	}
	output, err := os.CreateTemp(env.Dir, "output-")
	if err != nil {
		return out, err
	}
	defer output.Close()
	input, inputWriter, err := os.Pipe()
	if err != nil {
		return out, err
	}
	defer input.Close()

	var wall atomic.Pointer[spec.Wall]
	wall.Store(new(spec.Wall))
	var watching sync.WaitGroup
	running, stopWatching := context.WithCancel(ctx)
	watching.Go(func() {
		defer inputWriter.Close()
		for watch != nil && running.Err() == nil && !watch(*wall.Load(), hasContent(output)) {
			time.Sleep(watchInterval)
		}
	})
	notices := make(chan string, maxNotices)
	out.Status, err = sandbox.Run(ctx, sandbox.Options{
		Host: env.Host, Store: env.Store, StoreFor: env.storeFor, Box: env.box, Spec: &sandboxSpec, Args: append([]string{self}, args...),
		Started: func(w spec.Wall, a protocol.Abilities) {
			out.Wall = w
			out.Abilities = &a
			out.CanLend = sandbox.TraitsOf(ctx, env.Host, env.box, w).CanLend()
			wall.Store(&w)
		},
		Notify: func(notice string) {
			select {
			case notices <- notice:
			default: // Drop the notices beyond maxNotices.
			}
		},
	}, console.Streams{input, output, output})
	stopWatching()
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
