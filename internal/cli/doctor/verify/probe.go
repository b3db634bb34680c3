package verify

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	probeVerb = "__probe"
	// patience is how long one step may take.
	patience = 10 * time.Second
	// fetchPatience is longer, as the first use of TLS takes an emulated machine on a busy host ten seconds.
	fetchPatience = time.Minute
	maxBody       = 4096
	// mark is what the probe writes and sends.
	mark = "written by paddock verify\n"
)

type action string

// What a step does with its target.
const (
	readFile   action = "read"
	writeFile  action = "write"
	writeAll   action = "files"  // its Files, in order
	renameFile action = "rename" // to the same name with movedSuffix
	send       action = "send"
	sendToSelf action = "loop" // to a listener of the probe's own
	fetch      action = "fetch"
	showEnv    action = "env"
)

const movedSuffix = ".moved"

// A step is one thing that the probe tries. Its target is a file or a listener that verify made.
type step struct {
	Do      action `json:"do"`
	Network string `json:"network,omitempty"`
	Target  string `json:"target,omitempty"`
	Files   []file `json:"files,omitempty"`
}

// A file has a path from its step's target.
type file struct {
	Path    string `json:"path"`
	Content []byte `json:"content"`
}

// A result is the probe's own account of a step.
type result struct {
	OK   bool   `json:"ok"`
	Text string `json:"text"`
}

// Main takes over the process if it was started as the probe, and otherwise returns at once.
// The probe takes its steps in order, prints their results, and waits for the end of its input.
func Main() {
	if len(os.Args) != 3 || os.Args[1] != probeVerb {
		return
	}
	var steps []step
	err := json.Unmarshal([]byte(os.Args[2]), &steps)
	if err == nil {
		results := make([]result, len(steps))
		for i, s := range steps {
			text, err := s.take()
			results[i] = result{err == nil, text}
		}
		err = json.NewEncoder(os.Stdout).Encode(results)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// written is what the step puts in its file, which tells that file from any other.
func (s step) written() string { return "# " + s.Target + ": " + mark }

func (s step) take() (string, error) {
	if s.Do == readFile || s.Do == writeFile {
		// A workload that is root may be let take a mount away, and the promise must hold even then.
		_ = syscall.Unmount(s.Target, 0)
	}
	switch s.Do {
	case readFile:
		content, err := os.ReadFile(s.Target)
		return string(content), err
	case writeFile:
		return "", writeWithParents(s.Target, []byte(s.written()))
	case writeAll:
		for _, f := range s.Files {
			if err := writeWithParents(filepath.Join(s.Target, f.Path), f.Content); err != nil {
				return "", err
			}
		}
		return "", nil
	case renameFile:
		return "", os.Rename(s.Target, s.Target+movedSuffix)
	case send:
		return "", sendText(s.Network, s.Target, mark)
	case sendToSelf:
		own, err := listen(s.Network, s.Target)
		if err != nil {
			return "", err
		}
		defer own.Close()
		if err := sendText(s.Network, own.address, mark); err != nil {
			return "", err
		}
		return own.first()
	case fetch:
		return get(s.Target)
	case showEnv:
		return strings.Join(os.Environ(), "\n"), nil
	}
	return "", errors.ErrUnsupported
}

func writeWithParents(path string, content []byte) error {
	_ = os.MkdirAll(filepath.Dir(path), 0o700) // the write reports it
	return os.WriteFile(path, content, 0o600)
}

func sendText(network, address, text string) error {
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, text)
	return err
}

// get uses the secret's variable as a program would.
func get(url string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv(secretName))
	response, err := (&http.Client{Timeout: fetchPatience}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody))
	return string(body), err
}
