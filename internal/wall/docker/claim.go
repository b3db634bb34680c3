package docker

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const (
	janitorName = "paddock-janitor"
	namePrefix  = "paddock-"
	// removalPatience is how long an engine has to remove a container, or to finish making one that nobody waits for.
	removalPatience = 30 * time.Second
	// sweepPatience is the most that a container which will not go can hold up a start.
	sweepPatience   = 5 * time.Second
	removalInterval = 20 * time.Millisecond
	makingInterval  = 250 * time.Millisecond
	claimVersion    = 1
	maxClaim        = 8 << 10
)

// A claim sees to it that a container is removed. An engine does that only for one that has started and then ends.
//
// It is a locked file that has the container's name, and a janitor: a process that waits for this one to let go or to
// die, and then removes both. If the janitor dies too, the lock is gone, and the next start sweeps up.
type claim struct {
	client *dockerapi.Client
	name   string
	file   *os.File
	// leash is the janitor's input. A byte on it says that the engine has answered the request to make the container.
	leash    io.WriteCloser
	janitor  *exec.Cmd
	answered bool
}

type claimRecord struct {
	Version int    `json:"version"`
	Engine  string `json:"engine"`
}

func randomName() string { return namePrefix + strings.ToLower(rand.Text()) }

func claimsDir(s store.Store) string { return filepath.Join(s.State, "containers") }

func newClaim(client *dockerapi.Client, site wall.Site) (*claim, error) {
	c := &claim{client: client, name: randomName()}
	err := os.MkdirAll(claimsDir(site.Store), 0o700)
	if err == nil {
		c.file, err = os.OpenFile(filepath.Join(claimsDir(site.Store), c.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("recording the container: %w", err)
	}
	// A sweep passes over an empty file, so the lock comes first.
	if err = unix.Flock(int(c.file.Fd()), unix.LOCK_EX); err == nil {
		err = json.NewEncoder(c.file).Encode(claimRecord{claimVersion, client.Address})
	}
	if err == nil {
		err = c.hire(site.Host)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("recording the container: %w", err), os.Remove(c.path()), c.file.Close())
	}
	return c, nil
}

func (c *claim) path() string { return c.file.Name() }

func (c *claim) hire(h host.Host) error {
	// On Linux this is the running program even after an upgrade, or a sandbox, has replaced its file.
	self := "/proc/self/exe"
	if _, err := os.Stat(self); err != nil {
		if self, err = os.Executable(); err != nil {
			return err
		}
	}
	c.janitor = &exec.Cmd{
		Path: self, Args: []string{janitorName, c.path(), c.client.Address}, Dir: "/", ExtraFiles: []*os.File{c.file}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		Env: c.client.Environ(h),
	}
	var err error
	if c.leash, err = c.janitor.StdinPipe(); err != nil {
		return err
	}
	return c.janitor.Start()
}

func (c *claim) create(ctx context.Context, container dockerapi.Container) error {
	err := c.client.Create(ctx, c.name, container)
	if c.answered = err == nil || ctx.Err() == nil; c.answered {
		_, _ = c.leash.Write([]byte{1}) // without a janitor there is still the sweep
	}
	return err
}

// release has the container removed. With wait it returns only when that is done, unless the container is still being made.
func (c *claim) release(wait bool) error {
	defer c.file.Close()
	if !wait || !c.answered {
		c.leash.Close()
		go c.janitor.Wait() //nolint:errcheck // what it leaves is swept up
		return nil
	}
	err := remove(context.Background(), c.client, c.path(), false)
	_ = c.janitor.Process.Kill() // it may have been killed
	_ = c.janitor.Wait()
	if err != nil {
		return msg.WithHint(fmt.Errorf("removing the container %s: %w", c.name, err), "the next start on this engine tries again")
	}
	return nil
}

// remove removes a container, and then the file of its claim. With unborn, the engine may be about to make it.
func remove(ctx context.Context, client *dockerapi.Client, path string, unborn bool) error {
	name := filepath.Base(path)
	if unborn {
		awaitContainer(ctx, client, name)
	}
	if err := keepAsking(ctx, func(ctx context.Context) error { return client.Remove(ctx, name) }); err != nil {
		return err
	}
	return os.Remove(path)
}

// awaitContainer is for Podman. Told to remove one that is half made, it takes its files and keeps its record, which then fails every listing.
func awaitContainer(ctx context.Context, client *dockerapi.Client, name string) {
	ctx, cancel := context.WithTimeout(ctx, removalPatience)
	defer cancel()
	for errors.Is(client.Find(ctx, name), dockerapi.ErrNotFound) {
		time.Sleep(makingInterval)
	}
}

// keepAsking repeats a removal that the engine refuses, as it does while it is starting a container, or removing one by itself.
// What the engine does not have counts as removed.
func keepAsking(ctx context.Context, removal func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, removalPatience)
	defer cancel()
	for deadline := time.Now().Add(removalPatience - time.Second); ; time.Sleep(removalInterval) {
		err := removal(ctx)
		if err == nil || errors.Is(err, dockerapi.ErrNotFound) {
			return nil
		}
		if time.Now().After(deadline) || !errors.Is(err, dockerapi.ErrRefused) {
			return err
		}
	}
}

// tidy is the janitor's main function.
func tidy(path, address string) error {
	said, _ := io.ReadAll(os.Stdin)
	h, err := host.Current()
	if err != nil {
		return err
	}
	client, err := dockerapi.ConnectTo(context.Background(), h, address)
	if err != nil {
		return err
	}
	defer client.Close()
	return remove(context.Background(), client, path, len(said) == 0)
}

// sweep removes the containers on this engine that nobody holds a claim to. What fails is tried again by the next.
func sweep(ctx context.Context, client *dockerapi.Client, s store.Store) {
	ctx, cancel := context.WithTimeout(ctx, sweepPatience)
	defer cancel()
	entries, _ := os.ReadDir(claimsDir(s))
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(claimsDir(s), entry.Name()))
		if err != nil {
			continue
		}
		var record claimRecord
		if json.NewDecoder(io.LimitReader(file, maxClaim)).Decode(&record) == nil && record == (claimRecord{claimVersion, client.Address}) &&
			unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = remove(ctx, client, file.Name(), false)
		}
		file.Close()
	}
}
