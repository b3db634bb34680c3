package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
)

const (
	// roleName, as the argument after guest.Name, makes paddock the guest of a container.
	roleName = "container"
	// maxReport has room for some ten thousand sources.
	maxReport      = 1 << 20
	reportPatience = time.Minute
)

// A report is what the guest finds in its container. It is one line of JSON, ahead of the link.
// Nothing from the image or the workspace has run by then.
type report struct {
	Boot string
	// Files are the sources, by their names in the stage, and Proof is the claim's file.
	Files map[string]file
	Proof *file
	// Rootless says that the container's ids are not the machine's.
	Rootless bool
	// Devices are the network interfaces that are up, other than lo.
	Devices []string
	Limits  spec.Limits
}

// bootID tells one running kernel from another. It is empty on macOS.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// readReport takes nothing beyond its line.
func readReport(from io.Reader) (r report, err error) {
	var line []byte
	for b := make([]byte, 1); b[0] != '\n'; line = append(line, b[0]) {
		if _, err := io.ReadFull(from, b); err != nil {
			return r, fmt.Errorf("%w: %w", link.ErrLost, err)
		} else if len(line) == maxReport {
			return r, errors.New("the guest's report is too long")
		}
	}
	if err := json.Unmarshal(line, &r); err != nil {
		return r, fmt.Errorf("reading the guest's report: %w", err)
	}
	return r, nil
}

// hear waits for the guest's report, and judges it.
func (e *enclosure) hear(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reportPatience)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { e.stream.Attachment.Close() })
	r, err := readReport(e.stream)
	if !stop() {
		return fmt.Errorf("waiting for the container: %w", context.Cause(ctx))
	} else if err != nil {
		return e.Explain(err)
	}
	return e.judge(r, bootID())
}

func (e *enclosure) judge(r report, boot string) error {
	if len(r.Devices) > 0 {
		return e.refused("checking", fmt.Errorf("it has the network device %s", text.Escape(r.Devices[0])))
	}
	if r.Proof == nil || !r.Proof.Type.IsRegular() {
		return errBlind(e.client, fmt.Errorf("it lacks %s", text.Escape(e.claim.path())))
	}
	for _, src := range e.stage.sources {
		// Files keep their numbers only under one kernel. Otherwise all that can be seen is that the path is as it was.
		found := r.Files[src.name]
		same := found.Device == src.file.Device && found.Inode == src.file.Inode
		if r.Boot != boot {
			now, err := lookReal(src.path)
			same = err == nil && now == src.file && found.Type == src.file.Type
		}
		if !same {
			return errBlind(e.client, fmt.Errorf("it has something else at %s", text.Escape(src.path)))
		}
	}

	e.stage.lends = r.Boot == boot

	// Whatever the engine does to ids, the owner of the user's file is the user.
	e.user = link.User{UID: r.Proof.UID, GID: r.Proof.GID}
	if !r.Rootless && (r.Boot == boot || runtime.GOOS == "darwin") {
		// There is no mapping, or on macOS the file belongs to whoever asks.
		e.user = link.User{UID: os.Geteuid(), GID: os.Getegid()}
	}

	asked := e.asked()
	if flag := cmp.Or(unmet("--memory", asked.Memory, r.Limits.Memory), unmet("--cpus", asked.CPUs, r.Limits.CPUs), unmet("--pids", asked.PIDs, r.Limits.PIDs)); flag != "" {
		return hint.With(fmt.Errorf("the limits cannot be enforced: %s did not apply %s", e.client.Name(), flag),
			"leave it out; a rootless engine needs cgroup v2 with that controller delegated, and --memory a kernel that counts swap")
	}
	return nil
}

func unmet[T int | int64 | float64](flag string, asked, found T) string {
	if asked > 0 && (found <= 0 || found > asked) {
		return flag
	}
	return ""
}
