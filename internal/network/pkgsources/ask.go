package pkgsources

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// askTimeout bounds the wait of a sandbox's first connection.
	askTimeout = 10 * time.Second
	// An answer can depend on more than paddock knows of, such as the version behind a shim.
	answerAge  = 7 * 24 * time.Hour
	failureAge = 10 * time.Minute
)

// An asker runs the host's tools, and remembers what they said.
type asker struct {
	machine
	cacheDir string
}

// A question is a command that prints addresses.
type question struct {
	// name is that of the answer's file.
	name string
	tool string
	args []string
	env  []string
	// inputs is all else that the answer depends on.
	inputs []string
	// parse takes the addresses from the output.
	parse func([]byte) []string
}

type answer struct {
	Key     string    `json:"key"`
	Expires time.Time `json:"expires"`
	// Sources holds only schemes, hosts and ports.
	Sources []string `json:"sources"`
}

func (a asker) ask(ctx context.Context, q question) []string {
	program := a.program(q.tool)
	info, err := os.Stat(program)
	if err != nil {
		return nil
	}
	key := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %d %d %q", program, info.Size(), info.ModTime().UnixNano(), q.inputs)))
	path := filepath.Join(a.cacheDir, "mirrors", q.name+".json")
	var kept answer
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &kept) == nil && kept.Key == key && time.Now().Before(kept.Expires) {
		return kept.Sources
	}

	fresh := answer{Key: key, Expires: time.Now().Add(failureAge)}
	if out, err := a.run(ctx, q); err == nil {
		fresh.Expires = time.Now().Add(answerAge)
		for _, address := range q.parse(out) {
			if to, ok := endpoint(public(address)); ok {
				fresh.Sources = append(fresh.Sources, "https://"+to)
			}
		}
	}
	if ctx.Err() == nil {
		// Without a cache the tool is only asked again.
		_ = save(path, fresh)
	}
	return fresh.Sources
}

func (a asker) run(ctx context.Context, q question) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	cmd, err := a.Command(ctx, q.tool, q.args...)
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, q.env...)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// A shim's child can hold the pipe open after the shim is killed.
	defer context.AfterFunc(ctx, func() { stdout.Close() })()
	out, readErr := io.ReadAll(io.LimitReader(stdout, maxFile))
	stdout.Close()
	if err := cmd.Wait(); err != nil {
		return nil, err
	}
	return out, readErr
}

func save(path string, a answer) error {
	data, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return safefs.WriteCache(path, data)
}
