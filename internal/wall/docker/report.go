package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxReport has room for some ten thousand sources.
	maxReport      = 1 << 20
	reportPatience = time.Minute
)

// A report is what the guest finds in its container. It is one line of JSON, ahead of the link.
// Nothing from the image or the workspace has run by then.
type report struct {
	Boot string
	// Files are the sources, by their names in the stage, and Proof is the claim's file. With a volume there are neither.
	Files map[string]file
	Proof *file
	// Rootless says that the container's ids are not the machine's.
	Rootless bool
	// Devices are the network interfaces that are up, other than lo.
	Devices []string
	Limits  spec.Limits
}

// bootID tells one running kernel from another.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// readReport takes nothing beyond its line.
func readReport(from io.Reader) (r report, err error) {
	var line []byte
	for b := make([]byte, 1); b[0] != '\n'; line = append(line, b[0]) {
		if _, err := io.ReadFull(from, b); err != nil {
			return r, fmt.Errorf("%w: %w", protocol.ErrLost, err)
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
	return e.judge(r)
}

func (e *enclosure) judge(r report) (err error) {
	if len(r.Devices) > 0 {
		return e.refused("checking", fmt.Errorf("it has the network device %s", msg.Escape(r.Devices[0])))
	}
	if e.user, err = e.files.judge(r); err != nil {
		return err
	}
	asked := e.asked()
	if flag := cmp.Or(unmet("--memory", asked.Memory, r.Limits.Memory), unmet("--cpus", asked.CPUs, r.Limits.CPUs), unmet("--pids", asked.PIDs, r.Limits.PIDs)); flag != "" {
		return msg.WithHint(fmt.Errorf("the limits cannot be enforced: %s did not apply %s", e.client.Name(), flag),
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
