package login

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// keychainTimeout leaves the user time to unlock the keychain.
	keychainTimeout = time.Minute
	// statusNoItem is the exit status with which macOS's security reports that the keychain has no such item.
	statusNoItem = 44
	// maxKeychainLine is the longest command that security reads from its input.
	maxKeychainLine = 4032
)

// load returns the content of a store. It fails with fs.ErrNotExist if there is none.
func load(ctx context.Context, h host.Host, store spec.LoginStore) (object, error) {
	if store.Service == "" {
		content, err := safefs.ReadFile(os.OpenFile, store.File, MaxStore)
		if err != nil {
			return nil, err
		}
		return parseObject(content)
	}
	content, err := runSecurity(ctx, h, "", "find-generic-password", "-a", store.Account, "-s", store.Service, "-w")
	if err != nil {
		return nil, err
	}
	// security prints a value in hexadecimal if it is not plain ASCII.
	decoded, err := hex.DecodeString(string(bytes.TrimSpace(content)))
	if err == nil {
		content = decoded
	}
	return parseObject(content)
}

// save replaces the content of a store, so that a reader sees all of the old content or all of the new.
func save(ctx context.Context, h host.Host, store spec.LoginStore, doc object) error {
	if store.Service == "" {
		return replaceFile(store.File, doc.encode())
	}
	value := hex.EncodeToString(doc.encode())
	line := fmt.Sprintf("add-generic-password -U -a %q -s %q -X %s\n", store.Account, store.Service, value)
	if len(line) <= maxKeychainLine {
		_, err := runSecurity(ctx, h, line, "-i")
		return err
	}
	// A longer value can only be an argument, which is how Claude Code passes it too.
	_, err := runSecurity(ctx, h, "", "add-generic-password", "-U", "-a", store.Account, "-s", store.Service, "-X", value)
	return err
}

// checkWritable fails if save would. It leaves a file as it is, because its agent may be writing it without a lock.
func checkWritable(ctx context.Context, h host.Host, store spec.LoginStore) error {
	if store.Service != "" {
		return change(ctx, h, store, func(object) bool { return true })
	}
	if err := unix.Access(store.File, unix.W_OK); err != nil {
		return err
	}
	const roomForTokens = 16 << 10
	probe := filepath.Join(filepath.Dir(store.File), safefs.TempName())
	if err := replaceFile(probe, make([]byte, roomForTokens)); err != nil {
		return err
	}
	return os.Remove(probe)
}

// change reads a store under its agent's lock for writes, and saves it if edit returns true.
func change(ctx context.Context, h host.Host, store spec.LoginStore, edit func(object) bool) error {
	unlock, err := lockForWrite(ctx, store)
	if err != nil {
		return err
	}
	defer unlock()
	doc, err := load(ctx, h, store)
	if err != nil || !edit(doc) {
		return err
	}
	return save(ctx, h, store, doc)
}

// replaceFile atomically writes a file that only the user can read.
func replaceFile(path string, content []byte) error {
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return safefs.ReplaceFile(dir, filepath.Base(path), content)
}

// runSecurity runs macOS's program for the keychain. Its errors include no output, which may hold a token.
func runSecurity(ctx context.Context, h host.Host, input string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, keychainTimeout)
	defer cancel()
	cmd, err := h.Command(ctx, "security", args...)
	if err != nil {
		return nil, err
	}
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	if exited && exit.ExitCode() == statusNoItem {
		return nil, fs.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("security failed, perhaps because the keychain is locked: %w", err)
	}
	return output, nil
}
