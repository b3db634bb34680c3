package docker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// A role is the argument after guest.Name that makes paddock act as a container's program. Volumes can hold a guest
// from an earlier release, so the values must not change.
const (
	stagingRole = "container"
	volumeRole  = "container-volume"
	fetchRole   = "container-fetch"
)

// Main runs this package's role and exits, if the process was started as a container's program or as a janitor.
// Otherwise it returns at once.
func Main() {
	args := os.Args
	hasRole := func(role string, count int) bool {
		return len(args) == 3+count && slices.Equal(args[1:3], []string{guest.Name, role})
	}
	var err error
	switch {
	case len(args) == 3 && args[0] == janitorName:
		err = runJanitor(args[1], args[2])
	case hasRole(stagingRole, 3):
		stagingDir, claimPath, pidsLimited := args[3], args[4], args[5] == "true"
		err = runGuest(func(r *report) error { return inspectStaging(r, stagingDir, claimPath) }, pidsLimited)
	case hasRole(volumeRole, 4):
		guestDir, uid, gid, pidsLimited := args[3], args[4], args[5], args[6] == "true"
		err = runGuest(func(r *report) error { return prepareVolume(r, guestDir, uid, gid) }, pidsLimited)
	case hasRole(fetchRole, 1) && os.Getpid() == 1:
		err = serveFetch(args[3])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serveFetch serves the copies in dir on the standard streams.
func serveFetch(dir string) error {
	server, err := replica.NewServer(dir)
	if err != nil {
		return err
	}
	return server.Serve(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stdout})
}

// inspectStaging adds to the report the identity of each file that the engine has mounted.
func inspectStaging(found *report, stagingDir, claimPath string) error {
	entries, err := os.ReadDir(stagingDir)
	if err != nil {
		return err
	}
	found.Files = map[string]fileIdentity{}
	for _, entry := range entries {
		if found.Files[entry.Name()], err = identify(filepath.Join(stagingDir, entry.Name())); err != nil {
			return err
		}
	}
	if claimFile, err := identify(claimPath); err == nil {
		found.Proof = &claimFile
	}
	return nil
}

// prepareVolume removes the guests of other builds from the volume, and makes the user the owner of the directory for
// the copies. Under a rootless engine the user is root in the container, and owns it already.
func prepareVolume(found *report, guestDir, uidText, gidText string) error {
	top := filepath.Dir(guestDir)
	guests, err := filepath.Glob(filepath.Join(top, guestPrefix+"*"))
	for _, dir := range guests {
		if dir != guestDir {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	uid, uidErr := strconv.Atoi(uidText)
	gid, gidErr := strconv.Atoi(gidText)
	copies := filepath.Join(top, copiesDir)
	err = errors.Join(err, uidErr, gidErr, os.MkdirAll(copies, 0o755))
	if err != nil || found.Rootless {
		return err
	}
	return os.Chown(copies, uid, gid)
}
