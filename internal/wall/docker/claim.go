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

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const (
	janitorName = "paddock-janitor"
	namePrefix  = "paddock-"
	// removalTimeout is how long an engine gets to remove a container, or to finish creating a container whose request
	// was cancelled.
	removalTimeout = 30 * time.Second
	// orphanTimeout is the longest that an orphan which cannot be removed may delay a start.
	orphanTimeout      = 5 * time.Second
	removalInterval    = 20 * time.Millisecond
	createPollInterval = 250 * time.Millisecond
	claimVersion       = 1
	maxClaim           = 8 << 10
)

// A claim makes sure that a container is removed, even if paddock is killed. An engine removes a container by itself
// only if the container has started and then exits.
//
// A claim consists of a locked file, which is named after the container, and a janitor process. The janitor waits
// until this process releases the claim or dies, and then removes the container and the file. If the janitor dies too,
// the lock is released, and removeOrphans cleans up at the next start.
type claim struct {
	client *dockerapi.Client
	name   string
	file   *os.File
	// janitorStdin is closed to make the janitor act. A byte written to it first means that the engine has answered
	// the request to create the container.
	janitorStdin io.WriteCloser
	janitor      *exec.Cmd
	// answered is true if the engine has answered that request, whether or not it succeeded.
	answered bool
}

// A claimRecord is the content of a claim's file.
type claimRecord struct {
	Version int    `json:"version"`
	Engine  string `json:"engine"`
}

func randomName() string { return namePrefix + strings.ToLower(rand.Text()) }

func claimsDir(s store.Store) string { return filepath.Join(s.State, "containers") }

// newClaim picks a name for a container, records it and starts the janitor. It does not create the container.
func newClaim(client *dockerapi.Client, opts wall.StartOptions) (*claim, error) {
	c := &claim{client: client, name: randomName()}
	err := os.MkdirAll(claimsDir(opts.Store), 0o700)
	if err == nil {
		c.file, err = os.OpenFile(filepath.Join(claimsDir(opts.Store), c.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("recording the container: %w", err)
	}
	// The file is locked before it is written, because removeOrphans ignores an empty file.
	if err = safefs.LockFile(c.file, safefs.Exclusive); err == nil {
		err = json.NewEncoder(c.file).Encode(claimRecord{claimVersion, client.Address})
	}
	if err == nil {
		err = c.startJanitor(opts.Host)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("recording the container: %w", err), os.Remove(c.path()), c.file.Close())
	}
	return c, nil
}

func (c *claim) path() string { return c.file.Name() }

// startJanitor starts the janitor in its own session. The janitor inherits the claim's file, and so shares the lock.
func (c *claim) startJanitor(h host.Host) error {
	// On Linux this path is the running program even after an upgrade, or a sandbox, has replaced the program's file.
	self := "/proc/self/exe"
	if _, err := os.Stat(self); err != nil {
		if self, err = os.Executable(); err != nil {
			return err
		}
	}
	c.janitor = &exec.Cmd{
		Path: self, Args: []string{janitorName, c.path(), c.client.Address}, Dir: "/",
		ExtraFiles: []*os.File{c.file}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		Env: c.client.Environ(h),
	}
	var err error
	if c.janitorStdin, err = c.janitor.StdinPipe(); err != nil {
		return err
	}
	return c.janitor.Start()
}

// create asks the engine to create the container, and tells the janitor once the engine has answered.
func (c *claim) create(ctx context.Context, container dockerapi.Container) error {
	err := c.client.Create(ctx, c.name, container)
	c.answered = err == nil || ctx.Err() == nil
	if c.answered {
		_, _ = c.janitorStdin.Write([]byte{1}) // If the janitor has died, removeOrphans still cleans up.
	}
	return err
}

// release removes the container. If wait is false, or the engine may still be creating the container, the janitor does
// that in the background.
func (c *claim) release(wait bool) error {
	defer c.file.Close()
	if !wait || !c.answered {
		c.janitorStdin.Close()
		go c.janitor.Wait() //nolint:errcheck // removeOrphans removes whatever the janitor leaves.
		return nil
	}
	err := removeClaimed(context.Background(), c.client, c.path())
	_ = c.janitor.Process.Kill() // The janitor may already be dead.
	_ = c.janitor.Wait()
	if err != nil {
		return msg.WithHint(fmt.Errorf("removing the container %s: %w", c.name, err), "the next start on this engine tries again")
	}
	return nil
}

// removeClaimed removes the container that the claim's file at path is named after, and then the file.
func removeClaimed(ctx context.Context, client *dockerapi.Client, path string) error {
	name := filepath.Base(path)
	if err := retryRemoval(ctx, func(ctx context.Context) error { return client.Remove(ctx, name) }); err != nil {
		return err
	}
	return os.Remove(path)
}

// awaitContainer waits for a container that the engine may still be creating. If Podman is told to remove a
// half-created container, it deletes the files but keeps the record, and every later listing fails.
func awaitContainer(ctx context.Context, client *dockerapi.Client, name string) {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	for errors.Is(client.Find(ctx, name), dockerapi.ErrNotFound) {
		time.Sleep(createPollInterval)
	}
}

// retryRemoval repeats a removal while the engine refuses it. An engine does that while it is starting the container,
// or is already removing it. If the engine does not have the object, the removal counts as done.
func retryRemoval(ctx context.Context, removal func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	for deadline := time.Now().Add(removalTimeout - time.Second); ; time.Sleep(removalInterval) {
		err := removal(ctx)
		if err == nil || errors.Is(err, dockerapi.ErrNotFound) {
			return nil
		}
		if time.Now().After(deadline) || !errors.Is(err, dockerapi.ErrRefused) {
			return err
		}
	}
}

// runJanitor is the janitor's main function. It waits for the end of its standard input, and then removes the
// container.
func runJanitor(path, address string) error {
	input, _ := io.ReadAll(os.Stdin)
	h, err := host.Current()
	if err != nil {
		return err
	}
	client, err := dockerapi.ConnectTo(context.Background(), h, address)
	if err != nil {
		return err
	}
	defer client.Close()
	if len(input) == 0 {
		// The engine never answered the request to create the container, so it may still be working on it.
		awaitContainer(context.Background(), client, filepath.Base(path))
	}
	return removeClaimed(context.Background(), client, path)
}

// removeOrphans removes this engine's containers whose claims no process holds. It ignores errors, as the next start
// tries again.
func removeOrphans(ctx context.Context, client *dockerapi.Client, s store.Store) {
	ctx, cancel := context.WithTimeout(ctx, orphanTimeout)
	defer cancel()
	entries, _ := os.ReadDir(claimsDir(s))
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(claimsDir(s), entry.Name()))
		if err != nil {
			continue
		}
		var record claimRecord
		err = json.NewDecoder(io.LimitReader(file, maxClaim)).Decode(&record)
		onThisEngine := err == nil && record == claimRecord{claimVersion, client.Address}
		if onThisEngine && safefs.LockFile(file, safefs.Exclusive|safefs.NoWait) == nil {
			_ = removeClaimed(ctx, client, file.Name())
		}
		file.Close()
	}
}
